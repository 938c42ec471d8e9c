"""What the explorers share: they keep a knowledge base, grab the gold, and follow one plan at a time."""

from abc import abstractmethod
from collections import deque
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from multiagentrl.agents.base import BaseControllerAgent
from multiagentrl.agents.wumpus.knowledge_base import KnowledgeBase
from multiagentrl.agents.wumpus.routes import routes
from multiagentrl.common.pictures import Layer
from multiagentrl.simulators.wumpus.rules import START, Square, ahead


class Plan(NamedTuple):
    """Actions to take in order. `reason` is filled in with `details` only if someone asks."""

    actions: Sequence[str]
    reason: str
    details: tuple[object, ...] = ()


class Explorer(BaseControllerAgent):
    """A subclass writes `make_plan`."""

    learns = False

    def start_game(self) -> None:
        self.facts = KnowledgeBase()
        self.last_action: str | None = None
        self._adopt(Plan((), ""))

    def act(self, state: Mapping[str, bool], legal_actions: Any, explore: bool) -> str:
        self.facts.record(self.last_action, state)
        if state["glitter"]:
            self.facts.has_gold = True
            self._adopt(Plan(["Grab"], "It glitters here, so I grab the gold."))
        elif not self.to_do:
            self._adopt(self.make_plan(state))
        self.facts.steps += 1
        self.last_action = self.to_do.popleft()
        return self.last_action

    def _adopt(self, plan: Plan) -> None:
        self.plan, self.to_do = plan, deque(plan.actions)

    @abstractmethod
    def make_plan(self, percepts: Mapping[str, bool]) -> Plan:
        """What to do next. Called whenever the last plan has been carried out."""

    def go_home(self, floor: Container[Square], reason: str) -> Plan:
        """Take the cheapest way to the start over `floor`, and climb out."""
        way = next(
            route for route in routes(self.facts.square, self.facts.heading, floor) if route.end == START
        )
        return Plan([*way.actions, "Climb"], reason + ", so I go home and climb out.")

    def safe_layer(self, squares: Iterable[Square]) -> Layer:
        """Marks those of `squares` that are still to be visited."""
        unvisited = [square for square in squares if square not in self.facts.visits]
        return Layer(
            "known safe", sorted(filter(self.facts.may_exist, unvisited)), "ring", "#30a46c", size=0.4
        )

    def thought(self) -> str:
        return self.plan.reason.format(*self.plan.details)

    def closing_thought(self) -> str:
        facts = self.facts
        if self.last_action == "Climb" and facts.square == START:
            return "I am out, with the gold." if facts.has_gold else "I am out, alive but empty-handed."
        if self.last_action == "Forward":
            return f"My game ended on the step towards {ahead(facts.square, facts.heading)}."
        return f"I ran out of points at {facts.square}."

    def final_report(self) -> str:
        facts = self.facts
        arrow = "kept" if facts.has_arrow else "missed" if facts.wumpus_alive else "killed the wumpus"
        gold = "grabbed" if facts.has_gold else "not found"
        return f"Actions: {facts.steps}. Squares visited: {len(facts.visits)}. Gold: {gold}. Arrow: {arrow}."
