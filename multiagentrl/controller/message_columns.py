"""Checks the columns of a message about many seats, and turns them into arrays."""

from typing import Any

import numpy as np

from multiagentrl.common.errors import ProtocolError
from multiagentrl.common.terms import OUTCOMES, Array
from multiagentrl.controller.columns import all_below, column
from multiagentrl.controller.transitions import TransitionBuilder


def pay(builder: TransitionBuilder, seats: Array, given: Any) -> None:
    rewards = column("rewards", given, np.float64, seats.shape)
    if np.count_nonzero(np.bincount(seats)) < len(seats):  # an agent is paid more than once
        seats, rows = np.unique(seats, return_inverse=True)
        rewards = np.bincount(rows, rewards)
    builder.report(seats, rewards)


def refuse_repeats(builder: TransitionBuilder, seats: Array) -> None:
    if np.count_nonzero(counts := np.bincount(seats)) < len(seats):
        raise ProtocolError(f"{builder.place(counts.argmax())} appears twice in one tick")


def endings(message: Any, count: int) -> tuple[Array, Array]:
    truncated = column("truncated", message.truncated, np.bool_, (count,))
    if message.outcomes is None:
        return truncated, np.zeros(count, np.intp)
    if not all_below(outcomes := column("outcomes", message.outcomes, np.intp, (count,)), len(OUTCOMES)):
        raise ProtocolError(f"outcomes must be places in {[outcome.value for outcome in OUTCOMES]}")
    return truncated, outcomes


def not_records(builder: TransitionBuilder) -> ProtocolError:
    return ProtocolError(
        f"team {builder.group.team} has a state_layout, so its states travel as bytes in States"
    )


def state_column(builder: TransitionBuilder, states: Any, count: int) -> Array:
    dtype = builder.group.state_dtype
    if isinstance(states, bytes):
        if dtype is None or len(states) != count * dtype.itemsize:
            raise ProtocolError(
                f"states has {len(states)} bytes, which is not {count} of the team's state_layout"
            )
        return np.frombuffer(states, dtype)
    if dtype is not None:
        raise not_records(builder)
    return objects("states", states, count)


def objects(label: str, given: Any, count: int) -> Array:
    if (
        not isinstance(given, list | tuple | np.ndarray)
        or getattr(given, "ndim", 1) == 0
        or len(given) != count
    ):
        raise ProtocolError(f"{label} must have a row for each of the {count} games")
    return np.fromiter(given, object, count)
