"""--baseline, --require and --imitate."""

import csv
import json

import numpy as np
import pytest

import multiagentrl
from multiagentrl import core
from multiagentrl.adapters.driver import Watcher
from multiagentrl.common.errors import StoppedError, UsageError
from multiagentrl.storage.run_folder import RunFolder
from tests.support.dial import Dial
from tests.support.processes import ROOT, cli

HEATING, DIAL = ROOT / "examples/heating.py", ROOT / "tests/support/dial.py"


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def dial(tmp_path):
    def play(agent, out="run", **settings):
        return multiagentrl.run(Dial, agent, out=tmp_path / out, agents_from=DIAL, **settings)

    return play


def test_a_baseline_is_paired_world_by_world_and_the_worst_worlds_are_named_and_recorded(dial):
    result = dial("Fixed:action=2", baseline="Fixed", test_games=60, record=1)
    gaps = result.returns("agent") - dial("Fixed", "alone", test_games=60).returns("agent")
    baseline, folder = result.summary["baseline"], RunFolder(result.folder)
    pair = baseline["teams"]["agent"]
    assert (pair["difference"], pair["lower"]) == pytest.approx((gaps.mean(), (gaps < 0).mean()))
    assert pair["ci95"] == pytest.approx(2.001 * gaps.std(ddof=1) / 60**0.5, rel=0.01)
    assert baseline["figures"]["wear"] == {"mean": 4, "difference": 12, "ci95": 0, "higher": 1, "lower": 0}
    worst = [own["game"] for own in baseline["worst"]]
    assert (len(worst), gaps[worst]) == (3, pytest.approx([-4] * 3))
    assert all(float(own["world"].removeprefix("=luck")) < -4 for own in baseline["worst"])
    assert folder.recorded_games() == folder.baseline.recorded_games() == sorted({0, *worst})
    assert (result.summary["test"]["games"], len(rows(folder.games))) == (60, 60)


def test_a_run_folder_brings_its_agent_and_its_options_also_to_workers(tmp_path):
    cli("run", DIAL, "--agents-from", DIAL, "--agent=Fixed", "--set=bonus=1", "--out=old", cwd=tmp_path)
    shown = cli("run", DIAL, "--agent=Fixed", "--baseline=old", "--workers=2", "--out=new", cwd=tmp_path)
    assert "Team agent loses to Fixed by 4" in shown.stdout


def test_evaluations_keep_figures_and_the_baseline_and_best_meets_the_requirement(dial):
    result = dial(
        "q-learning", baseline="Fixed", require="wear<=5", learn_games=600, eval_every=200, eval_games=10
    )
    evaluations = rows(result.folder / "evaluations.csv")
    assert {(row["baseline/wear"], row["baseline"]) for row in evaluations} == {
        ("4.0", evaluations[0]["baseline"])
    }
    assert all(float(row["met"]) == (float(row["figures/wear"]) <= 5) for row in evaluations)
    best = dial(None, "best", policies=result.folder / "best", learn_games=0, require="wear<=5")
    assert best.summary["requirements"][0]["met"]


@pytest.mark.parametrize(("require", "tells_at_end"), [("wear<=5", False), ("wear <= 5", True)])
def test_a_learner_keeps_a_requirement_and_its_returns_are_the_simulators_own(dial, require, tells_at_end):
    options = {"tells_at_end": tells_at_end}
    result = dial(
        "ppo:rollout=128", require=require, imitate="Fixed:action=2", learn_games=1500, options=options
    )
    [verdict] = result.summary["requirements"]
    assert (verdict["text"], verdict["met"]) == ("wear<=5", True)
    assert -8 <= result.summary["baseline"]["teams"]["agent"]["difference"] < 0


def test_an_unmet_requirement_is_said_first_and_an_unknown_figure_is_refused(tmp_path):
    words = ("run", DIAL, "--agents-from", DIAL, "--agent=Fixed", "--baseline=Fixed:action=0")
    shown = cli(*words, "--require=wear>=1", "--require=wear<=3", cwd=tmp_path).stdout
    assert (
        shown.index("NOT MET: wear<=3. Its mean was 4.") < shown.index("beats") < shown.index("Met: wear>=1")
    )
    assert "wear" in cli(*words, "--require=tear<=3", cwd=tmp_path, code=2).stderr.partition("unknown")[2]
    assert "is written" in cli(*words, "--require=wear=3", cwd=tmp_path, code=2).stderr


