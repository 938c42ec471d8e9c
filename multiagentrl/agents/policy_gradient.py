"""A softmax policy over linear scores, learned by natural actor-critic with eligibility traces."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.choosing import anneal, best, draw
from multiagentrl.agents.features import (
    FeatureLearner,
    Fit,
    directions,
    ignoring_false_alarms,
    require_shares,
    slopes,
)
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array

_CRITIC_RATE = 0.3
_DOUBT = 0.1  # steps are sized as if this share of choices were random, or a sure policy would take huge ones


@dataclass(eq=False)
class PolicyGradient(FeatureLearner):
    """Makes actions likelier when they turn out better than expected, from the state's numbers.

    rate: about how much an update changes the actions' log-chances; it falls to a tenth as learning ends.
    discount: what a reward is worth one step earlier.
    trace: the share of credit that passes back from one choice to the one before (lambda).
    batch: the fewest agents' games that end between updates.
    """

    rate: float = 0.3
    discount: float = 0.99
    trace: float = 0.95
    batch: int = 8

    parallel = 64  # each tick makes one update at most, so more games in flight mean fewer updates

    def __post_init__(self) -> None:
        require(0 < self.rate <= 100, f"rate must be above 0 and at most 100, not {self.rate}")
        require(self.batch >= 1, f"batch must be at least 1, not {self.batch}")
        require_shares(discount=self.discount, trace=self.trace)
        self._critic: Fit | None = None
        self._credit: _Credit | None = None
        self._ended = self._judged = 0  # games and choices, since the last update

    def act(self, decisions: Decisions, explore: bool) -> Array:
        actions = decisions.legal.argmax(axis=1)
        rows = np.flatnonzero(has_choice(decisions.legal))
        features, legal = decisions.states[rows], decisions.legal[rows]
        odds = (
            self.chances(features, legal) if explore else best(self.scores(features, legal.shape[1]), legal)
        )
        actions[rows] = draw(odds, decisions.random()[rows])
        return np.asarray(actions)

    def chances(self, features: Array, legal: Array) -> Array:
        scores = np.where(legal, self.scores(features, legal.shape[1]), np.float64(-np.inf))
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def learn(self, transitions: Transitions) -> None:
        """A forced move teaches nothing, so it counts as part of the choice before it."""
        actor = self.fit_for(transitions.states, transitions.legal.shape[1])
        critic = self._critic = self._critic or Fit.of(np.zeros((len(actor.weights), 1)))
        credit = self._credit = self._credit or _Credit(self.seat_count, actor.weights.shape)
        self._note_choices(transitions, actor, critic, credit)

        seats, over = transitions.seats, transitions.terminated | transitions.truncated
        credit.surprises[seats] += credit.discounts[seats] * transitions.rewards
        credit.discounts[seats] *= self.discount * ~transitions.terminated

        rows = np.flatnonzero(over | has_choice(transitions.next_legal))
        situations, due = (
            _situations(transitions.next_states[rows], transitions.next_legal[rows]),
            seats[rows],
        )
        surprises = credit.surprises[due] + credit.discounts[due] * (situations @ critic.weights[:, 0])
        gradient = np.tensordot(surprises, credit.traces[due], 1)
        actor.gradient += gradient[:, :-1]
        critic.gradient += gradient[:, -1:]
        credit.traces[seats[over]] = 0

        self._ended, self._judged = self._ended + int(over.sum()), self._judged + len(rows)
        if self._ended >= self.batch:
            actor.step(anneal(self.rate, self.rate / 10, self.progress), fixed_length=True)
            # Games that end together judge far more choices than they make, and a full step would overshoot.
            critic.step(_CRITIC_RATE * min(1.0, critic.samples / self._judged))
            self._ended = self._judged = 0

    def _note_choices(self, transitions: Transitions, actor: Fit, critic: Fit, credit: "_Credit") -> None:
        rows = np.flatnonzero(has_choice(transitions.legal))
        features, legal, seats = transitions.states[rows], transitions.legal[rows], transitions.seats[rows]
        actions, situations = transitions.actions[rows], _situations(features, legal)
        if features.ndim == 3:  # so that what is alike for all actions has no slope at all, even by rounding
            features = features - features[np.arange(len(rows)), actions, None]
        taken, chances = np.eye(legal.shape[1])[actions], self.chances(features, legal)
        doubtful = (1 - _DOUBT) * chances + _DOUBT * _even(legal)
        actor.meet(directions(features, taken - doubtful))
        critic.meet(situations)
        newest = np.dstack([slopes(features, taken - chances), situations])
        fading = (self.trace * credit.discounts[seats])[:, None, None]
        credit.traces[seats] = fading * credit.traces[seats] + newest
        credit.surprises[seats], credit.discounts[seats] = -situations @ critic.weights[:, 0], 1.0

    def get_checkpoint(self) -> Any:
        return super().get_checkpoint() | {
            "critic": self._critic and self._critic.save(),
            "ended": self._ended,
            "judged": self._judged,
        }

    def set_checkpoint(self, checkpoint: Any) -> None:
        super().set_checkpoint(checkpoint)
        self._critic = checkpoint["critic"] and Fit.restore(checkpoint["critic"])
        self._ended, self._judged = checkpoint["ended"], checkpoint["judged"]


class _Credit:
    """For each seat, what is owed to the choices made so far in its game."""

    def __init__(self, seats: int, shape: tuple[int, ...]) -> None:
        self.traces = np.zeros((seats, shape[0], shape[1] + 1))  # the actor's outputs, then the critic's
        self.surprises = np.zeros(seats)  # reward since the last choice, less that choice's expected value
        self.discounts = np.zeros(seats)  # since the last choice


@ignoring_false_alarms
def has_choice(legal: Array) -> Array:
    """Flags for the rows with more than one legal action."""
    return np.asarray(legal @ np.ones(legal.shape[1], np.float32) > 1)  # far quicker than sum on short rows


def _even(legal: Array) -> Array:
    return np.asarray(legal / np.maximum(1, legal.sum(axis=1, keepdims=True)))


def _situations(features: Array, legal: Array) -> Array:
    """What the critic judges a state by: its own features, or the mean over its legal actions."""
    return directions(features, _even(legal))
