import numpy as np

from multiagentrl import core


class Pot(core.Simulator):
    teams = dict.fromkeys("abc", "player")
    actions = (0, 1)

    def reset(self, game):
        self.shares = game.rng.random(3, np.float32)
        return core.Step(dict.fromkeys(self.teams, 0))

    def step(self, actions):
        return core.Step({}, dict(zip("abc", self.shares - self.shares.mean(), strict=True)), terminated=True)


def test_rewards_that_cancel_in_32_bit_floats_are_shown_by_seat(run):
    result = run(Pot, "random", test_games=100)
    assert list(result.summary["test"]["seats"]["player"]) == list("abc")
    assert "seat a" in (result.folder / "report.html").read_text(encoding="utf-8")
