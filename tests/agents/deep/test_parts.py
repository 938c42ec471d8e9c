import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Independent, Normal

from multiagentrl.agents.deep.distributions import Categorical, Gaussian, penalties
from multiagentrl.agents.deep.dqn import DQN
from multiagentrl.agents.deep.encoding import History, StateEncoder
from multiagentrl.agents.deep.networks import Normaliser, Perceptron
from multiagentrl.agents.deep.optimiser import Adam
from multiagentrl.agents.deep.passes import Passes, passes_of
from multiagentrl.agents.deep.ppo import PPO
from multiagentrl.agents.deep.qmix import QMIX, Mixer
from multiagentrl.agents.deep.replay import Replay, Steps
from multiagentrl.agents.deep.rollout import Rollout
from multiagentrl.common.terms import Box
from tests.agents.deep.games import Recall, quick


def noise(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, "f"))


def test_advantages_follow_each_agents_own_game():
    # Every state is worth 2, so an error is the reward less 1, or less 2 at a termination.
    rows = [  # seat, step, reward, ending, advantage
        (0, 0, 2, "", 1 + 0.25 * (4 + 0.25 * 8)),
        (1, 5, 3, "", 2 + 0.25 * 16),
        (0, 1, 5, "", 4 + 0.25 * 8),
        (0, 2, 10, "terminated", 8),
        (1, 6, 17, "truncated", 16),
        (1, 7, 33, "", 32),  # it came back, and then its adapter gave the game up
        (1, 0, 65, "", 64),
        (0, 0, 129, "", 128),
    ]
    seats, steps, rewards, endings, expected = map(np.array, zip(*rows, strict=True))
    rollout = Rollout(
        seats, steps, *[None] * 4, rewards, None, endings == "terminated", endings == "truncated"
    )
    values = np.full(len(rows), 2.0)
    assert rollout.advantages(values, values, 0.5, 0.5).tolist() == expected.tolist()


EVENTS = st.tuples(st.integers(0, 2), st.sampled_from(["", "", "", "terminated", "truncated", "given up"]))


@given(st.lists(EVENTS, min_size=1, max_size=25), st.integers(1, 12), st.integers(1, 4))
def test_returns_look_ahead_within_one_trajectory_even_after_the_ring_wraps(events, capacity, length):
    replay = Replay(capacity, 3)
    for number, (stream, ending) in enumerate(events):
        state, flag = np.full((1, 1, 1), number), np.ones((1, 1), bool)
        goes_on = flag & (ending != "terminated")
        steps = Steps(state, state[0], flag, np.array([number + 1.0]), state, flag[None], goes_on)
        replay.add(np.array([stream]), steps, np.array([ending.startswith("t")]))
        if ending == "given up":
            replay.cut(np.array([stream]))

    joined, discounts = replay.look_ahead(np.arange(len(replay)), length, 0.5)
    assert sorted(joined.states.ravel()) == list(range(len(events)))[-capacity:]
    for row, first in enumerate(joined.states.ravel()):
        path = []
        for number in range(first, len(events)):
            if (
                events[number][0] == events[first][0]
                and len(path) < length
                and not (path and events[path[-1]][1])
            ):
                path.append(number)
        assert joined.rewards[row] == sum(0.5**age * (number + 1) for age, number in enumerate(path))
        assert joined.next_states[row].item() == path[-1]
        assert discounts[row] == (0 if events[path[-1]][1] == "terminated" else 0.5 ** len(path))


def test_flat_adam_steps_as_pytorchs_own_does():
    ours = Perceptron([3, 8, 2], "tanh")
    theirs, rows, targets = copy.deepcopy(ours), noise(16, 3), noise(16, 2, seed=1)
    flat, usual = Adam(ours, max_norm=0.5), torch.optim.Adam(theirs.parameters(), 0.01, eps=1e-5)
    for _ in range(20):
        (ours(rows) - targets).square().mean().backward()
        flat.descend(0.01)
        usual.zero_grad()
        (theirs(rows) - targets).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        usual.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=0)


def test_the_normaliser_scales_by_all_it_has_seen_and_leaves_flags_alone():
    rows = torch.cat([noise(50, 1) * 30 + 500, noise(50, 1, seed=1) > 1, torch.full((50, 1), 7)], 1)
    normaliser = Normaliser(3)
    for piece in rows.split([1, 9, 40]):
        normaliser.show(piece)
    first = (rows[:, 0] - rows[:, 0].mean()) / rows[:, 0].std(correction=0)
    torch.testing.assert_close(normaliser(rows), torch.stack([first, rows[:, 1], torch.zeros(50)], 1))


def test_draws_follow_the_chances_of_legal_actions():
    logits, legal = np.log(np.float32([[1, 90, 3]] * 4000)), np.array([[True, False, True]] * 4000)
    drawn = Categorical().draw(logits, legal, np.random.default_rng(0))
    assert np.bincount(drawn) / 4000 == pytest.approx([0.25, 0, 0.75], abs=0.02)


