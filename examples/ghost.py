"""A ghost in plain Python. Run this file, or:

multiagentrl run pacman --agents-from examples/ghost.py --agent ghost=Flanker
"""

import multiagentrl
from multiagentrl import core
from multiagentrl.agents.pacman.guide import after, maze_distance


class Flanker(core.BaseControllerAgent):
    """The first ghost chases Pac-Man, and the others make for the far side of him."""

    learns = False

    def act(self, state, legal_actions, explore):
        target, me = state.positions[0], state.positions[self.agent_id]
        if self.agent_id > 1:
            target = target + (target - state.positions[1])
        sign = -1 if state.scared[self.agent_id] else 1

        def cost(action):
            return sign * maze_distance(state, after(me, action), target) + self.rng.random()  # breaks ties

        return min(legal_actions, key=cost)


if __name__ == "__main__":
    result = multiagentrl.run("pacman", {"ghost": Flanker}, test_games=100)
    print(f"Caught him in {result.summary['test']['teams']['ghost']['win_rate']:.0%} of games")
