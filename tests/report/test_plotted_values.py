"""What the pages draw and say, against the CSV files."""

import csv
import dataclasses
import json
import re
import statistics
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from multiagentrl import core
from multiagentrl.common.statistics import mean_ci95, number, percent, with_interval
from multiagentrl.report import write_report
from multiagentrl.storage.run_folder import RunFolder
from tests.report.test_report import Page, written_run
from tests.support.corridor import Corridor
from tests.support.processes import CORRIDOR, ROOT, cli, games


def table(file):
    return list(csv.DictReader(file.read_text("utf-8").splitlines()))


def plotted(folder, name, kind="trend"):
    """Each of a chart's paths as a reader takes it: its points, measured against the axes' labels."""
    html = (folder / "report.html").read_text("utf-8")
    chart = ElementTree.fromstring(
        re.search(f'<svg role="img" aria-label="{name}".*?</svg>(?=<div)', html)[0]
    )

    def scale(axis):
        ticks = chart.findall(f"text[@class='{axis}']")
        places = [float(tick.get(axis)[:-1]) for tick in ticks]
        values = [float(tick.text.replace(",", "").replace("k", "e3").replace("%", "e-2")) for tick in ticks]
        return np.poly1d(np.polyfit(places, values, 1))

    paths = [
        re.findall(r"([-\d.]+),([-\d.]+)", path.get("d"))
        for path in chart.iterfind(f".//path[@class='{kind}']")
    ]
    points = [np.array(path[1:], float) for path in reversed(paths)]
    return [(scale("x")(own[:, 0]), scale("y")(own[:, 1])) for own in points]


class Timed(core.Simulator):
    """Each step pays 1 for waiting, and every whole game has the same length."""

    teams = {0: "clock"}
    actions = ("wait", "leave")

    def __init__(self, length: int = 50):
        self.length = length

    def reset(self, game):
        self.steps = 0
        return core.Step({0: 0})

    def step(self, actions):
        self.steps += 1
        paid = 1 if self.length else float(actions[0] == "wait")
        return core.Step({0: 0}, {0: paid}, terminated=self.steps == self.length, figures={"age": self.steps})


def test_games_that_the_budget_cut_off_are_in_no_curve(run):
    folder = run(Timed, "sarsa", learn_steps=1700, parallel=8, test_games=1).folder
    returns = [float(row["return"]) for row in games(folder, phase="learn")]
    assert min(returns) < 20
    for chart in ("Learning curve of clock", "age"):
        for kind in ("trend", "raw"):
            [(played, values)] = plotted(folder, f"{chart}, by games", kind)
            assert values == pytest.approx(50, abs=0.01)
    assert played.max() == pytest.approx(returns.count(50), abs=0.01)
    assert f"leave out the {len(table(folder / 'cut_off.csv'))} that the budget cut off" in Page(folder).text
    assert "Learn ended 100.0%" in Page(folder).text


def test_a_task_with_no_end_shows_its_reward_for_a_step(run):
    settings = {"options": {"length": 0}, "learn_steps": 4000, "parallel": 2, "test_games": 1}
    folder = run(Timed, "q-learning", test_game_steps=5, **settings).folder
    [(steps, rewards)], rows = (
        plotted(folder, "Reward for a step of clock, by steps"),
        table(folder / "rewards.csv"),
    )
    assert steps == pytest.approx([int(row["steps"]) for row in rows], abs=1)
    assert rewards == pytest.approx([float(row["reward"]) for row in rows], abs=0.001)
    assert rewards[:10].mean() < 0.7 < rewards[-10:].mean()
    earned = sum(float(row["return"]) for row in games(folder, phase="learn"))
    assert rewards.mean() == pytest.approx(earned / 4000, abs=0.01)
    assert "Learning curve of clock" not in Page(folder).labels

    (folder / "rewards.csv").unlink()
    write_report(folder)
    steps = sum(int(row["steps"]) for row in games(folder, phase="learn"))
    assert f"{number(earned / steps)} The mean over all of learning" in Page(folder).text


def test_a_steady_reward_is_drawn_level_from_the_start_and_across_evaluations(run):
    settings = {
        "learn_steps": 3000,
        "test_game_steps": 5,
        "eval_every": 1000,
        "eval_games": 1,
        "test_games": 0,
    }
    folder = run(Timed, "sarsa", options={"length": 10**6}, parallel=6, **settings).folder
    [(steps, rewards)] = plotted(folder, "Reward for a step of clock, by steps")
    assert steps.min() < 100 < 2900 < steps.max()
    assert rewards == pytest.approx(1, abs=0.001)


