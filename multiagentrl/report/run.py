"""What a report says of one run."""

import shlex
import subprocess
import sys
import time
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from multiagentrl.common.errors import require
from multiagentrl.common.options import parse_agent
from multiagentrl.common.statistics import number, percent, with_interval
from multiagentrl.common.terms import PHASES, Phase, counted
from multiagentrl.report import charts, curves, markup, proof
from multiagentrl.report.aggregates import MAX_FIGURES, Curve, Figure, RunAggregates, Scores
from multiagentrl.report.charts import Level, Line, line_chart
from multiagentrl.report.curves import Series, Timeline, Unit
from multiagentrl.report.markup import Document, Html, card, estimate, join, section, tag
from multiagentrl.storage.files import reading
from multiagentrl.storage.run_folder import ENTRIES_FOLDER, RunFolder, RunStatus, read_policy
from multiagentrl.storage.tables import EVALUATIONS_HEADER, OPPONENTS_HEADER, SIMULATOR

MAX_TEAMS = 12  # every team gets a result, and this many get charts
_MOST_LEFT_OUT = 20  # that are listed
_TABLES = {"options": "Simulator", "policies": "Policies", "versions": "Versions"}
_ENDINGS = {
    "stopped": "The run was stopped",
    "failed": "The run failed",
    "killed": "The run was killed, or its machine went down",
}
_TESTED = {
    "best": " The policy that did best in the evaluations was tested.",
    "final": " The final policy was tested.",
}
_PLAYS_ITSELF = (
    "It plays itself and its returns cancel, so every evaluation has a mean of 0 and best/ is only the "
    "latest policy. To see progress, add --league --opponent AGENT, or compare policies by cross-play."
)


@dataclass(frozen=True)
class _Team:
    """A team, or one seat of a team that plays itself."""

    name: str
    agent: str
    color: str
    learn: Scores
    test: Scores
    mean: float | None  # in the test
    ci95: float | None

    def card(self, *content: Html | None, title: str = "") -> Html:
        heading = [title, tag("small", self.name)] if title else [self.name, tag("small", self.agent)]
        return card(heading, content, color=self.color)

    def chart(
        self,
        title: str,
        series: Series,
        lead: Html | None = None,
        is_share: bool = False,
        levels: Sequence[Level] = (),
    ) -> Html:
        """Of the rows of a small table."""
        chart = line_chart(f"{title} of {self.name}", [Line(series, has_dots=True)], levels, is_share)
        return self.card(lead, chart, title=title)


