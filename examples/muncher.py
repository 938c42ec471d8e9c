import math

from multiagentrl import core
from multiagentrl.agents.pacman.guide import after, dots, maze_distance


class Muncher(core.BaseControllerAgent):
    """A Pac-Man who learns what each kind of move is worth."""

    def __init__(self, rate=0.05, discount=0.8):
        self.rate, self.discount, self.values = rate, discount, {}

    def kind(self, state, action):
        """How near a move brings him to a ghost, up to 3 cells, and whether it leads to the nearest dot."""
        here, *ghosts = state.positions.tolist()
        there = after(here, action)
        dot = min(dots(state), key=lambda dot: math.dist(dot, here))
        danger = min(3, *(maze_distance(state, there, ghost) for ghost in ghosts))
        return danger, maze_distance(state, there, dot) < maze_distance(state, here, dot)

    def value(self, state, action):
        return self.values.get(self.kind(state, action), 0.0)

    def act(self, state, legal_actions, explore):
        moves = self.rng.permutation(legal_actions).tolist()  # so that chance breaks ties
        if explore and self.rng.random() < 0.3 * (1 - self.progress):
            return moves[0]
        return max(moves, key=lambda move: self.value(state, move))

    def observe(self, transition):
        state, action, target = transition.state, transition.action, transition.reward
        if not transition.terminated:
            best = max(self.value(transition.next_state, move) for move in transition.next_legal_actions)
            target += self.discount * best
        value = self.value(state, action)
        self.values[self.kind(state, action)] = value + self.rate * (target - value)

    def get_policy(self):
        return self.values

    def set_policy(self, policy):
        self.values = policy
