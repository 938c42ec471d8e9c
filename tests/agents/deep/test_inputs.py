"""Pictures, lists, sentences and memory."""

import numpy as np
import pytest
import torch
from torch import nn

from multiagentrl import core
from multiagentrl.agents.deep.dqn import DQN
from multiagentrl.agents.deep.ppo import PPO
from multiagentrl.agents.deep.qmix import QMIX
from multiagentrl.agents.deep.states import Part, StateEncoder
from multiagentrl.common.spaces import ArraySpace, DictSpace, DiscreteSpace, SequenceSpace
from multiagentrl.storage.learner_migrations import upgrade_learner
from tests.agents.deep.games import LEARNERS, Recall, cue_game, picture, quick, score
from tests.agents.deep.test_policy import kept

CROWD = DictSpace({"near": SequenceSpace(DiscreteSpace(4)), "at": ArraySpace((2,))})


def crowd(cue):
    """The list is empty, or holds the cue among others."""
    return {"near": [[], [3, 1, 3], [2, 3]][cue], "at": np.zeros(2)}


GAMES = {
    "picture": cue_game(picture),
    "list": cue_game(crowd, state_space=CROWD),
    "sentence": cue_game(lambda cue: ["red on blue", "blue on red", "go on, red"][cue]),
}


@pytest.mark.parametrize("game", GAMES)
@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_it_learns_from_pictures_lists_and_sentences_and_its_policy_loads(run, name, game):
    pace = {"updates": 12, "final_epsilon": 0.5} if name == "dqn" else {}
    learned = run(GAMES[game], quick(name, rate=0.005, **pace), learn_games=640, test_games=12)
    assert (
        score(learned) == score(run(GAMES[game], policies=learned.folder, learn_games=0, test_games=12)) == 1
    )


def test_the_order_of_a_lists_items_and_the_lists_beside_it_change_nothing(run):
    agent_class, agents = kept(PPO)
    run(GAMES["list"], (agent_class, quick("ppo")[1]), learn_games=130, test_games=0)
    policy = agents[0].policy

    def outputs(*lists):
        states, seats = np.array([{"near": own, "at": np.zeros(2)} for own in lists]), np.arange(len(lists))
        return policy.outputs(policy.observe(states, seats, seats))[0]

    assert outputs([1, 2, 3]) == pytest.approx(outputs([3, 1, 2], [0] * 9), abs=1e-5)
    assert outputs([1, 2, 3]) != pytest.approx(outputs([1, 2]), abs=1e-5)


def test_a_buffer_holds_each_picture_once_in_bytes_and_by_default_fits_them(run):
    class Film(core.Simulator):
        actions = (0, 1)

        def reset(self, game):
            self.steps = 0
            return core.Step({0: np.zeros((210, 160, 3), np.uint8)})

        def step(self, actions):
            self.steps += 1
            return core.Step({0: np.full((210, 160, 3), self.steps, np.uint8)}, terminated=self.steps == 9)

    agent_class, agents = kept(DQN)
    run(Film, (agent_class, {"history": 3}), learn_games=1, test_games=0)
    [stack] = agents[0].get_checkpoint()["replay"]["stacks"]
    assert (stack.shape, stack.dtype, stack[:, 0, 0, 0].tolist()) == ((10, 3, 70, 80), np.uint8, [*range(10)])
    assert 2**28 < len(agents[0]._buffer.successors) * stack[0].nbytes < 2**29


def test_a_users_encoder_gets_the_states_parts_with_their_shapes(run):
    told, given = [], []

    class Reader(nn.Module):
        def forward(self, parts):
            given.append({name: tuple(part.shape[1:]) for name, part in parts.items()})
            return parts["board"].flatten(1)

    class Own(PPO):
        def make_encoder(self, shapes):
            told.append(shapes)
            return Reader()

    game = cue_game(lambda cue: {"board": np.eye(3)[[cue, 0]], "eyes": (picture(0), 7)})
    assert score(run(game, (Own, quick("ppo")[1]), learn_games=520, test_games=12)) == 1
    assert told[0] == given[-1] == {"board": (2, 3), "eyes.0": (3, 20, 60), "eyes.1": (1,)}


@pytest.mark.parametrize(("pictures", "described"), [(True, "a 3 x 20 x 60 picture"), (False, "7200 inputs")])
def test_a_users_network_does_not_change_how_a_state_is_read(run, pictures, described):
    class Own(PPO):
        def make_network(self, inputs, outputs):
            return nn.Linear(inputs, outputs)

    def description(learner):
        agent_class, agents = kept(learner)
        run(GAMES["picture"], (agent_class, {"pictures": pictures}), learn_games=2, test_games=0)
        return agents[0].settled()["state"]

    assert described in description(Own) == description(PPO)


