"""Limits on the means of the simulator's figures. Learners keep one by paying a price for the figure."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from multiagentrl.common.errors import UsageError, require, unknown
from multiagentrl.common.statistics import Mean
from multiagentrl.common.terms import Array

_GAMES_TO_SEND_A_FIGURE = 10
_FORM = re.compile(r"\s*(.*\S)\s*(<=|>=)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*")
_MARGIN = 0.4  # in standard deviations of a game's figure: four standard errors of 100 test games
# Shares of the learn phase: that the averages span, and in which the price can grow by a factor of e.
_WINDOW, _GROWTH_TIME = 0.05, 0.04
_GAMES_FOR_UNIT, _FIRST_PRICE, _MOST_LOG_PRICE = 16, 0.5, 12.0
_DOMINANT_PACE = 0.12  # of growth, once the price drowns the rewards and more only makes learning noisy


class Requirement(NamedTuple):
    text: str
    figure: str
    sign: int  # 1 for an upper limit, and -1 for a lower one
    limit: float

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        if (found := _FORM.fullmatch(text[:1000])) is None:
            raise UsageError(f'--require is written "FIGURE<=NUMBER" or "FIGURE>=NUMBER", not {text!r:.100}')
        return cls("".join(found.groups()), found[1], 1 if found[2] == "<=" else -1, float(found[3]))

    def verdict(self, figures: Mapping[str, Mean]) -> dict[str, Any]:
        mean = figures.get(self.figure, Mean())
        is_met = mean.value is not None and self.sign * (round(mean.value, 12) - self.limit) <= 0
        return {"text": self.text, "mean": mean.value, "ci95": mean.ci95, "met": is_met}


class Multiplier(msgspec.Struct):
    """A Lagrange multiplier. It moves by factors, since the right price may be of any size.

    Its integral never falls. A cautious teacher starts far within the limit, and a price that fell then
    would not be back before the learner had gone far beyond it.
    """

    games: int = 0
    progress: float = 0.0
    moments: list[float] = msgspec.field(default_factory=lambda: [0.0] * 4)  # recent means, and variances
    unit: float = 0.0  # the first price, from how much returns and the figure vary
    integral: float = 0.0
    price: float = 0.0  # in rewards, for one unit of the figure

    def follow(self, excess: float, earned: float, progress: float, may_move: bool) -> None:
        """A game has ended with its figure `excess` beyond the limit, and with the return `earned`."""
        self.games, elapsed = self.games + 1, max(0.0, progress - self.progress)
        self.progress, share = progress, max(1 / self.games, min(0.5, elapsed / _WINDOW))
        means, variances = np.reshape(self.moments, (2, 2))
        gaps = np.array([excess, earned]) - means
        means, variances = means + share * gaps, (1 - share) * (variances + share * gaps**2)
        self.moments = [*means.tolist(), *variances.tolist()]
        (excess, earned), (spread, return_spread) = means.tolist(), np.sqrt(variances).tolist()
        if self.games <= _GAMES_FOR_UNIT:
            self.unit = (
                _FIRST_PRICE * (return_spread or abs(earned) or 1.0) / (max(spread, abs(excess)) or 1.0)
            )
        margin = _MARGIN * spread
        error = min(1.0, max(-1.0, excess / margin + 1)) if margin else (1.0 if excess > 0 else -1.0)
        if may_move and error > 0:
            pace = _DOMINANT_PACE if self.price * spread > return_spread > 0 else 1.0
            self.integral = min(_MOST_LOG_PRICE, self.integral + pace * error * elapsed / _GROWTH_TIME)
        self.price = self.unit * math.exp(self.integral + error / 2)


class Pricing:
    def __init__(self, requirements: Sequence[Requirement], prices: dict[str, float]) -> None:
        """It keeps `prices`, by figure, up to date."""
        self._requirements, self._prices, self._games_seen = requirements, prices, 0

    def check_figures(
        self, games: int, figures: Mapping[str, Array], multipliers: Mapping[str, Multiplier]
    ) -> None:
        """So many more games have finished. `figures` has every name that has come."""
        self._games_seen += games
        for own in self._requirements if self._games_seen >= _GAMES_TO_SEND_A_FIGURE else ():
            if own.figure not in figures and own.text not in multipliers:
                require(figures, f"--require {own.text}: the simulator has sent no figures")
                raise UsageError(f"--require {own.text}: {unknown('figure', own.figure, figures)}")

    def follow(
        self,
        multipliers: dict[str, Multiplier],
        figures: Mapping[str, Array],
        returns: list[Array],
        progress: float,
        may_move: bool,
    ) -> None:
        """`returns` has each learning group's, with a row for each of the finished games, as a figure has."""
        for own in self._requirements:
            if returns and own.figure in figures:
                multiplier = multipliers.setdefault(own.text, Multiplier())
                moments = np.linspace(multiplier.progress, progress, len(returns[0]) + 1)[1:]
                games = np.column_stack([figures[own.figure], np.mean(returns, 0), moments])
                for value, earned, moment in games[np.isfinite(games[:, 0])].tolist():
                    multiplier.follow(own.sign * (value - own.limit), earned, moment, may_move)
        self.set_prices(multipliers)

    def set_prices(self, multipliers: Mapping[str, Multiplier]) -> None:
        self._prices.clear()
        for own in self._requirements:
            price = multipliers[own.text].price if own.text in multipliers else 0.0
            self._prices[own.figure] = self._prices.get(own.figure, 0.0) + own.sign * price
