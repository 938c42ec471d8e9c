"""A slow copy of a policy's network. Holding the policy near it damps the cycles of self-play.

An entropy bonus damps them too, but it also shifts the equilibrium. This penalty vanishes there, since the
copy catches up (as in Perolat et al. 2021, and Sokota et al. 2023).
"""

import copy
from typing import Any

import torch
from torch import nn

from multiagentrl.agents.deep.optimiser import flatten

_LAG = 0.05  # as a share of the learn phase


class Anchor:
    def __init__(self, followed: nn.Module, progress: float) -> None:
        self._followed, self._progress = followed, progress
        self.network = copy.deepcopy(followed)
        self._weights = flatten(self.network)

    @torch.no_grad()
    def follow(self, progress: float) -> None:
        """Move the exponential average on to this point of the learn phase."""
        share, self._progress = min(1.0, abs(progress - self._progress) / _LAG), progress
        for own, followed in zip(self.network.parameters(), self._followed.parameters(), strict=True):
            own.lerp_(followed, share)

    def get_checkpoint(self) -> dict[str, Any]:
        return {"weights": self._weights.numpy(force=True), "progress": self._progress}

    def set_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._weights.copy_(torch.from_numpy(checkpoint["weights"]))
        self._progress = checkpoint["progress"]
