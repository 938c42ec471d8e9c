import json
import re
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from multiagentrl import load_policy
from multiagentrl.agents.deep.ppo import PPO
from multiagentrl.common.errors import MultiagentError, UsageError
from multiagentrl.common.settings import Settings
from multiagentrl.common.spaces import ArraySpace, SequenceSpace, Spaces
from multiagentrl.shipping import exporting
from multiagentrl.shipping.onnx import graph
from multiagentrl.shipping.saved_run import SavedRun
from tests.examples.test_clients import output
from tests.shipping.trained import NEURAL, SEED
from tests.shipping.worlds import MOVES, assert_same_action, numbers, world
from tests.storage.test_formats import FORMAT_1
from tests.storage.worlds import Records
from tests.support.processes import ROOT, cli, needs

BRIEF = {"learn_games": 2, "test_games": 0}


def export(folder, out, mask=None, **settings):
    return exporting.export(SavedRun(folder, Settings(None, **settings)), out, mask)


class Model:
    """Plays from the file alone, as docs/shipping.md says to."""

    def __init__(self, file):
        onnx.checker.check_model(file, full_check=True)
        model = onnx.load(file)
        assert not [
            node for node in model.graph.node if re.search("Random|Multinomial|Bernoulli", node.op_type)
        ]
        assert b".py" not in model.SerializeToString()  # no stack traces
        self.session = onnxruntime.InferenceSession(file)
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.about = {name: json.loads(value) for name, value in metadata.items()}
        actions, self.memories, self.rng = self.about["actions"], {}, np.random.default_rng(0)
        self.has_parts = "parts" in actions
        self.parts = actions["parts"] if self.has_parts else [actions]

    def row(self, state):
        values = []
        for field in self.about["state"]:
            value = state
            for key in field["name"].split(".") if field["name"] != "state" else ():
                value = value[int(key) if key.isdigit() else key]
            if field["kind"] == "word":
                value = field["words"].index(value) if value in field["words"] else -1
            assert field["offset"] == len(values)
            values += np.reshape(value, field["shape"]).ravel().tolist()
        return values

    def act(self, state, legal=None, agent_id=0):
        allowed = zip(self.parts, legal.parts if self.has_parts else [legal], strict=True)
        given = {
            "state": self.row(state),
            "legal_actions": [
                one in own for part, own in allowed if type(part) is list for one in part if own
            ],
            "agent": self.about["agents"].index(agent_id),
            "memory": self.memories.get(agent_id, 0),
            "random": self.rng.random(len(self.parts)),
        }
        inputs = {
            name: np.zeros((1, *own["shape"][1:]), own["type"]) for name, own in self.about["inputs"].items()
        }
        for name, array in inputs.items():
            array.flat = given[name]
        found = dict(zip(self.about["outputs"], self.session.run(None, inputs), strict=True))
        self.memories[agent_id] = found.get("next_memory")
        self.assert_no_action_without_a_finite_state(inputs)
        row, action = iter(found["action"].ravel().tolist()), []
        for part in self.parts:
            action.append(part[int(next(row))] if type(part) is list else [next(row) for _ in part["low"]])
        return action if self.has_parts else action[0], found.get("probabilities", [None])[0]

    def assert_no_action_without_a_finite_state(self, inputs):
        inputs["state"].flat[-1] = self.rng.choice([np.nan, np.inf, -np.inf])
        found = dict(zip(self.about["outputs"], self.session.run(None, inputs), strict=True))
        expected = [[-1] if type(part) is list else [np.nan] * len(part["low"]) for part in self.parts]
        np.testing.assert_array_equal(found["action"].ravel(), np.hstack(expected))
        np.testing.assert_array_equal(found.get("next_memory"), inputs.get("memory"))


def discrete(action):
    return [part for part in action if np.ndim(part) == 0]


SAMPLED = [kind for kind in NEURAL if "ppo" in kind and not re.search("continuous|pictures", kind)]


