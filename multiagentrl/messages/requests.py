"""What an adapter sends, in the order that it does. docs/protocol.md describes each field.

The plural messages carry many rows as columns, for one team. Their `members` are places in that
team, in the order that its agents were declared.
"""

from typing import Any, Self

from msgspec import field, to_builtins
from msgspec.structs import astuple

from multiagentrl.common.errors import CrashError
from multiagentrl.common.settings import Settings
from multiagentrl.common.terms import AgentId
from multiagentrl.messages.message import Column, Message


class CrashMessage(Message):
    """A simulator has died, and is started again. No more games of the deal need start."""

    text: str
    game: int | None = None  # that it was playing or starting, which is dealt again
    was_killed: bool = False  # from outside, rather than by a fault of its own
    seconds: float = 0.0  # that it had lived, or been awaited

    @classmethod
    def of(cls, crash: CrashError, game: int | None = None) -> Self:
        return cls(str(crash).encode(errors="replace").decode(), game, crash.was_killed, crash.seconds)


class OpenMessage(Settings, frozen=True, tag="Open", tag_field="type", forbid_unknown_fields=True):
    """The user's settings, and what the adapter adds to them."""

    # A policy travels as its file's content. Its folder is only recorded.
    policies: dict[str, str] = field(default_factory=dict, name="policy_folders")
    policy_files: dict[str, bytes] = field(default_factory=dict, name="policies")

    saved_agents: dict[str, str] = {}  # by the stand-in's text, for a run folder that has no policy
    game: str = ""
    suggested_learn_games: int = 1000
    suggested_parallel: int = 1
    max_parallel: int | None = None
    digests: dict[str, str] = {}  # of the simulator's files, by their names
    option_digests: dict[str, str] = {}  # of what each option leads to, if it is a path
    versions: dict[str, str] = {}  # of the simulator's libraries
    has_global_state: bool = False  # if so, it is told whether any learner wants one
    can_pause: bool = False  # if not, it is dealt no more games than it starts at once
    live: bool = False
    wants_figures: bool = False
    token: str = ""
    # The adapters of one command name it, and each its own place. One that opens with the same two replaces
    # an adapter that has died.
    command: str = ""
    worker: int = 0
    crashes: list[CrashMessage] = []  # since the last adapter in this place joined

    @property
    def expects_others(self) -> bool:
        """If not, the experiment is played as an unshared one until another adapter does join."""
        return self.share and self.workers != 1

    def fields(self) -> dict[str, Any]:
        """As a map for the wire, where two of them have other names."""
        fields = dict(zip(self.__struct_encode_fields__, astuple(self), strict=True))
        return {"type": "Open"} | fields | {"crashes": to_builtins(self.crashes)}


class PolicyMessage(Message):
    """The next piece of a team's policy file, which may be too large for one request."""

    team: str
    data: bytes


class StartExperimentMessage(Message):
    """Declares one agent. From `map_width` on, a field that is left out is as its team first gave it."""

    agent_id: AgentId | None = None
    agent_team: str = "agent"
    agent_class: str | None = None  # in an own loop also a class, which travels as its name
    map_width: int | None = None
    map_height: int | None = None
    actions: list[Any] | dict[str, Any] | None = None  # as `spaces.write_actions` gives them
    constants: dict[str, Any] | None = None
    state_layout: dict[str, Any] | None = None
    allow_illegal: bool | None = None
    state_space: dict[str, Any] | None = None
    max_agents: int | None = None  # in place of an id: room for this many agents that will be born


class NextGamesMessage(Message):
    """Asks for games to play, once the earlier ones have finished."""


class StartGameMessage(Message):
    """One agent joins a game, or all do."""

    agent_id: AgentId | None = None
    game: int | None = None  # may be left out while only one game is in flight
    agent_team: str | None = None  # of an agent that is born
    member: int | None = None  # its place in that team, by which columns will name it


class StartGamesMessage(Message):
    games: Column


class StateMessage(Message):
    agent_id: AgentId
    state: Any
    legal_actions: list[Any] | dict[str, Any] | None = None
    explore: bool = True
    game: int | None = None
    reward: float | None = None  # saves a Reward before this message
    wants_action: bool = True


class StatesMessage(Message):
    team: str
    games: Column
    members: Column
    states: Column  # bytes are records, as `state_layout` says
    legal_actions: Column = None  # a list or a row of flags for each state
    wants_action: bool = True
    rewards: Column = None  # saves a Rewards before this message


class RewardMessage(Message):
    agent_id: AgentId
    state: Any = None
    action: Any = None  # the one that was executed, if it may differ from the one chosen
    reward: float | None = None  # required; it has a default only so that it can come after the others
    game: int | None = None
    legal_actions: list[Any] | dict[str, Any] | None = None  # in `state`


class RewardsMessage(Message):
    team: str
    games: Column
    members: Column
    rewards: Column


class InfoMessage(Message):
    """About a game as a whole. It comes before the States of the same moment."""

    time: float | None = None
    figures: dict[str, float] | None = None
    global_state: Any = None
    game: int | None = None
    world: str | None = None  # its name


class InfosMessage(Message):
    games: Column
    times: Column = None
    figures: dict[str, Column] | None = None
    global_states: Column = None
    worlds: list[str | None] | None = None


class PictureMessage(Message):
    picture: Any
    game: int | None = None


class FinishGameMessage(Message):
    """One agent leaves a game, or the game ends for all who are still in it."""

    agent_id: AgentId | None = None
    truncated: bool = False
    outcome: str | None = None
    game: int | None = None


class FinishAgentsMessage(Message):
    team: str
    games: Column
    members: Column
    truncated: Column
    outcomes: Column = None


class FinishGamesMessage(Message):
    games: Column
    truncated: Column
    outcomes: Column = None


class FinishExperimentMessage(Message):
    """Without an agent id, the adapter leaves; an unfinished experiment is saved."""

    agent_id: AgentId | None = None
    failure: str | None = None  # why the adapter gives up


class StatusMessage(Message):
    """Asks what the controller is doing. Needs no experiment."""
