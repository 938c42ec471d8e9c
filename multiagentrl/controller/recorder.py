"""Turns watched games into frames: for a replay in the run folder, and for an adapter that follows live.

docs/run-folder.md describes a frame.
"""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.terms import OUTCOMES, Array
from multiagentrl.controller.team import Team
from multiagentrl.messages.codec import Encoder
from multiagentrl.messages.replies import FrameMessage
from multiagentrl.storage.run_folder import RunFolder

_TEXT_LENGTH = 2000


class _Brief(reprlib.Repr):
    """Short text for any state, in time that does not grow with its size."""

    def __init__(self) -> None:
        super().__init__()
        self.maxdict = self.maxlist = self.maxtuple = 16
        self.maxlevel, self.maxstring = 3, 200

    def repr_dict(self, value: dict[Any, Any], level: int) -> str:
        pairs = (
            f"{name}: {self.repr1(item, level - 1)}" for name, item in list(value.items())[: self.maxdict]
        )
        return "{" + ", ".join(pairs) + ", ..." * (len(value) > self.maxdict) + "}" if level > 0 else "{...}"

    def repr_ndarray(self, value: Array, level: int) -> str:
        if value.size > self.maxlist:
            return f"<{value.dtype} {'x'.join(map(str, value.shape))}>"
        return self.repr1(value.tolist(), level)

    def repr_void(self, value: np.void, level: int) -> str:
        return self.repr_dict({name: value[name] for name in value.dtype.names or ()}, level)

    def repr_float(self, value: float, level: int) -> str:
        return f"{value:.4g}"

    def repr_instance(self, value: Any, level: int) -> str:
        return (
            self.repr1(value.item(), level)
            if isinstance(value, np.generic)
            else repr(value)[: self.maxstring]
        )


@dataclass
class _Replay:
    game: int
    picture: Any = None
    frames: list[bytes] = field(default_factory=list)
    size: int = 0

    @property
    def is_full(self) -> bool:
        return len(self.frames) >= limits.REPLAY_FRAMES or self.size >= limits.REPLAY_BYTES


class Recorder:
    def __init__(self, folder: RunFolder, teams: Sequence[Team], record: int, live: bool) -> None:
        self._folder, self._teams, self._record, self._live = folder, teams, record, live
        self.replays: dict[int, _Replay] = {}  # by slot
        self.live_frames: list[FrameMessage] = []
        self._moves: dict[int, list[dict[str, Any]]] = {}
        self._encode, self._brief = Encoder(exact=False).encode, _Brief().repr

    def watch(self, game: int, slot: int) -> None:
        self.replays[slot] = _Replay(game)

    def set_picture(self, slot: int, picture: Any) -> None:
        if slot in self.replays:
            self.replays[slot].picture = picture

    def note_moves(self, team: Team, seats: Array, actions: Any) -> None:
        for slot, replay in self.replays.items():
            if self._live or not replay.is_full:
                for row in np.flatnonzero(seats // team.size == slot).tolist():
                    self._moves.setdefault(slot, []).append(self._move(team, seats.item(row), actions[row]))

    def _move(self, team: Team, seat: int, action: Any) -> dict[str, Any]:
        if team.state_dtype is not None and not team.box:
            action = team.table.values[action]
        return {
            "agent": str(team.agent_ids[seat % team.size]),
            "state": self._brief(team.latest[seat])[:_TEXT_LENGTH],
            "action": action[:_TEXT_LENGTH] if isinstance(action, str) else self._brief(action),
            "thought": _text(team.ask(seat, "thought")),
            "overlay": team.call("overlay", _plain_layers, team.ask(seat, "overlay")),
        }

    def end_tick(self) -> None:
        for slot, moves in self._moves.items():
            self._add_frame(slot, moves, [])
        self._moves.clear()

    def end_game(self, slot: int) -> None:
        endings = [
            {
                "agent": str(team.agent_ids[seat % team.size]),
                "outcome": OUTCOMES[team.outcome[seat]].value,
                "thought": _text(team.ask(seat, "closing_thought")),
                "report": _text(team.ask(seat, "final_report")),
            }
            for team, seat in self._seats(slot)
        ]
        self._add_frame(slot, [], endings)
        replay = self.replays.pop(slot)
        if replay.game < self._record:
            self._folder.write_replay(replay.game, replay.frames)

    def frame_so_far(self, slot: int) -> dict[str, Any]:
        replay = self.replays[slot]
        scores = [
            {
                "agent": str(team.agent_ids[seat % team.size]),
                "team": team.name,
                "return": team.returns.item(seat),
            }
            for team, seat in self._seats(slot)
        ]
        return {"game": replay.game, "picture": replay.picture, "moves": [], "scores": scores, "endings": []}

    def _add_frame(self, slot: int, moves: list[dict[str, Any]], endings: list[dict[str, Any]]) -> None:
        replay, frame = self.replays[slot], self.frame_so_far(slot) | {"moves": moves, "endings": endings}
        replay.picture = None
        if self._live:
            self.live_frames.append(FrameMessage(frame))
        if replay.game < self._record and (endings or not replay.is_full):
            replay.frames.append(self._encode(frame))
            replay.size += len(replay.frames[-1])

    def _seats(self, slot: int) -> list[tuple[Team, int]]:
        seats = ((team, seat) for team in self._teams for seat in team.seats_by_slot[slot].tolist())
        return [(team, seat) for team, seat in seats if team.took_part[seat]]


def _text(value: Any) -> str:
    return "" if value is None else str(value)[:_TEXT_LENGTH]


def _plain_layers(layers: Any) -> list[dict[str, Any]]:
    return [layer.plain() for layer in layers]
