"""A comparison's results as CSV."""

from collections.abc import Iterable
from typing import Any

from multiagentrl.storage.tables import cell

_RANKING = ("rank", "agent", "mean", "ci95", "win_rate", "behind", "behind_ci95", "iqm", "forfeit", "error")
_PLAYERS = ("rank", "agent", "rating", "ci95", "score", "forfeit", "error")
_PAIRINGS = ("row", "column", "score", "score_ci95", "mean", "ci95", "error")


def csv_files(content: dict[str, Any]) -> dict[str, str]:
    """By their names, given what ranking.json holds."""
    if played := content.get("cross_play"):
        return {
            "ranking.csv": _text([_PLAYERS, *(_cells(one, _PLAYERS) for one in played["players"])]),
            "cross_play.csv": _text([_PAIRINGS, *(_cells(one, _PAIRINGS) for one in played["pairings"])]),
        }
    return {"ranking.csv": _rankings(content["rankings"])}


def _rankings(rankings: list[dict[str, Any]]) -> str:
    """A row for each entry. Further columns have names such as `first.mean` and `figures.delay.mean`."""
    pairs = [(ranking["conditions"], entry) for ranking in rankings for entry in ranking["entries"]]
    further = [_flattened("", one["seats"]) | _flattened("figures.", one["figures"]) for _, one in pairs]
    columns = dict.fromkeys(column for cells in further for column in cells)
    rows = (
        [*conditions.values(), *_cells(entry, _RANKING), *map(cells.get, columns)]
        for (conditions, entry), cells in zip(pairs, further, strict=True)
    )
    return _text([[*rankings[0]["conditions"], *_RANKING, *columns], *rows])


def _cells(entry: dict[str, Any], columns: Iterable[str]) -> list[Any]:
    first_lines = {name: entry[name].partition("\n")[0] for name in ("forfeit", "error") if entry.get(name)}
    return [(entry | first_lines)[name] for name in columns]


def _flattened(prefix: str, scores: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {f"{prefix}{name}.{key}": value for name, score in scores.items() for key, value in score.items()}


def _text(rows: Iterable[Iterable[Any]]) -> str:
    return "".join(",".join("" if value is None else cell(value) for value in row) + "\n" for row in rows)
