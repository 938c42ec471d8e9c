"""Values as msgpack bytes, exactly: tuples stay tuples, and arrays keep their dtype and shape."""

import functools
import math
import re
import reprlib
import secrets
import struct
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import msgpack
import numpy as np
from msgspec import to_builtins
from msgspec.structs import asdict

from multiagentrl.common import limits
from multiagentrl.common.errors import ProtocolError
from multiagentrl.common.terms import Array
from multiagentrl.messages.message import Message

CONTAINER, ARRAY, SCALAR, BIG_INTEGER, ATTACHMENT = 1, 2, 3, 4, 5  # msgpack extension types
_PLAIN_DTYPE = re.compile(r"[<>|](b1|[iu][1248]|f[248]|c(8|16)|[SU][1-9]\d{0,5})")
_CONTAINERS: dict[bytes, Callable[[list[Any]], Any]] = {b"t": tuple, b"s": set, b"f": frozenset}
_MARKERS = {kind: msgpack.ExtType(CONTAINER, letter) for letter, kind in _CONTAINERS.items()}
_ATTACHED_BYTES = 2**20  # in a file, a larger array is not copied into the encoding
LARGE_BYTES = 2**16  # from here on, a copy costs more than the work of avoiding it
_UNCOUNTED_BYTES = 2**20  # too few bytes to hold too many items
_PLACEHOLDER, _EXT_32 = msgpack.ExtType(ATTACHMENT, secrets.token_bytes(16)), 0xC9


class UnsendableError(ProtocolError, TypeError):
    """A value that would not arrive as it was sent."""


def plain_dtype(text: str) -> np.dtype[Any]:
    if not _PLAIN_DTYPE.fullmatch(text):
        raise ValueError(f"dtype {text!r:.40} is not a plain number, boolean or string type")
    return np.dtype(text)


@functools.lru_cache(256)
def _array_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    text = plain_dtype(dtype.str).str.encode()
    return struct.pack(f"<BB{len(text)}s{len(shape)}I", len(text), len(shape), text, *shape)


@functools.lru_cache(256)
def _read_array_header(header: bytes) -> tuple[np.dtype[Any], tuple[int, ...], int]:
    text, *shape = struct.unpack_from(f"<{header[0]}s{header[1]}I", header, 2)
    dtype = plain_dtype(text.decode())
    return dtype, tuple(shape), math.prod(shape) * dtype.itemsize


def _extension(code: int, data: bytes) -> Any:
    return tuple.__new__(msgpack.ExtType, (code, data))  # skips checks that cost more than the packing


def _stand_in(value: Any) -> Any:
    """What to pack in place of a value that msgpack has no exact type for."""
    kind = type(value)
    if kind in _MARKERS:
        return [_MARKERS[kind], *value]
    if kind is np.str_:
        return str(value)
    if kind is np.ndarray or isinstance(value, np.generic):
        try:
            header = _array_header(value.dtype, value.shape)
        except ValueError as error:
            raise UnsendableError(f"cannot send {reprlib.repr(value)}: its {error}") from None
        return _extension(ARRAY if kind is np.ndarray else SCALAR, header + value.tobytes())
    if kind is int:
        return _extension(BIG_INTEGER, value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True))
    raise UnsendableError(
        f"cannot send {value!r:.200} of type {kind.__qualname__}: convert it to plain numbers, text, "
        "bytes, None, lists, tuples, sets, dicts or NumPy arrays"
    )


def _plain_stand_in(value: Any) -> Any:
    """Also takes subclasses, such as a defaultdict, and gives up their type."""
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, list | deque):
        return list(value)
    return _stand_in(tuple(value) if isinstance(value, tuple) else value)


