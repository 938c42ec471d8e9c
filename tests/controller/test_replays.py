import numpy as np
import pytest

from multiagentrl import core
from multiagentrl.cli.display import describe
from multiagentrl.storage.run_folder import RunFolder


@pytest.mark.parametrize(
    ("state", "text"),
    [
        (
            np.arange(18, dtype=np.float32) / 2,
            "<float32 18: 0 0.5 1 1.5 2 2.5 3 3.5 4 4.5 5 5.5 6 6.5 7 7.5 8 8.5>",
        ),
        (np.eye(2, 9, dtype=bool), "<bool 2x9: 1 0 0 0 0 0 0 0 0; 0 1 0 0 0 0 0 0 0>"),
        (np.eye(84, dtype=np.uint8) * 255, "<uint8 84x84: from 0 to 255>"),
        (list(range(18)), str(list(range(18)))),
    ],
)
def test_a_frame_has_an_arrays_values_the_clock_and_the_figures(run, state, text):
    class Sensor(core.Simulator):
        teams, actions = {0: "pump"}, ("on",)

        def reset(self, game):
            return core.Step({0: state}, time=1.5)

        def step(self, actions):
            return core.Step({0: state}, {0: 1}, terminated=True, time=4.0, figures={"level": 99.9902})

    first, last = RunFolder(run(Sensor, "random", test_games=1).folder).read_replay(0)
    assert (first["moves"][0]["state"], first["time"], "figures" in first) == (text, 1.5, False)
    assert "time 4, level 99.9902" in describe(last, 2)
