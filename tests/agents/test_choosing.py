import numpy as np
import pytest

from multiagentrl.agents.choosing import draw
from multiagentrl.common import seeds


@pytest.mark.parametrize("kind", [bool, float])
def test_a_draw_is_legal_and_the_same_for_one_row_or_many(kind):
    rng = np.random.default_rng(0)
    legal = rng.random((1000, 5)) < 0.5
    legal[~legal.any(axis=1), 2] = True
    keys, steps = rng.integers(2**64, size=1000, dtype=np.uint64), rng.integers(10**6, size=1000)

    def drawn(size):
        parts = (slice(start, start + size) for start in range(0, 1000, size))
        return np.concatenate(
            [draw(legal[p].astype(kind), seeds.uniform(keys[p], steps[p], 3)) for p in parts]
        )

    assert legal[np.arange(1000), drawn(1000)].all()
    assert drawn(1).tolist() == drawn(10).tolist() == drawn(1000).tolist()
