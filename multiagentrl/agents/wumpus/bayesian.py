"""An explorer that knows the exact odds, and takes a risk when it pays."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from multiagentrl.agents.wumpus.explorer import Explorer, Plan, Route, routes
from multiagentrl.agents.wumpus.posterior import Posterior
from multiagentrl.common.pictures import Layer
from multiagentrl.common.terms import Array
from multiagentrl.simulators.wumpus import rules
from multiagentrl.simulators.wumpus.rules import GOLD_REWARD, Square

ACTIONS_PER_SQUARE = 2  # turns and backtracking included
FEWEST_CAVES = 32
MAX_STEPS = 700  # in a huge cave, this leaves enough points for the way home
HOPELESS_DANGER = 0.5  # from here on, not even certain gold would pay for the risk
SAMPLE_BUDGETS = (20_000, 200_000)  # squares to sample: a quick look, and a careful one for a close call
CLOSE_CALL = 30  # points


class ExplorationValue:
    """Every square is judged on the same caves, so that luck does not decide between two."""

    def __init__(self, posterior: Posterior, budget: int, rng: np.random.Generator) -> None:
        """`budget` is how many squares to sample in all, so a bigger cave takes no longer."""
        self.facts = posterior.facts
        self.caves = posterior.sample(max(FEWEST_CAVES, budget // posterior.sizes.size), rng)
        self.unexplored = self.caves.floor & posterior.unvisited[..., None]
        self.gold_places = self.unexplored.sum(axis=(0, 1))
        self.calm = ~_around(self.caves.pits)
        self.freed_by_kill = posterior.wumpus_squares & posterior.flags(self.facts.pit_free)

    def beyond(self, square: Square, shoot: bool) -> float:
        """The points expected from entering `square` alive, then exploring all that proves safe."""
        caves = self.caves
        killed = caves.wumpus[square] & shoot
        wumpus = caves.wumpus & self.facts.wumpus_alive & ~killed
        entered = caves.floor[square] & ~caves.pits[square] & ~wumpus[square]
        if not entered.any():
            return 0.0

        can_still_shoot = self.facts.has_arrow and not shoot
        passable = self.unexplored if can_still_shoot else self.unexplored & ~wumpus
        reached = passable & self.freed_by_kill[..., None] & killed
        reached[square] = True
        while (new := _around(reached & self.calm) & passable & ~reached).any():
            reached |= new

        squares = reached.sum(axis=(0, 1))[entered]
        gold_probability = squares / self.gold_places[entered]
        searched = squares * (1 - gold_probability / 2)  # the gold is found halfway, on average
        return float(np.mean(GOLD_REWARD * gold_probability - ACTIONS_PER_SQUARE * searched))


def _around(flags: Array) -> Array:
    """Flags for the neighbours of flagged squares."""
    around = np.zeros_like(flags)
    around[1:] |= flags[:-1]
    around[:-1] |= flags[1:]
    around[:, 1:] |= flags[:, :-1]
    around[:, :-1] |= flags[:, 1:]
    return around


class RiskyStep(NamedTuple):
    """A step onto a square that is not known to be safe, perhaps behind an arrow."""

    route: Route
    shoot: bool
    danger: float  # the chance of dying
    entry: float  # the chance of arriving alive; what is left is that of a wall


class BayesianExplorer(Explorer):
    """Visits safe squares first. Then it shoots, or risks a step, if that pays on average."""

    def make_plan(self, percepts: Mapping[str, bool]) -> Plan:
        facts = self.facts
        if facts.has_gold:
            return self._leave("I have the gold")
        if facts.steps >= MAX_STEPS:
            return self._leave("This cave is too big to search")
        frontier = []
        for route in self._routes_to_frontier():
            if facts.is_safe(route.end):
                return Plan(route.actions, "{} is the nearest square that I know to be safe.", (route.end,))
            frontier.append(route)
        return self._best_risky_step(frontier) or self._leave("No risk is worth taking")

    def _routes_to_frontier(self) -> Iterator[Route]:
        facts = self.facts
        for route in routes(facts.square, facts.heading, facts.visits):
            if route.end not in facts.visits and facts.may_exist(route.end):
                yield route

    def _leave(self, reason: str) -> Plan:
        """A safe square is as good a shortcut as a visited one."""
        facts = self.facts
        floor = {square for square in facts.pit_free if facts.is_safe(square) and facts.surely_exists(square)}
        return self.go_home(floor, reason)

    def _best_risky_step(self, frontier: list[Route]) -> Plan | None:
        posterior = Posterior(self.facts)
        risks = [risk for route in frontier for risk in self._risky_steps(route, posterior)]
        if not risks:
            return None
        for budget in SAMPLE_BUDGETS:
            exploration = ExplorationValue(posterior, budget, self.rng)
            value, best = max((self._value(risk, exploration), risk) for risk in risks)
            if abs(value) > CLOSE_CALL:
                break
        if value <= 0:
            return None
        if best.shoot:
            reason = "The wumpus may be at {}. Hit or miss, a shot rules that out, and is worth {:+.0f}."
            return Plan([*best.route.actions[:-1], "Shoot"], reason, (best.route.end, value))
        reason = "{} kills me with a chance of {:.0%}, yet the step is worth {:+.0f} on average."
        return Plan(best.route.actions, reason, (best.route.end, best.danger, value))

    def _risky_steps(self, route: Route, posterior: Posterior) -> Iterator[RiskyStep]:
        exists = posterior.exists(route.end)
        can_shoot = self.facts.has_arrow and self.facts.wumpus_threatens(route.end)
        for shoot in (False, True) if can_shoot else (False,):
            danger = posterior.danger(route.end, wumpus=not shoot)
            if danger < HOPELESS_DANGER * exists:
                yield RiskyStep(route, shoot, danger, exists - danger)

    def _value(self, risk: RiskyStep, exploration: ExplorationValue) -> float:
        """The points that a risky step is expected to add to those of going home now."""
        square = risk.route.end
        longer_way_home = sum(square) - sum(self.facts.square)
        cost = (len(risk.route.actions) + longer_way_home) * rules.ACTION_COST
        if risk.shoot:
            cost += rules.ACTION_COST + rules.ARROW_COST
        gain = exploration.beyond(square, risk.shoot)
        return risk.entry * gain - risk.danger * rules.DEATH_COST - cost

    def overlay(self) -> Sequence[Layer]:
        facts, posterior = self.facts, Posterior(self.facts)
        risky = [route.end for route in self._routes_to_frontier() if not facts.is_safe(route.end)]
        dangers = [posterior.danger(square) for square in risky]
        return [
            Layer("chance of death", risky, "tile", "#e5484d", strengths=dangers),
            self.safe_layer(filter(facts.is_safe, facts.pit_free)),
        ]
