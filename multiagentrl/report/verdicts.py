"""Plain sentences that help to read one ranking of ranking.json, on the page and in the terminal."""

from typing import Any

from multiagentrl.common.plurals import counted
from multiagentrl.report.markup import estimate_text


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
    behind = f"{name} is {estimate_text(abs(gap), ci95)} {'behind' if gap < 0 else 'ahead of'} {other}"
    if ci95 is None:
        return f"{behind}, but one distinct game cannot show whether that gap is real."
    return f"{behind}: {'that gap is real' if abs(gap) > ci95 else 'that gap could be chance'}."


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
