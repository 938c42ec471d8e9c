"""The fast form of a simulator: many games, held in arrays."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from multiagentrl.common.pictures import Picture
from multiagentrl.common.terms import Array
from multiagentrl.simulators.base import Rules


@dataclass(slots=True)
class BatchStep:
    """What `step` reports, with a row for each slot stepped and a column for each agent."""

    rewards: Array
    terminated: Array  # one flag for each game, or one for each agent; a game ends with its last agent
    truncated: Array
    outcomes: Array | None = None  # `Outcome.code`, read for the agents that finish
    executed: Array | None = None  # the actions, where the rules may have replaced some
    time: Array | None = None  # each game's clock, which was 0 at its reset
    figures: Mapping[str, Array] | None = None  # its own measurements, with a value for each game


class BatchSimulator(Rules, ABC):
    """Plays a game in each of its slots.

    Agents are numbered by their place in `teams`, and actions by their place in `actions`.
    """

    parallel = 1024

    @abstractmethod
    def state_dtype(self, team: str) -> np.dtype[Any]:
        """One agent's state: named fields, or a plain array as in `np.dtype((np.float32, 4))`."""

    @abstractmethod
    def allocate(self, slots: int) -> None:
        """Make room for this many games. Called once, before any `reset`."""

    @abstractmethod
    def reset(self, slots: Array, seeds: Array) -> None:
        """Start a game in each of `slots`. Its world should depend on its seed alone."""

    def world_names(self, slots: Array) -> Sequence[str | None] | None:
        """Asked for after `reset`. They appear in tables, reports and replays."""
        return None

    def due(self, slots: Array) -> Array:
        """Who acts next: a row of flags for each slot. By default everyone does."""
        return np.ones((len(slots), len(self.teams)), bool)

    @abstractmethod
    def observe(self, team: str, slots: Array, agents: Array) -> tuple[Array, Array | None]:
        """The state of each (slot, agent) pair, and its row of legal-action flags (None: all).

        Called once for each decision, and once more for an agent's final state.
        """

    @abstractmethod
    def step(self, slots: Array, actions: Array) -> BatchStep:
        """Execute `actions[i, agent]` in `slots[i]`, for the agents that were due."""

    def observe_global(self, slots: Array) -> Array | None:
        """A row for each slot that critics and mixers may see while they learn. No policy ever gets it."""
        return None

    def born_ids(self, slots: Array) -> Array:
        """With `max_agents`, that many columns follow those of `teams`, for one team's newborns.

        Returns the id in each such column, or -1 where it is vacant. A new id is a birth.
        A game ends only when every column is flagged, the vacant ones too. So if all agents
        may die at once in a game that goes on, keep one column spare.
        """
        raise NotImplementedError(f"{type(self).__name__} has max_agents, so it needs born_ids")

    def abandon(self, slots: Array) -> None:
        """A budget or a limit of steps has cut off the games in `slots`. They are not stepped again."""

    def picture(self, slot: int) -> Picture | None:
        """The game as an onlooker sees it. Asked for only when someone watches or records."""
        return None
