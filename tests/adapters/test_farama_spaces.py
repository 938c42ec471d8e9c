import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from multiagentrl import core
from multiagentrl.adapters.farama.spaces import describe
from multiagentrl.common import spaces as ours
from tests.support.spies import ordinary_spy

TWO, UNIT = spaces.Discrete(2), spaces.Box(-1, 1, (2,))


class AnySpaces(gymnasium.Env):
    """Three steps of sampled observations. It keeps the actions that it is given."""

    def __init__(self, observed=TWO, acted=TWO, mask=None, taken=None):
        self.observation_space, self.action_space = observed, acted
        self.info, self.take = {} if mask is None else {"action_mask": mask}, taken or (lambda action: None)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.moves = 0
        return self.observation_space.sample(), self.info

    def step(self, action):
        assert self.action_space.contains(action), action
        self.take(action)
        self.moves += 1
        return self.observation_space.sample(), 1, self.moves == 3, False, self.info


gymnasium.register("AnySpaces-v0", AnySpaces)


def actions_taken(run, agent, **options):
    taken = []
    options["taken"] = lambda action: taken.append(action)
    run("gym:AnySpaces-v0", agent, options=options, learn_games=0, test_games=20)
    return taken[-60:]


@pytest.mark.parametrize(
    "space",
    [
        spaces.Dict(steer=UNIT, gear=spaces.Discrete(3, start=-1)),
        spaces.Tuple([UNIT, spaces.Box(0, 5, (2, 2), np.int16), spaces.Box(0, 1, ())]),
        spaces.MultiDiscrete([1000] * 40),
        spaces.MultiBinary([8, 8]),
        spaces.OneOf([UNIT, spaces.MultiDiscrete([3, 3])]),
        spaces.Text(6, charset="abc"),
    ],
    ids=str,
)
def test_every_action_space_of_a_fixed_size_is_played_with_many_different_actions(run, space):
    assert len(set(map(repr, actions_taken(run, "random", acted=space)))) > 20


def test_a_mask_for_each_part_holds_in_a_space_too_large_to_list(run):
    space = spaces.Dict(dials=spaces.MultiDiscrete([10] * 8), push=UNIT)
    mask = {"dials": (np.int8([0] * 8 + [1, 1]),) * 8, "push": None}
    taken = actions_taken(run, "random", acted=space, mask=mask)
    assert {dial for action in taken for dial in action["dials"]} == {8, 9}


@pytest.mark.parametrize("agent", ["random", "ppo", "q-learning"])
def test_a_flag_for_each_combination_ties_the_parts_together(run, agent):
    options = {"acted": spaces.MultiDiscrete([2, 3]), "mask": np.int8([0, 1, 0, 0, 0, 1])}
    assert set(map(tuple, actions_taken(run, agent, **options))) <= {(0, 1), (1, 2)}


@pytest.mark.parametrize(
    ("space", "said"),
    [
        (spaces.Sequence(TWO), "no fixed number of parts"),
        (spaces.Discrete(10**12), "limit of 65,536 values"),
        (spaces.MultiBinary(10_001), "1 to 10,000 parts"),
    ],
)
def test_actions_without_a_limit_are_refused(run, space, said):
    with pytest.raises(core.UsageError, match=said):
        actions_taken(run, "random", acted=space)


def fits(state, space):
    match space:
        case ours.DiscreteSpace(count, start):
            return start <= state < start + count
        case ours.ArraySpace(shape):
            return np.shape(state) == shape
        case ours.TextSpace():
            return isinstance(state, str)
        case ours.DictSpace(parts):
            return state.keys() == parts.keys() and all(fits(state[name], parts[name]) for name in parts)
        case ours.TupleSpace(parts):
            return len(state) == len(parts) and all(map(fits, state, parts))
        case ours.SequenceSpace(item):
            return all(fits(own, item) for own in state)
        case ours.OneOfSpace(parts):
            return fits(state[1], parts[state[0]])


OBSERVED = [
    spaces.Graph(UNIT, None),
    spaces.Graph(TWO, UNIT),
    spaces.Sequence(spaces.Dict(kind=TWO, place=UNIT)),
    spaces.Sequence(spaces.Dict(kind=TWO, place=UNIT), stack=True),
    spaces.Sequence(UNIT, stack=True),
    spaces.OneOf([TWO, UNIT]),
    spaces.Text(1, charset="abc"),
    spaces.Dict(roads=spaces.Graph(UNIT, TWO), phase=TWO),
]


@pytest.mark.parametrize("space", OBSERVED, ids=str)
def test_every_observation_arrives_in_the_form_that_was_declared(run, space):
    spy, seen = ordinary_spy()
    run("gym:AnySpaces-v0", spy, options={"observed": space}, learn_games=8, test_games=0)
    states = [row[place] for rows in seen.values() for row in rows for place in (0, 3)]
    assert len(states) == 48
    assert all(fits(state, describe(space)) for state in states)


@pytest.mark.parametrize("space", OBSERVED, ids=str)
def test_ppo_learns_from_every_observation_with_actions_of_mixed_parts(run, space):
    options = {"observed": space, "acted": spaces.Dict(steer=UNIT, brake=TWO)}
    result = run("gym:AnySpaces-v0", "ppo:rollout=16,epochs=1", options=options, learn_games=12, test_games=2)
    assert "policy_loss" in (result.folder / "figures.csv").read_text()
