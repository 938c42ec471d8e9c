"""An explorer that knows the exact odds, and takes a risk when it pays."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from multiagentrl.agents.wumpus.explorer import Explorer, Plan
from multiagentrl.agents.wumpus.posterior import Posterior
from multiagentrl.agents.wumpus.prospects import Prospects
from multiagentrl.agents.wumpus.routes import Route, routes
from multiagentrl.common.pictures import Layer
from multiagentrl.simulators.wumpus import rules

MAX_STEPS = 700  # in a huge cave, this leaves enough points for the way home
HOPELESS_DANGER = 0.5  # from here on, not even certain gold would pay for the risk
EFFORTS = (20_000, 200_000)  # squares to imagine: a quick look, and a careful one for a close call
CLOSE_CALL = 30  # points


class Venture(NamedTuple):
    """A step onto a square that is not known to be safe, perhaps behind an arrow."""

    route: Route
    shoot: bool
    danger: float  # the chance of dying
    entry: float  # the chance of arriving alive; what is left is that of a wall


class BayesianExplorer(Explorer):
    """Visits safe squares first. Then it shoots, or risks a step, if that pays on average."""

    def make_plan(self, percepts: Mapping[str, bool]) -> Plan:
        notes = self.notes
        if notes.has_gold:
            return self._leave("I have the gold")
        if notes.steps >= MAX_STEPS:
            return self._leave("This cave is too big to search")
        frontier = []
        for route in self._routes_to_frontier():
            if notes.is_safe(route.end):
                return Plan(route.actions, "{} is the nearest square that I know to be safe.", (route.end,))
            frontier.append(route)
        return self._best_venture(frontier) or self._leave("No risk is worth taking")

    def _routes_to_frontier(self) -> Iterator[Route]:
        notes = self.notes
        for route in routes(notes.square, notes.heading, notes.visits):
            if route.end not in notes.visits and notes.may_exist(route.end):
                yield route

    def _leave(self, reason: str) -> Plan:
        """A safe square is as good a shortcut as a visited one."""
        notes = self.notes
        floor = {square for square in notes.pit_free if notes.is_safe(square) and notes.surely_exists(square)}
        return self.go_home(floor, reason)

    def _best_venture(self, frontier: list[Route]) -> Plan | None:
        posterior = Posterior(self.notes)
        ventures = [venture for route in frontier for venture in self._ventures(route, posterior)]
        if not ventures:
            return None
        for effort in EFFORTS:
            prospects = Prospects(posterior, effort, self.rng)
            value, best = max((self._value(venture, prospects), venture) for venture in ventures)
            if abs(value) > CLOSE_CALL:
                break
        if value <= 0:
            return None
        if best.shoot:
            reason = "The wumpus may be at {}. Hit or miss, a shot rules that out, and is worth {:+.0f}."
            return Plan([*best.route.actions[:-1], "Shoot"], reason, (best.route.end, value))
        reason = "{} kills me with a chance of {:.0%}, yet the step is worth {:+.0f} on average."
        return Plan(best.route.actions, reason, (best.route.end, best.danger, value))

    def _ventures(self, route: Route, posterior: Posterior) -> Iterator[Venture]:
        exists = posterior.exists(route.end)
        can_shoot = self.notes.has_arrow and self.notes.wumpus_threatens(route.end)
        for shoot in (False, True) if can_shoot else (False,):
            danger = posterior.danger(route.end, wumpus=not shoot)
            if danger < HOPELESS_DANGER * exists:
                yield Venture(route, shoot, danger, exists - danger)

    def _value(self, venture: Venture, prospects: Prospects) -> float:
        """The points that a venture is expected to add to those of going home now."""
        square = venture.route.end
        longer_way_home = sum(square) - sum(self.notes.square)
        cost = (len(venture.route.actions) + longer_way_home) * rules.ACTION_COST
        if venture.shoot:
            cost += rules.ACTION_COST + rules.ARROW_COST
        gain = prospects.beyond(square, venture.shoot)
        return venture.entry * gain - venture.danger * rules.DEATH_COST - cost

    def overlay(self) -> Sequence[Layer]:
        notes, posterior = self.notes, Posterior(self.notes)
        risky = [route.end for route in self._routes_to_frontier() if not notes.is_safe(route.end)]
        dangers = [posterior.danger(square) for square in risky]
        return [
            Layer("chance of death", risky, "tile", "#e5484d", strengths=dangers),
            self.safe_layer(filter(notes.is_safe, notes.pit_free)),
        ]
