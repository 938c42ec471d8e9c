import numpy as np
import pytest

from multiagentrl.common.statistics import (
    interquartile_mean,
    mean_ci95,
    paired,
    percent,
    repeat_length,
    seeds_by_games_ci95,
    with_interval,
)


def coverage(estimate_and_margin, trials=600):
    """How often the interval holds the true value, which is 0."""
    rng = np.random.default_rng(0)
    pairs = (estimate_and_margin(rng) for _ in range(trials))
    return np.mean([abs(estimate) <= margin for estimate, margin in pairs])


@pytest.mark.parametrize(
    ("seed_luck", "world_luck", "noise"),
    [(0, 0, 1), (0, 1, 0), (0, 1, 1), (1, 0, 1), (0.1, 1, 0.2), (0.3, 1, 1)],
)
def test_an_interval_holds_the_truth_whether_seeds_or_worlds_share_the_luck(seed_luck, world_luck, noise):
    def trial(rng):
        shared = rng.normal(0, seed_luck, (4, 1)) + rng.normal(0, world_luck, 30)
        returns = shared + rng.normal(0, noise, (4, 30))
        return returns.mean(), seeds_by_games_ci95(returns, seeds_differ=seed_luck > 0)

    assert 0.92 < coverage(trial) < 0.99


def test_one_game_with_each_seed_gives_an_interval_unless_they_are_all_alike():
    assert seeds_by_games_ci95(np.array([[1.0], [3.0]]), False) == pytest.approx(12.706)
    assert seeds_by_games_ci95(np.ones((3, 1)), False) is None


def test_the_interquartile_mean_leaves_out_the_outer_quarters():
    assert interquartile_mean(np.array([100, 1, 2, 3, 4, 5, 6, -100]))[0] == 3.5


def test_the_interquartile_mean_of_three_values_has_the_means_interval():
    values = np.array([1.0, 2.0, 6.0])
    assert interquartile_mean(values) == pytest.approx((3, mean_ci95(values)))


@pytest.mark.parametrize("seeds", [2, 3, 4, 5, 8, 20])
def test_the_interquartile_means_interval_holds_the_truth_with_few_seeds(seeds):
    assert coverage(lambda rng: interquartile_mean(rng.normal(size=seeds))) > 0.9


@pytest.mark.parametrize(
    ("values", "length"),
    [
        ([0] * 9, 1),
        ([1, 2] * 5, 2),
        ([1, 2, 3, 1, 2, 3, 1], 3),
        ([1, 2, 3, 1], 4),
        ([1] * 8 + [2], 9),
        ([5], 1),
    ],
)
def test_rows_that_repeat_are_counted_once(values, length):
    assert repeat_length(np.array(values, float)[:, None]) == length


@pytest.mark.parametrize(
    ("mean", "ci95", "text"),
    [
        (99.9902, 0.0005, "99.99020 ± 0.00050"),
        (99.9696, 0.0054, "99.9696 ± 0.0054"),
        (-12345.678, 150.2, "-12,346 ± 150"),
        (-0.001, 2.0, "0.0 ± 2.0"),
        (1.234e-12, 5e-14, "1.234e-12 ± 5.0e-14"),
        (99.9902, None, "99.9902"),
        (0.30000000000000004, 1e-17, "0.3"),
        (1234567.0, 0.0, "1,234,567"),
        (4.0, float("nan"), "4"),
        (None, None, "n/a"),
    ],
)
def test_the_interval_chooses_the_digits(mean, ci95, text):
    assert with_interval(mean, ci95) == text


def test_a_share_is_never_rounded_to_all_or_none():
    assert list(map(percent, (0, 0.00002, 0.5, 0.9996, 1))) == ["0.0%", "0.002%", "50.0%", "99.96%", "100.0%"]


def test_sums_that_differ_only_by_rounding_are_a_tie():
    ours, theirs = np.array([0.1 + 0.2, 0.1 + 0.2 - 0.3, 1, 1]), np.array([0.3, 0, 1 + 1e-9, 1])
    assert (paired(ours, theirs)["higher"], paired(ours, theirs)["lower"]) == (0, 0.25)
