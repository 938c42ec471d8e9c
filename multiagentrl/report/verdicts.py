"""A comparison's results in words and cells, for pages and terminals, from what its ranking.json holds."""

from typing import Any

from multiagentrl.common.self_play import returns_cancel
from multiagentrl.common.statistics import number, percent, with_interval
from multiagentrl.common.terms import counted

MAX_PLAYERS = 16  # in a table of pairings
RETURN, RATING = "Return of one agent (95%)", "Elo rating (95%)"
_WON, _BEHIND, _IQM = "Won", "Behind the leader (95%)", "Interquartile mean (95%)"
_HEADINGS = ("Rank", "Agent", "Player", "Plays", RETURN, RATING, _WON, _BEHIND, _IQM, "Score", "Return")

Row = dict[str, str]  # by heading


def headings_of(rows: list[Row]) -> list[str]:
    return [heading for heading in _HEADINGS if any(heading in row for row in rows)]


def entry_rows(entry: dict[str, Any]) -> list[Row]:
    """A ranked entry's row, and one for each seat. If their returns cancel, only they have results."""

    def cells(score: dict[str, Any]) -> Row:
        won = {} if score["win_rate"] is None else {_WON: percent(score["win_rate"])}
        return {RETURN: with_interval(score["mean"], score["ci95"]), **won}

    row = {"Rank": str(entry["rank"]), "Agent": entry["agent"]}
    seats = [{"Agent": f"  seat {seat}"} | cells(score) for seat, score in entry.get("seats", {}).items()]
    if not (seats and returns_cancel(entry["mean"])):
        row |= cells(entry)
        row[_BEHIND] = (
            "-" if entry["behind"] is None else with_interval(entry["behind"], entry["behind_ci95"])
        )
        if entry["iqm"] is not None:
            row[_IQM] = with_interval(
                entry["iqm"], entry["iqm_interval"] and entry["iqm_interval"][1] - entry["iqm"]
            )
    return [row, *seats]


def player_rows(played: dict[str, Any]) -> list[tuple[dict[str, Any], Row]]:
    """Each rated player with its row. Players that are ranked within their own side are listed by side."""
    rated = [player for player in played["players"] if player["rank"]]
    sides = {player.get("plays") or "both" for player in rated}
    rows = []
    for player in (
        rated if "both" in sides else sorted(rated, key=lambda one: played["sides"].index(one["plays"]))
    ):
        row = {"Rank": str(player["rank"]), "Player": player["agent"], "Score": percent(player["score"])}
        row[RATING] = with_interval(player["rating"], player["ci95"])
        row["Return"] = with_interval(player.get("mean"), player.get("mean_ci95"))
        rows.append((player, row | ({} if sides == {"both"} else {"Plays": player["plays"]})))
    return rows


def ranking_title(ranking: dict[str, Any], comparison: dict[str, Any]) -> str:
    opponents = ranking.get("opponents", {})
    options = [f"{name}={value}" for name, value in ranking["conditions"].items() if name not in opponents]
    against = [
        f"against {team}: {ranking['conditions'].get(team, agent)}" for team, agent in opponents.items()
    ]
    return ", ".join([f"Team {comparison['team']}", *options, *against])


def figure_names(ranking: dict[str, Any]) -> list[str]:
    return list(dict.fromkeys(name for entry in ranking["entries"] for name in entry.get("figures", {})))


def figure_gap(figure: dict[str, Any]) -> str:
    """Its paired difference from the leader's, to follow its mean."""
    gap = figure.get("difference")
    return "" if gap is None else f" ({signed(gap, figure['difference_ci95'])})"


def signed(difference: float | None, ci95: float | None) -> str:
    return "+" * (difference is not None and difference > 0) + with_interval(difference, ci95)


def gaps_in(ranking: dict[str, Any]) -> list[str]:
    """Whether each entry is really behind the leader, and behind the entry above it."""
    ranked = [entry for entry in ranking["entries"] if entry["rank"]]
    sentences = []
    for place, entry in enumerate(ranked[1:], 1):
        parts = [_gap(entry["agent"], ranked[0]["agent"], entry["behind"], entry["behind_ci95"])]
        if place > 1 and "behind_previous" in entry:
            above = ranked[place - 1]["agent"]
            parts.append(_gap("It", above, entry["behind_previous"], entry["behind_previous_ci95"]))
        sentences.append(" ".join(parts))
    return sentences


def _gap(name: str, other: str, gap: float | None, ci95: float | None) -> str:
    if gap is None:
        return f"{name} has no test game in common with {other}."
    if abs(gap) < 1e-12:
        return f"{name} ties with {other}."
    behind = f"{name} is {with_interval(abs(gap), ci95)} {'behind' if gap < 0 else 'ahead of'} {other}"
    return behind + _verdict(gap, ci95, "one distinct game")


def _verdict(gap: float, ci95: float | None, only_observation: str) -> str:
    if ci95 is None:
        return f", but {only_observation} cannot show whether that gap is real."
    return ": that gap is real." if abs(gap) > ci95 else ": that gap could be chance."


