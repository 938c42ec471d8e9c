"""Scripted games, and agents of both forms that write down what they are given."""

from collections import defaultdict

import numpy as np

from multiagentrl import core


def scripted(*steps, agents="ab", actions="xy", **attributes):
    """A simulator that reports `steps` in every game, whatever is played."""

    class Scripted(core.Simulator):
        def __init__(self):
            self.teams, self.actions = dict.fromkeys(agents, "team"), actions and tuple(actions)
            vars(self).update(attributes)

        def reset(self, game):
            self.steps = iter(steps)
            return next(self.steps)

        def step(self, actions):
            return next(self.steps)

    return Scripted


def ending(terminated, truncated):
    assert not (terminated and truncated)
    return "terminated" if terminated else "truncated" if truncated else ""


def ordinary_spy(timed=False):
    """An agent class that plays its first legal action, and its transitions by game and agent."""
    seen = defaultdict(list)

    class Spy(core.BaseControllerAgent):
        def act(self, state, legal_actions, explore):
            return legal_actions[0]

        def observe(self, t):
            row = (t.state, t.action, t.reward, t.next_state, list(t.next_legal_actions))
            row += (ending(t.terminated, t.truncated), *[t.duration] * timed)
            seen[self.game_number, self.agent_id].append(row)

    return Spy, seen


def batch_spy(timed=False):
    seen = defaultdict(list)

    class Spy(core.BatchAgent):
        def act(self, decisions, explore):
            if isinstance(self.actions, core.Box):
                return np.tile(self.actions.high, (len(decisions), 1))
            return decisions.legal.argmax(axis=1)

        def learn(self, t):
            for row, duration in enumerate(np.broadcast_to(t.durations, len(t))):
                own = seen[t.games[row], self.agent_ids[t.members[row]]]
                legal = [self.actions[place] for place in np.flatnonzero(t.next_legal[row])]
                action = t.actions[row] if t.actions.ndim > 1 else self.actions[t.actions[row]]
                start = (t.states[row], action, t.rewards[row], t.next_states[row], legal)
                own.append((*start, ending(t.terminated[row], t.truncated[row]), *[duration] * timed))

    return Spy, seen
