"""The fast form of an agent: a whole team in many games, with arrays."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from multiagentrl.agents.base import Agent
from multiagentrl.common import seeds
from multiagentrl.common.errors import UsageError
from multiagentrl.common.pictures import Layer
from multiagentrl.common.terms import AgentId, Array


@dataclass(slots=True)
class Rows:
    """Says which game and agent each row belongs to. No seat appears twice."""

    games: Array
    slots: Array  # a game keeps its slot, below `slot_count`, until it ends
    members: Array  # the agent's place in `agent_ids`
    seats: Array  # slot * len(agent_ids) + member: an index for what is remembered within a game
    steps: Array  # how many actions the agent had taken in this game before `states`

    def __len__(self) -> int:
        return len(self.seats)


@dataclass(slots=True)
class Decisions(Rows):
    """States that await an action."""

    states: Array  # records or rows from a BatchSimulator, else objects
    legal: Array  # flags, with a column for each of `actions`; no columns if actions are continuous
    keys: Array  # 64 bits for each row, keyed by seed, phase, game and agent
    global_states: Array | None = None  # objects; only while learning, if the agent `uses_global_state`

    def random(self, stream: int = 0) -> Array:
        """A number in [0, 1) for each row, whichever games run beside it. Streams go up to 255."""
        return seeds.uniform(self.keys, self.steps, stream)


@dataclass(slots=True)
class Transitions(Rows):
    """Columns of `Transition`s. Actions are places in `actions`, or arrays if continuous."""

    states: Array
    legal: Array
    actions: Array
    rewards: Array
    next_states: Array
    next_legal: Array
    terminated: Array
    truncated: Array
    durations: Array | float = 1.0  # by the simulator's clock; without one, each transition lasts 1

    def discounts(self, discount: float) -> Array:
        """The weight of each next state's value: 0 after a termination, and less after a longer time."""
        return np.asarray(discount**self.durations * ~self.terminated)


class BatchAgent(Agent, ABC):
    """Plays all alike agents of a team, in all games in flight. Only `act` must be written."""

    takes_parts: ClassVar[bool] = False  # if not, it is given a list of the parts' combinations
    uses_global_state: ClassVar[bool] = False

    # For a loaded or served policy. What an agent does not deny, it is taken to do.
    tells_teammates_apart = True  # if so, the caller must say which agent acts
    has_memory = True  # of earlier states in a game. If so, no game is forgotten to make room

    agent_ids: Sequence[AgentId]
    team_agents: Sequence["BatchAgent"]  # an instance for each group of alike teammates, this one included
    slot_count: int
    rng: np.random.Generator  # keyed by seed, phase, block of games and group, so it needs no saving

    @property
    def seat_count(self) -> int:
        return self.slot_count * len(self.agent_ids)

    def prepare(self) -> None:
        """Called once, when the attributes are set and before any `set_policy`.

        Raise `UsageError` here if the agent cannot play this simulator.
        """

    def start_games(self, slots: Array) -> None:
        """New games begin in `slots`: forget what was remembered there."""

    def start_lives(self, seats: Array) -> None:
        """Agents enter their games for the first time in `seats`, at the start or later."""

    def check_states(self, states: Array) -> None:
        """For a loaded or served policy: raise `UsageError` for a state that could crash the process."""

    def perceive(self, decisions: Decisions) -> Array:
        """Turn states into what `act` and `learn` get as states, such as features or beliefs.

        Called once for each decision, and while learning for each final state. The rows of the
        result must keep one shape and dtype.
        """
        return decisions.states

    def perceive_waiting(self, waiting: Decisions) -> None:
        """While learning: states that want no action yet, for a critic that sees teammates."""

    @abstractmethod
    def act(self, decisions: Decisions, explore: bool) -> Array:
        """For each row, an action's place in `actions`, or its array if actions are continuous."""

    def action_probabilities(self, decisions: Decisions) -> Array:
        """For a loaded policy: how likely `act` is to take each action, in the shape of `decisions.legal`."""
        raise UsageError("this agent does not give its actions' probabilities")

    def are_familiar(self, decisions: Decisions) -> Array:
        """For a loaded policy: whether each state is within what learning saw."""
        raise UsageError("this agent does not know which states it has seen")

    def act_advised(self, decisions: Decisions, advice: Array, explore: bool) -> Array:
        """In place of `act`, while it imitates. `advice` has the teacher's actions."""
        raise NotImplementedError

    def imitate(self, is_last: bool) -> None:
        """A lesson is over, and no game is in flight: learn to do as it was advised."""

    def learn(self, transitions: Transitions) -> None:
        """Runs before these agents act again. Never called in test games."""

    def catch_up(self) -> None:
        """While learning: the reply is on its way, so work that `learn` put off now delays no simulator."""

    def finish_games(self, slots: Array) -> Mapping[str, Array] | None:
        """These games are over and learned from.

        May return its own measurements of them by name, each with a row for each slot and a
        column for each agent, or anything that broadcasts to that. NaN stands for no value.
        """
        return None

    def finish_block(self) -> None:
        """While learning: no game is in flight. An evaluation, the test or an exact checkpoint may follow."""

    # Asked for only when someone is watching or recording.

    def thought(self, seat: int) -> str:
        """Why it chose its last action there."""
        return ""

    def overlay(self, seat: int) -> Sequence[Layer]:
        """What it believes, to draw over the board."""
        return ()

    def closing_thought(self, seat: int) -> str:
        return ""

    def final_report(self, seat: int) -> str:
        return ""
