"""A multi-agent reinforcement-learning controller that any simulator can drive."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

__all__ = ["resume", "run"]

if TYPE_CHECKING:
    from multiagentrl.launch.api import resume, run


def __getattr__(name: str) -> Any:
    """Loaded on first use, so that the command line starts quickly."""
    if name in __all__:
        return getattr(importlib.import_module("multiagentrl.launch.api"), name)
    raise AttributeError(f"module 'multiagentrl' has no attribute {name!r}")