class Echo(core.Simulator):
    """Two agents are paid for doing as `Copy` does, which takes a mask, or a memory of the cue before."""

    teams = {"a": "team", "b": "team"}

    def __init__(self, kind: str = "masked"):
        box = core.Box(0.0, 4.0)
        self.kind, self.actions = kind, {"box": box, "parts": core.Parts([0, 1], box)}.get(kind, (0, 1, 2))

    def reset(self, game):
        self.rng, self.steps, self.cues = game.rng, 0, dict.fromkeys(self.teams, 0)
        return self.show({})

    def show(self, rewards):
        self.before, self.cues = self.cues, {own: int(self.rng.integers(2)) for own in self.teams}
        states = {own: np.array([cue, self.steps], np.float32) for own, cue in self.cues.items()}
        legal = {own: [cue, 2] for own, cue in self.cues.items()} if self.kind == "masked" else None
        return core.Step(states, rewards, terminated=self.steps == 5, legal_actions=legal)

    def step(self, actions):
        self.steps += 1
        right = {own: copied(self.kind, self.cues[own], self.before[own]) for own in actions}
        errors = {own: np.abs(flat(actions[own]) - flat(right[own])) for own in actions}
        return self.show({own: float(error.max() < 0.3) for own, error in errors.items()})


def flat(action):
    return np.hstack([np.ravel(own) for own in action] if isinstance(action, list) else [np.ravel(action)])


def copied(kind, cue, before):
    return {"masked": cue, "memory": before, "box": 1.0 + 2 * cue, "parts": [cue, 3.0 - cue]}[kind]


class Copy(core.BaseControllerAgent):
    learns = False

    def __init__(self, kind: str = "masked"):
        self.kind = kind

    def start_game(self):
        self.cue = 0

    def act(self, state, legal_actions, explore):
        before, self.cue = self.cue, int(state[0])
        return copied(self.kind, self.cue, before)


@pytest.mark.parametrize(
    ("agent", "kind"),
    [
        ("ppo", "parts"),
        ("mappo:history=1", "memory"),
        ("ppo:recurrent=true", "memory"),
        ("dqn:warm_up=50", "masked"),
        ("qmix:warm_up=50", "masked"),
        ("sac:warm_up=50", "box"),
    ],
)
def test_each_learner_starts_near_its_teacher_and_stays_there(tmp_path, agent, kind):
    settings = {"options": {"kind": kind}, "agents_from": __file__, "out": tmp_path / "run"}
    result = multiagentrl.run(
        Echo, agent, imitate=f"Copy:kind={kind}", learn_games=100, parallel=8, **settings
    )
    assert result.summary["baseline"]["teams"]["team"]["mean"] == 5
    assert result.summary["test"]["teams"]["team"]["mean"] > 4.7
    assert result.summary["learn"]["games"] == 100


@pytest.mark.parametrize(("games", "update_every"), [(20, 1), (200, 4)])
def test_an_update_waits_for_a_worlds_games_only_if_the_budget_has_many_worlds(dial, games, update_every):
    result = dial("ppo:rollout=4,games_per_world=4", learn_games=games, parallel=1, test_games=0)
    updated = [int(row["game"]) for row in rows(result.folder / "figures.csv") if row["figure"] == "kl"]
    assert set(np.diff(updated[-10:])) == {update_every}


def test_a_run_that_is_stopped_in_a_lesson_goes_on_to_the_same_result(dial, tmp_path):
    class Stopping(Watcher):
        def on_evaluation(self, evaluation):
            self.wants_to_stop = True

    settings = {
        "imitate": "Fixed",
        "require": "wear<=5",
        "learn_games": 160,
        "eval_every": 30,
        "eval_games": 2,
    }
    whole = dial("ppo:rollout=32", "whole", **settings)
    with pytest.raises(StoppedError):
        dial("ppo:rollout=32", watcher=Stopping(), **settings)
    resumed = multiagentrl.resume(tmp_path / "run", Dial, exact=True)
    for name in ("games.csv", "worlds.csv", "policies/agent.safetensors"):
        assert (resumed.folder / name).read_bytes() == (whole.folder / name).read_bytes()