def test_seeds_are_averaged_on_the_axis_that_is_shown_with_an_interval(tmp_path):
    lengths, names = (10, 11, 13), ("rank", "ci95", "win_rate", "behind", "iqm", "forfeit")
    for seed, length in enumerate(lengths):  # a game's return is its number, so a step's depends on the seed
        written_run(
            tmp_path / str(seed),
            (f"learn,{game},0,a,{game + 1 + seed},{length},0,won\n" for game in range(19)),
        )
    entry = dict.fromkeys(names) | {"agent": "one", "rank": 1, "mean": 1, "runs": ["0", "1", "2"]}
    comparison = {"simulator": "toy", "team": "a", "seeds": [0, 1, 2], "test_games": 1}
    (tmp_path / "ranking.json").write_text(
        json.dumps(comparison | {"rankings": [{"conditions": {}, "entries": [entry]}]})
    )
    write_report(tmp_path)
    [(played, means)] = plotted(tmp_path, "Return while learning, by games")
    assert played[-1] == pytest.approx(19, abs=0.01)
    assert means == pytest.approx(played + 1, abs=0.01)
    [(_, band)] = plotted(tmp_path, "Return while learning, by games", "band")
    assert means - band[: len(means)] == pytest.approx(4.303 / 3**0.5, abs=0.01)
    [(steps, means)] = plotted(tmp_path, "Return while learning, by steps")
    assert means == pytest.approx(np.mean([steps / length for length in lengths], 0) + 1, abs=0.02)


@pytest.mark.parametrize("budget", ["--learn-games=60", "--learn-steps=1500"])
def test_a_comparison_says_who_learns_faster_and_gives_each_seeds_score(tmp_path, budget):
    agents = (
        "--agent=sarsa",
        "--agent=sarsa:rate=0.00001,final_rate=0.00001,final_epsilon=1",
        "--agent=random",
    )
    printed = cli(
        "compare", CORRIDOR, *agents, "--seeds=4,2", budget, "--test-games=5", "--out", tmp_path / "out"
    ).stdout
    entries = json.loads((tmp_path / "out/ranking.json").read_text())["rankings"][0]["entries"]
    heights = {}
    for entry, row in zip(entries, table(tmp_path / "out/ranking.csv"), strict=True):
        for run in (tmp_path / "out" / name for name in entry["runs"]):
            seed = re.search(r"-seed(\d)-", run.name)[1]
            assert float(row[f"seed.{seed}"]) == pytest.approx(
                RunFolder(run).read_summary()["test"]["teams"]["walker"]["mean"]
            )
            cut_off = (
                [own["game"] for own in table(run / "cut_off.csv")] if (run / "cut_off.csv").exists() else []
            )
            if whole := [own for own in games(run, phase="learn") if own["game"] not in cut_off]:
                weights = [int(own["steps"]) if "steps" in budget else 1 for own in whole]
                height = statistics.fmean([float(own["return"]) for own in whole], weights)
                heights.setdefault(entry["agent"], []).append(height)
        if entry["agent"] != "random":
            assert float(row["learning.mean"]) == pytest.approx(np.mean(heights[entry["agent"]]))
    slow = agents[1].removeprefix("--agent=")
    gaps = np.subtract(heights["sarsa"], heights[slow])
    gap = with_interval(gaps.mean(), 12.706 * gaps.std(ddof=1) / 2**0.5)
    for text in (printed, Page(tmp_path / "out").text):
        assert "While learning, sarsa earned the most" in text
        assert f"more slowly, at {gap} less" in text
        assert "random may learn" not in text


def test_the_best_policy_is_named_with_its_step_and_folder(run):
    folder = run(
        Corridor, "sarsa", learn_steps=3000, eval_every=300, eval_games=5, parallel=2, test_games=1
    ).folder
    rows = table(folder / "evaluations.csv")
    [(steps, means)] = plotted(folder, "Return in the evaluations of walker, by steps")
    assert steps == pytest.approx([int(row["steps"]) for row in rows], abs=1)
    assert means == pytest.approx([float(row["mean"]) for row in rows], abs=0.01)
    best = max(reversed(rows), key=lambda row: round(float(row["mean"]), 9))
    score = with_interval(float(best["mean"]), float(best["ci95"]))
    assert (
        f"scored {score}, after {int(best['steps']):,} steps. It is in {folder / 'best'}" in Page(folder).text
    )


def test_the_best_policy_is_named_from_within_its_runs_folder(run, monkeypatch):
    monkeypatch.chdir(run(Corridor, "sarsa", learn_games=5, eval_every=50, eval_games=2, test_games=0).folder)
    assert "It is in <code>best</code>" in write_report(Path()).read_text("utf-8")


