"""How an ordinary agent sees a BatchSimulator's state."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from multiagentrl.common.errors import unknown


class Row(Mapping[str, Any]):
    """The state's fields and the simulator's constants, read-only, as `row.name` or `row["name"]`."""

    __slots__ = ("_constants", "_record")

    def __init__(self, record: Any, constants: Mapping[str, Any]) -> None:
        self._record, self._constants = record, constants

    def __getitem__(self, name: str) -> Any:
        if name in self._record.dtype.fields:
            value = self._record[name]
            return value.item() if isinstance(value, np.generic) else value
        return self._constants[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError:
            raise AttributeError(unknown("state field", name, self)) from None

    def __iter__(self) -> Iterator[str]:
        return iter((*self._record.dtype.names, *self._constants))

    def __len__(self) -> int:
        return len(self._record.dtype.names) + len(self._constants)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Row) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[bytes, ...]:
        return tuple(self._record[name].tobytes() for name in self._record.dtype.names)

    def __repr__(self) -> str:
        return repr({name: self._record[name].tolist() for name in self._record.dtype.names})
