"""Files that are whole or absent, and that say what they are."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from multiagentrl.common.errors import MultiagentError, ProtocolError, UsageError
from multiagentrl.messages.codec import decode, encode

FORMAT = 1
DRAFT_SUFFIX = ".draft"


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Say which file could not be written; a full disk's error does not."""
    try:
        yield
    except OSError as error:
        raise MultiagentError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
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


def write_whole(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def wrap(kind: str, content: Any) -> bytes:
    body = encode(content)
    return encode({"multiagentrl": kind, "format": FORMAT, "crc32": zlib.crc32(body), "body": body})


def unwrap(kind: str, data: bytes, source: object) -> Any:
    """The content of a file that `wrap` made. `source` names it in errors."""
    try:
        outer = decode(data)
        if outer["multiagentrl"] == kind:
            if outer["format"] > FORMAT:
                raise UsageError(
                    f"{source} has format {outer['format']}, newer than {FORMAT}: upgrade multiagentrl"
                )
            if zlib.crc32(outer["body"]) == outer["crc32"]:
                return decode(outer["body"])
    except UsageError:
        raise
    except (ProtocolError, LookupError, TypeError, ValueError):
        pass
    raise UsageError(f"{source} is damaged, or is not a {kind} file")
