import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from multiagentrl.agents.deep.curiosity import novelty
from multiagentrl.agents.deep.heads import DiscreteHead, GaussianHead
from multiagentrl.agents.deep.inputs import History, InputEncoder
from multiagentrl.agents.deep.networks import MLP
from multiagentrl.agents.deep.optimiser import Optimiser
from multiagentrl.agents.deep.policy import NeuralPolicy
from multiagentrl.agents.deep.qmix import Mixer
from multiagentrl.agents.deep.replay import ReplayBuffer, Steps, n_step
from multiagentrl.agents.deep.rollout import Rollout
from multiagentrl.agents.deep.sac import SAC
from multiagentrl.agents.deep.scaling import InputNormaliser, Normaliser
from multiagentrl.agents.deep.states import StateEncoder
from multiagentrl.common.terms import Box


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
    ends = endings == "terminated", endings == "truncated"
    rollout = Rollout(seats, steps, *[None] * 4, rewards, None, *ends, np.ones(len(rows)), None, None, None)
    values = np.full(len(rows), 2.0)
    assert rollout.advantages(values, values, 0.5, 0.5).tolist() == expected.tolist()
    assert [own.tolist() for own in rollout.sequences(2)] == [[0, 2], [1, 4], [3], [5], [6], [7]]


def test_a_longer_step_discounts_both_the_next_value_and_the_later_errors_more():
    no, rewards, durations = np.zeros(2, bool), np.array([0.0, 8.0]), np.array([2.0, 1.0])
    rollout = Rollout(np.zeros(2), np.arange(2), *[None] * 4, rewards, None, no, no, durations, *[None] * 3)
    assert rollout.advantages(np.zeros(2), np.full(2, 16.0), 0.5, 0.5).tolist() == [4 + 16 / 8, 16]


ENDINGS = st.sampled_from(["", "", "", "terminated", "truncated", "given up"])
EVENTS = st.tuples(st.integers(0, 2), ENDINGS, st.sampled_from([True, True, False]))  # ..., whether greedy


@given(st.lists(EVENTS, min_size=1, max_size=25), st.integers(1, 12), st.integers(1, 4))
def test_returns_follow_greedy_actions_within_one_trajectory_even_after_the_ring_wraps(events, capacity, n):
    buffer = ReplayBuffer(capacity, 3)
    for number, (stream, ending, was_best) in enumerate(events):
        state, flag = np.full((1, 1, 1), number), np.ones((1, 1), bool)
        goes_on, explored = flag & (ending != "terminated"), np.array([not was_best])
        steps = Steps(
            state,
            state[0],
            flag,
            np.array([number + 1.0]),
            state,
            flag[None],
            goes_on,
            np.full(1, 2),
            explored,
        )
        buffer.add(np.array([stream]), steps, np.array([ending.startswith("t")]), np.zeros(1, int))
        if ending == "given up":
            buffer.cut(np.array([stream]))

    kept, indices = buffer.steps, np.arange(len(buffer))
    joined = n_step(kept, buffer.successors, indices, n, 0.5)
    assert sorted(kept.states[indices].ravel()) == list(range(len(events)))[-capacity:]
    for row, first in enumerate(kept.states[indices].ravel()):
        path = [first]
        for number in range(first + 1, len(events)):
            if events[number][0] == events[first][0]:
                if len(path) == n or events[path[-1]][1] or not events[number][2]:
                    break
                path.append(number)
        assert joined.rewards[row] == sum(0.25**age * (number + 1) for age, number in enumerate(path))
        assert (kept.next_states[joined.last[row]].item(), joined.lengths[row]) == (path[-1], len(path))
        assert joined.discounts[row] == (0 if events[path[-1]][1] == "terminated" else 0.25 ** len(path))


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 4)), min_size=1, max_size=8), st.integers(1, 30))
def test_twins_are_the_same_step_on_the_same_world_and_each_step_is_one_twin(games, capacity):
    buffer, flag, one = ReplayBuffer(capacity, 1), np.ones((1, 1), bool), np.zeros(1, int)
    for world, length in games:
        for step in range(length):
            state = np.array([[[world, step]]])
            steps = Steps(state, state[0], flag, one, state, flag[None], flag, one, one)
            buffer.add(one, steps, np.array([step == length - 1]), one + world)
    buffer.find_twins()
    states, twins = buffer.steps.states[: len(buffer), 0].tolist(), buffer.twins[: len(buffer)].tolist()
    assert sorted(twins) == list(range(len(buffer)))
    for own, twin in enumerate(twins):
        assert (states[twin], twin == own) == (states[own], states.count(states[own]) == 1)


