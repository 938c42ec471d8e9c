"""Where each of a run's files lives. docs/run-folder.md describes them."""

import json
import re
import time
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from multiagentrl.common.errors import UsageError, require
from multiagentrl.messages.codec import decode, encode
from multiagentrl.storage.files import DRAFT_SUFFIX, naming, unwrap, wrap, write_whole

_LOCK = ".lock"
WEIGHTS_KEY = "safetensors"  # a policy's bytes under this key are also written as a file for other tools


@dataclass(frozen=True)
class SavedPolicy:
    agent: str  # NAME[:options]
    actions: Any  # the team's action list, which the policy's numbers refer to
    policy: Any

    @classmethod
    def read(cls, data: bytes, source: object) -> "SavedPolicy":
        content = unwrap("policy", data, source)
        is_whole = type(content) is dict and content.keys() == {"agent", "actions", "policy"}
        require(is_whole and type(content["agent"]) is str, f"{source} is damaged")
        return cls(**content)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / "experiment.toml"
        self.games = path / "games.csv"
        self.figures = path / "figures.csv"
        self.summary = path / "summary.json"
        self.checkpoint = path / "checkpoint.msgpack"
        self.report = path / "report.html"

    @property
    def is_unused(self) -> bool:
        if not self.path.is_dir():
            return not self.path.exists()
        return all(file.name == _LOCK or file.suffix == DRAFT_SUFFIX for file in self.path.iterdir())

    @property
    def is_unfinished(self) -> bool:
        return self.settings.exists() and not self.summary.exists()

    def lock(self) -> Any:
        """Keep other controllers out until `release` is called on the result, or this process ends."""
        from filelock import FileLock, Timeout  # slow to import

        lock = FileLock(self.path / _LOCK, thread_local=False)
        with naming(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=0)
            except Timeout:
                raise UsageError(f"{self.path} is in use by a running experiment") from None
        return lock

    def remove_working_files(self) -> None:
        for file in (self.checkpoint, self.path / _LOCK, *self.path.rglob(f"*{DRAFT_SUFFIX}")):
            file.unlink(missing_ok=True)

    def read_summary(self) -> dict[str, Any]:
        try:
            return json.loads(self.summary.read_text(encoding="utf-8-sig"))  # type: ignore[no-any-return]
        except ValueError as error:
            raise UsageError(f"{self.summary} is damaged: {error}") from None

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_whole(self.summary, json.dumps(summary, indent=2).encode() + b"\n")

    def policy_files(self) -> dict[str, Path]:
        return {unquote(file.stem): file for file in sorted((self.path / "policies").glob("*.msgpack"))}

    def write_policy(self, team: str, saved: SavedPolicy) -> None:
        stem = self.path / "policies" / quote(team, safe="").replace(".", "%2E")
        write_whole(stem.with_suffix(".msgpack"), wrap("policy", vars(saved)))
        if isinstance(saved.policy, dict) and isinstance(saved.policy.get(WEIGHTS_KEY), bytes):
            write_whole(stem.with_suffix(".safetensors"), saved.policy[WEIGHTS_KEY])

    def read_checkpoint(self) -> dict[str, Any]:
        return unwrap("checkpoint", self.checkpoint.read_bytes(), self.checkpoint)  # type: ignore[no-any-return]

    def write_checkpoint(self, content: dict[str, Any]) -> None:
        write_whole(self.checkpoint, wrap("checkpoint", content))

    def recorded_games(self) -> list[int]:
        stems = (file.stem for file in (self.path / "replays").glob("*.msgpack"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def read_replay(self, game: int) -> list[dict[str, Any]]:
        file = self._replay(game)
        return list(map(decode, decode(zlib.decompress(unwrap("replay", file.read_bytes(), file)))))

    def write_replay(self, game: int, encoded_frames: list[bytes]) -> None:
        write_whole(self._replay(game), wrap("replay", zlib.compress(encode(encoded_frames), 1)))

    def _replay(self, game: int) -> Path:
        return self.path / "replays" / f"{game}.msgpack"


def slug(label: str) -> str:
    """Any text as a short name that is safe for a folder."""
    return re.sub(r"[^A-Za-z0-9]+", "-", Path(label).name).strip("-")[:48] or "run"


def timed_name(label: str) -> str:
    return f"{slug(label)}-{time.strftime('%Y%m%d-%H%M%S')}"


def new_folder(parent: Path, label: str) -> Path:
    """Make a folder that no earlier run has used, named after `label` and the time."""
    stem, number = timed_name(label), 1
    with naming(parent):
        parent.mkdir(parents=True, exist_ok=True)
        while True:
            try:
                (path := numbered(parent / stem, number)).mkdir()
            except FileExistsError:
                number += 1
            else:
                return path


def numbered(path: Path, number: int) -> Path:
    return path if number == 1 else path.with_name(f"{path.name}-{number}")
