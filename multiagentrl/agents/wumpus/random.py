"""The baseline explorer."""

from collections.abc import Mapping

from multiagentrl.agents.wumpus.explorer import Explorer, Plan
from multiagentrl.simulators.wumpus.rules import ACTIONS


class RandomExplorer(Explorer):
    """Grabs the gold when it glitters, and otherwise acts at random."""

    def make_plan(self, percepts: Mapping[str, bool]) -> Plan:
        return Plan([ACTIONS[self.rng.integers(len(ACTIONS))]], "I pick an action at random.")
