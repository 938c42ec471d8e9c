"""What a run has shown, in plain sentences: its requirements, and how it did beside its baseline."""

from collections.abc import Mapping
from typing import Any

from multiagentrl.common.statistics import number, percent, with_interval
from multiagentrl.common.terms import counted

_MOST_FIGURES = 8


def proof_lines(summary: Mapping[str, Any]) -> list[str]:
    """From a run's summary. A requirement that was not met comes first."""
    requirements = summary.get("requirements", [])
    lines = [_requirement(own) for own in requirements if not own["met"]]
    if baseline := summary.get("baseline"):
        for team, pair in baseline["teams"].items():
            lines.append(_verdict(team, baseline["agents"][team], pair, baseline["games"]))
        for name, pair in list(baseline["figures"].items())[:_MOST_FIGURES]:
            change = with_interval(pair["difference"], pair["ci95"])
            theirs = number(pair["mean"], pair["ci95"])
            lines.append(f"{name} differs by {change} from the baseline's {theirs}.")
        if worst := baseline["worst"]:
            worlds = (
                f"{world_name(own)} by {number(-own['difference'], own['difference'] / -10)}" for own in worst
            )
            lines.append(f"It fell furthest behind in {', '.join(worlds)}.")
    return lines + [_requirement(own) for own in requirements if own["met"]]


def world_name(game: Mapping[str, Any]) -> str:
    return f"{game['world']} (test game {game['game']})" if game["world"] else f"test game {game['game']}"


def _verdict(team: str, baseline: str, pair: Mapping[str, Any], games: int) -> str:
    gap, ci95 = pair["difference"], pair["ci95"]
    higher, lower = percent(pair["higher"]), percent(pair["lower"])
    shares = f"better in {higher} of {counted(games, 'game')} and worse in {lower}"
    if ci95 is None or abs(gap) <= ci95:
        size = with_interval(gap, ci95)
        return f"Team {team} differs from {baseline} by {size}, which may be luck. It was {shares}."
    size = with_interval(abs(gap), ci95)
    if abs(pair["mean"]) > ci95:
        size += f" ({abs(gap / pair['mean']):.1%})"
    return f"Team {team} {'beats' if gap > 0 else 'loses to'} {baseline} by {size}. It was {shares}."


def _requirement(own: Mapping[str, Any]) -> str:
    if own["mean"] is None:
        return f"NOT MET: {own['text']}. No test game gave that figure."
    mean = with_interval(own["mean"], own["ci95"])
    return f"{'Met' if own['met'] else 'NOT MET'}: {own['text']}. Its mean was {mean}."