@given(st.integers(1, 9), st.integers(0, 99), st.floats(0, 30))
def test_the_loss_of_twins_is_positive_whatever_luck_they_share_and_however_many_critics(rows, seed, luck):
    errors, td_loss = noise(rows, 1, seed=seed) + luck, SAC(games_per_world=2).td_loss
    assert 0 < float(td_loss(errors)) == pytest.approx(float(td_loss(errors.repeat(1, 2))), rel=1e-4)


def test_without_preconditioning_the_optimiser_steps_as_pytorchs_adam_does():
    ours = MLP([3, 8, 2], "tanh")
    theirs, rows, targets = copy.deepcopy(ours), noise(16, 3), noise(16, 2, seed=1)
    flat, usual = (
        Optimiser([*ours.parameters()], 0.5, False),
        torch.optim.Adam(theirs.parameters(), 0.01, eps=1e-5),
    )
    for _ in range(20):
        (ours(rows) - targets).square().mean().backward()
        flat.step(0.01)
        usual.zero_grad()
        (theirs(rows) - targets).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        usual.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=0)


def test_preconditioning_fits_correlated_inputs_that_hold_adam_back():
    rows = noise(64, 1) + 0.03 * noise(64, 6, seed=1)
    targets = (rows[:, :3] - rows[:, 3:]) * 3

    def error(precondition):
        network = MLP([6, 3], "relu")
        optimiser = Optimiser([*network.parameters()], 10, precondition)
        for step in range(300):
            (loss := (network(rows) - targets).square().mean()).backward()
            optimiser.step(0.05 * (1 - step / 300))
        return loss.item()

    assert error(True) < error(False) / 10


def test_a_sudden_gradient_after_a_calm_takes_no_huge_step_when_the_basis_changes():
    weights = torch.nn.Parameter(torch.zeros(16, 16))
    optimiser = Optimiser([weights], 10, True)
    for step in range(70):
        weights.grad[0, 0] = float(step == 62)
        optimiser.step(0.01)
    assert 0.01 < weights.abs().max() < 0.3


def scaled_after(batches, pace=1.0):
    normaliser = Normaliser(batches[0].shape[1])
    for rows in batches:
        normaliser.update(rows.numpy(), pace)
    return normaliser


def test_the_normaliser_scales_numbers_and_leaves_flags_alone():
    rows = torch.cat([noise(50, 1) * 30 + 500, noise(50, 1, seed=1) > 1, torch.full((50, 1), 7)], 1)
    first = (rows[:, 0] - rows[:, 0].mean()) / rows[:, 0].std(correction=0)
    torch.testing.assert_close(
        scaled_after([rows])(rows), torch.stack([first, rows[:, 1], torch.zeros(50)], 1)
    )


def test_the_normaliser_forgets_the_first_states_unless_learning_has_stopped():
    batches = [10 * noise(200, 1) + 30, *(noise(200, 1, seed=seed) for seed in range(49))]
    assert scaled_after(batches).scale.item() == pytest.approx(1, abs=0.05)
    assert scaled_after(batches, pace=0).scale.item() == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("wild", [1e9, -9999.0, 0.0, np.inf])
def test_an_outlier_leaves_no_trace_in_the_scaling_even_in_the_first_batch(wild):
    rows = noise(200, 2) + 5000
    spoiled = rows.index_put((torch.tensor([3, 4]), torch.tensor([1, 1])), torch.tensor(wild))
    torch.testing.assert_close(scaled_after([spoiled])(rows), scaled_after([rows])(rows), atol=0.2, rtol=0)


