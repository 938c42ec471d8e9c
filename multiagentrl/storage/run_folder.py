"""Where each of a run's files lives. docs/run-folder.md describes them."""

import contextlib
import hashlib
import json
import re
import shutil
import time
import tomllib
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, unquote

import msgspec
import tomli_w

from multiagentrl.common.errors import MultiagentError, UsageError, require
from multiagentrl.common.options import parse_value
from multiagentrl.messages.codec import decode, encode
from multiagentrl.storage.files import DRAFT_SUFFIX, dump, load, naming, replacing, write_whole
from multiagentrl.storage.migrations import identity_from_settings, upgrade_settings
from multiagentrl.storage.policies import SavedPolicy
from multiagentrl.storage.tables import FIGURES_HEADER, GAMES_HEADER

RANKING_FILE, ENTRIES_FOLDER = "ranking.json", "entries"  # in a comparison's folder
_LOCK = ".lock"
_LONGEST_STEM = 200  # file systems take 255 bytes
WEIGHTS_KEY = "safetensors"  # a policy's bytes under this key are also written as a file for other tools


RunState = Literal["running", "finished", "stopped", "failed", "killed"]


@dataclass(frozen=True)
class RunStatus:
    state: RunState
    reason: str = ""  # why it stopped or failed
    updated: float = 0.0  # when it last moved, in seconds since 1970
    digest: str = ""  # of its settings and name, by which a late worker knows it


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / "experiment.toml"
        self.games = path / "games.csv"
        self.figures = path / "figures.csv"
        self.worlds = path / "worlds.csv"
        self.progress = path / "progress.csv"
        self.evaluations = path / "evaluations.csv"
        self.ratings = path / "ratings.csv"
        self.opponents = path / "opponents.csv"
        self.rewards = path / "rewards.csv"
        self.cut_off = path / "cut_off.csv"
        self.identity = path / "identity.msgpack"
        self.tensorboard = path / "tensorboard"
        self.summary = path / "summary.json"
        self.checkpoint = path / "checkpoint.msgpack"
        self.latest_save = path / "latest.msgpack"
        self.status = path / "status.json"
        self.report = path / "report.html"

    @property
    def best(self) -> "RunFolder":
        """It holds only policies and settings."""
        return RunFolder(self.path / "best")

    @property
    def baseline(self) -> "RunFolder":
        """It holds only the tables and replays of the baseline's test."""
        return RunFolder(self.path / "baseline")

    def write_baseline(self, games: list[str], figures: list[str]) -> None:
        write_whole(self.baseline.games, "".join([GAMES_HEADER, *games]).encode())
        write_whole(self.baseline.figures, "".join([FIGURES_HEADER, *figures]).encode())

    @property
    def run(self) -> "RunFolder":
        """For a run's best/, that run. Otherwise this folder."""
        path = self.path.resolve()
        return (
            parent if path.name == "best" and (parent := RunFolder(path.parent)).settings.is_file() else self
        )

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
                lock.acquire(timeout=0.5)  # `read_status` may hold it for a moment
            except Timeout:
                raise UsageError(f"{self.path} is in use by a running experiment") from None
        return lock

    def remove_working_files(self) -> None:
        drafts = list(self.path.rglob(f"*{DRAFT_SUFFIX}"))
        for file in (self.latest_save, self.checkpoint, self.path / _LOCK, *drafts):
            file.unlink(missing_ok=True)

    def write_status(self, status: RunStatus) -> None:
        data = json.dumps(vars(status), indent=2).encode() + b"\n"
        try:
            write_whole(self.status, data)
        except MultiagentError:  # a full disk still has room where the file is
            with naming(self.status), self.status.open("r+b") as file:
                file.write(data)
                file.truncate()

    def write_settings(self, content: dict[str, Any]) -> None:
        write_whole(self.settings, tomli_w.dumps(_for_toml(content)).encode())

    def read_identity(self) -> Any:
        if self.identity.exists():
            return _read("identity", self.identity)
        earlier = self.read_checkpoint(exact=True).get("identity") if self.checkpoint.exists() else None
        return earlier or identity_from_settings(read_toml(self.settings))

    def write_identity(self, identity: dict[str, Any]) -> None:
        _write("identity", self.identity, identity)

    def keep_copy(self, steps: int) -> Path:
        """Of the results after so many learn steps, before the run goes on and replaces them."""
        copy = new_folder(self.path / "earlier", f"after-{steps}-steps", is_timed=False)
        working = shutil.ignore_patterns("earlier", _LOCK, self.checkpoint.name, self.latest_save.name)
        with naming(copy):
            shutil.copytree(self.path, copy, ignore=working, dirs_exist_ok=True)
        return copy

    def read_status(self) -> RunStatus:
        """A killed run had no time to say so, but its lock went with its process."""
        try:
            status = msgspec.json.decode(self.status.read_text(encoding="utf-8-sig"), type=RunStatus)
        except (OSError, ValueError):
            status = RunStatus("stopped", updated=self.settings.stat().st_mtime)
        if self.summary.exists():
            return replace(status, state="finished", reason="")
        is_killed = status.state == "running" and not self._is_locked()
        return replace(status, state="killed") if is_killed else status

    def record_failure(self, reason: str) -> None:
        """For a run whose own process has died without a word."""
        with contextlib.suppress(OSError, MultiagentError):
            if (status := self.read_status()).state == "killed":
                self.write_status(replace(status, state="failed", reason=reason))

    def _is_locked(self) -> bool:
        from filelock import FileLock

        try:
            with FileLock(self.path / _LOCK, timeout=0):
                return False
        except OSError:  # which a timeout is too
            return True

    def read_summary(self) -> dict[str, Any]:
        try:
            return json.loads(self.summary.read_text(encoding="utf-8-sig"))  # type: ignore[no-any-return]
        except ValueError as error:
            raise UsageError(f"{self.summary} is damaged: {error}") from None

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_whole(self.summary, json.dumps(summary, indent=2).encode() + b"\n")

    def policy_files(self) -> dict[str, Path]:
        """By team. A name that is too long for a file is read from inside it."""
        files = sorted((self.path / "policies").glob("*.msgpack"))
        return {
            str(read_policy(file).team) if "+" in file.stem else unquote(file.stem): file for file in files
        }

    def required_policy_files(self) -> dict[str, Path]:
        files = self.policy_files()
        problem = "is a file" if self.path.is_file() else "holds no saved policy"
        hint = "give the folder of a run in which an agent learned"
        require(files, f"{self.path} {problem}: {hint}")
        return files

    def write_policy(self, team: str, saved: SavedPolicy) -> None:
        stem = quote(team, safe="").replace(".", "%2E")
        if len(stem) > _LONGEST_STEM:
            stem = f"{stem[: _LONGEST_STEM - 17]}+{hashlib.sha256(stem.encode()).hexdigest()[:16]}"
        with naming(self.path):
            self.path.mkdir(exist_ok=True)
        _write("policy", self.path / "policies" / f"{stem}.msgpack", saved.plain())
        for number, group in enumerate(saved.groups):
            if isinstance(group.policy, dict) and isinstance(weights := group.policy.get(WEIGHTS_KEY), bytes):
                write_whole(self.path / "policies" / f"{group_stem(stem, number)}.safetensors", weights)

    def read_checkpoint(self, exact: bool = False) -> dict[str, Any]:
        """The newest save, or with `exact` the one at the last block's end."""
        is_newer = self.latest_save.exists() and not exact
        return _read("checkpoint", self.latest_save if is_newer else self.checkpoint)  # type: ignore[no-any-return]

    def has_progress(self, exact: bool) -> bool:
        """Whether there is a save from after the run's start."""
        if self.summary.exists() or (self.latest_save.exists() and not exact):
            return True
        return self.checkpoint.exists() and bool(self.read_checkpoint(exact=True).get("position"))

    def write_checkpoint(self, content: dict[str, Any], is_exact: bool = True) -> None:
        _write("checkpoint", self.checkpoint if is_exact else self.latest_save, content)
        if is_exact:
            self.latest_save.unlink(missing_ok=True)

    def recorded_games(self) -> list[int]:
        stems = (file.stem for file in (self.path / "replays").glob("*.msgpack"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def read_replay(self, game: int) -> list[dict[str, Any]]:
        return list(map(decode, decode(zlib.decompress(_read("replay", self._replay(game))))))

    def write_replay(self, game: int, encoded_frames: list[bytes]) -> None:
        with naming(self.path):
            self.path.mkdir(exist_ok=True)
        _write("replay", self._replay(game), zlib.compress(encode(encoded_frames), 1))

    def remove_test_results(self) -> None:
        for file in (self.summary, self.report, *map(self._replay, self.recorded_games())):
            file.unlink(missing_ok=True)
        shutil.rmtree(self.baseline.path, ignore_errors=True)

    def _replay(self, game: int) -> Path:
        return self.path / "replays" / f"{game}.msgpack"


def group_stem(team_stem: str, group: int) -> str:
    """For a file that holds one group's network. The first group's has its team's name."""
    return f"{team_stem}.{group}" if group else team_stem


def read_policy(path: Path) -> SavedPolicy:
    with path.open("rb") as file:
        return SavedPolicy.read(file, path)


def read_toml(path: Path) -> dict[str, Any]:
    """An experiment's file, written by a run or by hand."""
    try:
        return upgrade_settings(_from_toml(tomllib.loads(path.read_text(encoding="utf-8-sig"))))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def _for_toml(value: Any) -> Any:
    """What TOML has no exact form for, such as None or a tuple, is written as a Python literal."""
    if type(value) is dict and all(type(name) is str for name in value):
        return {name: _for_toml(item) for name, item in value.items()}
    if type(value) is list:
        return list(map(_for_toml, value))
    return value if type(value) in (str, int, float, bool) else {"literal": repr(value)}


def _from_toml(value: Any) -> Any:
    if isinstance(value, dict):
        if value.keys() == {"literal"} and isinstance(value["literal"], str):
            return parse_value(value["literal"])
        return {name: _from_toml(item) for name, item in value.items()}
    return list(map(_from_toml, value)) if isinstance(value, list) else value


def _read(kind: str, path: Path) -> Any:
    with path.open("rb") as file:
        return load(kind, file, path)


def _write(kind: str, path: Path, content: Any) -> None:
    with replacing(path) as file:
        dump(kind, content, file)


def slug(label: str) -> str:
    """Any text as a short name that is safe for a folder."""
    return re.sub(r"[^A-Za-z0-9]+", "-", Path(label).name).strip("-")[:48] or "run"


def timed_name(label: str) -> str:
    return f"{slug(label)}-{time.strftime('%Y%m%d-%H%M%S')}"


def new_folder(parent: Path, label: str, is_timed: bool = True) -> Path:
    """Make a folder that no earlier run has used, named after `label` and the time."""
    stem, number = timed_name(label) if is_timed else label, 1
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
