"""Brings what a built-in learner saved in an earlier release up to today's form."""

from typing import Any


def upgrade_learner(file_format: int, agent: str, policy: Any, is_checkpoint: bool) -> tuple[str, Any]:
    """`agent` is NAME[:options], and `policy` is what one group's agent saved. Returns both as of today."""
    return agent, policy
