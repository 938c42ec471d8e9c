"""What a user can ask for. The command's options, the API, the TOML file and `Open` all follow from it."""

from dataclasses import dataclass
from typing import Annotated, Any, Self, get_type_hints

from msgspec import Struct, structs

from multiagentrl.common import limits
from multiagentrl.common.errors import require


@dataclass(frozen=True)
class Setting:
    """Describes one field of `Settings`."""

    flag: str
    metavar: str
    help: str
    bounds: tuple[int, int] | None = None
    decides_results: bool = False  # if so, it must agree to resume or share an experiment
    is_recorded: bool = True  # in experiment.toml


def _count(flag: str, text: str, least: int = 0, most: int = limits.GAMES, **more: bool) -> Setting:
    return Setting(flag, "N", text, (least, most), **more)


class Settings(Struct, frozen=True):
    """None leaves a choice to the experiment's file, the simulator or the controller.

    `agents` and `policies` are by team, and the team "" stands for every team that can use the value.
    """

    simulator: Any = "experiment"  # a name, folder or TOML file; from a script also a class or an experiment
    options: Annotated[dict[str, Any], Setting("--set", "key=value", "A simulator option.")] = {}
    agents: Annotated[
        dict[str, str], Setting("--agent", "[TEAM=]NAME[:key=value,...]", "Who plays a team.")
    ] = {}
    agents_from: Annotated[list[str], Setting("--agents-from", "FILE_OR_MODULE", "More agent classes.")] = []
    policies: Annotated[
        dict[str, str], Setting("--policy", "[TEAM=]RUN_FOLDER", "Start from a saved policy.")
    ] = {}
    frozen: Annotated[
        list[str],
        Setting("--freeze", "TEAM", "A team that plays without learning or exploring.", decides_results=True),
    ] = []
    regroup: Annotated[
        dict[str, list[str]],
        Setting("--regroup", "TEAM=ID,ID,...", "Make these agents a team. * matches any text."),
    ] = {}
    learn_games: Annotated[
        int | None, _count("--learn-games", "Games to learn from.", decides_results=True)
    ] = None
    learn_steps: Annotated[
        int | None, _count("--learn-steps", "Stop learning after N actions.", 0, 2**60, decides_results=True)
    ] = None
    test_games: Annotated[int | None, _count("--test-games", "Games to score.", decides_results=True)] = None
    test_game_steps: Annotated[
        int | None, _count("--test-game-steps", "End each test game after N steps of the simulator.", 1)
    ] = None
    eval_every: Annotated[
        int | None, _count("--eval-every", "Evaluate after every N steps.", 1, 2**60, decides_results=True)
    ] = None
    eval_games: Annotated[
        int | None, _count("--eval-games", "Games in an evaluation. Default: 50.", 1, decides_results=True)
    ] = None
    league: Annotated[
        bool, Setting("--league", "", "Also learn against frozen snapshots.", decides_results=True)
    ] = False
    opponents: Annotated[
        list[str], Setting("--opponent", "[TEAM=]AGENT_OR_RUN_FOLDER", "Add it to the league's pool.")
    ] = []
    baseline: Annotated[
        list[str],
        Setting("--baseline", "[TEAM=]AGENT_OR_RUN_FOLDER", "Pair the test with it, world by world."),
    ] = []
    imitate: Annotated[
        list[str],
        Setting("--imitate", "[TEAM=]AGENT_OR_RUN_FOLDER_OR_LOG", "Copy it first, and then improve on it."),
    ] = []
    require: Annotated[
        list[str],
        Setting("--require", "FIGURE<=X", "A limit on a figure's mean, or >=.", decides_results=True),
    ] = []
    tensorboard: Annotated[bool, Setting("--tensorboard", "", "Write event files in the run folder.")] = False
    seed: Annotated[
        int | None,
        _count(
            "--seed", "Decides every world and draw. Default: 0.", -(2**63), 2**63 - 1, decides_results=True
        ),
    ] = None
    parallel: Annotated[
        int | None, _count("--parallel", "Games in flight.", 1, limits.GAMES_IN_FLIGHT, decides_results=True)
    ] = None
    workers: Annotated[
        int | None, _count("--workers", "Adapter processes, for a slow simulator.", 1, limits.ADAPTERS)
    ] = None
    instances: Annotated[
        str | None,
        Setting("--instances", "one|many", "Simulators that fit in a process. Default: a trial finds out."),
    ] = None
    record: Annotated[int | None, _count("--record", "Test games to keep replays of. Default: 3.")] = None
    name: Annotated[
        str | None,
        Setting("--name", "NAME", "The run folder's name. An unfinished one goes on.", is_recorded=False),
    ] = None
    share: Annotated[
        bool, Setting("--share", "", "Feed the named experiment with other adapters.", is_recorded=False)
    ] = False
    exact: Annotated[
        bool,
        Setting(
            "--exact", "", "Go back to the last block's end, for an unbroken run's result.", is_recorded=False
        ),
    ] = False

    def replace(self, **changes: Any) -> Self:
        return structs.replace(self, **changes)

    def without_learning_aids(self) -> Self:
        """For a few games that borrow an experiment's simulator and teams."""
        emptied: dict[str, Any] = {name: [] for name in (*STAND_INS, "require")}
        return self.replace(eval_every=None, eval_games=None, league=False, tensorboard=False, **emptied)

    @property
    def stand_ins(self) -> list[str]:
        return [text for name in STAND_INS for text in getattr(self, name)]

    @property
    def baselines(self) -> list[str]:
        return self.baseline or [text for text in self.imitate if not is_log(text)]

    def check_bounds(self) -> None:
        require(self.eval_every or not self.eval_games, "--eval-games needs --eval-every")
        require(self.league or not self.opponents, "--opponent needs --league")
        require(
            self.instances in (None, "one", "many"), f"instances is one or many, not {self.instances!r:.100}"
        )
        for name, setting in SETTINGS.items():
            if setting.bounds is not None and (value := getattr(self, name)) is not None:
                least, most = setting.bounds
                require(least <= value <= most, f"{name} must be {least} to {most:,}, not {value}")


SETTINGS: dict[str, Setting] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Settings, include_extras=True).items()
    if name != "simulator"
}
STAND_INS = ("opponents", "baseline", "imitate")  # the settings that name further players of a team
EVAL_GAMES = 50
DEFAULTS = {"test_games": 100, "seed": 0, "record": 3}  # where nobody has chosen


def is_log(text: str) -> bool:
    return text.lower().endswith(".jsonl")