@pytest.mark.parametrize("kind", [kind for kind in NEURAL if kind not in SAMPLED])
def test_an_exported_policy_takes_the_actions_of_the_test_games(trained, tmp_path, kind):
    run = trained(kind)
    export(run.folder, tmp_path)
    model = Model(tmp_path / "agent.onnx")
    for game in run.games:
        model.memories.clear()
        for _, agent_id, state, legal, action in game:
            assert_same_action(model.act(state, legal, agent_id)[0], action)


@pytest.mark.parametrize("kind", SAMPLED)
def test_an_exported_policy_samples_with_the_probabilities_of_the_test_games(trained, tmp_path, kind):
    """Where the model's own draw differs from the policy's, so would a memory of it, and both start anew."""
    run, surplus, variance, remembered = trained(kind), 0, 0, 0
    export(run.folder, tmp_path)
    model, policy = Model(tmp_path / "agent.onnx"), load_policy(run.folder, seed=SEED)
    for _, agent_id, state, legal, _ in (decision for game in run.games for decision in game):
        remembered += agent_id in model.memories
        expected_action, expected = policy.act_with_probabilities(state, legal, agent_id)
        action, probabilities = model.act(state, legal, agent_id)
        np.testing.assert_allclose(probabilities, list(expected.values()), atol=1e-4)
        chance = expected[(0, action[0]) if model.has_parts else action]
        among = probabilities[: len(model.parts[0])]
        surplus += chance - (among**2).sum()
        variance += (among**3).sum() - (among**2).sum() ** 2
        assert chance > 0
        if discrete(action) != discrete(expected_action):
            policy.reset(agent_id)
            del model.memories[agent_id]
    assert abs(surplus) < 6 * variance**0.5
    assert remembered > 50


def test_a_model_without_masks_or_memory_takes_only_states_in_any_number(run, tmp_path):
    folder = run("gym:CartPole-v1", "ppo", **BRIEF).folder
    done = cli("export", folder, "--out", tmp_path / "new", "--agent", "ppo:deterministic=true")
    assert "agent.onnx" in done.stdout
    states = (np.random.default_rng(0).normal(size=(50, 4)) * [1, 1, 1, 1e4]).astype(np.float32)
    [actions] = onnxruntime.InferenceSession(tmp_path / "new/agent.onnx").run(["action"], {"state": states})
    assert actions.tolist() == list(map(load_policy(folder, agents="ppo:deterministic=true").act, states))
    export(folder, tmp_path, mask=True)
    assert list(Model(tmp_path / "agent.onnx").about["inputs"]) == ["state", "legal_actions", "random"]


@pytest.mark.parametrize(
    "name", ["dqn-gym", "ppo-continuous", "ppo-history", "ppo-multi-discrete", "ppo-unshared"]
)
def test_a_policy_of_the_released_version_is_exported(tmp_path, name):
    export(folder := FORMAT_1 / "policies" / name, tmp_path, mask=False)
    [file] = tmp_path.iterdir()
    model, policy = Model(file), load_policy(folder)
    for agent_id in model.about["agents"]:
        for sign in (0, 3, 1, 2, 2):
            assert_same_action(model.act(sign, None, agent_id)[0], policy.act(sign, None, agent_id))


def test_records_are_a_row_of_their_fields(run, tmp_path):
    folder = run(Records, "dqn", **BRIEF).folder
    export(folder, tmp_path)
    model, policy = Model(tmp_path / "agent.onnx"), load_policy(folder)
    assert [field["name"] for field in model.about["state"]] == ["odd", "high"]
    states = [{"odd": odd, "high": high} for odd in range(-3, 4) for high in range(-3, 4)]
    assert [model.act(state)[0] for state in states] == list(map(policy.act, states))


