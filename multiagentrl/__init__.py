"""A multi-agent reinforcement-learning controller that any simulator can drive."""

import importlib
from typing import TYPE_CHECKING, Any

from multiagentrl.version import __version__ as __version__

__all__ = ["check", "load_policy", "resume", "run"]
_HOMES = {
    "check": "launch.checking",
    "load_policy": "shipping.policy",
    "resume": "launch.api",
    "run": "launch.api",
}

if TYPE_CHECKING:
    from multiagentrl.launch.api import resume, run
    from multiagentrl.launch.checking import check
    from multiagentrl.shipping.policy import load_policy


def __getattr__(name: str) -> Any:
    """Loaded on first use, so that the command line starts quickly."""
    if name in __all__:
        return getattr(importlib.import_module(f"multiagentrl.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'multiagentrl' has no attribute {name!r}")
