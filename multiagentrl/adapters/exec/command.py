"""Reads the command in `exec:COMMAND`, and finds the user's files in it. No shell ever sees it."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from multiagentrl.common.errors import UsageError, require

PREFIX = "exec:"
_OPTION_NAME = re.compile(r"(-[\w-]+=)?")  # as in --map=town.xml


def is_exec(simulator: Any) -> bool:
    return isinstance(simulator, str) and simulator.startswith(PREFIX)


def words_of(simulator: str) -> list[str]:
    lexer = shlex.shlex(simulator.removeprefix(PREFIX), posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if sys.platform == "win32":
        lexer.escape = ""  # a backslash is part of a path there
    try:
        words = list(lexer)
    except ValueError as error:
        raise UsageError(f"cannot read the command {simulator!r:.200}: {str(error).lower()}") from None
    require(words, "exec: needs a command, as in 'exec:node game.js'")
    return words


def moved(text: str, move: Callable[[str], str] = str) -> str:
    """The absolute path to which `move` takes `text`, if that exists. Otherwise `text` is no path.

    A bare word is never one, so that a file called `fast` does not change `--mode fast`.
    """
    if ("." in text or Path(text).name != text) and os.path.exists(path := move(text)):  # noqa: PTH110  (never raises)
        return os.path.abspath(path)  # noqa: PTH100  (a virtual environment's python is a link, and must stay one)
    return text


def with_paths_moved(simulator: str, move: Callable[[str], str] = str) -> str:
    program, *arguments = words_of(simulator)
    if Path(program).name != program:  # a bare name is looked up in PATH
        program = moved(program, move)
    arguments = [name + moved(value, move) for name, value in map(_split_option, arguments)]
    return PREFIX + shlex.join([program, *arguments])


def paths_in(simulator: str) -> Iterator[Path]:
    """The files and folders that a command names, less an installed interpreter."""
    program, *arguments = words_of(with_paths_moved(simulator))
    is_in_venv = os.path.exists(Path(program).parent.parent / "pyvenv.cfg")  # noqa: PTH110
    is_installed = is_in_venv or program in (sys.executable, shutil.which(Path(program).name))
    texts = [*([] if is_installed else [program]), *(value for _, value in map(_split_option, arguments))]
    return (Path(text) for text in texts if Path(text).is_absolute() and os.path.exists(text))  # noqa: PTH110


def _split_option(word: str) -> tuple[str, str]:
    value = _OPTION_NAME.sub("", word, count=1)
    return word[: len(word) - len(value)], value
