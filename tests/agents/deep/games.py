"""Tiny games with known answers, and options with which each learner finds them quickly."""

import numpy as np

from multiagentrl import core
from multiagentrl.common.spaces import ArraySpace, DiscreteSpace, SequenceSpace, Spaces

_ON_POLICY = {"width": 16, "rate": 0.01, "rollout": 128, "epochs": 4, "entropy_weight": 0.05}
_ON_POLICY["deterministic"] = True  # so short a run ranks the actions, but is not yet sure of them
_ON_POLICY["activation"] = "tanh"  # of so few units, none must die
_ON_POLICY["precondition"] = False  # which pays only after more gradients than these runs take
_OFF_POLICY = {"width": 16, "rate": 0.01, "warm_up": 64, "updates": 5, "batch": 32, "target_every": 64}
QUICK_SAC = "sac", {"width": 32, "rate": 0.01, "warm_up": 64, "updates": 4, "batch": 32}
LEARNERS = ["ppo", "dqn", "mappo", "qmix"]


def quick(name, **options):
    return name, (_ON_POLICY if name.endswith("ppo") else _OFF_POLICY) | options


def score(result, team="agent"):
    return result.summary["test"]["teams"][team]["mean"]


def picture(cue):
    pixels = np.zeros((20, 120, 3), np.uint8)
    pixels[5:15, 40 * cue : 40 * cue + 20] = 200
    return pixels


def cue_game(show=lambda cue: cue, prize=1.0, **attributes):
    """One step, which pays for naming the cue."""

    class Cue(core.Simulator):
        actions = (0, 1, 2)

        def reset(self, game):
            self.cue = int(game.rng.integers(3))
            return core.Step({0: show(self.cue)})

        def step(self, actions):
            return core.Step({0: show(self.cue)}, {0: prize * (actions[0] == self.cue)}, terminated=True)

    return type("Cue", (Cue,), attributes)


class Recall(core.Simulator):
    """Each of two agents is paid for naming the cue that it saw a step ago. The cues are words."""

    teams = {0: "agent", 1: "agent"}
    actions = ("red", "blue")

    def reset(self, game):
        self.cues, self.steps = {agent: self.actions[game.rng.integers(2)] for agent in self.teams}, 0
        return core.Step(self.cues, legal_actions=dict.fromkeys(self.teams, self.actions[:1]))

    def step(self, actions):
        self.steps += 1
        rewards = {agent: float(actions[agent] == cue) for agent, cue in self.cues.items()}
        is_over = self.steps == 2
        return core.Step(dict.fromkeys(self.teams, "dark"), rewards if is_over else None, terminated=is_over)


class Aim(core.Simulator):
    """Continuous: the first number should match the state, and the second is best at its upper bound."""

    actions = core.Box([10, -np.inf], [20, 1])

    def reset(self, game):
        self.mark = game.rng.uniform(12, 18)
        return core.Step({0: np.array([self.mark, 0.0])})

    def step(self, actions):
        miss = abs(actions[0][0] - self.mark) + 1 - actions[0][1]
        return core.Step({0: np.zeros(2)}, {0: -miss}, terminated=True)


class Reach(Aim):
    actions = core.Box([10, -1], [20, 1])


class Unlike(core.Simulator):
    """Two teammates with other states and actions. Each is paid only if both name their own cue."""

    teams = {"eye": "agent", "ear": "agent"}

    def spaces_of(self, agent_id):
        if agent_id == "eye":
            return Spaces(DiscreteSpace(3), (0, 1, 2))
        return Spaces(SequenceSpace(ArraySpace((1,))), (0, 1))

    def reset(self, game):
        self.cues = {"eye": int(game.rng.integers(3)), "ear": int(game.rng.integers(2))}
        self.states = {"eye": self.cues["eye"], "ear": [[self.cues["ear"]]] * int(game.rng.integers(1, 3))}
        return core.Step(self.states, global_state=list(self.cues.values()))

    def step(self, actions):
        return core.Step(self.states, dict.fromkeys(self.teams, float(actions == self.cues)), terminated=True)
