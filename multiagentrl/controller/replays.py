"""Turns watched games into frames: for a replay in the run folder, and for an adapter that follows live.

docs/run-folder.md describes a frame.
"""

import math
import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.images import GameImages, is_image
from multiagentrl.common.terms import OUTCOMES, Array, Phase
from multiagentrl.controller.games import Lineup
from multiagentrl.messages.codec import Encoder, decode
from multiagentrl.messages.replies import FrameMessage
from multiagentrl.storage.run_folder import RunFolder

_TEXT_LENGTH = 2000
_FEW_ITEMS, _MOST_ITEMS = 16, 128


class _Brief(reprlib.Repr):
    """Short text for any state."""

    def __init__(self) -> None:
        super().__init__()
        self.maxdict, self.maxlist, self.maxtuple = _FEW_ITEMS, _MOST_ITEMS, _FEW_ITEMS
        self.maxlevel, self.maxstring = 3, 200

    def repr_dict(self, value: dict[Any, Any], level: int) -> str:
        pairs = (
            f"{name}: {self.repr1(item, level - 1)}" for name, item in list(value.items())[: self.maxdict]
        )
        return "{" + ", ".join(pairs) + ", ..." * (len(value) > self.maxdict) + "}" if level > 0 else "{...}"

    def repr_ndarray(self, value: Array, level: int) -> str:
        if value.size <= _FEW_ITEMS:
            return self.repr1(value.tolist(), level)
        kind = f"{value.dtype} {'x'.join(map(str, value.shape))}"
        if value.dtype.kind not in "biuf":
            return f"<{kind}>"
        if value.size > _MOST_ITEMS:
            return f"<{kind}: from {value.min():.4g} to {value.max():.4g}>"
        rows = value.reshape(len(value) if value.ndim > 1 else 1, -1).tolist()
        return f"<{kind}: {'; '.join(' '.join(f'{item:.4g}' for item in row) for row in rows)}>"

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
    size: int = 0  # of the frames
    images: GameImages = field(default_factory=GameImages)
    steps_with_images: list[int] = field(default_factory=list)

    @property
    def is_full(self) -> bool:
        return len(self.frames) >= limits.REPLAY_FRAMES or self.size >= limits.REPLAY_BYTES