def test_self_play_explains_its_evaluations_and_shows_the_score_against_a_named_opponent(run):
    settings = {"league": True, "opponents": ["random"], "eval_every": 2000, "eval_games": 4}
    folder = run(ROOT / "examples/nim.py", "q-learning", learn_games=1500, test_games=4, **settings).folder
    [(steps, scores)], rows = (
        plotted(folder, "Score against random of player, by steps"),
        table(folder / "opponents.csv"),
    )
    assert steps == pytest.approx([int(row["steps"]) for row in rows], abs=2)
    assert scores == pytest.approx([float(row["score"]) for row in rows], abs=0.001)
    lone_rows = 2 * 1500 - len(games(folder, phase="learn"))  # an opponent has none
    assert 0 < sum(int(row["played"]) for row in rows) <= lone_rows
    assert f"{percent(float(rows[-1]['score']))} in their last {rows[-1]['played']} game" in Page(folder).text
    assert "It plays itself and its returns cancel" in Page(folder).text


def test_cross_play_ranks_each_side_apart_and_names_it(tmp_path):
    words = ("--agent=first=random", "--agent=first=sarsa", "--agent=second=q-learning", "--seeds=0,1")
    printed = cli(
        "compare",
        ROOT / "examples/nim.py",
        "--cross-play",
        *words,
        "--test-games=9",
        "--out",
        tmp_path / "out",
    ).stdout
    rows = {row["agent"]: row for row in table(tmp_path / "out/ranking.csv")}
    assert [rows[name]["plays"] for name in ("random", "sarsa", "q-learning")] == ["first", "first", "second"]
    assert rows["q-learning"]["rank"] == min(rows["random"]["rank"], rows["sarsa"]["rank"]) == "1"
    for row in rows.values():
        assert float(row["score"]) == pytest.approx((float(row["seed.0"]) + float(row["seed.1"])) / 2)
    for text in (" ".join(printed.split()), Page(tmp_path / "out").text):
        assert re.search(r"random first.* 1 q-learning second", text)


def test_a_failed_runs_report_says_so_and_how_far_it_came(run, tmp_path):
    with pytest.raises(RuntimeError):
        run(Corridor, "random", options={"fail_in_game": 5}, test_games=9, parallel=1, out=tmp_path / "run")
    text, rows = Page(tmp_path / "run").text, games(tmp_path / "run")
    returns = np.array([float(row["return"]) for row in rows]).reshape(-1, 2).mean(1)
    assert f"Failed · {len(returns)} of 9 test games" in text
    assert "the corridor fell in" in text
    assert "Test result so far" in text
    assert f"{with_interval(returns.mean(), mean_ci95(returns))} {len(returns)} games" in text


def test_a_stopped_runs_report_counts_its_steps_and_an_extended_one_links_to_the_earlier(run, tmp_path):
    class Stopper(core.Watcher):
        def on_games_finished(self, count):
            self.wants_to_stop = True

    with pytest.raises(core.StoppedError):
        run(
            CORRIDOR,
            "sarsa",
            learn_steps=3000,
            parallel=2,
            test_games=1,
            watcher=Stopper(),
            out=(out := tmp_path / "run"),
        )
    steps = sum(int(row["steps"]) for row in games(out))
    assert f"Stopped · {steps:,} of 3,000 learn steps" in Page(out).text
    cli("resume", out)
    cli("resume", out, "--learn-steps=3500")
    [link] = [link for link in Page(out).links if "earlier" in link]
    assert "Test result" in (out / link).read_text("utf-8")


def test_crashes_and_what_an_agent_settled_are_shown(run):
    folder = RunFolder(run(Corridor, "random", test_games=1).folder)
    assert "crashed" not in Page(folder.path).text
    summary = folder.read_summary()
    summary["learn"] |= {"restarts": 7, "left_out": [3, 41]}
    folder.write_summary(summary)
    folder.settings.write_text(folder.settings.read_text() + '[settled.walker]\nstate = "5 numbers"\n')
    write_report(folder.path)
    text = Page(folder.path).text
    assert re.search("started again 7 times in the learn phase.*left out: 3, 41", text)
    assert "What walker worked out for itself state 5 numbers" in text


def test_a_game_for_two_that_nobody_won_is_drawn(tmp_path):
    ends = [("1", "won", "-1", "lost"), ("0", "ended", "0", "ended")]
    written_run(
        tmp_path,
        (f"test,{at},x,a,{a},1,0,{b}\ntest,{at},o,b,{c},1,0,{d}\n" for at, (a, b, c, d) in enumerate(ends)),
    )
    write_report(tmp_path)
    assert "won 50.0% drawn 50.0%" in Page(tmp_path).text


def test_figures_that_differ_only_in_late_digits_are_told_apart(run):
    class Reliable(Corridor):
        def reset(self, game):
            return dataclasses.replace(super().reset(game), figures={"uptime": 99.99 + game.number / 1000})

    assert "uptime 99.9915 ± 0.0021" in Page(run(Reliable, "random", test_games=4).folder).text