def who_learns_faster(ranking: dict[str, Any]) -> list[str]:
    """Each learner against the one whose learning curve is the highest on average."""
    learners = [(entry["agent"], own) for entry in ranking["entries"] if (own := entry.get("learning"))]
    learners.sort(key=lambda pair: -pair[1]["mean"])
    if len(learners) < 2:
        return []
    (fastest, best), *others = learners
    sentences = [
        f"While learning, {fastest} earned the most: a mean {best['measure']} of "
        f"{with_interval(best['mean'], best['ci95'])}."
    ]
    for name, own in others:
        gap, ci95 = own["behind"], own["behind_ci95"]
        is_real = ci95 is not None and abs(gap) > ci95
        slower = (
            f"{name} {'learns' if is_real else 'may learn'} more slowly, at {with_interval(-gap, ci95)} less"
        )
        sentences.append(slower + _verdict(gap, ci95, "one seed") if gap else f"{name} earned the same.")
    return sentences


def interval_note(has_learned: bool, seeds: int, games: int) -> str:
    tested = counted(games, "test game")
    if not has_learned:
        return f"Intervals are over the {tested}" + ", each pooled over the seeds" * (seeds > 1) + "."
    if seeds > 1:
        return f"Where someone learns, intervals are over the {seeds} seeds and their {tested}."
    return (
        f"Intervals are over the {tested} of one seed, so they leave out the luck of learning. "
        "Add --seeds 0-4 to include it."
    )


def budget_note(budget: dict[str, Any]) -> str:
    limits = [counted(count, unit) for unit in ("game", "step") if (count := budget[f"learn_{unit}s"])]
    return f"Learning lasts {' or '.join(limits)}, with {counted(budget['parallel'], 'game')} in flight."


def notes_on(ranking: dict[str, Any], comparison: dict[str, Any]) -> list[str]:
    notes, budget = [], ranking.get("learning")
    if "learning" in ranking and any(entry["ci95"] is not None for entry in ranking["entries"]):
        notes.append(interval_note(bool(budget), len(comparison["seeds"]), comparison["test_games"]))
    if budget:
        notes.append(budget_note(budget))
    for entry in ranking["entries"]:
        if period := entry.get("repeats_after"):
            repeated = counted(period, "game")
            notes.append(f"The test results of {entry['agent']} repeat, so they count as {repeated}.")
    if any(entry.get("seats") for entry in ranking["entries"]):
        notes.append("The team plays itself. Name one seat with --team to rank it, or use --cross-play.")
    return notes


def failure_of(entry: dict[str, Any]) -> tuple[str, str] | None:
    """Why an entry has no rank: a line that can follow its name, and any traceback."""
    if not (text := entry["forfeit"] or entry.get("error")):
        return None
    reason, _, traceback = text.partition("\n")
    seed = "" if entry.get("failed_seed") is None else f" (seed {entry['failed_seed']})"
    return f"{'forfeits' if entry['forfeit'] else 'has no result'}: {reason[:2000]}{seed}", traceback


def cross_play_notes(comparison: dict[str, Any]) -> list[str]:
    played = comparison["cross_play"]
    budget = played["learning"]
    notes = [
        "A score counts a win as 1 and a draw as a half. If no game names a winner, the higher return wins.",
        interval_note(bool(budget), len(comparison["seeds"]), comparison["test_games"]),
        budget_note(budget)
        if budget
        else "Nobody learns. --learn-games lets players without a policy learn.",
    ]
    if {player.get("plays") for player in played["players"] if player["rank"]} == set(played["sides"]):
        notes.append(
            "Nobody plays both sides, so each has its own ranks. A rating includes its side's advantage."
        )
    if period := played["repeats_after"]:
        notes.append(f"The results repeat, so each pairing counts as {counted(period, 'game')}.")
    failed = (one for one in played["pairings"] if one["error"])
    return notes + [
        f"{one['row']} against {one['column']} has no result: {one['error'].splitlines()[0][:500]}"
        for one in failed
    ]


def matrix(played: dict[str, Any], cells: list[dict[str, Any]]) -> tuple[list[str], dict[str, list[Any]]]:
    """The columns' players, and by each row's player its cells or None. Both are in the order of rank."""
    names = [player["agent"] for player in played["players"] if player["rank"]][:MAX_PLAYERS]
    by_pair = {(cell["row"], cell["column"]): cell for cell in cells if cell["score"] is not None}
    columns = [name for name in names if any((row, name) in by_pair for row in names)]
    rows = {row: [by_pair.get((row, column)) for column in columns] for row in names}
    return columns, {name: own for name, own in rows.items() if any(own)}


def score_text(cell: dict[str, Any]) -> str:
    ci95 = 100 * (cell["score_ci95"] or 0)
    return f"{number(100 * cell['score'], ci95)}% ± {number(ci95, ci95)}" if ci95 else percent(cell["score"])
