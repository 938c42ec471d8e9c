"""What a report says of one run."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multiagentrl.common.errors import require
from multiagentrl.common.terms import PHASES, Phase, counted
from multiagentrl.report.aggregates import MAX_FIGURES, SIMULATOR, Curve, Figure, RunAggregates, Scores
from multiagentrl.report.charts import histogram_chart, outcome_bar
from multiagentrl.report.line_chart import Level, Line, line_chart, unit_choice, unit_switch
from multiagentrl.report.markup import (
    Document,
    Html,
    card,
    estimate,
    join,
    reading,
    section,
    series,
    share,
    tag,
)
from multiagentrl.report.run_facts import (
    MAX_TEAMS,
    agent_names,
    entry_files,
    last_moved,
    settings_cards,
    status_card,
    totals_card,
)
from multiagentrl.report.timeline import Timeline, Unit, read_evaluations, read_ratings
from multiagentrl.storage.run_folder import RunFolder, RunStatus

_TESTED = {
    "best": " The policy that did best in the evaluations was tested.",
    "final": " The final policy was tested.",
}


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


class RunReport:
    """Can be asked again while the run goes on, and then reads only what is new."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._aggregates = folder, RunAggregates(folder)

    def describe(self) -> Document:
        folder = self._folder
        status = folder.read_status()
        summary = folder.read_summary() if status.state == "finished" else None
        require(summary is None or folder.games.exists(), f"{folder.games} is missing")
        aggregates = RunAggregates(folder) if self._aggregates.is_stale else self._aggregates
        self._aggregates = RunAggregates(folder)  # a failure must not leave half a chunk counted
        aggregates.read_new(is_complete=summary is not None)
        self._aggregates = aggregates
        with reading(folder.settings):
            settings = tomllib.loads(folder.settings.read_text(encoding="utf-8-sig"))
            title, about = Path(settings["simulator"]).name, self._about(settings, status)
            cast = settings.get("agents", {}), settings.get("agents_from", [])
            agents, entries, cards = agent_names(*cast), entry_files(*cast), settings_cards(settings)
        with reading(folder.summary):
            teams = self._teams(agents, summary)
            cards += [totals_card(summary)] if summary else []
            tested = _TESTED.get(summary["test"].get("policy"), "") if summary else ""
        players, timeline = self._with_seats(teams), Timeline(folder, aggregates.learn_steps)
        charted, evaluations = players[:MAX_TEAMS], _evaluations(folder, teams, self._aggregates)
        switch = unit_switch(timeline.units) if aggregates.games[Phase.LEARN] else None
        only = f" The first {MAX_TEAMS} teams are drawn." * (len(players) > MAX_TEAMS)
        result_note = f"Mean return of one agent, with its 95% interval.{tested * bool(evaluations)}"
        sections = [
            status_card(folder, status),
            unit_choice(timeline.units, Unit.GAMES),
            section("Test result", result_note, _results(players)),
            section(
                "Learning",
                f"The bold line is a moving average.{only}",
                _learning(charted, timeline),
                control=switch,
            ),
            section("Evaluations", "Tests during learning, with 95% intervals.", evaluations, control=switch),
            section(
                "League", "The learner's Elo rating among the league's players.", _ratings(folder, teams)
            ),
            self._simulator_figures(timeline, switch),
            section("Outcomes", f"Each agent counts once in each game.{only}", _outcomes(charted)),
            section("Test returns", f"How often each return came up.{only}", _histograms(charted)),
            self._agent_figures(teams, timeline, switch),
            section("Settings", "All that decides the result.", cards, "small"),
        ]
        return Document(
            f"{' and '.join(entries.values())} in {title}" if entries else title, about, join(sections)
        )

    def _about(self, settings: dict[str, Any], status: RunStatus) -> str:
        is_finished = status.state == "finished"
        parts = [] if is_finished else [status.state.capitalize()]
        for phase in PHASES:
            played, planned = self._aggregates.games[phase], settings.get(f"{phase}_games")
            if not is_finished and planned and played < planned:
                parts.append(f"{played:,} of {counted(planned, f'{phase} game')}")
            elif played:
                parts.append(counted(played, f"{phase} game"))
        parts.append(f"seed {settings.get('seed', 0)}")
        return " · ".join(parts + [f"last moved at {last_moved(status)}"] * (status.state == "running"))

    def _teams(self, agents: dict[str, str], summary: dict[str, Any] | None) -> list[_Team]:
        teams = []
        for place, (name, scores) in enumerate(self._aggregates.teams.items()):
            learn, test = scores.phases[Phase.LEARN], scores.phases[Phase.TEST]
            so_far: dict[str, Any] = {"mean": test.returns.mean, "ci95": None}
            result = summary["test"]["teams"].get(name, so_far) if summary else so_far
            mean, ci95 = (None if result[key] is None else float(result[key]) for key in ("mean", "ci95"))
            teams.append(_Team(name, agents.get(name, ""), series(place), learn, test, mean, ci95))
        return teams

    def _with_seats(self, teams: list[_Team]) -> list[_Team]:
        """Add the seats of each team that plays itself. If its returns cancel, show only its seats."""
        players = []
        for team in teams:
            scores = self._aggregates.teams[team.name]
            if not scores.shows_only_seats:
                players.append(team)
            for seat, phases in scores.seats.items():
                learn, test = phases[Phase.LEARN], phases[Phase.TEST]
                name = f"{team.name}, seat {seat}"
                players.append(
                    _Team(name, team.agent, team.color, learn, test, test.mean.value, test.mean.ci95)
                )
        return players

    def _simulator_figures(self, timeline: Timeline, switch: Html | None) -> Html | None:
        cards = [
            card(name, _figure(name, figure, figure.test.ci95, timeline))
            for (team, name), figure in self._aggregates.figures.items()
            if team == SIMULATOR
        ]
        note = f"The mean of each game's last value, with its 95% interval.{self._figures_limit(cards)}"
        return section("The simulator's figures", note, cards, "small", switch)

    def _agent_figures(self, teams: list[_Team], timeline: Timeline, switch: Html | None) -> Html | None:
        by_name = {team.name: team for team in teams}
        cards = [
            by_name[team].card(_figure(name, figure, None, timeline), title=name)
            for (team, name), figure in self._aggregates.figures.items()
            if team in by_name  # while a run goes on, one table may be ahead of the other
        ]
        note = f"The mean for one agent.{self._figures_limit(cards)}"
        return section("Agents' own figures", note, cards, "small", switch)

    def _figures_limit(self, cards: list[Html]) -> str:
        is_cut = self._aggregates.has_more_figures and len(cards) == MAX_FIGURES
        return f" The first {MAX_FIGURES} are drawn." * is_cut


