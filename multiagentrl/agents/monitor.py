"""Watches a learner's transitions: it finds outliers, measures rewards, and says if nothing was learned."""

import copy
import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Transitions
from multiagentrl.common.terms import Array, Box

_FENCE = 30.0  # an outlier lies this many times the usual range beyond that range
_SIGHTINGS = 3  # a value is usual once it has come in this many calls
_RECENCY = 5
_SAME_RETURN = 0.1  # as a share of the first game's
_COMPARED_GAMES, _FEWEST_COMPARED = 100, 8  # at each end of the learn phase
_AT_BOUND, _STUCK, _LATE = (
    0.05,
    0.75,
    0.9,
)  # shares of an action's range, of the late actions, and of learning


def fences(low: Any, high: Any) -> tuple[Any, Any]:
    """The bounds beyond which a value is an outlier, given its usual range."""
    margin = _FENCE * np.where(high > low, high - low, np.maximum(1.0, np.abs(low)))
    return low - margin, high + margin


def recent_share(new: float, total: float) -> float:
    """The weight of the latest samples in a running mean whose weights grow with time to the fourth power.

    A run's first, worst games thus soon count for nothing, and yet the mean settles.
    """
    return float(1 - (1 - new / total) ** _RECENCY)


class Extremes:
    """The few highest and lowest values of each column, and where the most extreme ones came."""

    def __init__(self, peaks: Array, places: Array) -> None:
        self._set_peaks(peaks)
        self.places = places  # the game, step and member of each column's two most extreme values

    @classmethod
    def blank(cls, columns: int) -> Self:
        return cls(np.full((_SIGHTINGS, 2, columns), -np.inf), np.zeros((2, columns, 3), np.int64))

    def see(self, rows: Array, t: Transitions) -> bool:
        """Returns whether any value lies outside the usual range, as every outlier does."""
        low, high = self._usual
        if not np.count_nonzero((rows < low) | (rows > high)):
            return False
        signed = np.stack([rows, -rows])
        highest = signed.max(axis=1)
        is_record = highest > self.peaks[-1]
        self.places[is_record] = np.column_stack([t.games, t.steps, t.members])[signed.argmax(1)[is_record]]
        self._set_peaks(np.sort([*self.peaks, highest], axis=0)[1:])
        return True

    def _set_peaks(self, peaks: Array) -> None:
        """They rise along the first axis. The second has those of the values, and of their negatives."""
        self.peaks, self._usual = peaks, (-peaks[0, 1], peaks[0, 0])
        low, high = np.where(np.isfinite(peaks[0]), self._usual, 0.0)
        # In the first calls the ends are crossed, and either may be an outlier.
        nearer = np.where(np.abs(low) < np.abs(high), low, high)
        self.range = np.where(low > high, nearer, [low, high])
        self.fences = fences(*self.range)

    def outlier(self) -> tuple[int, float, list[int]] | None:
        """The column, value and place of one that has not since turned out to be usual."""
        (low, high), peaks = self.fences, self.peaks[-1]
        for side, column in np.argwhere((peaks > [high, -low]) & np.isfinite(self.peaks[0])):
            return column, peaks[side, column] * (1, -1)[side], self.places[side, column].tolist()
        return None


@dataclass
class _Totals:
    steps: int = 0
    mean_square: float = 0.0  # of recent rewards
    mean_square_change: float = 0.0  # from each to the next
    largest_change: float = 0.0  # the highest that this has been
    games: int = 0  # each agent's game counts
    informative_games: int = 0  # whose return differed from the first game's
    first_returns: list[float] = field(default_factory=list)
    last_returns: list[float] = field(default_factory=list)
    late_actions: int = 0
    at_bounds: Any = 0  # of those, how many were at each number's low bound, and at its high one


