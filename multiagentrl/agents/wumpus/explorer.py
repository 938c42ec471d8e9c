"""What the explorers share: what they know for certain, the cheapest routes, and one plan at a time.

The two simple explorers are here too.
"""

from abc import abstractmethod
from collections import Counter, deque
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from multiagentrl.agents.base import BaseControllerAgent
from multiagentrl.common.errors import require
from multiagentrl.common.pictures import Layer
from multiagentrl.simulators.wumpus import rules
from multiagentrl.simulators.wumpus.rules import (
    ACTIONS,
    START,
    Heading,
    Square,
    ahead,
    left_of,
    neighbours,
    right_of,
)


class KnowledgeBase:
    """The state holds no position, so the explorer works it out from what it did."""

    def __init__(self) -> None:
        self.square, self.heading = rules.START, rules.EAST
        self.steps = 0
        self.has_gold = False
        self.has_arrow = self.wumpus_alive = True
        self.visits: Counter[Square] = Counter()
        self.seen_width = self.seen_height = 1  # the cave is at least this big,
        self.max_width = self.max_height = rules.MAX_SIDE  # and at most this big
        self.breezy: set[Square] = set()
        self.pit_free: set[Square] = set()
        self.wumpus_free: set[Square] = set()
        self.suspects: set[Square] | None = None  # where the wumpus may be, once it has been sensed

    def record(self, action: str | None, percepts: Mapping[str, bool]) -> None:
        """Note what came of an action, or of None at the start."""
        match action:
            case None:
                self._arrive(rules.START, percepts)
            case "Forward" if percepts["bump"]:
                self._bump()
            case "Forward":
                self._arrive(rules.ahead(self.square, self.heading), percepts)
            case "TurnLeft":
                self.heading = rules.left_of(self.heading)
            case "TurnRight":
                self.heading = rules.right_of(self.heading)
            case "Shoot" if self.has_arrow:
                self.has_arrow, self.wumpus_alive = False, not percepts["scream"]
                self._locate_wumpus(rules.line_of_fire(self.square, self.heading), percepts["scream"])

    def _arrive(self, square: Square, percepts: Mapping[str, bool]) -> None:
        self.square = square
        self.visits[square] += 1
        if self.visits[square] > 1:
            return
        self.seen_width = max(self.seen_width, square[0] + 1)
        self.seen_height = max(self.seen_height, square[1] + 1)
        around = rules.neighbours(square)
        self.pit_free.add(square)
        if percepts["breeze"]:
            self.breezy.add(square)
        else:
            self.pit_free.update(around)
        if self.wumpus_alive:
            self._locate_wumpus({square}, False)
        self._locate_wumpus({square, *around}, percepts["stench"])

    def _bump(self) -> None:
        if self.heading == (1, 0):
            self.max_width = self.seen_width
        elif self.heading == (0, 1):
            self.max_height = self.seen_height

    def _locate_wumpus(self, squares: set[Square], among_them: bool) -> None:
        if among_them:
            self.suspects = squares if self.suspects is None else self.suspects & squares
        else:
            self.wumpus_free |= squares
        if self.suspects is not None:
            self.suspects -= self.wumpus_free

    def may_exist(self, square: Square) -> bool:
        return 0 <= square[0] < self.max_width and 0 <= square[1] < self.max_height

    def surely_exists(self, square: Square) -> bool:
        return 0 <= square[0] < self.seen_width and 0 <= square[1] < self.seen_height

    def wumpus_threatens(self, square: Square) -> bool:
        suspected = square not in self.wumpus_free if self.suspects is None else square in self.suspects
        return suspected and self.wumpus_alive

    def is_safe(self, square: Square) -> bool:
        return square in self.pit_free and not self.wumpus_threatens(square)


class Route(NamedTuple):
    end: Square
    actions: tuple[str, ...]


def routes(start: Square, heading: Heading, floor: Container[Square]) -> Iterator[Route]:
    """The cheapest route to each square on or beside `floor`, nearest first.

    Every action costs the same, so breadth-first search over squares and headings finds them.
    """
    queue: deque[tuple[Square, Heading, tuple[str, ...]]] = deque([(start, heading, ())])
    reached: set[Square] = set()
    tried: set[tuple[Square, Heading]] = set()
    while queue:
        square, heading, actions = queue.popleft()
        if square not in reached:
            reached.add(square)
            yield Route(square, actions)
        if square in floor and (square, heading) not in tried:
            tried.add((square, heading))
            queue.append((ahead(square, heading), heading, (*actions, "Forward")))
            queue.append((square, left_of(heading), (*actions, "TurnLeft")))
            queue.append((square, right_of(heading), (*actions, "TurnRight")))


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


class RandomExplorer(Explorer):
    """Grabs the gold when it glitters, and otherwise acts at random."""

    def make_plan(self, percepts: Mapping[str, bool]) -> Plan:
        return Plan([ACTIONS[self.rng.integers(len(ACTIONS))]], "I pick an action at random.")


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