class Replays:
    def __init__(
        self, folder: RunFolder, lineups: Sequence[Lineup], record: int = 0, live: bool = False
    ) -> None:
        self._lineups = lineups
        self.direct(folder, record, live)
        self.watched: dict[int, _Replay] = {}  # by slot
        self.live_frames: list[FrameMessage] = []
        self._moves: dict[int, list[dict[str, Any]]] = {}
        self._encode, self._brief = Encoder(exact=False).encode, _Brief().repr

    def direct(self, folder: RunFolder, record: int, live: bool) -> None:
        """The test games below `record` are kept in `folder`."""
        self._folder, self._record, self._live = folder, record, live

    def watched_below(self, phase: Phase) -> int:
        """The games that are watched have a lower number."""
        return 0 if phase is not Phase.TEST else limits.GAMES if self._live else self._record

    def start_games(self, phase: Phase, games: Array, slots: Array) -> None:
        watched = self.watched_below(phase)
        for row in np.flatnonzero(games < watched).tolist() if watched else ():
            self.watched[slots.item(row)] = _Replay(games.item(row))

    def forget(self, slots: Iterable[int]) -> None:
        for slot in slots:
            self.watched.pop(slot, None)

    def set_picture(self, slot: int, picture: Any) -> None:
        if slot in self.watched:
            self.watched[slot].picture = picture

    def note_moves(self, lineup: Lineup, seats: Array, states: Array, actions: Any) -> None:
        for slot, replay in self.watched.items():
            if self._live or not replay.is_full:
                for row in np.flatnonzero(seats // lineup.seats.size == slot).tolist():
                    action = lineup.own.action_in(actions, row)
                    self._moves.setdefault(slot, []).append(
                        self._move(lineup, seats.item(row), states[row], action)
                    )

    def _move(self, lineup: Lineup, seat: int, state: Any, action: Any) -> dict[str, Any]:
        return ({} if isinstance(action, str | int) else {"value": action}) | {
            "agent": str(lineup.seats.agent_id(seat)),
            "state": self._brief(state)[:_TEXT_LENGTH],
            "action": action[:_TEXT_LENGTH] if isinstance(action, str) else self._brief(action),
            "thought": _text(_ask(lineup, "thought", seat)),
            "overlay": lineup.own.call("overlay", _plain_layers, _ask(lineup, "overlay", seat)),
        }

    def end_tick(self) -> None:
        for slot, moves in self._moves.items():
            self._add_frame(slot, moves, [])
        self._moves.clear()

    def end_game(self, slot: int) -> None:
        endings = [
            {
                "agent": str(lineup.seats.agent_id(seat)),
                "outcome": OUTCOMES[lineup.seats.outcome[seat]].value,
                "thought": _text(_ask(lineup, "closing_thought", seat)),
                "report": _text(_ask(lineup, "final_report", seat)),
            }
            for lineup, seat in self._seats(slot)
        ]
        self._add_frame(slot, [], endings)
        replay = self.watched.pop(slot)
        if replay.game < self._record:
            for step in replay.steps_with_images:
                frame = decode(replay.frames[step]) | {"picture": replay.images.picture(step)}
                replay.frames[step] = self._encode(frame)
            self._folder.write_replay(replay.game, replay.frames)

    def frame_so_far(self, slot: int) -> dict[str, Any]:
        replay = self.watched[slot]
        scores = [
            {
                "agent": str(lineup.seats.agent_id(seat)),
                "team": lineup.group.team,
                "return": lineup.seats.returns.item(seat),
            }
            for lineup, seat in self._seats(slot)
        ]
        frame = {"game": replay.game, "picture": replay.picture, "moves": [], "scores": scores, "endings": []}
        slots = self._lineups[0].seats.slots
        if slots.times is not None and math.isfinite(time := slots.times.item(slot)):
            frame["time"] = time
        if slot in slots.worlds:
            frame["world"] = slots.worlds[slot]
        latest = ((name, values.item()) for name, values in slots.figures(np.array([slot])).items())
        figures = dict(islice(((name, value) for name, value in latest if math.isfinite(value)), _FEW_ITEMS))
        return frame | ({"figures": figures} if figures else {})

    def _add_frame(self, slot: int, moves: list[dict[str, Any]], endings: list[dict[str, Any]]) -> None:
        replay, frame = self.watched[slot], self.frame_so_far(slot) | {"moves": moves, "endings": endings}
        picture, replay.picture = replay.picture, None
        if self._live:
            self.live_frames.append(FrameMessage(frame))
        if replay.game < self._record and (endings or not replay.is_full):
            if is_image(picture):
                replay.images.add(len(replay.frames), picture, is_last=bool(endings))
                replay.steps_with_images.append(len(replay.frames))
                frame = frame | {"picture": None}
            replay.frames.append(self._encode(frame))
            replay.size += len(replay.frames[-1])

    def _seats(self, slot: int) -> list[tuple[Lineup, int]]:
        seats = ((lineup, seat) for lineup in self._lineups for seat in lineup.seats.by_slot[slot].tolist())
        return [(lineup, seat) for lineup, seat in seats if lineup.seats.took_part[seat]]


def _ask(lineup: Lineup, method: str, seat: int) -> Any:
    player = lineup.player_at(seat)
    return player.call(method, getattr(player.agent, method), seat)


def _text(value: Any) -> str:
    return "" if value is None else str(value)[:_TEXT_LENGTH]


def _plain_layers(layers: Any) -> list[dict[str, Any]]:
    return [layer.plain() for layer in layers]
