"""The base of every message type."""

from typing import Any, TypeAlias

from msgspec import Struct

Column: TypeAlias = Any  # an array or a list, with a row for each game or agent; its handler checks it


class Message(
    Struct,
    tag_field="type",
    tag=lambda name: name.removesuffix("Message"),
    forbid_unknown_fields=True,  # tolerating one would hide a misspelt `truncated`
):
    pass
