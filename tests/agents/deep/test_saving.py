import copy
import runpy

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import multiagentrl
from multiagentrl import core
from multiagentrl.agents.deep.dqn import DQN
from multiagentrl.agents.deep.mappo import MAPPO
from multiagentrl.agents.deep.ppo import PPO
from multiagentrl.agents.deep.qmix import QMIX
from tests.agents.deep.games import LEARNERS, Aim, Reach, Recall, Unlike, cue_game, picture, quick, score
from tests.support.corridor import Corridor
from tests.support.processes import ROOT, games_bytes


class StopAfterOneBlock(core.Watcher):
    def on_deal(self, deal):
        self.wants_to_stop = deal.phase == "learn"


def products(result):
    files = [result.folder / "figures.csv", *sorted(result.folder.glob("policies/*.safetensors"))]
    assert len(files) >= 2
    return games_bytes(result.folder), *(file.read_bytes() for file in files)


@pytest.mark.parametrize(
    ("simulator", "agent"),
    [
        (Corridor, quick("ppo", rollout=100, batch=10, precondition=True)),
        (Aim, quick("ppo", rollout=13, history=1)),
        (Corridor, quick("mappo", shared=False)),
        (Corridor, quick("dqn", replay=150, target_every=300)),
        (Recall, quick("qmix", history=2, update_every=50)),
        (Recall, quick("mappo", recurrent=True, rollout=100)),
        (Corridor, quick("dqn", recurrent=True, unroll=3, update_every=200, updates=2)),
        (Reach, ("sac", {"width": 16, "warm_up": 16, "updates": 1, "batch": 8})),
        (cue_game(picture), quick("ppo", rollout=50, epochs=1, history=1, precondition=True)),
        (Unlike, quick("qmix", warm_up=16, update_every=16, updates=1, recurrent=True)),
        (Unlike, quick("mappo", rollout=25)),
        (Corridor, quick("ppo", rollout=100, batch=30, overlap=True)),
        (Recall, quick("mappo", recurrent=True, rollout=50, batch=10, overlap=True)),
    ],
)
def test_a_resumed_run_ends_with_the_same_weights_as_an_unbroken_one(run, tmp_path, simulator, agent):
    settings = {"learn_games": 70, "test_games": 4, "parallel": 2}
    with pytest.raises(core.MultiagentError, match="stopped"):
        run(simulator, agent, out=tmp_path / "broken", watcher=StopAfterOneBlock(), **settings)
    resumed = multiagentrl.resume(tmp_path / "broken", simulator)
    assert products(resumed) == products(run(simulator, agent, **settings))


def test_a_socket_changes_nothing_but_the_seed_does(run):
    def learned(**settings):
        return products(run("gym:CartPole-v1", quick("ppo"), learn_steps=600, test_games=2, **settings))

    assert learned(in_process=False) == learned() != learned(seed=1)