def _setting_aside(large: list[Array], stand_in: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is np.ndarray and LARGE_BYTES <= value.nbytes < 2**31 and value.dtype.kind in "biuf":
        large.append(value)
        return _PLACEHOLDER
    return stand_in(value)


class Encoder:
    """Keeps its buffer between calls, so use one for each thread."""

    def __init__(self, exact: bool = True, stand_in: Callable[[Any], Any] | None = None) -> None:
        self._large: list[Array] = []
        usual = functools.partial(_setting_aside, self._large, _stand_in if exact else _plain_stand_in)
        self._pack = msgpack.Packer(strict_types=True, default=stand_in or usual).pack

    def encode(self, value: Any) -> bytes:
        return b"".join(self.pieces(value))

    def pieces(self, value: Any) -> list[Any]:
        """Buffers to join before the value changes. A message becomes a map of its type and its fields."""
        if isinstance(value, Message):
            config = value.__struct_config__
            value = to_builtins(value) if config.omit_defaults else {"type": config.tag, **asdict(value)}
        try:
            packed = self._pack(value)
            return self._splice(packed) if self._large else [packed]
        except ValueError as error:  # too deep, holds itself, or is not valid Unicode
            raise UnsendableError(f"cannot send {reprlib.repr(value)}: {error}") from None
        finally:
            self._large.clear()

    def _splice(self, packed: bytes) -> list[Any]:
        """Put each large array at its placeholder. Packing it would copy it four times."""
        first, *others = packed.split(msgpack.packb(_PLACEHOLDER))
        parts: list[Any] = [first]
        for array, following in zip(self._large, others, strict=True):
            header = _array_header(array.dtype, array.shape)
            start = struct.pack(">BIb", _EXT_32, len(header) + array.nbytes, ARRAY)
            parts += start, header, np.ascontiguousarray(array).reshape(-1).view(np.uint8), following
        return parts


class _Marker:
    """The first item of a list that stands for another kind of container."""

    def __init__(self, build: Callable[[list[Any]], Any]) -> None:
        self.build = build


class Decoder:
    """Refuses anything that `Encoder` could not have written. Use one for each thread."""

    def __init__(self, max_items: float = limits.MESSAGE_ITEMS, attachments: Sequence[Array] = ()) -> None:
        self._max_items, self._attachments = max_items, attachments
        self._items = 0
        self._unused_markers = 0
        self._markers = {letter: _Marker(build) for letter, build in _CONTAINERS.items()}

    def decode(self, data: bytes) -> Any:
        self._unused_markers = 0
        try:
            if len(data) < _UNCOUNTED_BYTES:
                value = msgpack.unpackb(
                    data, ext_hook=self._extension, list_hook=self._container, strict_map_key=False
                )
            else:
                value = self._unpack_counting(data)
        except msgpack.StackError:
            raise ProtocolError("the message is nested more deeply than the limit of 1,024") from None
        except Exception as error:  # msgpack raises many kinds, some with no text
            raise ProtocolError(f"cannot decode the message: {str(error) or type(error).__name__}") from None
        if self._unused_markers:
            raise ProtocolError("cannot decode the message: a container marker must start a list")
        return value

    def _unpack_counting(self, data: bytes) -> Any:
        """A byte can decode to a 70-byte object, so large inputs are stopped by their count of items."""
        self._items = 0
        longest = int(min(self._max_items, len(data), 2**31 - 1))
        return msgpack.unpackb(
            data,
            ext_hook=self._extension,
            list_hook=lambda items: self._container(self._count(items)),
            object_hook=self._count,
            strict_map_key=False,
            max_array_len=longest,
            max_map_len=longest,
        )

    def _count(self, container: Any) -> Any:
        self._items += len(container) + 1
        if self._items > self._max_items:
            raise ValueError(f"it holds more than the limit of {self._max_items:,} items; use arrays")
        return container

    def _container(self, items: list[Any]) -> Any:
        if items and type(items[0]) is _Marker:
            self._unused_markers -= 1
            return items[0].build(items[1:])
        return items

    def _extension(self, code: int, data: bytes) -> Any:
        if code == CONTAINER and data in self._markers:
            self._unused_markers += 1
            return self._markers[data]
        if code in (ARRAY, SCALAR):
            start = 2 + data[0] + 4 * data[1]
            dtype, shape, size = _read_array_header(data[:start])
            if size != len(data) - start:
                raise ValueError(f"an array of shape {shape} needs {size} bytes, not {len(data) - start}")
            array = np.ndarray(shape, dtype, data, start)
            return array.copy() if code == ARRAY else array[()]  # the copy is aligned and writable
        if code == ATTACHMENT and self._attachments:
            dtype, shape, _ = _read_array_header(data[4:])
            return self._attachments[int.from_bytes(data[:4], "little")].view(dtype).reshape(shape)
        if code == BIG_INTEGER:
            return int.from_bytes(data, "little", signed=True)
        raise ValueError(f"unknown extension type {code}")


def encode(value: Any) -> bytes:
    """For policies and other files, where refusing a defaultdict would lose what was learned."""
    return Encoder(exact=False).encode(value)


def encode_apart(value: Any) -> tuple[bytes, list[Array]]:
    """As `encode`, but large arrays are only referred to, and returned as views of their bytes.

    That saves copying them, and gets past msgpack's limit of 4 GiB for one item.
    """
    attachments: list[Array] = []

    def stand_in(item: Any) -> Any:
        if (
            type(item) is not np.ndarray
            or item.nbytes < _ATTACHED_BYTES
            or not _PLAIN_DTYPE.fullmatch(item.dtype.str)
        ):
            return _plain_stand_in(item)
        reference = len(attachments).to_bytes(4, "little") + _array_header(item.dtype, item.shape)
        attachments.append(np.ascontiguousarray(item).reshape(-1).view(np.uint8))
        return _extension(ATTACHMENT, reference)

    return Encoder(stand_in=stand_in).encode(value), attachments


def decode(data: Any, attachments: Sequence[Array] = ()) -> Any:
    """For this machine's own bytes and files, which may be larger than a message."""
    return Decoder(math.inf, attachments).decode(data)
