"""Clocks, global states, unlike and many teammates, and actions that are continuous or have parts."""

import csv

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from multiagentrl import core
from multiagentrl.agents.deep.heads import PartsHead, SquashedHead
from multiagentrl.common.spaces import ArraySpace, Spaces
from tests.agents.deep.games import LEARNERS, QUICK_SAC, Reach, Unlike, quick, score
from tests.support.processes import games


def last_value_loss(result):
    with (result.folder / "figures.csv").open() as file:
        return [float(row["value"]) for row in csv.DictReader(file) if row["figure"] == "value_loss"][-1]


@pytest.mark.parametrize("name", [*LEARNERS, "sac"])
def test_a_larger_prize_is_worth_less_after_a_long_wait(run, name):
    class Wait(core.Simulator):
        actions = core.Box([-1], [1]) if name == "sac" else (0, 1)

        def reset(self, game):
            self.waited = None
            return core.Step({0: [0, 0]}, time=0)

        def step(self, actions):
            if self.waited is not None:
                return core.Step({0: [0, 0]}, {0: 1 + self.waited}, terminated=True)
            self.waited = bool(np.all(actions[0] > 0))
            return core.Step({0: [1, self.waited]}, time=1 + 200 * self.waited)

    agent = QUICK_SAC if name == "sac" else quick(name)
    assert score(run(Wait, agent, learn_games=300, test_games=1)) == 1


def team_of(count, has_global_state=False):
    class Team(core.Simulator):
        """Each is paid for naming its cue, and all get a bonus that only the global state shows."""

        teams, actions = dict.fromkeys(range(count), "agent"), (0, 1)

        def reset(self, game):
            self.cues, self.bonus = game.rng.integers(2, size=count).tolist(), 3 * game.rng.normal()
            states = {agent: [cue, 1 - cue] for agent, cue in enumerate(self.cues)}
            return core.Step(states, global_state=[self.bonus, 0] if has_global_state else None)

        def step(self, actions):
            bonus = self.bonus * has_global_state
            paid = {agent: bonus + (actions[agent] == cue) for agent, cue in enumerate(self.cues)}
            return core.Step({}, paid, terminated=True)

    return Team


@pytest.mark.parametrize("name", ["mappo", "qmix"])
def test_only_learning_sees_the_global_state_and_it_goes_on_without_one(run, name):
    learned = run(team_of(2, has_global_state=True), quick(name), learn_games=1200, test_games=0)
    assert last_value_loss(learned) < 0.1  # without it, 0.97
    assert score(run(team_of(2), policies=learned.folder, learn_games=0, test_games=12)) == 1
    assert score(run(team_of(2), policies=learned.folder, learn_games=300, test_games=12)) == 1


@pytest.mark.parametrize("name", LEARNERS)
def test_a_shared_policy_plays_and_learns_on_with_more_or_fewer_agents(run, name):
    three = run(team_of(3), quick(name), learn_games=300, test_games=0).folder
    for count, more in ((2, 0), (5, 0), (5, 30)):
        assert score(run(team_of(count), policies=three, learn_games=more, test_games=9)) == 1


@pytest.mark.parametrize("name", ["ppo", "mappo"])
def test_a_large_team_learns_with_networks_that_do_not_grow(run, name):
    def shapes(result):
        return {
            name: own.shape for name, own in load_file(result.folder / "policies/agent.safetensors").items()
        }

    large, larger = (run(team_of(count), quick(name), learn_steps=800, test_games=1) for count in (40, 200))
    assert score(large) == 1
    assert shapes(large) == shapes(larger)


@pytest.mark.parametrize("name", LEARNERS)
def test_unlike_teammates_learn_together(run, name):
    learned = run(
        Unlike,
        quick(name, **({} if "ppo" in name else {"final_epsilon": 0.5})),
        learn_games=1000,
        test_games=20,
    )
    assert score(learned) == score(run(Unlike, policies=learned.folder, learn_games=0, test_games=20)) == 1


class Strangers(core.Simulator):
    """Their states differ in size. Each is paid the number that only the other sees, and for its action."""

    teams = {2: "agent", 3: "agent"}

    def spaces_of(self, agent_id):
        return Spaces(ArraySpace((agent_id,)), (0, 1))

    def reset(self, game):
        self.states = {size: game.rng.normal(size=size) for size in self.teams}
        return core.Step(self.states)

    def step(self, actions):
        paid = {agent: self.states[5 - agent][0] + actions[agent] / 1000 for agent in self.teams}
        return core.Step(self.states, paid, terminated=True)


@pytest.mark.parametrize("name", ["mappo", "qmix"])
def test_a_critic_or_mixer_sees_the_other_groups(run, name):
    assert last_value_loss(run(Strangers, quick(name), learn_games=800, test_games=0)) < 0.2


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_groups_do_not_draw_the_same_random_numbers(run, name):
    class Coins(Strangers):
        def step(self, actions):
            return core.Step(
                self.states, dict.fromkeys(self.teams, actions[2] == actions[3]), terminated=True
            )

    result = run(
        Coins, f"{name}{':explore_span=1,final_epsilon=1' * (name == 'dqn')}", learn_games=100, test_games=0
    )
    assert 0.3 < np.mean([float(row["return"]) for row in games(result.folder)]) < 0.7


def test_sac_learns_continuous_actions_and_its_policy_loads(run):
    learned = run(Reach, QUICK_SAC, learn_games=600, test_games=20)
    assert -0.6 < score(learned) == score(run(Reach, policies=learned.folder, learn_games=0, test_games=20))