def test_a_state_is_the_more_novel_the_fewer_like_it_were_seen():
    flags = torch.eye(4)
    bonuses = novelty(flags, flags.repeat_interleave(torch.tensor([200, 50, 6, 0]), 0))
    assert (bonuses.diff() > 0).all()
    assert bonuses.mean().item() == pytest.approx(0, abs=1e-5)


def test_exploring_playing_and_the_loss_share_one_distribution_over_legal_actions():
    logits, mask = np.log(np.float32([[1, 90, 3]] * 4000)), np.array([[True, False, True]] * 4000)
    head, rng, expected = DiscreteHead(3, deterministic=False), np.random.default_rng(0), [0.25, 0, 0.75]
    for choices in (head.explore(logits, mask, rng), head.play(logits, mask, lambda: rng.random(4000))):
        assert np.bincount(choices) / 4000 == pytest.approx(expected, abs=0.02)
    assert head.probabilities(logits, mask)[0] == pytest.approx(expected)
    assert head.distribution(torch.tensor(logits), torch.tensor(mask)).probs[0] == pytest.approx(expected)


def test_continuous_exploring_follows_the_distribution_in_the_loss():
    head, outputs = GaussianHead(Box([0, 0], 1)), np.float32([[1, -2, 0, -1]] * 4000)
    choices = head.explore(outputs, None, np.random.default_rng(0))
    distribution = head.distribution(torch.tensor(outputs), None)
    assert choices.mean(0) == pytest.approx(distribution.mean[0].numpy(), abs=0.05)
    assert choices.std(0) == pytest.approx(distribution.stddev[0].numpy(), rel=0.05)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_acting_in_numpy_gives_the_outputs_that_a_loss_gets(activation):
    states = StateEncoder({"kind": "array", "shape": [3]}, 1)
    states.fit(rows := 30 * noise(20, 3).numpy())
    normaliser, network = InputNormaliser(3, (), 1.0, 1), MLP([3, 8, 8, 2], activation)
    policy = NeuralPolicy(InputEncoder(states, [0], False, 1, 2, 0, 0), normaliser, network, None)
    policy.update_scaling(rows, 1.0)
    torch.testing.assert_close(torch.from_numpy(policy.outputs(rows)), network(policy.states(rows)))


def test_the_teams_value_never_falls_as_an_agents_rises():
    values = noise(300, 1).requires_grad_()
    Mixer(3, 4, 8)(values, noise(100, 4, seed=1)).sum().backward()
    assert (values.grad > 0).all()


def test_discrete_parts_and_words_become_flags_and_a_test_game_adds_no_word():
    cell = {"kind": "tuple", "parts": [{"kind": "discrete", "start": -1, "count": 3}, {"kind": "unknown"}]}
    encode = StateEncoder({"kind": "dict", "parts": {"cell": cell}}, vocabulary=2)
    encode.fit(np.array([{"word": "first", "cell": (0, 0)}]))

    def row(word, is_learning):
        encode.takes_new_words = is_learning
        return encode(np.array([{"word": word, "cell": (1, 0.5)}]))[0].tolist()

    assert row("new", False) == [0, 0, 1, 0.5, 0, 0]
    assert row("old", True) == row("old", False) == [0, 0, 1, 0.5, 1, 0]


def test_a_history_holds_the_latest_steps_of_one_game():
    states = StateEncoder({"kind": "array", "shape": [1]}, vocabulary=1)
    states.fit(np.zeros((1, 1)))
    history, seat = History(2, states, action_size=1, length=2), np.array([1])
    for step in (1, 2, 3):
        history.add_states(seat, np.array([[step]]), None)
        history.add_actions(seat, np.array([[-step]]))
    assert history.add_states(seat, np.array([[4]]), None)[0].tolist() == [[4, -3, 3, -2, 2]]
    history.reset(seat)
    assert history.add_states(seat, np.array([[5]]), None)[0].tolist() == [[5, 0, 0, 0, 0]]
