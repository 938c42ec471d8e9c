"""When updates run, what they report, how they explore, and what is left if they diverge."""

import csv

import numpy as np
import pytest
from safetensors.torch import load_file

import multiagentrl
from multiagentrl import core
from multiagentrl.agents.deep.dqn import DQN
from multiagentrl.agents.deep.mappo import MAPPO
from multiagentrl.agents.deep.ppo import PPO
from multiagentrl.agents.deep.qmix import QMIX
from tests.agents.deep.games import QUICK_SAC, Reach, Recall, cue_game, quick, score
from tests.agents.deep.test_saving import StopAfterOneBlock, products


@pytest.mark.parametrize("learner", [PPO, MAPPO, DQN, QMIX])
def test_learn_only_stores_and_it_makes_no_difference_whether_the_update_runs_after_the_reply(run, learner):
    class Prompt(learner):
        def learn(self, transitions):
            self.catch_up()
            before = len(gradients)
            super().learn(transitions)
            assert len(gradients) == before

        def act(self, decisions, explore):
            actions = super().act(decisions, explore)
            self.catch_up()
            return actions

        def loss(self, batch):
            gradients.append(1)
            return super().loss(batch)

    gradients, options = [], quick(learner.__name__.lower())[1]
    prompt, late = (run(Recall, (own, options), learn_games=150, test_games=2) for own in (Prompt, learner))
    assert gradients
    assert products(prompt) == products(late)


def test_ppo_logs_what_people_diagnose_with_and_short_games_do_not_swell_the_file(run):
    result = run(cue_game(), quick("ppo", rollout=16, epochs=1), learn_games=8000, test_games=0)
    with (result.folder / "figures.csv").open() as file:
        rows = list(csv.DictReader(file))
    names = "explained_variance", "kl", "clipped_share"
    explained, kl, clipped = (
        [float(row["value"]) for row in rows if row["figure"] == name] for name in names
    )
    assert 100 < len(kl) < 400
    assert max(explained) <= 1
    assert 0 <= min(clipped) < max(clipped) <= 1
    assert max(kl[:50]) > 10 * max(kl[-5:]) >= 0  # as the rate falls


def test_the_rate_slows_when_a_narrow_gaussian_would_move_too_far(run):
    def late_kl(max_kl):
        agent = quick("ppo", spread=0.02, rate_falls=False, rollout=32, entropy_weight=0, max_kl=max_kl)
        with (run(Reach, agent, learn_games=1600, test_games=0).folder / "figures.csv").open() as file:
            return np.median(
                [float(row["value"]) for row in csv.DictReader(file) if row["figure"] == "kl"][-20:]
            )

    assert late_kl(0.02) < 0.04 < 0.1 < late_kl(None)


@pytest.mark.parametrize("name", ["ppo", "dqn", "sac"])
def test_curiosity_finds_a_reward_that_random_actions_do_not(run, name):
    class Upstream(core.Simulator):
        """A current carries the swimmer back, and only the source pays."""

        actions = core.Box([-1], [1]) if name == "sac" else (-1, 1)

        def reset(self, game):
            self.place = self.steps = 0
            return core.Step({0: [0.0, 1.0]})

        def step(self, actions):
            self.place, self.steps = max(0, self.place + float(np.sum(actions[0])) - 0.4), self.steps + 1
            is_there = self.place > 9
            return core.Step({0: [self.place, 1.0]}, {0: float(is_there)}, None, is_there, self.steps == 30)

    _, options = QUICK_SAC if name == "sac" else quick(name)
    options = options | {"discount": 0.9} | ({} if name == "ppo" else {"update_every": 16})
    assert score(run(Upstream, (name, options), learn_steps=4000, test_games=1, parallel=4)) == 1


def test_with_no_reward_a_policy_keeps_its_choices_open(run):
    class Maze(core.Simulator):
        actions = (0, 1, 2, 3)

        def reset(self, game):
            self.rng = game.rng
            return self.step(None)

        def step(self, actions):
            is_over = actions is not None and self.rng.random() < 0.05
            return core.Step({0: np.eye(9)[self.rng.integers(9)]}, terminated=is_over)

    policy = multiagentrl.load_policy(run(Maze, "ppo", learn_steps=12_000, test_games=0).folder)
    shares = np.array([list(policy.act_with_probabilities(state)[1].values()) for state in np.eye(9)])
    assert -(shares * np.log(shares)).sum(axis=1).mean() > 0.7  # of 1.39


@pytest.mark.parametrize("learner", [PPO, DQN])
def test_after_a_divergence_resume_goes_on_from_sound_weights(run, tmp_path, learner):
    class Fragile(learner):
        def loss(self, batch):
            if is_broken and self.progress > 0.5:
                next(self.policy.network.parameters()).data.fill_(float("inf"))
            return super().loss(batch)

    is_broken, game, folder = True, cue_game(), tmp_path / "broken"
    agent = Fragile, quick(learner.__name__.lower())[1]
    with pytest.raises(core.MultiagentError, match="stopped"):
        run(game, agent, out=folder, learn_games=1000, test_games=12, watcher=StopAfterOneBlock())
    with pytest.raises(core.MultiagentError, match="has diverged"):
        multiagentrl.resume(folder, game, [Fragile])
    assert all(own.isfinite().all() for own in load_file(folder / "policies/agent.safetensors").values())
    is_broken = False
    assert score(multiagentrl.resume(folder, game, [Fragile])) == 1
