import dataclasses
import json
import re
import tracemalloc
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from multiagentrl import core
from multiagentrl.common.errors import UsageError
from multiagentrl.common.statistics import with_interval
from multiagentrl.common.terms import Phase
from multiagentrl.report import write_report
from multiagentrl.report.aggregates import BARS, BINS, Curve, Histogram, RunAggregates
from multiagentrl.report.charts import Axis
from multiagentrl.report.curves import Timeline, Unit
from multiagentrl.report.run import RunReport
from multiagentrl.storage import tables
from multiagentrl.storage.run_folder import RunFolder
from multiagentrl.storage.tables import EVALUATIONS_HEADER, GAMES_HEADER, cell
from tests.support.corridor import Corridor
from tests.support.processes import cli

MARKUP = '=<img src="x">, &amp;'


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.links, self.labels, self._texts = set(), [], [], []
        self.feed(re.sub("<style>.*</style>", "", (folder / "report.html").read_text("utf-8"), flags=re.S))
        self.text = " ".join(" ".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]
        self.labels += [
            re.sub(", by games$", "", value) for name, value in attributes if name == "aria-label"
        ]

    def handle_data(self, data):
        self._texts.append(data)


def written_run(folder, lines):
    folder.mkdir(exist_ok=True)
    (folder / "experiment.toml").write_text('simulator = "toy"\nlearn_games = 1000\n')
    (folder / "games.csv").write_bytes((GAMES_HEADER + "".join(lines)).encode())
    return RunFolder(folder)


def aggregates_of(folder):
    aggregates = RunAggregates(folder)
    aggregates.read_new(is_complete=True)
    return aggregates


def test_every_run_ends_with_a_page_that_stands_alone(run):
    result = run(Corridor, "q-learning", learn_games=300, test_games=40, options={"length": 4})
    page, test = Page(result.folder), result.summary["test"]["teams"]["walker"]
    assert f"{with_interval(test['mean'], test['ci95'])} 40 games · {test['win_rate']:.1%} won" in page.text
    assert {"Learning curve of walker", "Win rate of walker", "Test returns of walker"} <= set(page.labels)
    assert "length 4" in page.text
    assert "agent q-learning" in page.text
    assert "script" not in page.tags
    assert page.links == ["data:,"]


def test_the_command_writes_the_same_page_again(run, tmp_path):
    folder = run(Corridor, test_games=3).folder
    first = (folder / "report.html").read_bytes()
    (folder / "report.html").unlink()
    cli("report", folder)
    assert (folder / "report.html").read_bytes() == first
    assert "is not the folder of a run" in cli("report", tmp_path, code=2).stderr


def test_a_report_that_cannot_be_written_does_not_fail_the_run(run, tmp_path, caplog):
    class InTheWay(Corridor):
        def reset(self, game):
            (tmp_path / "run" / "report.html" / "file").mkdir(parents=True, exist_ok=True)
            return super().reset(game)

    assert run(InTheWay, test_games=2, parallel=1, out=tmp_path / "run").summary["test"]["games"] == 2
    assert "The run is saved, but not its report" in caplog.text


def test_names_stay_text_and_agents_figures_are_shown(run):
    class Named(Corridor):
        def __init__(self):
            super().__init__()
            self.teams = {0: MARKUP, 1: "other"}

    class Counting(core.BaseControllerAgent):
        def act(self, state, legal_actions, explore):
            return "right"

        def figures(self):
            return {"-<b>turns</b>": self.game_number, "vast": 1e308}

    page = Page(run(Named, Counting, learn_games=5, test_games=4).folder)
    assert f"-<b>turns</b> {MARKUP} 1.5 ± 2.1 in a test game" in page.text
    assert f"Learning curve of {MARKUP}" in page.labels
    assert "img" not in page.tags


@pytest.mark.parametrize(("learn_games", "test_games"), [(0, 0), (1, 0), (0, 1), (1, 1), (2, 2)])
def test_the_smallest_runs_have_reports(run, learn_games, test_games):
    page = Page(run(Corridor, "q-learning", learn_games=learn_games, test_games=test_games).folder)
    assert ("Test result" in page.text) == (test_games > 0)
    assert ("Learning curve of walker" in page.labels) == (learn_games > 0)


def test_returns_that_were_never_sent_are_not_shown_as_zero(run):
    class Unpaid(core.BaseExperiment):
        agents = [core.BaseAdapterAgent(state=0, actions=[1])]

        def execute_game(self):
            self.agents[0].receive_action()

    page = Page(run(Unpaid(0, 3)).folder)
    assert "No rewards sent" in page.text
    assert "Test returns" not in page.text


ROWS = st.tuples(
    st.sampled_from(["learn", "test"]),
    st.integers(0, 10**9),
    st.sampled_from(["a", "a long name, é", "a long name, e", MARKUP, "'quoted", "two\nlines", "# a"]),
    st.floats(-1e9, 1e9) | st.integers(-9, 9).map(float),
    st.sampled_from(["won", "lost", "timeout", "ended"]),
)


