"""The commands for a new simulator: new and check."""

import shlex
import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from multiagentrl.cli import options as opt
from multiagentrl.common.errors import require
from multiagentrl.common.settings import Settings


def new(
    name: Annotated[Path, Argument(metavar="NAME", help="The folder to make.")],
    as_program: Annotated[
        bool, Option("--exec", help="A program that speaks JSON lines, to rewrite in any language.")
    ] = False,
) -> None:
    """Write a small working simulator, agent and test to start from."""
    from multiagentrl import catalog
    from multiagentrl.storage.files import naming

    is_free = not name.exists() or (name.is_dir() and not any(name.iterdir()))
    require(is_free, f"{name} exists already, and is never overwritten")
    template = Path(__file__).with_name("template") / ("exec" if as_program else "")
    files = sorted(file for file in template.iterdir() if file.is_file())
    with naming(name):
        name.mkdir(parents=True, exist_ok=True)
        for file in files:
            shutil.copyfile(file, name / file.name)
    folder = shlex.quote(f"./{name}" if str(name) in catalog.GAMES else str(name))
    if as_program:
        folder = shlex.quote(str(name / "game.toml"))
    print(f"Wrote {', '.join(file.name for file in files[:-1])} and {files[-1].name} in {name}. Next:")
    for command in (f"run {folder}", f"watch {folder} --learn-games 500", f"check {folder}"):
        print(f"  multiagentrl {command}")


@opt.takes_settings("options")
def check(
    simulator: opt.Simulator,
    settings: Settings,
    games: Annotated[int, Option("--games", metavar="N", min=1, help="Games in each trial.")] = 6,
    max_steps: Annotated[
        int,
        Option(
            "--max-steps", metavar="N", min=1, help="One agent's actions before a game counts as endless."
        ),
    ] = 20_000,
) -> None:
    """Play a few random games, and say what is wrong with a simulator."""
    from multiagentrl.cli.display import Notes
    from multiagentrl.launch import checking

    Notes().install()
    remarks = checking.check(simulator, settings.options, games, max_steps)
    print(
        *remarks,
        f"{simulator} passes: its states can be sent, its games end, and its seed decides them.",
        sep="\n",
    )
