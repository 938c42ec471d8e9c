"""Prints watched games step by step."""

from collections import Counter, defaultdict
from typing import Any

from multiagentrl.common.pictures import as_text


class Tracer:
    """Games are printed one after another, though they may be played side by side."""

    def __init__(self) -> None:
        self._current: int | None = None
        self._held: dict[int, list[dict[str, Any]]] = defaultdict(list)
        self._ticks: Counter[int] = Counter()

    def add(self, frame: dict[str, Any]) -> None:
        self._held[frame["game"]].append(frame)
        while self._held:
            game = self._current = min(self._held) if self._current is None else self._current
            for held in self._held.pop(game, []):
                self._ticks[game] += 1
                print(describe(held, self._ticks[game]), end="\n\n")
                if held["endings"]:
                    self._current = None
            if self._current is not None:
                return


def describe(frame: dict[str, Any], tick: int) -> str:
    scores = {score["agent"]: score for score in frame["scores"]}

    def heading(agent: str, what: str) -> str:
        return f"{scores[agent]['team']} {agent}: {what}, score {scores[agent]['return']:g}"

    lines = [
        f"Game {frame['game']}, {'the end' if frame['endings'] else f'step {tick}'}",
    ]
    if board := as_text(frame["picture"]):
        lines.append(board)
    for move in frame["moves"]:
        lines += [heading(move["agent"], f"action {move['action']}"), f"  state: {move['state']}"]
        lines += [f"  thought: {move['thought']}"] * bool(move["thought"])
    for ending in frame["endings"]:
        lines.append(heading(ending["agent"], ending["outcome"]))
        lines += [f"  {name}: {ending[name]}" for name in ("thought", "report") if ending[name]]
    return "\n".join(lines)
