import numpy as np

from multiagentrl.simulators.pacman import PacMan


def test_a_game_that_starts_on_the_ghosts_tick_waits_for_the_next_and_loses_nothing():
    simulator, both = PacMan("small"), np.arange(2)
    stop = np.full((2, len(simulator.teams)), 4)
    simulator.allocate(2)
    simulator.reset(both, both)
    simulator.step(both, stop)
    simulator.reset(both[1:], both[1:])
    assert simulator.due(both).any(axis=1).tolist() == [True, False]
    assert not simulator.step(both, stop).rewards[1].any()
    assert simulator.due(both)[:, 0].all()
    assert simulator.observe("pacman", both, np.zeros(2, int))[0]["moves"].tolist() == [1, 0]
