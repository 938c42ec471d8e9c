"""What an adapter sends, in the order that it does. docs/protocol.md describes each field.

The plural messages carry many rows as columns, for one team. Their `members` are places in that
team, in the order that its agents were declared.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from multiagentrl.common.terms import AgentId


@dataclass(slots=True)
class OpenMessage:
    """An experiment's settings. Where one is None, the controller decides."""

    simulator: str = "experiment"
    options: dict[str, Any] = field(default_factory=dict)
    agents: dict[str, str] = field(default_factory=dict)  # by team; "" is every team that it can play
    frozen: list[str] = field(default_factory=list)
    learn_games: int | None = None
    learn_steps: int | None = None
    test_games: int = 100
    seed: int = 0
    parallel: int | None = None
    record: int = 3

    name: str | None = None
    share: bool = False
    workers: int | None = None  # how many adapters will share it, if that is known
    live: bool = False
    token: str = ""

    game: str = ""
    suggested_learn_games: int = 1000
    suggested_parallel: int = 1
    max_parallel: int | None = None

    # The adapter reads the policies' files and sends what they hold. The paths are only recorded.
    policies: dict[str, bytes] = field(default_factory=dict)
    policy_folders: dict[str, str] = field(default_factory=dict)

    @property
    def expects_others(self) -> bool:
        """If not, the experiment is played as an unshared one until another adapter does join."""
        return self.share and self.workers != 1


@dataclass(slots=True)
class StartExperimentMessage:
    """Declares one agent. The fields from `map_width` on hold for its team, and are needed once."""

    agent_id: AgentId
    agent_team: str = "agent"
    agent_class: str | type | None = None  # a class travels as its name
    map_width: int | None = None
    map_height: int | None = None
    actions: list[Any] | dict[str, Any] | None = None  # a list, or the `low` and `high` of a Box
    constants: dict[str, Any] | None = None
    state_layout: dict[str, Any] | None = None
    allow_illegal: bool | None = None


@dataclass(slots=True)
class NextGamesMessage:
    """Asks for games to play, once the earlier ones have finished."""


@dataclass(slots=True)
class StartGameMessage:
    """One agent joins a game, or all do."""

    agent_id: AgentId | None = None
    game: int | None = None  # may be left out while only one game is in flight


@dataclass(slots=True)
class StartGamesMessage:
    games: np.ndarray


@dataclass(slots=True)
class StateMessage:
    agent_id: AgentId
    state: Any
    legal_actions: list[Any] | None = None
    explore: bool = True
    game: int | None = None
    reward: float | None = None  # saves a Reward before this message
    wants_action: bool = True


@dataclass(slots=True)
class StatesMessage:
    team: str
    games: np.ndarray
    members: np.ndarray
    states: list[Any] | np.ndarray | bytes  # bytes are records, as `state_layout` says
    legal_actions: list[Any] | np.ndarray | None = None  # a list or a row of flags for each state
    wants_action: bool = True


@dataclass(slots=True)
class RewardMessage:
    agent_id: AgentId
    state: Any = None
    action: Any = None  # the one that was executed, if it may differ from the one chosen
    reward: float = field(kw_only=True)
    game: int | None = None


@dataclass(slots=True)
class RewardsMessage:
    team: str
    games: np.ndarray
    members: np.ndarray
    rewards: np.ndarray


@dataclass(slots=True)
class PictureMessage:
    picture: dict[str, Any] | np.ndarray | str | None
    game: int | None = None


@dataclass(slots=True)
class FinishGameMessage:
    """One agent leaves a game, or the game ends for all who are still in it."""

    agent_id: AgentId | None = None
    truncated: bool = False
    outcome: str | None = None
    game: int | None = None


@dataclass(slots=True)
class FinishAgentsMessage:
    team: str
    games: np.ndarray
    members: np.ndarray
    truncated: np.ndarray
    outcomes: np.ndarray | None = None


@dataclass(slots=True)
class FinishGamesMessage:
    games: np.ndarray
    truncated: np.ndarray
    outcomes: np.ndarray | None = None


@dataclass(slots=True)
class FinishExperimentMessage:
    """Without an agent id, the adapter leaves; an unfinished experiment is saved."""

    agent_id: AgentId | None = None


@dataclass(slots=True)
class StatusMessage:
    """Asks what the controller is doing. Needs no experiment."""