@pytest.mark.parametrize("name", LEARNERS)
def test_a_loaded_policy_acts_the_same(run, name):
    game = cue_game(lambda cue: {"word": "abc"[cue // 2], "far": 1000 + cue % 2})
    learned = run(game, quick(name), learn_games=1000, test_games=20)
    assert (
        score(learned) == score(run(game, policies=learned.folder, learn_games=0, test_games=20, seed=5)) == 1
    )


class Roles(core.Simulator):
    """All see the same, and each is paid for saying its own name."""

    teams = dict.fromkeys("abc", "agent")
    actions = tuple(teams)

    def reset(self, game):
        return core.Step(dict.fromkeys(self.teams, (1, 0)))

    def step(self, actions):
        return core.Step({}, {name: float(action == name) for name, action in actions.items()}, None, True)


@pytest.mark.parametrize("agent", [*map(quick, LEARNERS), quick("ppo", shared=False)])
def test_a_teams_policy_plays_and_learns_on_in_some_of_its_seats(run, agent):
    whole = run(Roles, agent, learn_games=1000, test_games=0).folder
    part = run(Roles, {"a": "random"}, policies=whole, learn_games=100, test_games=9)
    assert score(part) == 1
    assert score(run(Roles, {"b": "random", "a": "random"}, policies=part.folder, learn_games=0)) == 1


def test_other_tools_can_read_the_weights_and_the_report_shows_the_figures(run):
    result = run(cue_game(lambda cue: [cue, 7]), quick("ppo"), learn_games=400, test_games=1)
    weights = load_file(result.folder / "policies/agent.safetensors")
    assert weights["actor.layers.0.weight"].shape == (16, 2)
    assert weights["states.mean"].tolist() == pytest.approx([1, 7], abs=0.15)
    report = (result.folder / "report.html").read_text().lower().replace("_", " ")
    assert all(figure in report for figure in ("policy loss", "value loss", "entropy"))


def test_a_policy_that_does_not_fit_is_refused(run):
    policies = run(cue_game(lambda cue: [cue, 7]), quick("ppo"), learn_games=2, test_games=0).folder
    with pytest.raises(core.UsageError, match="takes states of 2 numbers, but this one has 3"):
        run(cue_game(lambda cue: [cue, 7, 7]), policies=policies)
    with pytest.raises(core.UsageError, match=r"other networks .* size mismatch"):
        run(cue_game(lambda cue: [cue, 7]), "ppo:width=8", policies=policies)


class OwnDQN(DQN):
    def make_network(self, inputs, outputs):
        frozen = nn.Linear(inputs, 32).requires_grad_(False)
        return nn.Sequential(frozen, nn.LayerNorm(32), nn.Dropout(), nn.Linear(32, outputs))


def test_a_users_module_learns_repeatably_and_leaves_the_global_generator_alone(run):
    def learn():
        return run(cue_game(), (OwnDQN, quick("dqn", final_epsilon=0.5)[1]), learn_games=600, test_games=20)

    before = torch.get_rng_state()
    first = learn()
    assert score(first) == 1
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(1)
    assert products(learn()) == products(first)


def test_the_example_with_its_own_loss_learns_and_logs_its_figure(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / "examples/own_loss.py", run_name="__main__")
    assert float(capsys.readouterr().out) > 50  # random actions last 22 steps
    [figures] = tmp_path.glob("runs/*/figures.csv")
    assert ",approx_kl," in figures.read_text()


def test_the_example_with_its_own_reward_learns_and_saves_its_predictor(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / "examples/own_reward.py", run_name="__main__")
    assert float(capsys.readouterr().out) > 50
    [weights] = tmp_path.glob("runs/*/policies/agent.safetensors")
    assert "own_predictor.0.weight" in load_file(weights)


@pytest.mark.parametrize("learner", [PPO, DQN])
def test_only_the_loss_decides_how_the_weights_change(run, learner):
    class Idle(learner):
        def loss(self, batch):
            return 0 * super().loss(batch)

    def parameters(agent_class, games):
        options = quick(learner.__name__.lower())[1]
        result = run(cue_game(), (agent_class, options), learn_games=games, test_games=0)
        weights = load_file(result.folder / "policies/agent.safetensors")
        return {name: tensor.tolist() for name, tensor in weights.items() if ".layers." in name}

    assert parameters(Idle, 200) == parameters(Idle, 2) != parameters(learner, 200)


@pytest.mark.parametrize("learner", [MAPPO, QMIX])
def test_a_checkpoint_in_the_middle_of_games_changes_nothing_and_can_be_restored(run, learner):
    taken = []

    class Saving(learner):
        def learn(self, transitions):
            super().learn(transitions)
            if not transitions.terminated.any():
                taken[:] = [copy.deepcopy(self.get_checkpoint())]

    class Restored(learner):
        def prepare(self):
            super().prepare()
            self.set_checkpoint(taken[0])

    options, settings = quick(learner.__name__.lower(), history=1, vocabulary=3)[1], {"test_games": 20}
    saving, usual = (run(Recall, (own, options), learn_games=500, **settings) for own in (Saving, learner))
    assert products(saving)[1:] == products(usual)[1:]
    assert score(run(Recall, (Restored, options), learn_games=60, **settings)) == 1


@pytest.mark.parametrize("part", ["network", "encoder"])
def test_the_example_with_its_own_module_learns(tmp_path, monkeypatch, capsys, part):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / f"examples/own_{part}.py", run_name="__main__")
    assert float(capsys.readouterr().out) > 0.75  # moving first at random wins 0.56


@pytest.mark.parametrize(
    "file",
    [file for name in LEARNERS for file in (ROOT / "examples").glob(f"*_{name}.toml")],
    ids=lambda f: f.stem,
)
def test_the_experiment_files_run(run, file):
    result = run(file, learn_steps=1, test_games=0, parallel=1)
    assert file.stem.rpartition("_")[2] in result.agents.values()
