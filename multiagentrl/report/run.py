"""What a report says of one run."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multiagentrl.common.errors import require
from multiagentrl.common.options import parse_agent
from multiagentrl.common.terms import PHASES, Phase
from multiagentrl.report.aggregates import MAX_FIGURES, SIMULATOR, Figure, RunAggregates, Scores
from multiagentrl.report.charts import curve_chart, histogram_chart, outcome_bar
from multiagentrl.report.markup import (
    Document,
    Html,
    card,
    counted,
    estimate,
    facts,
    join,
    reading,
    section,
    series,
    share,
    tag,
)
from multiagentrl.storage.run_folder import RunFolder

MAX_TEAMS = 12  # every team gets a result, and this many get charts
_TABLES = {"options": "Simulator", "policies": "Policies", "versions": "Versions"}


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
        summary = folder.read_summary() if folder.summary.exists() else None
        require(summary is None or folder.games.exists(), f"{folder.games} is missing")
        aggregates = RunAggregates(folder) if self._aggregates.is_stale else self._aggregates
        self._aggregates = RunAggregates(folder)  # a failure must not leave half a chunk counted
        aggregates.read_new(is_complete=summary is not None)
        self._aggregates = aggregates
        with reading(folder.settings):
            settings = tomllib.loads(folder.settings.read_text(encoding="utf-8-sig"))
            title, about = Path(settings["simulator"]).name, self._about(settings, summary is not None)
            agents = {team: parse_agent(text)[0] for team, text in settings.get("agents", {}).items()}
            settings_cards = _settings_cards(settings)
        with reading(folder.summary):
            teams = self._teams(agents, summary)
            totals = [_totals_card(summary)] if summary else []
        players = self._with_seats(teams)
        charted = players[:MAX_TEAMS]
        only = f" The first {MAX_TEAMS} teams are drawn." * (len(players) > MAX_TEAMS)
        sections = [
            section("Test result", "Mean return of one agent, with its 95% interval.", _results(players)),
            self._simulator_figures(),
            section("Learning", f"By game. The bold line is a moving average.{only}", _learning(charted)),
            section("Outcomes", f"Each agent counts once in each game.{only}", _outcomes(charted)),
            section("Test returns", f"How often each return came up.{only}", _histograms(charted)),
            self._agent_figures(teams),
            section("Settings", "All that decides the result.", settings_cards + totals, "small"),
        ]
        return Document(title, about, join(sections))

    def _about(self, settings: dict[str, Any], is_finished: bool) -> str:
        parts = [] if is_finished else ["Not finished"]
        for phase in PHASES:
            played, planned = self._aggregates.games[phase], settings.get(f"{phase}_games")
            if not is_finished and planned and played < planned:
                parts.append(f"{played:,} of {counted(planned, f'{phase} game')}")
            elif played:
                parts.append(counted(played, f"{phase} game"))
        return " · ".join([*parts, f"seed {settings.get('seed', 0)}"])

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
            if not (scores.seats and scores.self_play.returns_cancel):
                players.append(team)
            for seat, phases in scores.seats.items():
                learn, test = phases[Phase.LEARN], phases[Phase.TEST]
                name = f"{team.name}, seat {seat}"
                players.append(
                    _Team(name, team.agent, team.color, learn, test, test.mean.value, test.mean.ci95)
                )
        return players

    def _simulator_figures(self) -> Html | None:
        cards = [
            card(name, _figure(name, figure, figure.test.ci95))
            for (team, name), figure in self._aggregates.figures.items()
            if team == SIMULATOR
        ]
        note = f"The mean of each game's last value, with its 95% interval.{self._figures_limit(cards)}"
        return section("The simulator's figures", note, cards, "small")

    def _agent_figures(self, teams: list[_Team]) -> Html | None:
        by_name = {team.name: team for team in teams}
        cards = [
            by_name[team].card(_figure(name, figure, None), title=name)
            for (team, name), figure in self._aggregates.figures.items()
            if team in by_name  # while a run goes on, one table may be ahead of the other
        ]
        note = f"The mean for one agent.{self._figures_limit(cards)}"
        return section("Agents' own figures", note, cards, "small")

    def _figures_limit(self, cards: list[Html]) -> str:
        is_cut = self._aggregates.has_more_figures and len(cards) == MAX_FIGURES
        return f" The first {MAX_FIGURES} are drawn." * is_cut


def _figure(name: str, figure: Figure, ci95: float | None) -> Html:
    learn, test = figure.learn, figure.test.value
    phase, mean = ("test", test) if test is not None else ("learn", learn.mean)
    headline = tag("p.figure", estimate(mean, ci95 or None), tag("small", f" in a {phase} game"))
    return join([headline, None if learn.mean is None else curve_chart(name, learn, test, ci95, False)])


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


def _learning(teams: list[_Team]) -> list[Html]:
    returns, wins = [], []
    for team in teams:
        if team.learn.returns.mean is not None:
            chart = curve_chart(
                f"Learning curve of {team.name}", team.learn.returns, team.mean, team.ci95, False
            )
            returns.append(team.card(chart, title="Return"))
        if team.learn.wins.mean:
            chart = curve_chart(f"Win rate of {team.name}", team.learn.wins, team.test.wins.mean, None, True)
            wins.append(team.card(chart, title="Won"))
    return returns + wins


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


def _settings_cards(settings: dict[str, Any]) -> list[Html]:
    groups = {
        "Experiment": {name: value for name, value in settings.items() if name not in (*_TABLES, "agents")}
    }
    for team, text in list(settings.get("agents", {}).items())[:MAX_TEAMS]:
        name, options = parse_agent(text)
        groups[f"Team {team}"] = {"agent": name, **options}
    groups |= {title: settings.get(name, {}) for name, title in _TABLES.items()}
    return [
        card(title, facts({name: _setting(value) for name, value in values.items() if value != []}))
        for title, values in groups.items()
        if values
    ]


def _setting(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_setting, value))[:2000]
    return "none" if value == {"none": True} else str(value)[:2000]


def _totals_card(summary: dict[str, Any]) -> Html:
    work = {
        phase: f"{counted(totals['steps'], 'step')} in {totals['seconds']:,.1f} s"
        for phase, totals in summary.items()
        if totals["games"]
    }
    return card("Work done", facts(work))