def _figure(name: str, figure: Figure, ci95: float | None, timeline: Timeline) -> Html:
    learn, test = figure.learn, figure.test.value
    phase, mean = ("test", test) if test is not None else ("learn", learn.mean)
    headline = tag("p.figure", estimate(mean, ci95 or None), tag("small", f" in a {phase} game"))
    return join([headline, None if learn.mean is None else _curve(name, learn, timeline, test, ci95)])


def _curve(
    name: str,
    curve: Curve,
    timeline: Timeline,
    test: float | None,
    ci95: float | None,
    is_share: bool = False,
) -> Html:
    """The learn phase as a line, and to its right the test result."""
    line = Line(timeline.series(curve, is_smooth=True), raw=timeline.series(curve))
    return line_chart(name, [line], [] if test is None else [Level(test, ci95)], is_share)


def _results(teams: list[_Team]) -> list[Html]:
    cards = []
    for team in teams:
        if team.test.outcomes:
            ci95 = team.ci95 or None  # identical returns say nothing about their spread
            score = "No rewards sent" if team.mean is None else estimate(team.mean, ci95)
            notes = [counted(team.test.returns.games, "game")]
            notes += [f"{share(team.test.wins.mean)} won"] * bool(team.test.wins.mean)
            notes += [counted(team.test.illegal, "illegal action")] * bool(team.test.illegal)
            cards.append(team.card(tag("p.headline", score), tag("p.quiet", " · ".join(notes))))
    return cards


def _learning(teams: list[_Team], timeline: Timeline) -> list[Html]:
    returns, wins = [], []
    for team in teams:
        if team.learn.returns.mean is not None:
            chart = _curve(
                f"Learning curve of {team.name}", team.learn.returns, timeline, team.mean, team.ci95
            )
            returns.append(team.card(chart, title="Return"))
        if team.learn.wins.mean:
            chart = _curve(
                f"Win rate of {team.name}", team.learn.wins, timeline, team.test.wins.mean, None, True
            )
            wins.append(team.card(chart, title="Won"))
    return returns + wins


def _evaluations(folder: RunFolder, teams: list[_Team], aggregates: RunAggregates) -> list[Html]:
    colors, cards = {team.name: team.color for team in teams}, []
    for title, column in (("Return", "mean"), ("Won", "win_rate")):
        for team, own in list(read_evaluations(folder, column).items())[:MAX_TEAMS]:
            cancels = team in aggregates.teams and aggregates.teams[team].shows_only_seats
            if not cancels and (column == "mean" or own.values.any()):
                name = f"{title} in the evaluations of {team}"
                chart = line_chart(name, [Line(own, has_dots=True)], is_share=column == "win_rate")
                cards.append(card([title, tag("small", team)], chart, color=colors.get(team, series(0))))
    return cards


def _ratings(folder: RunFolder, teams: list[_Team]) -> list[Html]:
    colors = {team.name: team.color for team in teams}
    return [
        card(
            ["Rating", tag("small", team)],
            line_chart(f"Rating of {team}", [Line(own, has_dots=True)]),
            color=colors.get(team, series(0)),
        )
        for team, own in list(read_ratings(folder).items())[:MAX_TEAMS]
    ]


def _outcomes(teams: list[_Team]) -> list[Html]:
    def bars(team: _Team) -> list[Html]:
        phases = {"Learn": team.learn.outcomes, "Test": team.test.outcomes}
        return [outcome_bar(label, counts) for label, counts in phases.items() if counts]

    return [team.card(*bars(team)) for team in teams]


def _histograms(teams: list[_Team]) -> list[Html]:
    return [
        team.card(histogram_chart(f"Test returns of {team.name}", team.test.histogram, team.mean))
        for team in teams
        if team.test.histogram.bars and team.test.returns.games > 1
    ]
