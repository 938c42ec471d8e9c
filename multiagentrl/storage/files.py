"""Files that are whole or absent, and that say what they are. docs/run-folder.md has the format."""

import csv
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import msgpack
import numpy as np

from multiagentrl.common.errors import MultiagentError, ProtocolError, UsageError
from multiagentrl.messages.codec import decode, encode, encode_apart
from multiagentrl.storage.migrations import migrate

FORMAT = 3
DRAFT_SUFFIX = ".draft"
_INLINE_BYTES = 2**24  # a larger body follows the header, so that it is not copied into it


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Say which file could not be written; a full disk's error does not."""
    try:
        yield
    except OSError as error:
        raise MultiagentError(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that takes the place of `path` only once all of it is on disk."""
    draft = path.with_name(path.name + DRAFT_SUFFIX)
    with naming(path):
        path.parent.mkdir(exist_ok=True)
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def reading(file: Path) -> Iterator[None]:
    """Turn an error from content of the wrong shape into one that names `file`."""
    try:
        yield
    except UsageError:
        raise
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
        csv.Error,
    ) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"{file} is damaged: {reason}") from None


def write_whole(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def dump(kind: str, content: Any, file: IO[bytes]) -> None:
    body, attachments = encode_apart(content)
    parts: list[Any] = [body, *attachments]
    header = {"multiagentrl": kind, "format": FORMAT, "crc32": _checksum(parts)}
    if attachments or len(body) > _INLINE_BYTES:
        file.writelines([encode(header | {"sizes": list(map(len, parts))}), *parts])
    else:
        file.write(encode(header | {"body": body}))


def load(kind: str, file: IO[bytes], source: object) -> Any:
    """What `dump` wrote, in this release or an earlier one. `source` names the file in errors."""
    try:
        length = file.seek(0, os.SEEK_END)
        file.seek(0)
        unpacker = msgpack.Unpacker(file, max_buffer_size=length + 1, max_array_len=2**20, max_map_len=16)
        header = unpacker.unpack()
        if header["multiagentrl"] == kind:
            if header["format"] > FORMAT:
                raise UsageError(
                    f"{source} has format {header['format']}, newer than {FORMAT}: upgrade multiagentrl"
                )
            sizes = header.get("sizes", [])
            if min(sizes, default=0) >= 0 and file.seek(unpacker.tell()) + sum(sizes) == length:
                parts = [_read(file, size) for size in sizes] or [header["body"]]
                if _checksum(parts) == header["crc32"]:
                    return migrate(kind, header["format"], decode(parts[0], parts[1:]))
    except UsageError:
        raise
    except (ProtocolError, LookupError, TypeError, ValueError, msgpack.UnpackException):
        pass
    raise UsageError(f"{source} is damaged, or is not a {kind} file")


def _read(file: Any, size: int) -> Any:
    part = np.empty(size, np.uint8)
    file.readinto(part)
    return part


def _checksum(parts: list[Any]) -> int:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return checksum
