"""A knowledge-based explorer: two rules say which squares are safe, and it enters no others."""

from collections.abc import Mapping, Sequence

from multiagentrl.agents.wumpus.explorer import Explorer, Plan
from multiagentrl.agents.wumpus.routes import routes
from multiagentrl.common.errors import require
from multiagentrl.common.pictures import Layer
from multiagentrl.simulators.wumpus.rules import Square, ahead, left_of, neighbours, right_of


class KnowledgeExplorer(Explorer):
    """Visits every square that it knows to be safe, and never shoots or takes a risk."""

    def __init__(self, step_limit: int = 100) -> None:
        require(step_limit >= 0, f"step_limit must be at least 0, not {step_limit}")
        self.step_limit = step_limit

    def start_game(self) -> None:
        super().start_game()
        self.safe: set[Square] = set()

    def make_plan(self, percepts: Mapping[str, bool]) -> Plan:
        facts = self.facts
        # The two rules: a visited square is safe, and so are the neighbours of a quiet one.
        self.safe.add(facts.square)
        if not percepts["stench"] and not percepts["breeze"]:
            self.safe.update(neighbours(facts.square))

        if facts.has_gold:
            return self.go_home(facts.visits, "I have the gold")
        if facts.steps >= self.step_limit:
            return self.go_home(facts.visits, "I have reached my step limit")
        return (
            self._visit_neighbour()
            or self._visit_nearest()
            or self.go_home(facts.visits, "No safe square is left to visit")
        )

    def _is_worth_visiting(self, square: Square) -> bool:
        return square in self.safe and self.facts.visits[square] == 0 and self.facts.may_exist(square)

    def _visit_neighbour(self) -> Plan | None:
        """Ahead is cheapest; left and right cost the same, so a tie is drawn at random."""
        square, heading = self.facts.square, self.facts.heading
        if self._is_worth_visiting(front := ahead(square, heading)):
            return Plan(["Forward"], "{} is ahead, safe and unvisited.", (front,))
        sides = {"TurnLeft": ahead(square, left_of(heading)), "TurnRight": ahead(square, right_of(heading))}
        turns = [turn for turn, side in sides.items() if self._is_worth_visiting(side)]
        if not turns:
            return None
        turn = turns[self.rng.integers(2)] if len(turns) == 2 else turns[0]
        return Plan([turn, "Forward"], "{} is beside me, safe and unvisited.", (sides[turn],))

    def _visit_nearest(self) -> Plan | None:
        for route in routes(self.facts.square, self.facts.heading, self.facts.visits):
            if self._is_worth_visiting(route.end):
                return Plan(route.actions, "I go back for {}, the nearest safe square left.", (route.end,))
        return None

    def overlay(self) -> Sequence[Layer]:
        return [self.safe_layer(self.safe)]
