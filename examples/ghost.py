"""A ghost in plain Python. Run this file, or:

multiagentrl run pacman --agents-from examples/ghost.py --agent ghost=Flanker
"""

import multiagentrl
from multiagentrl import core
from multiagentrl.agents.pacman.guide import after, maze_distance


class Flanker(core.BaseControllerAgent):
    """Closes in on Pac-Man, but avoids the way that an ally has taken."""

    learns = False

    def act(self, state, legal_actions, explore):
        if len(legal_actions) == 1:
            return legal_actions[0]
        pacman, me = state.positions[0], state.positions[self.agent_id]
        allies = [state.positions[ally] for ally in self.ally_ids]

        def cost(action):
            there = after(me, action)
            gap = maze_distance(state, there, pacman)
            if state.scared[self.agent_id]:
                return -gap
            follows = any(
                maze_distance(state, there, ally) + maze_distance(state, ally, pacman) == gap
                for ally in allies
            )
            return gap + 10 * follows + 3 * self.rng.random()  # chance parts ghosts that share a cell

        return min(legal_actions, key=cost)


if __name__ == "__main__":
    result = multiagentrl.run("pacman", {"ghost": Flanker}, test_games=100)
    print(f"Caught him in {result.summary['test']['teams']['ghost']['win_rate']:.0%} of games")
