from collections import Counter

import numpy as np

from tests.support.pacman import Table, simulator

MAZE = "%.. P ..%G G %"


def errors(team, viewer, seeds, ticks=0):
    pacman = simulator(MAZE, noise=2, pacman_noise=1)
    slots = np.arange(len(seeds))
    pacman.allocate(len(slots))
    pacman.reset(slots, np.array(seeds))
    for _ in range(ticks):
        pacman.step(slots, np.full((len(slots), 3), 4))
    return (
        pacman.observe(team, slots, np.full(len(slots), viewer))[0]["positions"] - pacman.constants["starts"]
    )


def test_a_reading_is_off_by_a_uniform_whole_number_on_each_axis_and_allies_are_seen_truly():
    by_ghost, by_pacman = errors("ghost", 1, range(5000)), errors("pacman", 0, range(5000))
    counts = Counter(map(tuple, by_ghost[:, 0].tolist()))
    assert counts.keys() == {(x, y) for x in range(-2, 3) for y in range(-2, 3)}
    assert 150 < min(counts.values()) <= max(counts.values()) < 250
    assert len({tuple(row.ravel()) for row in by_pacman[:, 1:]}) == 3**4
    assert not by_ghost[:, 1:].any()
    assert not by_pacman[:, 0].any()


def test_each_look_is_drawn_afresh_from_the_games_seed_alone():
    first = errors("ghost", 1, range(1000))[:, 0]
    for other in (errors("ghost", 2, range(1000)), errors("ghost", 1, range(1000), ticks=1)):
        assert (other[:, 0] == first).all(axis=1).mean() < 0.07
    assert (errors("ghost", 1, [7, 500])[:, 0] == first[[7, 500]]).all()


def test_nothing_but_the_reading_tells_the_ghosts_where_he_went():
    looks = [Table(MAZE, noise=1).play(ticks).look(1) for ticks in ("W EE W", "E EE X")]
    for states, _ in looks:
        states["positions"][0, 0] = 0
    assert [part.tobytes() for part in looks[0]] == [part.tobytes() for part in looks[1]]


def test_nothing_but_the_readings_tells_pacman_where_the_ghosts_went():
    looks = [Table(MAZE, pacman_noise=1).play(ticks).look(0) for ticks in ("X EE", "X EW")]
    for states, _ in looks:
        states["positions"][0, 1:] = 0
    assert [part.tobytes() for part in looks[0]] == [part.tobytes() for part in looks[1]]
