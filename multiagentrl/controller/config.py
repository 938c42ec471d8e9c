"""What the controller's owner decides. No message can change it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from multiagentrl.controller.records.checkpoints import CHECKPOINT_SECONDS
from multiagentrl.controller.registry import Registry


@dataclass
class Config:
    out: Path
    registry: Registry
    single_run: bool = False  # `out` is the one run's folder, not a parent of many
    resume: bool = False  # of a single run
    token: str = ""  # if set, adapters must show it
    checkpoint_seconds: float = CHECKPOINT_SECONDS
    write_report: Callable[[Path], object] = lambda folder: None