@settings(max_examples=40)
@given(st.lists(ROWS, max_size=30), st.integers(120, 600))
def test_the_aggregates_agree_with_the_rows_wherever_chunks_are_cut(tmp_path_factory, rows, chunk):
    lines = (f"{phase},{game},0,{cell(team)},{paid!r},1,0,{end}\n" for phase, game, team, paid, end in rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "_CHUNK_BYTES", chunk)
        aggregates = aggregates_of(written_run(tmp_path_factory.mktemp("run"), lines))
    assert set(aggregates.teams) == {row[2] for row in rows}
    for phase, _, team, _, outcome in rows:
        own, scores = (
            [row for row in rows if (row[0], row[2]) == (phase, team)],
            aggregates.teams[team].phases[phase],
        )
        assert scores.returns.mean == pytest.approx(np.mean([row[3] for row in own]), abs=1e-5)
        assert scores.returns.games == 1 + max(row[1] for row in own)
        assert scores.outcomes[outcome] == sum(row[4] == outcome for row in own)


@given(st.lists(st.lists(st.floats(-1e100, 1e100), min_size=1), min_size=1, max_size=4))
def test_a_histogram_keeps_every_value_in_its_own_bar(batches):
    histogram, values = Histogram(), np.concatenate(batches)
    for batch in batches:
        histogram.add(np.array(batch))
    assert histogram.bars.total() == len(values)
    assert max(histogram.bars) - min(histogram.bars) <= BARS
    for value in values[abs(values) > 1e-200]:
        assert histogram.bars[int(value // histogram.width)]


@given(st.lists(st.floats(-1e100, 1e100), min_size=1, max_size=3))
def test_an_axis_holds_its_values_and_has_a_few_ticks(values):
    axis = Axis.spanning(values)
    assert all(0 <= axis.across(value) <= 100 for value in values)
    assert 2 <= len(axis.ticks) <= 8


def test_many_games_make_a_small_page_in_flat_memory(tmp_path):
    peaks = []
    for games in (60_000, 300_000):
        folder = written_run(tmp_path, (f"learn,{game},0,a,{game}.0,1,0,won\n" for game in range(games)))
        tracemalloc.start()
        size = write_report(tmp_path).stat().st_size
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert size < 80_000
    assert peaks[1] < 1.5 * peaks[0]
    middles, means = aggregates_of(folder).teams["a"].phases[Phase.LEARN].returns.points()
    assert BINS // 2 < len(means) <= BINS
    assert means == pytest.approx(middles - 1)


def test_a_growing_table_is_read_on_and_one_that_was_cut_back_is_read_again(tmp_path):
    lines = [f"learn,{game},0,a,1.0,1,0,won\n" for game in range(6)]
    report = RunReport(written_run(tmp_path, [*lines[:2], lines[2][:9]]))
    assert "Stopped · 2 of 1,000 learn games" in report.describe().about
    for count in (6, 4):
        written_run(tmp_path, lines[:count])
        assert f"{count} of 1,000" in report.describe().about


def test_games_that_finish_out_of_order_are_counted_once_before_and_after_they_are_sorted(tmp_path):
    def rows(*games):
        return [f"learn,{game},{agent},a,1.0,1,0,won\n" for game in games for agent in (0, 1)]

    report = RunReport(written_run(tmp_path, rows(30, 2)))
    assert "2 of 1,000" in report.describe().about
    written_run(tmp_path, rows(1, 2, 30))  # longer, and with the same inode
    assert "3 of 1,000" in report.describe().about


def test_the_simulators_figures_are_shown_with_intervals(run):
    class Measured(Corridor):
        def reset(self, game):
            return dataclasses.replace(super().reset(game), figures={"delay": game.number})

    page = Page(run(Measured, "q-learning", learn_games=5, test_games=4).folder)
    assert "delay 1.5 ± 2.1 in a test game" in page.text
    assert "delay" in page.labels


def test_thousands_of_born_agents_are_one_team_on_a_small_page(tmp_path):
    written_run(
        tmp_path, (f"test,{life // 50},car{life},cars,{life % 3 - 1},1,0,won\n" for life in range(9000))
    )
    assert write_report(tmp_path).stat().st_size < 30_000
    assert "180 test games" in Page(tmp_path).text
    assert "seat" not in Page(tmp_path).text


def test_the_moving_average_neither_starts_from_one_game_nor_bends_a_straight_line():
    noisy, straight, games = Curve(), Curve(), np.arange(200)
    noisy.add(games, 100.0 * (games == 0))
    straight.add(games, games + 1.0)
    assert noisy.moving_average()[1].max() < 10
    middles, means = straight.moving_average()
    assert means == pytest.approx(middles)


def test_steps_are_all_agents_and_seconds_come_from_the_progress_table(tmp_path):
    rows = (f"learn,{game},0,{team},1.0,{game + 1},0,won\n" for game in range(4) for team in "ab")
    aggregates = aggregates_of(written_run(tmp_path, rows))
    assert Timeline(aggregates).units == [Unit.GAMES, Unit.STEPS]
    progress = "learn,0,1,3.0\nlearn,2,6,10.0\nlearn,2,9,15.0\nlearn,4,34,38.0\ntest,1,5,99.0\n"
    (tmp_path / "progress.csv").write_text("phase,games,steps,seconds\n" + progress)
    curve = Timeline(aggregates).series(aggregates.teams["a"].phases[Phase.LEARN].returns)
    assert curve[Unit.STEPS].positions.tolist() == [2, 6, 18, 34]  # 14 were a league's opponents'
    assert curve[Unit.SECONDS].positions == pytest.approx([10 / 3, 10, 22, 38])


def test_a_zero_sum_league_is_shown_by_seat_though_its_opponents_have_no_rows(tmp_path):
    written_run(tmp_path, ["learn,0,x,a,1,1,0,won\n", "test,0,x,a,1,1,0,won\n", "test,0,o,a,-1,1,0,lost\n"])
    (tmp_path / "evaluations.csv").write_text(EVALUATIONS_HEADER + "9,1,1.0,a,0.0,0.0,0.5\n")
    write_report(tmp_path)
    assert "interval. a, seat x 1 1 game · 100.0% won a, seat o -1" in Page(tmp_path).text
    assert "It plays itself and its returns cancel" in Page(tmp_path).text


def test_settings_read_as_they_would_be_typed(tmp_path):
    options = (
        'a = { literal = "None" }\nb = [{ literal = "(1, 2)" }]\nc = { d = { literal = "None" } }\ne = true'
    )
    written_run(tmp_path, []).settings.write_text(f'simulator = "toy"\n[options]\n{options}')
    write_report(tmp_path)
    assert "a none b (1, 2) c d: none e true" in Page(tmp_path).text


def test_a_table_that_a_spreadsheet_has_saved_gives_the_same_page(run):
    folder = run(Corridor, "q-learning", learn_games=20, test_games=5).folder
    clean, table = (folder / "report.html").read_bytes(), (folder / "games.csv").read_text()
    saved = table.replace("\ntest", "\n\ntest").rstrip()
    (folder / "games.csv").write_text(saved, encoding="utf-8-sig", newline="\r\n")
    assert write_report(folder).read_bytes() == clean
    (folder / "games.csv").write_text(table.replace(",", ";").replace(".", ","))
    assert write_report(folder).read_bytes() == clean


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("games.csv", "a,b\n", "its columns are not"),
        ("games.csv", GAMES_HEADER + "learn,0,0,a,1,1,0,won\nlearn,1\n", "line 3 does not have 8 fields"),
        ("games.csv", GAMES_HEADER + "learn,0,0,a,much,1,0,won\n", "much"),
        ("games.csv", GAMES_HEADER + "learn,-1,0,a,1,1,0,won\n", "not a whole number"),
        ("summary.json", '{"learn": 1}', "it lacks 'test'"),
        ("experiment.toml", "seed = ", "Invalid value"),
        ("ranking.json", "{}", "it lacks 'rankings'"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, file, content, words):
    written_run(tmp_path, ["learn,0,0,a,1,1,0,won\n"])
    (tmp_path / file).write_text(content)
    with pytest.raises(UsageError, match=f"{file} is damaged.*{words}"):
        write_report(tmp_path)


def test_a_comparison_shows_each_ranking_with_its_forfeits(tmp_path):
    names = ("rank", "mean", "ci95", "win_rate", "behind", "behind_ci95", "iqm", "iqm_interval", "forfeit")
    blank = dict.fromkeys(names) | {"runs": []}
    entries = [
        blank | {"agent": "best", "rank": 1, "mean": 50, "ci95": 2, "iqm": 51, "iqm_interval": [50, 52]},
        blank
        | {"agent": "next", "rank": 2, "mean": 20, "behind": -30, "behind_ci95": 4, "runs": ["data:a b"]},
        blank | {"agent": MARKUP, "forfeit": "<script>it raised</script>"},
    ]
    rankings = [{"conditions": {"width": str(width)}, "entries": entries} for width in (4, 5)]
    comparison = {"simulator": "toy", "team": "a", "seeds": [0, 1], "test_games": 9, "rankings": rankings}
    (tmp_path / "ranking.json").write_text(json.dumps(comparison))
    write_report(tmp_path)
    page = Page(tmp_path)
    assert "1 best 50.0 ± 2.0 - 51.0 ± 1.0 2 next 20 -30.0 ± 4.0" in page.text
    assert f"{MARKUP} forfeits: <script>it raised</script>" in page.text
    assert "Team a, width=5" in page.text
    assert not {"img", "script"} & page.tags
    assert "./data%3Aa%20b/report.html" in page.links
