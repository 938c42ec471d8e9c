"""The commands for getting started: new, check and list."""

import inspect
import shlex
import shutil
from pathlib import Path
from typing import Annotated, Any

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


@opt.takes_settings("agents_from")
def list_all(
    simulator: Annotated[
        str | None, Argument(metavar="[SIMULATOR]", help="Show its options and agents.")
    ] = None,
    *,
    settings: Settings,
) -> None:
    """Show the simulators and agents, or one simulator's options and those of its agents."""
    if simulator is None:
        _list_names(settings.agents_from)
    else:
        _list_options(simulator, settings.agents_from)


def _list_names(sources: list[str]) -> None:
    from multiagentrl import catalog
    from multiagentrl.cli.display import print_table
    from multiagentrl.common.loading import load, plugins
    from multiagentrl.controller.registry import Registry

    rows = [
        [name, team, ", ".join(agents)]
        for name, game in catalog.GAMES.items()
        for team, agents in load(game.agents).items()
    ]
    rows += [
        [name, "", ""]
        for name in (*plugins("simulators"), "gym:ID", "pettingzoo:MODULE", "exec:COMMAND", "FOLDER")
    ]
    rows.append(["any", "any", ", ".join(Registry(sources).choices("", ""))])
    print_table(["Simulator", "Team", "Agents"], rows, 3)
    print("`multiagentrl list SIMULATOR` shows the options.")


def _list_options(name: str, sources: list[str]) -> None:
    from multiagentrl.cli.display import print_table
    from multiagentrl.common.errors import UsageError
    from multiagentrl.common.options import defaults
    from multiagentrl.controller.registry import Registry
    from multiagentrl.launch.experiment_file import expand
    from multiagentrl.launch.simulators import agent_sources, find

    settings = expand(Settings(name, agents_from=sources))
    found, registry = find(settings), Registry(agent_sources(settings))
    with found.inspected() as simulator:
        game, usual = getattr(simulator, "game", ""), getattr(simulator, "default_agents", {})
        teams = dict.fromkeys(getattr(simulator, "teams", {}).values())
    print(f"{name}: --set {_options(found.options) or 'has no options'}")
    general = registry.choices("", "")
    players = [
        (team, agent)
        for team in teams
        for agent, path in registry.choices(game, team).items()
        if general.get(agent) != path
    ]
    rows = []
    for team, agent in players + [("any", agent) for agent in general]:
        try:
            agent_class = registry.find(game, team, agent)
            summary = inspect.cleandoc(agent_class.__doc__ or "").partition("\n")[0]
            about = f"{summary}\n{_options(defaults(agent_class))}"
        except UsageError as missing_extra:
            about = str(missing_extra)
        rows.append([team, agent + " (default)" * (usual.get(team) == agent), about.strip()])
    print_table(["Team", "Agent", "What it does, and its options"], rows, 3)


def _options(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())
