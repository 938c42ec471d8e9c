import numpy as np
import pytest

from multiagentrl.agents.vectors import vectors
from multiagentrl.common.errors import UsageError


def column(*states):
    return np.fromiter(states, object, len(states))


def test_arrays_and_records_become_rows():
    assert vectors(np.arange(8).reshape(2, 2, 2)).tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]
    records = np.array([((1, 2), True)], [("place", "i2", 2), ("lit", "?")])
    assert vectors(records).tolist() == [[1, 2, 1]]
    assert vectors(records[:0]).shape == (0, 3)


def test_ordinary_values_are_flattened_with_mappings_in_the_order_of_their_keys():
    states = column({"a": 1, "b": (np.array([2.5]), [np.True_])}, {"b": ([0], [False]), "a": np.int8(7)})
    assert vectors(states).tolist() == [[1, 2.5, 1], [7, 0, 0]]
    assert vectors(column(0, 3)).tolist() == [[0], [3]]


@pytest.mark.parametrize(
    ("states", "cause"),
    [(column((1, "red")), "'red'"), (column(1, (1, 2)), r"\[1, 2\] numbers"), (np.array([[np.inf]]), "inf")],
)
def test_other_states_are_refused_with_the_cause(states, cause):
    with pytest.raises(UsageError, match=cause):
        vectors(states)
