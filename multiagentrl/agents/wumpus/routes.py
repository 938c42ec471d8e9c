"""The cheapest ways through a cave, where a turn costs as much as a step."""

from collections import deque
from collections.abc import Container, Iterator
from typing import NamedTuple

from multiagentrl.simulators.wumpus.rules import Heading, Square, ahead, left_of, right_of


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
