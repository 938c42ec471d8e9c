"""Importing code that the user or the catalog names. No name from a message ever comes here."""

import contextlib
import importlib
import importlib.metadata
import importlib.util
import inspect
import sys
import traceback
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from multiagentrl.common.errors import UsageError, require

_EXTRAS = {
    "torch": "deep",
    "safetensors": "deep",
    "threadpoolctl": "deep",
    "onnx": "export",
    "onnxruntime": "export",
    "onnxscript": "export",
    "gymnasium": "farama",
    "pettingzoo": "farama",
    "distributed": "cluster",
}
# Our own dependencies that can change no result.
_PLUMBING = {"click", "filelock", "msgpack", "msgspec", "platformdirs", "rich", "tomli_w", "typer", "zmq"}


def load(path: str) -> Any:
    """The object at `module:name`. A missing extra is reported with the way to install it."""
    module, _, name = path.partition(":")
    try:
        return getattr(importlib.import_module(module), name)
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        is_too_new = error.name == "pettingzoo" and sys.version_info >= (3, 15)
        require(not is_too_new, "this needs PettingZoo, which installs only on Python 3.14 or earlier")
        extra = _EXTRAS[error.name]
        raise UsageError(
            f'this needs {error.name}: run `pip install ".[{extra}]"` in a clone of multiagentrl'
        ) from None


def plugins(group: str) -> dict[str, str]:
    """The import path of each entry point that installed packages add to `group`."""
    return {point.name: point.value for point in entry_points(group=f"multiagentrl.{group}")}


def library_versions() -> dict[str, str]:
    """Of the installed libraries that this process has imported, by the names that they are imported by."""
    versions = {}
    for name in sorted(name for name in list(sys.modules) if name.isidentifier() and name[0] != "_"):
        fields = getattr(sys.modules.get(name), "__dict__", {})
        if name not in _PLUMBING and "-packages" in str(fields.get("__file__")):
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                own = fields.get("__version__")
                versions[name] = str(own) if isinstance(own, str) else importlib.metadata.version(name)
    return versions


def is_file_name(source: str) -> bool:
    return source.endswith(".py") or Path(source).name != source


def import_source(source: str) -> ModuleType:
    """Import a user's file or module."""
    is_file = is_file_name(source)
    require(not is_file or Path(source).is_file(), f"there is no file {source}")
    try:
        return _import_file(Path(source).resolve()) if is_file else _import_module(source)
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "<" not in frame.filename]
        own = [frame for frame in frames if Path(frame.filename).name == Path(source).name]
        place = f" (line {own[-1].lineno})" if own else ""
        raise UsageError(f"cannot import {source}{place}: {type(error).__name__}: {error}") from error


def _import_module(name: str) -> ModuleType:
    if "" not in sys.path:
        sys.path.append("")  # a console script, unlike `python -m`, does not look in the current folder
    return importlib.import_module(name)


class _UserFolder(str):
    """Marks the entries of `sys.path` that were added for users' files."""


def _import_file(path: Path) -> ModuleType:
    """Import under the file's own name and beside its neighbours, so that they can import each other."""
    versions = {
        file.stem: (str(file), file.stat().st_mtime_ns) for file in path.parent.glob("*.py") if file.is_file()
    }
    known = {name: getattr(sys.modules.get(name), "_user_version", None) for name in versions}
    is_stale = any(version not in (None, versions[name]) for name, version in known.items())
    if is_stale:  # edited, or another folder's
        for name in filter(known.get, versions):
            del sys.modules[name]
    loaded = sys.modules.get(path.stem)
    if loaded is not None and getattr(loaded, "__file__", None) == str(path):
        return loaded
    others = [folder for folder in sys.path if type(folder) is _UserFolder and folder != str(path.parent)]
    sys.path[:] = [
        *(folder for folder in sys.path if type(folder) is not _UserFolder),
        _UserFolder(path.parent),
        *others,
    ]

    # A file called random.py must not replace the module that everything else uses.
    is_library = path.stem in sys.stdlib_module_names or hasattr(loaded, "__path__")
    name = f"_user_{path.stem}" if is_library else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        for stem, version in versions.items():
            if getattr(sys.modules.get(stem), "__file__", None) == version[0]:
                vars(sys.modules[stem])["_user_version"] = version
    return module


def leaf_classes(module: ModuleType, *bases: type) -> dict[str, Any]:
    """As `subclasses_in`, without those that only serve as bases of the others."""
    found = subclasses_in(module, *bases)
    return {name: cls for name, cls in found.items() if not set(cls.__subclasses__()) & set(found.values())}


def subclasses_in(module: ModuleType, *bases: type) -> dict[str, Any]:
    """The module's own public subclasses of `bases`, or failing that the ones that it imports from users."""
    found = {
        name: value
        for name, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, bases) and not name.startswith("_")
    }
    own = {name: value for name, value in found.items() if value.__module__ == module.__name__}
    return own or {name: cls for name, cls in found.items() if not cls.__module__.startswith("multiagentrl.")}