def test_a_declared_space_settles_the_description_whatever_form_the_first_state_has():
    def parts(state):
        encoder = StateEncoder({"kind": "array", "shape": [20, 20], "dtype": "uint8"}, 1)
        encoder.fit(np.fromiter([state], object))
        return encoder.parts

    assert (
        parts(np.zeros((20, 20))) == parts([[0] * 20] * 20) == [Part("state", "picture", (1, 20, 20), True)]
    )


@pytest.mark.parametrize(
    ("game", "words"),
    [
        (cue_game(lambda cue: picture(0)[:, cue:]), "takes pictures of shape"),
        (cue_game(lambda cue: [0] * 5000, state_space=SequenceSpace(ArraySpace(()))), "up to 4,096 items"),
        (
            cue_game(lambda cue: [[0] * (cue + 1)], state_space=SequenceSpace(ArraySpace((1,)))),
            "list items of",
        ),
        (cue_game(lambda cue: [0] * (cue + 2)), "declare a sequence"),
    ],
)
def test_a_part_that_does_not_fit_is_named(run, game, words):
    with pytest.raises(core.UsageError, match=words):
        run(game, "ppo", learn_games=20, parallel=1)


def test_each_space_of_a_one_of_has_columns_of_its_own():
    parts = [{"kind": "discrete", "start": 0, "count": 2}, {"kind": "array", "shape": [1]}]
    encode, states = (
        StateEncoder({"kind": "one_of", "parts": parts}, 1),
        np.fromiter([(0, 1), (1, [7])], object),
    )
    encode.fit(states)
    assert encode(states).tolist() == [[1, 0, 0, 1, 0], [0, 1, 0, 0, 7]]


@pytest.mark.parametrize(("size", "row"), [(3, [0, 1, 0]), (4, [0, 1, 0, 0]), (6, [1, 0, 1, 0, 0, 0])])
def test_a_format_1_policy_keeps_its_own_space_its_teams_space_or_none(size, row):
    declared = {"kind": "discrete", "start": 0, "count": 3}
    old = {"state_size": size, "words": [], "agent_ids": [0], "safetensors": b""}
    encode = StateEncoder.load(upgrade_learner(1, "ppo:vocabulary=5", old, False)[1], declared)
    assert encode(np.array([1], object)).tolist() == [row]


@pytest.mark.parametrize("name", LEARNERS)
def test_a_recurrent_team_learns_to_recall_a_cue(run, name):
    agent = quick(
        name, recurrent=True, vocabulary=3, rate=0.005, **({} if "ppo" in name else {"final_epsilon": 0.5})
    )
    assert score(run(Recall, agent, learn_games=400, test_games=20)) == 1


class Relay(core.Simulator):
    """One is born at each step and lives for three, in places that are used again. A time limit ends it."""

    teams, actions, max_agents = {}, (0, 1), 4

    def team_of(self, agent_id):
        return "agent"

    def reset(self, game):
        self.rng, self.now = game.rng, 0
        return core.Step(self.states())

    def states(self):
        return {
            born: [self.now - born, self.rng.normal()] for born in range(max(0, self.now - 3), self.now + 1)
        }

    def step(self, actions):
        self.now += 1
        states = self.states()
        if self.now == 8:
            return core.Step({born: states[born] for born in actions}, truncated=True)
        return core.Step(states, terminated=[self.now - 3] * (self.now >= 3))


@pytest.mark.parametrize("learner", [PPO, DQN, QMIX])
def test_learning_works_out_the_memory_that_each_life_had_when_it_acted(run, learner):
    """The weights never change, so unrolling must give what acting step by step gave."""
    acted, learned, newborn = [], [], []

    class Still(learner):
        def perceive(self, decisions):
            rows = super().perceive(decisions)
            acted.append(torch.from_numpy(self.policy.outputs(rows)))
            newborn.extend(rows[decisions.steps == 0, :128].any(axis=1))
            return rows

        def loss(self, batch):
            if learner is PPO:
                learned.append(self.policy.network(batch.states).detach())
            else:
                learned.append(self.online.q(batch.states).detach()[batch.active])
                learned.append(self.online.q(batch.next_states).detach()[batch.next_active])
            return 0 * super().loss(batch)

    pace = (
        {"rollout": 17, "epochs": 1} if learner is PPO else {"warm_up": 20, "updates": 1, "update_every": 20}
    )
    options = {
        "recurrent": True,
        "normalise": False,
        "unroll": 2 if learner is DQN else 5,
        "batch": 12,
    } | pace
    run(Relay, (Still, options), learn_games=6, test_games=0, parallel=2)
    gaps = (torch.cat(learned)[:, None] - torch.cat(acted)).abs().amax(2).amin(1)
    assert len(gaps) > 50
    assert gaps.max() < 1e-7
    assert not any(newborn)