def test_sac_takes_an_action_of_several_continuous_parts(run):
    class Split(Reach):
        actions = core.Parts(core.Box([10], [20]), core.Box([[-1, 0]], [[1, 3]]))

        def step(self, actions):
            [aim], [[push, _]] = actions[0]
            return super().step({0: [aim, push]})

    assert score(run(Split, QUICK_SAC, learn_games=600, test_games=20)) > -0.6


def test_a_squashed_samples_log_probability_is_that_of_pytorchs_own_transform():
    outputs, noise = torch.tensor([[0.3, -1.0, -0.5, 0.2]]), torch.tensor([[1.0, -0.5]])
    choices, log_prob = SquashedHead(core.Box([0, 0], 1)).sample(outputs, noise)
    normal = torch.distributions.Normal(outputs[:, :2], outputs[:, 2:].exp())
    squashed = torch.distributions.TransformedDistribution(normal, torch.distributions.TanhTransform())
    torch.testing.assert_close(log_prob, squashed.log_prob(choices).sum(1))


@pytest.mark.parametrize("agent", [quick("ppo", history=1), quick("mappo")])
def test_it_learns_discrete_and_continuous_parts_together_within_their_masks(run, agent):
    class Drive(core.Simulator):
        actions = core.Parts(["slow", "fast", "fly"], core.Box([10], [20]), [0, 1])

        def reset(self, game):
            self.cue = int(game.rng.integers(2))
            legal = core.Parts(["slow", "fast"], core.Box([10], [20]), [0, 1])
            return core.Step({0: [self.cue, 1 - self.cue]}, legal_actions={0: legal})

        def step(self, actions):
            speed, [steer], light = actions[0]
            right = (speed == ("slow", "fast")[self.cue], (steer > 15) == self.cue, light != self.cue)
            return core.Step({}, {0: sum(map(int, right))}, terminated=True)

    assert score(run(Drive, agent, learn_games=700, test_games=12)) == 3


def test_parts_are_drawn_independently_as_the_loss_takes_them_to_be():
    head, rng = PartsHead(core.Parts("ab", "xyz", "cd"), deterministic=False), np.random.default_rng(0)
    logits = np.log(np.float32([[1, 3, 1, 90, 1, 1, 1]] * 8000))
    mask = np.tile(np.arange(7) != 3, (8000, 1))
    assert head.probabilities(logits, mask)[0] == pytest.approx([0.25, 0.75, 0.5, 0, 0.5, 0.5, 0.5])
    for choices in (head.explore(logits, mask, rng), head.play(logits, mask, lambda: rng.random(8000))):
        rows, counts = np.unique(choices, axis=0, return_counts=True)
        distribution = head.distribution(torch.tensor(logits[:8]), torch.tensor(mask[:8]))
        assert counts / 8000 == pytest.approx(
            distribution.log_prob(torch.tensor(rows)).exp().numpy(), abs=0.02
        )


@pytest.mark.parametrize("late", [2, 3])
@pytest.mark.parametrize("name", ["mappo", "qmix"])
def test_a_group_that_first_plays_late_in_the_run_learns_too(run, name, late):
    class Latecomer(Strangers):
        def reset(self, game):
            absent = [late] * (game.phase == "learn" and game.number < 100)
            self.states = {size: np.zeros(size) for size in self.teams if size not in absent}
            return core.Step(self.states, absent=absent)

        def step(self, actions):
            return core.Step(self.states, actions, terminated=True)

    assert score(run(Latecomer, quick(name), learn_games=400, test_games=1)) == 1


def test_mappos_critic_sees_the_present_state_of_a_group_that_decides_later(run):
    result = run(Strangers, quick("mappo"), learn_games=800, test_games=0)
    with (result.folder / "figures.csv").open() as file:
        losses = {
            row["agent_id"]: row["value"] for row in csv.DictReader(file) if row["figure"] == "value_loss"
        }
    assert float(losses["2"]) < 0.2


@pytest.mark.parametrize("declared", [("worker", "queen"), ("queen", "worker")])
@pytest.mark.parametrize("name", ["mappo", "qmix"])
def test_a_team_learns_with_births_and_unlike_teammates(run, name, declared):
    class Hive(core.Simulator):
        """Workers are born and die at random. Each agent loses 1 for any action but 1."""

        teams, max_agents, birth_teams = dict.fromkeys(declared, "agent"), 5, ["agent"]

        def team_of(self, agent_id):
            return "agent"

        def spaces_of(self, agent_id):
            return Spaces(ArraySpace((2,)), (0, 1, 2) if agent_id == "queen" else (0, 1))

        def reset(self, game):
            self.now, self.rng = 0, game.rng
            return core.Step(dict.fromkeys(declared, (0, 1)))

        def step(self, actions):
            self.now += 1
            paid = {agent: -float(action != 1) for agent, action in actions.items()}
            if self.now == 6:
                return core.Step({}, paid, terminated=True)
            born = [self.now] * (len(actions) < 5 and self.rng.random() < 0.6)
            dying = [agent for agent in actions if agent != "queen" and self.rng.random() < 0.3]
            return core.Step(dict.fromkeys([*actions, *born], (self.now, 1)), paid, terminated=dying)

    assert score(run(Hive, quick(name), learn_games=120, test_games=4, parallel=4)) == 0