def test_each_group_of_each_neural_team_gets_a_file_and_other_teams_are_named(run, tmp_path):
    def spaces_of(self, agent_id):
        return Spaces(ArraySpace((3,)), [*MOVES, *["fly"] * (agent_id % 2)])

    simulator = world(teams={0: "a/b", 1: "a/b", 2: "other"}, spaces_of=spaces_of)
    lines = export(run(simulator, {"a/b": "dqn", "other": "linear-q"}, **BRIEF).folder, tmp_path / "out")
    assert [len(Model(file).about["actions"]) for file in sorted((tmp_path / "out").iterdir())] == [5, 4]
    assert "team other is played by linear-q" in lines[-1]


class Layered(PPO):
    def make_network(self, inputs, outputs):
        return torch.nn.Sequential(torch.nn.Linear(inputs, 5), torch.nn.GELU(), torch.nn.Linear(5, outputs))


class _Branches(torch.nn.Linear):
    def forward(self, rows):
        return super().forward(rows if rows[0, 0] > 0 else -rows)


class Branching(PPO):
    def make_network(self, inputs, outputs):
        return _Branches(inputs, outputs)


class Wilful(PPO):
    def act(self, decisions, explore):
        return super().act(decisions, explore)


def test_a_network_of_ones_own_is_exported(run, tmp_path):
    folder = run(world(), Layered, **BRIEF).folder
    export(folder, tmp_path)
    state = np.array([1, -2, 3], np.float32)
    expected = load_policy(folder).act_with_probabilities(state)[1]
    assert Model(tmp_path / "agent.onnx").act(state, MOVES)[1] == pytest.approx(
        list(expected.values()), abs=1e-5
    )


def test_a_network_that_branches_on_its_values_is_not_written(run, tmp_path):
    with pytest.raises(UsageError, match="cannot write its network as ONNX"):
        export(run(world(), Branching, **BRIEF).folder, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("kind", "name", "fault", "difference"),
    [
        (
            "continuous ppo",
            "_inner_bounds",
            lambda head: (head.box.low - 1, head.box.high + 1),
            "its actions",
        ),
        ("ppo on pictures", "avg_pool2d", torch.nn.functional.max_pool2d, "its scores"),
        ("dqn", "_MASKED_LOGIT", 99.0, "which actions are legal"),
        ("ppo", "_HIGHEST_UNIFORM", 0.5, "its samples"),
    ],
)
def test_the_check_notices_a_fault_in_the_graph(
    trained, tmp_path, monkeypatch, kind, name, fault, difference
):
    monkeypatch.setattr(graph, name, fault)
    with pytest.raises(MultiagentError, match=difference):
        export(trained(kind).folder, tmp_path)


@pytest.mark.parametrize(
    ("agent", "shape", "reason"),
    [
        ("linear-q", {}, "linear-q, which has no neural network"),
        (Wilful, {}, "its own `act`"),
        ("ppo", {"show": lambda *_: {"order": "go north"}}, "state's order is free text"),
        (
            "ppo",
            {"show": lambda *how: [numbers(*how)], "state_space": SequenceSpace(ArraySpace((3,)))},
            "a list that varies in length",
        ),
    ],
)
def test_what_cannot_be_exported_is_refused_with_the_reason(run, tmp_path, agent, shape, reason):
    with pytest.raises(UsageError, match=reason):
        export(run(world(**shape), agent, **BRIEF).folder, tmp_path)


def test_the_node_example_plays_from_the_file_alone(run, tmp_path):
    folder = shutil.copytree(ROOT / "examples/onnx", tmp_path / "node")
    output(needs("npm"), "install", "--no-audit", "--no-fund", "--prefer-offline", cwd=folder)
    export(run(ROOT / "examples/nim.py", "ppo", learn_games=3000, test_games=0).folder, folder)
    wins = re.fullmatch(r"Won (\d+) of 200 games.\n", output(needs("node"), "nim.js", cwd=folder))
    assert int(wins[1]) > 150
