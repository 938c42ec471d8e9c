"""What every agent has, and the easy form: one agent in one game, with ordinary values."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from multiagentrl.common import seeds
from multiagentrl.common.pictures import Layer
from multiagentrl.common.spaces import StateSpace
from multiagentrl.common.terms import Actions, AgentId, Phase

T = TypeVar("T")


@dataclass
class GroupInfo:
    """What the controller tells all agents of a group: the teammates that are alike."""

    team_ids: Sequence[AgentId]
    state_space: StateSpace
    actions: Actions | None
    constants: Mapping[str, Any]
    seed: int
    has_births: bool = False  # if so, some of the ids only stand for places that newborns take
    pays_for_figures: bool = False  # if so, its rewards include the price of the user's requirements
    phase: Phase = Phase.LEARN
    progress: float = 0.0
    first_progress: float = 0.0  # above 0 if this run began from a saved policy


class _FromGroupInfo(Generic[T]):
    """Reads from the group info, unless the agent has taken this everyday name for something of its own."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, agent: "Agent | None", owner: type) -> T:
        if agent is None:
            return self  # type: ignore[return-value]
        if not hasattr(agent, "group_info"):
            raise AttributeError(f"{self._name} is set by the controller, after the constructor has run")
        return getattr(agent.group_info, self._name)  # type: ignore[no-any-return]


class Agent:
    """The constructor takes only the agent's own options; the controller then sets the attributes."""

    learns: ClassVar[bool] = True  # False promises that no game changes how the next is played
    parallel: ClassVar[int | None] = None  # the most games in flight that suit it by default
    learn_games: ClassVar[int | None] = None  # for a slow agent: the longest learn phase by default
    is_epsilon_greedy: ClassVar[bool] = False  # if so, its snapshots in a league explore as it does
    limits: ClassVar[tuple[str, ...]] = ()  # options that can only stop a run, so `resume` may change them

    team: str
    enemy_ids: Sequence[AgentId]
    map_width: int | None
    map_height: int | None
    group_info: GroupInfo
    actions = _FromGroupInfo[Actions | None]()  # all that it may ever take
    state_space = _FromGroupInfo[StateSpace]()
    constants = _FromGroupInfo[Mapping[str, Any]]()
    seed = _FromGroupInfo[int]()  # the experiment's
    phase = _FromGroupInfo[Phase]()
    progress = _FromGroupInfo[float]()  # how much of the learn phase is over, from 0 to 1

    @classmethod
    def league_options(cls, has_continuous_actions: bool) -> Mapping[str, Any]:
        """Options that suit self-play. Under --league they are its defaults."""
        return {}

    def settled(self) -> Mapping[str, str | float]:
        """What it worked out for itself from the simulator, such as how it reads a state, for the user."""
        return {}

    def learning_notice(self) -> str:
        """Asked when the learn phase is over: a line for the user, if it could not learn."""
        return ""

    def get_policy(self) -> Any:
        """What it has learned: any value that could be sent as a state."""
        return None

    def set_policy(self, policy: Any) -> None:
        """Take back what `get_policy` gave."""
        raise NotImplementedError(f"{type(self).__name__} has get_policy but no set_policy")

    def get_checkpoint(self) -> Any:
        """Everything needed to go on learning. It may be asked for in the middle of games."""
        return self.get_policy()

    def set_checkpoint(self, checkpoint: Any) -> None:
        self.set_policy(checkpoint)


@dataclass(slots=True)
class Transition:
    """From one of an agent's decisions to its next, or to its end."""

    state: Any
    action: Any  # the one that was executed
    reward: float  # all that was paid in between
    next_state: Any
    next_legal_actions: Any
    terminated: bool  # nothing follows
    truncated: bool  # a time limit cut the game off, so `next_state` still has a value
    duration: float = 1.0  # by the simulator's clock, so that what follows is worth discount ** duration


class BaseControllerAgent(Agent, ABC):
    """Plays one agent id, one game at a time. Only `act` must be written."""

    agent_id: AgentId
    game_number: int
    _rng: np.random.Generator | None = None

    @cached_property
    def ally_ids(self) -> Sequence[AgentId]:
        """Made on first use: for every agent of a large team, these would outgrow all else."""
        return tuple(agent_id for agent_id in self.group_info.team_ids if agent_id != self.agent_id)

    @property
    def rng(self) -> np.random.Generator:
        """Keyed by seed, phase, game and agent. Made on first use, since most games need none."""
        if self._rng is None:
            self._rng = seeds.generator(
                self.group_info.seed, self.group_info.phase, self.game_number, self.agent_id
            )
        return self._rng

    @rng.setter
    def rng(self, generator: np.random.Generator | None) -> None:
        self._rng = generator

    @abstractmethod
    def act(self, state: Any, legal_actions: Any, explore: bool) -> Any:
        """Choose one of `legal_actions`. `explore` is False in test games."""

    def learn(self, state: Any, action: Any, reward: float) -> None:
        """`action` earned `reward` and led to `state`. Never called in test games."""

    def observe(self, transition: Transition) -> None:
        """Override this instead of `learn` to see the whole transition."""
        self.learn(transition.next_state, transition.action, transition.reward)

    def start_game(self) -> None:
        """Called once before each game."""

    def finish_game(self) -> None:
        """Called once after each game, when its last transition has been learned."""

    def figures(self) -> Mapping[str, float]:
        """Its own measurements of the game just finished, for `figures.csv` and the report."""
        return {}

    # Asked for only when someone is watching or recording.

    def thought(self) -> str:
        """Why it chose its last action."""
        return ""

    def overlay(self) -> Sequence[Layer]:
        """What it believes, to draw over the board."""
        return ()

    def closing_thought(self) -> str:
        return ""

    def final_report(self) -> str:
        return ""
