"""Requirements and the baseline in a run's report."""

from multiagentrl import core
from multiagentrl.common.statistics import with_interval
from tests.report.test_report import MARKUP, Page


class Pump(core.Simulator):
    """Running costs the world's price. Resting costs nothing, but leaves the town dry."""

    actions = ("run", "rest")

    def reset(self, game):
        self.price = 1 + game.number % 5
        return core.Step({0: self.price}, world=f"{MARKUP} {self.price}")

    def step(self, actions):
        runs = actions[0] == "run"
        figures = {"dry": float(not runs), "price": self.price}
        return core.Step({}, {0: -self.price * runs}, terminated=True, figures=figures)


class Resting(core.BaseControllerAgent):
    learns = False

    def act(self, state, legal_actions, explore):
        return "rest"


def proven(run):
    settings = {"learn_games": 16, "test_games": 20, "eval_every": 8, "agents_from": __file__}
    return run(Pump, "ppo:width=4", baseline="Resting", require=["price>=1", "price<=0"], **settings)


def test_a_report_leads_with_what_is_not_met_and_then_with_the_baseline(run):
    result = proven(run)
    page, baseline = Page(result.folder), result.summary["baseline"]
    order = ("Not met: price<=0", "Met: price>=1", "Against the baseline", "did worst", "Test result")
    assert (places := list(map(page.text.index, order))) == sorted(places)
    dry, worst = baseline["figures"]["dry"], baseline["worst"][0]
    assert f"dry 1.00 {with_interval(dry['difference'], dry['ci95'])} 0.0% {dry['lower']:.1%}" in page.text
    assert f"{MARKUP} 5 {worst['game']} agent -5" in page.text
    assert "img" not in page.tags
    assert "dry in the evaluations" in page.labels
    assert page.text.count("learn games") >= 3 == page.text.count("seconds of learning The baseline")