class Monitor:
    def __init__(self, agent: BatchAgent) -> None:
        self._agent = agent
        self._returns, self._last_rewards = np.zeros((2, agent.seat_count))
        self._extremes = {"reward": Extremes.blank(1)}
        self.totals = _Totals()

    def see(self, t: Transitions, states: Array | None = None) -> Transitions:
        """Returns the transitions with any outlying reward clipped. `states` has their rows of numbers."""
        if states is not None:
            if "state" not in self._extremes:
                self._extremes["state"] = Extremes.blank(states.shape[1])
            self._extremes["state"].see(states, t)
        if self._extremes["reward"].see(t.rewards[:, None], t):
            t = replace(t, rewards=t.rewards.clip(*self._extremes["reward"].fences))
        totals, count = self.totals, len(t)
        totals.steps += count
        share = recent_share(count, totals.steps)
        goes_on = t.steps > 0
        changes, self._last_rewards[t.seats] = (t.rewards - self._last_rewards[t.seats]) * goes_on, t.rewards
        totals.mean_square_change += share * (float(changes.dot(changes)) / count - totals.mean_square_change)
        totals.largest_change = max(totals.largest_change, totals.mean_square_change)
        totals.mean_square += share * (float(t.rewards.dot(t.rewards)) / count - totals.mean_square)

        self._returns[t.seats] = self._returns[t.seats] * goes_on + t.rewards
        # The games that the end of learning cuts short would look better or worse than they were.
        if np.count_nonzero(is_over := t.terminated | t.truncated) and self._agent.progress < 1:
            self._add_returns(self._returns[t.seats[is_over]].tolist())
        if self._agent.progress > _LATE and isinstance(box := self._agent.actions, Box):
            self._add_late_actions(t.actions, box)
        return t

    def _add_returns(self, returns: list[float]) -> None:
        totals = self.totals
        totals.games += len(returns)
        totals.first_returns += returns[: _COMPARED_GAMES - len(totals.first_returns)]
        totals.last_returns = (totals.last_returns + returns)[-_COMPARED_GAMES:]
        first = totals.first_returns[0]
        totals.informative_games += sum(abs(own - first) > _SAME_RETURN * abs(first) for own in returns)

    def _add_late_actions(self, actions: Array, box: Box) -> None:
        margin = _AT_BOUND * np.nan_to_num(box.high - box.low, posinf=0.0)
        flags = np.stack([actions <= box.low + margin, actions >= box.high - margin]) & (box.low < box.high)
        self.totals.late_actions += len(actions)
        self.totals.at_bounds = self.totals.at_bounds + flags.sum(axis=1).reshape(2, -1)

    def usual_states(self, rows: Array) -> Array:
        """With the nearest usual value in place of each outlier."""
        extremes = self._extremes["state"]
        is_outlier = (rows < extremes.fences[0]) | (rows > extremes.fences[1])
        return (
            np.where(is_outlier, rows.clip(*extremes.range), rows) if np.count_nonzero(is_outlier) else rows
        )

    @property
    def state_range(self) -> Array | None:
        """Of each number, without its outliers."""
        return self._extremes["state"].range if "state" in self._extremes else None

    @property
    def have_rewards_varied(self) -> bool:
        return bool(self._extremes["reward"].peaks[-1].sum() > 0)

    @property
    def reward_size(self) -> float:
        """The root mean square of recent rewards."""
        return math.sqrt(self.totals.mean_square)

    @property
    def reward_noise(self) -> float:
        """How much rewards have jumped between steps. It is small if they change smoothly with the state."""
        return math.sqrt(self.totals.largest_change / 2)

    def notice(self, judges_returns: bool = True) -> str:
        """Sentences about the agent, of which the first lacks its subject."""
        findings = [
            self._lack_of_learning() * judges_returns,
            self._stuck_action(),
            *map(self._outlier, self._extremes),
        ]
        return " It ".join(filter(None, findings))

    def _lack_of_learning(self) -> str:
        totals, agent = self.totals, self._agent
        if totals.steps and not totals.mean_square:
            return f"was paid no reward in {totals.steps:,} steps: reward progress, or learn for longer."
        count = min(len(totals.first_returns), totals.games // 4)
        if count < _FEWEST_COMPARED or agent.group_info.pays_for_figures:
            return ""
        first, last = np.array(totals.first_returns[:count]), np.array(totals.last_returns[-count:])
        # A return says little if the opponents learn too, and they may be its own teammates.
        do_returns_cancel = len(agent.group_info.team_ids) > 1 and abs(last.mean()) < last.std() / 4
        error = math.sqrt((first.var() + last.var()) / count)
        if agent.enemy_ids or do_returns_cancel or last.mean() > first.mean() + error:
            return ""
        return (
            f"did not do clearly better than at the start: its mean return was {first.mean():.4g} "
            f"in its first {count} games, and {last.mean():.4g} in its last {count}."
        )

    def _stuck_action(self) -> str:
        if self.totals.late_actions:
            for side, number in np.argwhere(self.totals.at_bounds > _STUCK * self.totals.late_actions):
                return (
                    f"ended with number {number} of its action stuck at the {('low', 'high')[side]} bound: "
                    "check that bound, and the reward."
                )
        return ""

    def _outlier(self, kind: str) -> str:
        if (found := self._extremes[kind].outlier()) is None:
            return ""
        column, value, (game, step, member) = found
        what = (
            f"a reward of {value:.4g}" if kind == "reward" else f"{value:.4g} as number {column} of a state"
        )
        return (
            f"met {what}, for agent {self._agent.agent_ids[member]!r} in learn game {game} at step {step}. "
            "That is far outside the usual range, so it was clipped."
        )

    def save(self) -> dict[str, Any]:
        extremes = {kind: [own.peaks, own.places] for kind, own in self._extremes.items()}
        return copy.deepcopy(vars(self.totals) | {"extremes": extremes})

    @classmethod
    def restore(cls, agent: BatchAgent, saved: dict[str, Any]) -> Self:
        """What `saved` lacks starts afresh."""
        monitor, saved = cls(agent), copy.deepcopy(saved)
        monitor._extremes |= {kind: Extremes(*arrays) for kind, arrays in saved.pop("extremes", {}).items()}
        monitor.totals = _Totals(**saved)
        return monitor
