"""Lets well-known PettingZoo environments start as they were published."""

import importlib
import importlib.util
import os
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from pettingzoo.utils import AgentSelector


class _SelectorModule(ModuleType):
    def __call__(self, agents: list[Any]) -> Any:
        return AgentSelector(agents)


def prepare_for(source: str, options: Mapping[str, Any]) -> None:
    """Call it before `source` is imported."""
    # `pettingzoo.utils.agent_selector` was a class and is now a module. Older environments still call it.
    importlib.import_module("pettingzoo.utils.agent_selector").__class__ = _SelectorModule
    if source.partition(".")[0] == "sumo_rl":
        if "SUMO_HOME" not in os.environ and importlib.util.find_spec("sumo"):
            importlib.import_module("sumo")  # PyPI's eclipse-sumo sets the variable
        # Otherwise each game starts a program, and each value is read through a socket. libsumo cannot draw.
        if importlib.util.find_spec("libsumo") and not (options.get("use_gui") or options.get("render_mode")):
            os.environ.setdefault("LIBSUMO_AS_TRACI", "quiet")