def test_a_log_as_people_save_it_teaches_a_policy_with_memory(tmp_path):
    cues = np.random.default_rng(0).integers(2, size=(80, 5)).tolist()
    lines = [
        json.dumps(
            {"game": game, "agent_id": own, "state": [cue, step], "action": [0, *row][step], "note": ""}
        )
        for game, row in enumerate(cues)
        for step, cue in enumerate(row)
        for own in "ab"
    ]
    (log := tmp_path / "Log.JSONL").write_bytes(("\ufeff" + " \r\n\r\n".join(lines)).encode())
    settings = {"options": {"kind": "memory"}, "learn_games": 0, "out": tmp_path / "run"}
    result = multiagentrl.run(Echo, "ppo:history=1", imitate=log, **settings)
    assert (result.summary["test"]["teams"]["team"]["mean"], "baseline" in result.summary) == (5, False)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"state": [1, 2], "action": 1', "truncated"),
        ('{"state": [1, 2], "agent_id": "a"}', "`action`"),
        ('{"state": [1, 2], "action": 1}', "agent_id is missing"),
        ('{"state": [1, 2], "action": 1, "agent_id": "c"}', "agent_id 'c'"),
        ('{"state": [1, 2], "action": 7, "agent_id": "a"}', "in action"),
        (
            '{"state": [1, 2], "action": 1, "agent_id": "a", "legal_actions": [0]}',
            "in action: 1 is not legal",
        ),
        ('{"state": [1, 2, 3], "action": 1, "agent_id": "a"}', "in state"),
    ],
)
def test_a_bad_line_of_a_log_is_named_with_its_field_and_nothing_is_written(tmp_path, line, cause):
    good = '{"state": [0, 0], "action": 0, "agent_id": "b"}\n'
    (log := tmp_path / "log.jsonl").write_text(f"{good * 3}\n{line}\n{good * 20}")
    with pytest.raises(UsageError, match=f"log.jsonl, line 5: .*{cause}"):
        multiagentrl.run(Echo, "ppo", imitate=log, learn_games=0, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_only_a_neural_learner_with_learn_games_can_imitate_an_agent(dial):
    with pytest.raises(UsageError, match="q-learning in team agent cannot imitate"):
        dial("q-learning", imitate="Fixed")
    with pytest.raises(UsageError, match="no learn games in which to imitate"):
        dial("ppo", imitate="Fixed", learn_games=0)


@pytest.mark.parametrize("seed", [0, 24])  # 24 ends cold if the price may fall late
def test_the_manuals_house_is_heated_for_less_than_by_its_rule_and_stays_warm(tmp_path, seed):
    settings = {
        "agents_from": HEATING,
        "imitate": "Rule",
        "require": "cold_hours<=0.5",
        "out": tmp_path / "run",
    }
    summary = multiagentrl.run(HEATING, "ppo", seed=seed, **settings).summary
    pair = summary["baseline"]["teams"]["agent"]
    assert (pair["difference"] > pair["ci95"], summary["requirements"][0]["met"]) == (True, True)


class Desk(core.Simulator):
    """A clerk costs 1 a step and serves two callers. Callers beyond a queue of six are lost."""

    actions = tuple(range(10))

    def reset(self, game):
        self.rng, self.load = game.rng, game.rng.uniform(3, 7)
        self.queue = self.steps = self.lost = 0
        return core.Step({0: self.state()})

    def state(self):
        return np.array([self.queue, self.load * (1 + 0.6 * np.sin(self.steps / 4)), self.steps], np.float32)

    def step(self, actions):
        waiting = max(0, self.queue + int(self.rng.poisson(self.state()[1])) - 2 * actions[0])
        self.queue, self.lost, self.steps = min(waiting, 6), self.lost + max(0, waiting - 6), self.steps + 1
        figures = {"lost": self.lost}
        return core.Step({0: self.state()}, {0: -actions[0]}, terminated=self.steps == 48, figures=figures)


class Cautious(core.BaseControllerAgent):
    learns = False

    def act(self, state, legal_actions, explore):
        return min(9, int(np.ceil((state[0] + 1.3 * state[1]) / 2)))


def test_a_limit_holds_although_the_teacher_starts_far_within_it(tmp_path):
    settings = {"agents_from": __file__, "imitate": "Cautious", "out": tmp_path / "run"}
    summary = multiagentrl.run(Desk, "ppo", require="lost<=10", learn_games=1000, **settings).summary
    baseline, [verdict] = summary["baseline"], summary["requirements"]
    assert baseline["figures"]["lost"]["mean"] < 1 < verdict["mean"] <= 10
    assert baseline["teams"]["agent"]["difference"] > -0.2 * baseline["teams"]["agent"]["mean"]
