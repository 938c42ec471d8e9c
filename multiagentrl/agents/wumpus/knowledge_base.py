"""What an explorer knows for certain, from its own actions and percepts."""

from collections import Counter
from collections.abc import Mapping

from multiagentrl.simulators.wumpus import rules
from multiagentrl.simulators.wumpus.rules import Square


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
