"""The key that a controller and its adapters share: one CURVE key pair, used by both sides."""

import os
import re
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import zmq

from multiagentrl.common.errors import UsageError, require

_SECRET_LINE = re.compile(r"^\s*secret\s+([0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40})\s*$", re.I | re.M)


@dataclass(frozen=True)
class Key:
    public: bytes
    secret: bytes = field(repr=False)

    @classmethod
    def new(cls) -> "Key":
        return cls(*zmq.curve_keypair())

    @classmethod
    def of(cls, secret: str) -> "Key":
        return cls(zmq.curve_public(secret.encode()), secret.encode())


def create_key(path: Path) -> None:
    """Write a new key that only its owner can read. It appears whole, and never replaces another."""
    public, secret = zmq.curve_keypair()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
            draft.write(b"public %b\nsecret %b\n" % (public, secret))
            draft.flush()
            os.link(draft.name, path)
    except OSError as error:
        require(not os.path.lexists(path), f"{path} exists already, and adapters may be using it")
        reason = "its folder is a file" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"cannot write the key {path}: {reason}") from None


def read_key(path: Path) -> Key:
    if not path.is_file():
        raise UsageError(f"there is no key file {path}; make one with `multiagentrl key {path}`")
    line = _SECRET_LINE.search(path.read_text(encoding="utf-8-sig", errors="replace"))
    if line is None:
        raise UsageError(f"{path} is not a key file: it has no line `secret` and 40 characters")
    try:
        return Key.of(line[1])
    except zmq.ZMQError:
        raise UsageError(f"the secret in {path} is damaged: copy the key file again") from None


def await_key(path: Path, seconds: float) -> Key:
    """A controller that is starting beside this adapter may still have to make the key."""
    deadline = time.monotonic() + seconds
    while not path.exists() and path.parent.is_dir() and time.monotonic() < deadline:
        time.sleep(0.1)
    return read_key(path)
