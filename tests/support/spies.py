"""Scripted games, and agents of both forms that write down what they are given."""

import json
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


def _log(file, *row):
    with open(file, "a") as lines:  # noqa: PTH123
        print(json.dumps(row, default=int), file=lines)


class Logging(core.BaseControllerAgent):
    """An ordinary spy for a controller in another process."""

    def __init__(self, file: str):
        self.file = file

    def act(self, state, legal_actions, explore):
        return legal_actions[0]

    def observe(self, t):
        end = t.next_state, t.next_legal_actions, ending(t.terminated, t.truncated), t.duration
        _log(self.file, self.game_number, self.agent_id, t.state, t.action, t.reward, *end)


class NoCritic(core.BatchAgent):
    """Writes down the global state that comes with each state."""

    def __init__(self, file: str):
        self.file = file

    def perceive(self, decisions):
        for row, state in enumerate(decisions.states):
            known = None if decisions.global_states is None else decisions.global_states[row]
            _log(self.file, self.phase, state, known)
        return decisions.states

    def act(self, decisions, explore):
        return decisions.legal.argmax(axis=1)


class Critic(NoCritic):
    uses_global_state = True
