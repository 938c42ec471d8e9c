"""A vacuum whose every action follows from what it senses now."""

from collections.abc import Mapping
from typing import Any

from multiagentrl.agents.vacuum.cleaner import Cleaner


class ReflexVacuum(Cleaner):
    """Sucks on dirt, and otherwise goes up, right, down and left along the walls. It has no memory."""

    def move_on(self, state: Mapping[str, Any]) -> str:
        walls = state["walls"]
        if walls["up"] and not walls["right"]:
            return "MoveRight"
        if walls["right"] and not walls["down"]:
            return "MoveDown"
        if walls["down"] and not walls["left"]:
            return "MoveLeft"
        return "MoveUp"

    def why_move_on(self) -> str:
        return {
            "MoveUp": "No wall turns me aside, so I go up.",
            "MoveRight": "The top wall is here, so I follow it to the right.",
            "MoveDown": "The right wall is here, so I follow it down.",
            "MoveLeft": "The bottom wall is here, so I follow it to the left.",
        }[self.last_action]
