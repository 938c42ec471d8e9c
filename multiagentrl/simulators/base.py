"""What every simulator declares, and the easy form: one game, ordinary values."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from multiagentrl.common.pictures import Picture
from multiagentrl.common.spaces import Spaces, StateSpace, UnknownSpace
from multiagentrl.common.terms import Actions, AgentId, Outcome, Phase


class Rules:
    """What does not change during an experiment. Set these on the class or in the constructor.

    The constructor's parameters are the simulator's options. It runs more than once when games
    are played side by side, so it should be cheap.
    """

    teams: Mapping[AgentId, str] = {0: "agent"}  # every agent that may ever play, with its team
    actions: Actions | None = None  # None: each step lists its own legal actions
    state_space: StateSpace = UnknownSpace()
    max_agents: int | None = None  # with `team_of`, agents may be born: at most so many are in a game at once
    birth_teams: Collection[str] | None = None  # their teams; by default, those that a random game shows
    allow_illegal = False  # whether the rules say what an illegal action does
    constants: Mapping[str, Any] = {}  # sent once; every agent may read them
    map_width: int | None = None
    map_height: int | None = None
    notices: Collection[str] = ()  # shown once before the games

    game = ""  # the built-in game whose agents can play this simulator
    default_agents: Mapping[str, str] = {}  # by team
    learn_games = 1000
    test_games = 100
    max_test_games: int | None = None  # for a fixed list of worlds
    parallel = 64  # games in flight, unless the user or an agent asks otherwise
    max_parallel: int | None = None  # 1 if two instances would disturb each other
    probed = True  # False skips the trial that shows whether instances disturb each other
    max_game_steps: float = 100_000  # a longer game is taken to be endless, and is an error
    needs_global_state = False  # set by the loop: if not, a costly global state can be left out
    copyable = False  # True if `reset` replaces all that a game changes, so a shallow copy is a new instance

    def actions_of(self, team: str) -> Actions | None:
        """Override this when teams have different actions."""
        return self.actions

    def spaces_of(self, agent_id: AgentId) -> Spaces:
        """Override this when teammates differ in their states or actions."""
        return Spaces(self.state_space, self.actions_of(self.teams[agent_id]))

    def spaces_of_newborns(self, team: str) -> Spaces:
        """Override this when the teams that have births differ in their states."""
        return Spaces(self.state_space, self.actions_of(team))

    def team_of(self, agent_id: Any) -> str:
        """Override this, and set `max_agents`, if agents are born with ids that are not in `teams`."""
        return self.teams[agent_id]

    def prepare_pictures(self) -> None:
        """Called before the first game when someone will watch live, for costly ways to draw."""

    def close(self) -> None:
        """Release whatever the constructor opened."""


@dataclass
class Game:
    """Which game to set up. Draw its world from `rng`, or hand `seed` to another generator."""

    phase: Phase
    number: int
    seed: int
    progress: float = 1.0  # of learning, from 0 to 1, for a curriculum. It is 1 in test games

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


@dataclass(slots=True)
class Step:
    """What `reset` and `step` report. Each mapping is by agent id.

    The agents in `states` act next. For one that finishes in this step, it is its final state.
    `terminated` (by the rules) and `truncated` (by a time limit) end the game when True; a
    collection of agent ids takes only those out, and they come back by appearing in `states`.
    """

    states: Mapping[Any, Any]
    rewards: Mapping[Any, float] | None = None  # for anyone, on turn or not
    legal_actions: Mapping[Any, Collection[Any]] | None = None  # default: all of `actions`
    terminated: bool | Collection[AgentId] = False
    truncated: bool | Collection[AgentId] = False
    outcomes: Mapping[Any, Outcome | str] | None = None  # for those that finish: won or lost
    executed: Mapping[Any, Any] | None = None  # where the rules replaced a chosen action
    absent: Collection[AgentId] = ()  # from `reset`: agents that join later, or never
    time: float | None = None  # the simulator's clock; with it, `discount` is for one unit of time
    figures: Mapping[str, float] | None = None  # its own measurements; a game keeps the last value of each
    global_state: Any = None  # for critics and mixers while they learn; no policy ever gets it
    world: str | None = None  # from `reset`: its name in tables, reports and replays

    def named(self, flag: str) -> Collection[AgentId] | None:
        """The agents that `terminated` or `truncated` takes out; None if it ends the whole game."""
        given = getattr(self, flag)
        if isinstance(given, Mapping):
            return {agent_id for agent_id, is_set in given.items() if is_set}
        if isinstance(given, Collection):
            return set(given)
        return None if given else ()


class Simulator(Rules, ABC):
    """Plays one game at a time."""

    @abstractmethod
    def reset(self, game: Game) -> Step:
        """Set up a new game."""

    @abstractmethod
    def step(self, actions: Mapping[AgentId, Any]) -> Step:
        """Execute an action for each agent that was due."""

    def picture(self) -> Picture | None:
        """The game as an onlooker sees it. Asked for only when someone watches or records."""
        return None