@pytest.mark.parametrize("is_continuous", [False, True])
def test_log_chances_entropies_and_their_slopes_agree_with_pytorchs(is_continuous):
    outputs, penalty = noise(5, 4).requires_grad_(), penalties(np.array([[True, False, True, True]] * 5))
    if is_continuous:
        ours, drawn, constant = Gaussian(Box([0, 0], 1)), noise(5, 2, seed=1), np.log(2 * np.pi)
        usual = Independent(Normal(outputs[:, :2], outputs[:, 2:].exp()), 1)
    else:
        ours, drawn, constant = Categorical(), torch.tensor([0, 2, 3, 3, 0]), 0
        usual = torch.distributions.Categorical(logits=outputs + torch.from_numpy(penalty))
    given = outputs.numpy(force=True), penalty
    for (values, slopes), expected in (
        (ours.log_chance(*given, drawn.numpy()), usual.log_prob(drawn) + constant),
        (ours.entropy(*given), usual.entropy()),
    ):
        [expected_slopes] = torch.autograd.grad(expected.sum(), outputs, retain_graph=True)
        torch.testing.assert_close((torch.tensor(values), torch.tensor(slopes)), (expected, expected_slopes))


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("sizes", [[3, 2], [3, 8, 8, 1]])
def test_the_built_in_networks_shortcut_gives_what_pytorch_does(activation, sizes):
    network, normaliser = Perceptron(sizes, activation), Normaliser(5, limit=1.5)
    optimiser, rows, slopes = Adam(network, 0.5), noise(16, 5) * 3 + 1, noise(16, sizes[-1], seed=1).numpy()
    quick, usual = passes_of(network, normaliser, 2), Passes(network, normaliser, 2)
    assert type(quick) is not Passes
    normaliser.show(rows)  # both change in place, after the shortcut was made
    optimiser.weights.copy_(noise(len(optimiser.weights), seed=2))

    def results(passes):
        network.zero_grad(set_to_none=False)
        outputs, back = passes.there_and_back(rows)
        back(slopes)
        return passes.outputs(rows.numpy()), outputs, [own.grad.clone() for own in network.parameters()]

    torch.testing.assert_close(results(quick), results(usual), atol=1e-4, rtol=1e-4)


def test_ppo_follows_the_gradient_of_the_papers_loss(run):
    compared = []

    class Watched(PPO):
        def _update(self, steps):
            self.steps = steps
            super()._update(steps)

        def _descend(self):
            states, penalty, drawn, old, advantages, returns = map(torch.as_tensor, self.steps)
            chances = torch.distributions.Categorical(logits=self._actor(states) + penalty)
            ratios = (chances.log_prob(drawn) - old).exp()
            gains = torch.min(ratios * advantages, ratios.clamp(0.9, 1.1) * advantages)
            loss = 0.7 * (self._critic(states) - returns).square().mean() - gains.mean()
            parameters = list(self._networks.parameters())
            expected = torch.autograd.grad(loss - 0.3 * chances.entropy().mean(), parameters)
            compared.append(([own.grad.clone() for own in parameters], list(expected), ratios.max().item()))
            super()._descend()

    options = {"rollout": 64, "rate": 0.02, "clip": 0.1, "value_weight": 0.7, "entropy_weight": 0.3}
    run("gym:CartPole-v1", (Watched, options), learn_games=10, test_games=0, parallel=2)
    ours, expected, ratios = zip(*compared, strict=True)
    assert max(ratios) > 1.1
    torch.testing.assert_close(ours, expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("learner", [DQN, QMIX])
def test_q_learners_follow_the_gradient_of_the_double_q_error(run, learner):
    compared = []

    class Watched(learner):
        def _update(self, batch):
            self.latest = batch._make(map(torch.as_tensor, batch))
            return super()._update(batch)

        def value(self, networks, states, actions, acting):
            own, flags = networks["q"](states).gather(1, actions[:, None]), acting[:, None]
            return (networks["mixer"](own * flags, states * flags) if learner is QMIX else own)[:, 0]

        def _descend(self):
            b, parameters = self.latest, list(self._networks.parameters())
            best = (self._values(b.next_states) + b.next_penalties).argmax(1)
            targets = b.rewards + b.discounts * self.value(self._target, b.next_states, best, b.next_acting)
            loss = (self.value(self._networks, b.states, b.actions, b.acting) - targets).square().mean()
            compared.append(([own.grad.clone() for own in parameters], torch.autograd.grad(loss, parameters)))
            super()._descend()

    run(Recall, (Watched, quick("dqn", lookahead=1)[1]), learn_games=50, test_games=0)
    assert compared
    torch.testing.assert_close(*zip(*compared, strict=True), atol=1e-4, rtol=1e-3)


def test_the_teams_value_never_falls_as_an_agents_rises():
    values = noise(300, 1).requires_grad_()
    Mixer(3, 4, 8)(values, noise(300, 4, seed=1)).sum().backward()
    assert (values.grad > 0).all()


def test_discrete_parts_and_words_become_flags_and_a_test_game_adds_no_word():
    cell = {"kind": "tuple", "parts": [{"kind": "discrete", "start": -1, "count": 3}, None]}
    encode = StateEncoder({"kind": "dict", "parts": {"cell": cell}}, vocabulary=2)

    def row(word, is_learning):
        return encode(np.array([{"word": word, "cell": (1, 0.5)}]), is_learning)[0].tolist()

    assert row("new", False) == [0, 0, 1, 0.5, 0, 0]
    assert row("old", True) == row("old", False) == [0, 0, 1, 0.5, 1, 0]


def test_a_history_holds_the_latest_steps_of_one_game():
    history, seat = History(2, state_size=1, action_size=1, length=2), np.array([1])
    for step in (1, 2, 3):
        history.add_states(seat, np.array([[step]]))
        history.add_actions(seat, np.array([[-step]]))
    assert history.add_states(seat, np.array([[4]])).tolist() == [[4, -3, 3, -2, 2]]
    history.forget(seat)
    assert history.add_states(seat, np.array([[5]])).tolist() == [[5, 0, 0, 0, 0]]
