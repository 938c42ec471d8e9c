"""Finds the user's own classes that a run folder names, without running code that came with the folder.

A folder may come from anyone, and its policies are only data. So a name in it is imported only if a
policy needs it, and only if it leads to a file that this machine has outside the folder.
"""

import contextlib
import importlib.util
import re
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from multiagentrl.common.loading import is_file_name


def outside_file(source: str, folder: Path) -> Path | None:
    """The file that importing `source` would run, unless it is missing, inside `folder`, or a program."""
    file = Path(source) if is_file_name(source) else _module_file(source)
    if file is None or not file.is_absolute() or not file.is_file() or file.stem == "__main__":
        return None
    return None if file.resolve().is_relative_to(folder.resolve()) else file


def _module_file(name: str) -> Path | None:
    """Unlike `find_spec`, this imports none of the packages above the module."""
    top, *parts = name.split(".")
    if top in sys.stdlib_module_names or not all(map(str.isidentifier, [top, *parts])):
        return None
    spec = None
    with contextlib.suppress(ValueError):  # it is imported already, and has no spec
        spec = importlib.util.find_spec(top) or PathFinder.find_spec(top, [str(Path.cwd())])
    for part in parts:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    return Path(spec.origin) if spec and spec.origin else None


def defines_agent(source: str, name: str, folder: Path) -> bool:
    """Whether a recorded `agents_from` entry may be imported, and has the agent called `name`."""
    source, _, given_name = source.partition("::")
    if given_name not in ("", name) or (file := outside_file(source, folder)) is None:
        return False
    class_name = r"\w+\(.*Agent" if given_name else re.escape(name)
    return bool(re.search(rf"^\s*class {class_name}\b", file.read_text("utf-8", "replace"), re.MULTILINE))


def defined_class(base: type, name: str) -> Any:
    """The subclass of that name that this process has defined, or None if there is none or several.

    Of those that one module has defined again and again, as a notebook does, it is the latest.
    """
    found, waiting = dict[str, type](), [base]
    while waiting:
        subclasses: list[type] = type.__subclasses__(waiting.pop())
        found |= {own.__module__: own for own in subclasses if own.__name__ == name}
        waiting += subclasses
    own = [cls for module, cls in found.items() if not module.startswith("multiagentrl.")]
    return own[0] if len(own) == 1 else None