class RunReport:
    """Can be asked again while the run goes on, and then reads only what is new."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._read: RunAggregates | None = None

    def describe(self) -> Document:
        folder, status = self._folder, self._folder.read_status()
        summary = folder.read_summary() if status.state == "finished" else None
        require(summary is None or folder.games.exists(), f"{folder.games} is missing")
        aggregates = RunAggregates(folder) if self._read is None or self._read.is_stale else self._read
        self._read = None  # a failure must not leave half a chunk counted
        aggregates.read_new(is_complete=summary is not None)
        self._read = aggregates
        return _Page(aggregates, status, summary).document()


class _Page:
    def __init__(self, aggregates: RunAggregates, status: RunStatus, summary: dict[str, Any] | None) -> None:
        self._aggregates, self._status, self._summary = aggregates, status, summary
        self._folder, self._timeline = aggregates.folder, Timeline(aggregates)
        with reading(self._folder.settings):
            settings = self._settings = tomllib.loads(self._folder.settings.read_text(encoding="utf-8-sig"))
            cast = settings.get("agents", {}), settings.get("agents_from", [])
            self._agents, self._title = agent_names(*cast), Path(settings["simulator"]).name
            if entries := entry_files(*cast):
                self._title = f"{' and '.join(entries.values())} in {self._title}"
            self._settings_cards, self._progress = self._list_settings(), self._count_progress()
        with reading(self._folder.summary):
            names = {**aggregates.teams, **self._agents}
            self._teams = {name: self._team(name, place) for place, name in enumerate(names)}
            phases = {phase: summary[phase] for phase in PHASES} if summary else {}
            self._settings_cards += ([_totals_card(phases)] if phases else []) + self._earlier()
            self._restarts = _restarts_card(phases)
            self._requirements = proof.requirements_section((summary or {}).get("requirements", []))
            watch = _command("watch", self._folder.path)
            self._baseline = proof.baseline_section((summary or {}).get("baseline"), watch)

    def document(self) -> Document:
        players, units = self._with_seats(), self._timeline.units
        charted, evaluations = players[:MAX_TEAMS], self._evaluations()
        switch = (
            charts.unit_switch(units) if evaluations or any(team.learn.outcomes for team in players) else None
        )
        only = f" The first {MAX_TEAMS} teams are drawn." * (len(players) > MAX_TEAMS)
        cut_off = len(self._aggregates.cut_off)
        learning = "A line of returns is a moving average."
        learning += f" Curves of games leave out the {cut_off:,} that the budget cut off." * bool(cut_off)
        tested = _TESTED.get(self._summary["test"].get("policy"), "") if self._summary else ""
        result = f"Mean return of one agent, with its 95% interval.{tested * bool(evaluations)}"
        simulators, agents = self._figures(switch)
        sections = [
            charts.unit_choice(units, Unit.STEPS if self._settings.get("learn_steps") else Unit.GAMES),
            # The viewer updates the page in place, so what comes and goes has a place of its own.
            tag("div.cards.full", self._status_card(), self._progress_card(), self._restarts),
            self._requirements,
            self._baseline,
            section("Test result" + " so far" * (not self._summary), result, _results(players)),
            section("Learning", learning + only, self._learning(charted), control=switch),
            section("Evaluations", "Tests during learning, with 95% intervals.", evaluations, control=switch),
            section("League", "From learn games. Cross-play judges the final policy.", self._league()),
            simulators,
            section("Outcomes", f"Each agent counts once in each game.{only}", self._outcomes(charted)),
            section("Test returns", f"How often each return came up.{only}", _histograms(charted)),
            agents,
            section("Settings", "All that decides the result.", self._settings_cards, "small"),
        ]
        state = self._status.state
        about = [state.capitalize()] * (state != "finished") + [words for words, _ in self._progress]
        about.append(f"seed {self._settings.get('seed', 0)}")
        about += [f"last moved at {_last_moved(self._status)}"] * (state == "running")
        return Document(self._title, " · ".join(about), join(sections))

    def _count_progress(self) -> list[tuple[str, float | None]]:
        """Words for each count, with the share of its budget if that is not spent yet."""
        counts = {"learn step": self._timeline.steps} if self._settings.get("learn_steps") else {}
        counts |= {f"{phase} game": self._aggregates.games[phase] for phase in PHASES}
        progress: list[tuple[str, float | None]] = []
        for noun, done in counts.items():
            planned = self._settings.get(noun.replace(" ", "_") + "s")
            if not self._summary and planned and done < planned:
                progress.append((f"{done:,} of {counted(planned, noun)}", done / planned))
            elif done:
                progress.append((counted(done, noun), None))
        return progress

    def _progress_card(self) -> Html | None:
        bars = [
            tag("label.progress", tag("progress", value=f"{share:.4f}"), words)
            for words, share in self._progress
            if share is not None
        ]
        return card("Progress", bars) if bars else None

    def _status_card(self) -> Html | None:
        """For a run that will not finish by itself."""
        folder, status = self._folder, self._status
        if status.state not in _ENDINGS:
            return None
        words = ["resume", folder.path] if folder.checkpoint.exists() else ["run", folder.settings]
        return card(
            _ENDINGS[status.state],
            tag("pre.trace", status.reason[-10_000:]) if status.reason else None,
            tag("p.quiet", f"It last moved at {_last_moved(status)}."),
            tag("p", "To go on: ", tag("code", _command(*words))),
            color=f"status.{'timeout' if status.state == 'stopped' else 'lost'}",
        )

    def _list_settings(self) -> list[Html]:
        settings, tables = self._settings, (*_TABLES, "agents", "settled")
        groups = {"Experiment": {name: value for name, value in settings.items() if name not in tables}}
        for team, name in list(self._agents.items())[:MAX_TEAMS]:
            groups[f"Team {team}"] = {"agent": name, **parse_agent(settings["agents"][team])[1]}
        for team, settled in list(settings.get("settled", {}).items())[:MAX_TEAMS]:
            groups[f"What {team} worked out for itself"] = settled
        return markup.settings_cards(
            groups | {title: settings.get(name, {}) for name, title in _TABLES.items()}
        )

    def _earlier(self) -> list[Html]:
        folders = sorted(self._folder.path.glob("earlier/*"), key=lambda path: (len(path.name), path.name))
        links = [tag("p", markup.report_link(f"earlier/{path.name}", path.name)) for path in folders]
        return [card("Results from before the run went on", links)] if links else []

    def _team(self, name: str, place: int) -> _Team:
        learn, test = (self._aggregates.teams[name].phases[phase] for phase in PHASES)
        result: dict[str, Any] = {"mean": test.mean.value, "ci95": test.mean.ci95}
        result = self._summary["test"]["teams"].get(name, result) if self._summary else result
        mean, ci95 = (None if result[key] is None else float(result[key]) for key in ("mean", "ci95"))
        return _Team(name, self._agents.get(name, ""), markup.series(place), learn, test, mean, ci95)

    def _charted(self, by_team: Mapping[str, Any]) -> list[tuple[_Team, Any]]:
        """While a run goes on, one table may be ahead of another."""
        return [(team, by_team[name]) for name, team in self._teams.items() if by_team.get(name)][:MAX_TEAMS]

    def _with_seats(self) -> list[_Team]:
        """Add the seats of each team that plays itself. If its returns cancel, show only its seats."""
        players = []
        for team in self._teams.values():
            scores = self._aggregates.teams[team.name]
            if not scores.shows_only_seats:
                players.append(team)
            for seat, phases in scores.seats.items():
                learn, test = phases[Phase.LEARN], phases[Phase.TEST]
                name, mean = f"{team.name}, seat {seat}", test.mean
                players.append(_Team(name, team.agent, team.color, learn, test, mean.value, mean.ci95))
        return players

    def _curve(self, name: str, curve: Curve, test: Level | None, is_share: bool = False) -> Html:
        """The learn phase as a line, and to its right the test result."""
        line = Line(self._timeline.series(curve, is_smooth=True), raw=self._timeline.series(curve))
        return line_chart(name, [line], [test] if test else [], is_share)

    def _learning(self, teams: list[_Team]) -> list[Html]:
        returns, wins, rewards = [], [], curves.read_rewards(self._folder)
        for team in teams:
            mean, won = _level(team.mean, team.ci95), _level(team.test.wins.mean)
            if team.learn.returns.mean is not None:
                chart = self._curve(f"Learning curve of {team.name}", team.learn.returns, mean)
                returns.append(team.card(chart, title="Return"))
            if team.learn.wins.mean:
                chart = self._curve(f"Win rate of {team.name}", team.learn.wins, won, is_share=True)
                wins.append(team.card(chart, title="Won"))
        for team in list(self._teams.values())[:MAX_TEAMS]:
            scores = self._aggregates.teams[team.name]
            if own := rewards.get(team.name):
                returns.append(team.chart("Reward for a step", own))
            elif scores.cut_off_steps and not team.learn.outcomes:
                rate = tag("p.figure", number(scores.cut_off_return / scores.cut_off_steps))
                why = tag("p.quiet", "The mean over all of learning, since no game ended.")
                returns.append(team.card(rate, why, title="Reward for a step"))
        return returns + wins

    def _evaluations(self) -> list[Html]:
        cards, wins = [], curves.read_evaluations(self._folder, "win_rate")
        evaluated = self._charted(curves.read_evaluations(self._folder))
        rows = curves.read_by(self._folder.evaluations, EVALUATIONS_HEADER, "team")  # it may have grown
        for team, means in evaluated:
            if self._aggregates.teams[team.name].shows_only_seats:
                cards.append(team.card(tag("p", _PLAYS_ITSELF)))
                continue
            best, levels = self._best_policy(team.name), proof.baseline_levels(rows[team.name,], "baseline")
            cards.append(team.chart("Return in the evaluations", means, best, levels=levels))
            if (own := wins[team.name]) and own[Unit.STEPS].values.any():
                cards.append(team.chart("Won in the evaluations", own, is_share=True))
        return cards + next(map(proof.figure_evaluations, rows.values()), [])

    def _best_policy(self, team: str) -> Html | None:
        """The policy itself says when it was saved. One that learned nothing in this run is not the best."""
        best, file = self._folder.best.path, self._folder.best.policy_files().get(team)
        if file is None or (policy := read_policy(file)).experience in (None, policy.earlier):
            return None
        assert policy.experience is not None
        rows = curves.read_by(self._folder.evaluations, EVALUATIONS_HEADER, "team")[team,]
        steps = policy.experience.steps - policy.earlier.steps
        scores = [with_interval(row["mean"], row["ci95"]) for row in rows[rows["steps"] == steps]]
        # A comparison's runs are played elsewhere, and brought to its folder with their reports.
        place = best.name if best.resolve().parent.parent.name == ENTRIES_FOLDER else str(best)
        scored = f"The best policy scored {scores[-1]}," if scores else "The best policy was saved"
        return tag("p.best", f"{scored} after {counted(steps, 'step')}. It is in ", tag("code", place), ".")

    def _league(self) -> list[Html]:
        cards = [team.chart("Rating", own) for team, own in self._charted(curves.read_ratings(self._folder))]
        met = curves.read_by(self._folder.opponents, OPPONENTS_HEADER, "team", "opponent")
        for (name, opponent), rows in list(met.items())[:MAX_TEAMS]:
            last, scores = rows[-1], curves.series_of(rows, "score")
            when = f" in their last {counted(int(last['played']), 'game')}, by step {last['steps']:,}"
            lead = tag("p.figure", percent(last["score"]), tag("small", when))
            if team := self._teams.get(name):
                cards.append(team.chart(f"Score against {opponent}", scores, lead, is_share=True))
        return cards

    def _outcomes(self, teams: list[_Team]) -> list[Html]:
        cards, is_duel = [], self._aggregates.is_duel
        for team in teams:
            phases = {"Learn": team.learn.outcomes, "Test": team.test.outcomes}
            if bars := [
                charts.outcome_bar(label, counts, is_duel) for label, counts in phases.items() if counts
            ]:
                cards.append(team.card(*bars))
        return cards

    def _figures(self, switch: Html | None) -> list[Html | None]:
        """The simulator's section, and the agents'."""
        simulators, agents = [], []
        for (team, name), figure in self._aggregates.figures.items():
            if team == SIMULATOR:
                simulators.append(card(name, self._figure(name, figure)))
            elif team in self._teams:
                agents.append(self._teams[team].card(self._figure(name, figure), title=name))
        limit = f" At most {MAX_FIGURES} are drawn." * self._aggregates.has_more_figures
        return [
            section(title, f"{note}, with its 95% interval.{limit}", cards, "small", switch)
            for title, note, cards in (
                ("The simulator's figures", "The mean of each game's last value", simulators),
                ("Agents' own figures", "The mean for one agent", agents),
            )
        ]

    def _figure(self, name: str, figure: Figure) -> Html:
        is_cut_off, test = figure.learn.mean is None and figure.cut_off.mean is not None, figure.test
        learn = figure.cut_off if is_cut_off else figure.learn
        mean, where = estimate(test.value, test.ci95), "test game"
        if not test.games and learn.mean is not None:
            mean, where = join(number(learn.mean, float(learn.points()[1].std()) / 10)), "learn game"
            where += " that was cut off" * is_cut_off
        headline = tag("p.figure", mean, tag("small", f" in a {where}"))
        if learn.mean is None or (is_cut_off and not self._folder.evaluations.exists()):
            return headline  # all such games spanned the whole of learning
        level = None if is_cut_off else _level(test.value, test.ci95)  # a test game has another length
        return join([headline, self._curve(name, learn, level)])


def _level(value: float | None, ci95: float | None = None) -> Level | None:
    return None if value is None else Level(value, ci95)


def _results(teams: list[_Team]) -> list[Html]:
    cards = []
    for team in teams:
        if team.test.outcomes:
            score = "No rewards sent" if team.mean is None else estimate(team.mean, team.ci95)
            notes = [counted(team.test.mean.games or team.test.returns.games, "game")]
            notes += [f"{percent(team.test.wins.mean)} won"] * bool(team.test.wins.mean)
            notes += [counted(team.test.illegal, "illegal action")] * bool(team.test.illegal)
            cards.append(team.card(tag("p.headline", score), tag("p.quiet", " · ".join(notes))))
    return cards


def _histograms(teams: list[_Team]) -> list[Html]:
    return [
        team.card(charts.histogram_chart(f"Test returns of {team.name}", team.test.histogram, team.mean))
        for team in teams
        if team.test.histogram.bars and team.test.returns.games > 1
    ]


def _totals_card(phases: dict[Phase, Any]) -> Html:
    work = {
        phase.value: f"{counted(totals['steps'], 'step')} in {totals['seconds']:,.1f} s"
        for phase, totals in phases.items()
        if totals["games"]
    }
    return card("Work done", markup.facts(work))


def _restarts_card(phases: dict[Phase, Any]) -> Html | None:
    lines = []
    for phase, totals in phases.items():
        if restarts := totals.get("restarts"):
            lines.append(f"It was started again {counted(restarts, 'time')} in the {phase} phase.")
        if games := totals.get("left_out"):
            listed = ", ".join(map(str, games[:_MOST_LEFT_OUT])) + ", …" * (len(games) > _MOST_LEFT_OUT)
            lines.append(f"These {phase} games' worlds kept killing it, so they are left out: {listed}.")
    paragraphs = [tag("p", line) for line in lines]
    return card("The simulator crashed", paragraphs, color="status.timeout") if lines else None


def _command(*words: object) -> str:
    quoted = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return quoted(["multiagentrl", *map(str, words)])


def _last_moved(status: RunStatus) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(status.updated))


def entry_files(agents: Mapping[str, str], agents_from: list[str]) -> dict[str, str]:
    """By team, the name of the file that plays it in a tournament."""
    sources = (source.rpartition("::") for source in agents_from)
    files = {name: PureWindowsPath(file).name for file, _, name in sources if file}  # it splits at / too
    return {team: files[name] for team, text in agents.items() if (name := parse_agent(text)[0]) in files}


def agent_names(agents: Mapping[str, str], agents_from: list[str]) -> dict[str, str]:
    """By team."""
    return {team: parse_agent(text)[0] for team, text in agents.items()} | entry_files(agents, agents_from)
