"""Under default settings no result is wrong, and no failure is silent."""

import gymnasium
import pytest

from multiagentrl import core
from multiagentrl.common.settings import SETTINGS
from multiagentrl.common.spaces import DiscreteSpace
from multiagentrl.core import Step
from tests.support.corridor import Corridor
from tests.support.processes import CORRIDOR, ROOT, cli, games
from tests.support.spies import batch_spy, ordinary_spy, scripted
from tests.support.wire import Wire, message, opening

NIM = ROOT / "examples/nim.py"


def test_nil_for_an_absent_field_and_any_plain_form_of_a_number_are_taken(controller):
    nothing = dict.fromkeys(
        ("simulator", "options", "agents", "seed", "share", "record", "token", "policies")
    )
    with Wire(controller.endpoint) as wire:
        wire.number = 0.0
        declared = message(
            "StartExperiment",
            agent_id=0.0,
            agent_team=None,
            agent_class="sarsa",
            actions=[0, 1],
            constants=[],
        )
        plan, _ = wire.ask(
            message("Open", learn_games=1.0, test_games=0.0, frozen={}, **nothing),
            declared,
            message("NextGames"),
        )
        state = message(
            "State", agent_id=0.0, state=None, legal_actions=[1.0], explore=None, game=0.0, wants_action=None
        )
        assert wire.ask(message("StartGame", agent_id=None, game=None), state)[0]["action"] == 1
        place = {"team": "agent", "games": [0.0], "members": [0]}
        wire.ask(
            message("Rewards", **place, rewards=[2]), message("States", **place, states=[0], wants_action=0)
        )
        wire.ask(
            message("FinishGame", agent_id=None, truncated=1, outcome=None),
            message("FinishExperiment", agent_id=None),
        )
    assert [(row["return"], row["outcome"]) for row in games(plan["folder"])] == [("2.0", "timeout")]


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (message("State", agent_id=0.5, state=0), "agent_id must be an integer or a string, not 0.5"),
        (message("State", agent_id=None, state=0), "agent_id must be an integer or a string, not None"),
        (message("FinishGame", truncated=2), "truncated must be a boolean"),
        (message("Reward", agent_id=0, reward=None), "Reward lacks the field reward"),
        (message("FinishGames", games=[0.5], truncated=[False]), "games must be an array of integers"),
    ],
)
def test_a_value_whose_meaning_is_not_plain_is_refused(controller, wrong, words):
    with Wire(controller.endpoint) as wire:
        assert words in wire.error(*opening(), message("StartGame"), wrong)


def test_an_agent_that_plays_apart_keeps_its_state_space(run):
    spaces = {}

    class Noting(core.BatchAgent):
        def act(self, decisions, explore):
            spaces[self.team] = self.state_space
            return decisions.legal.argmax(axis=1)

    game = scripted(Step({"a": 1, "b": 2}), Step({}, terminated=True), state_space=DiscreteSpace(200))
    run(game, {"team": Noting, "b": Noting}, test_games=1)
    assert spaces == {"team": DiscreteSpace(200), "b": DiscreteSpace(200)}


@pytest.mark.parametrize("budget", [{"learn_games": 10}, {"learn_steps": 300}])
def test_learning_on_from_a_policy_meets_new_worlds_and_goes_on_from_its_progress(run, budget):
    seeds, progress = [], []

    class Noting(Corridor):
        probed = False

        def reset(self, game):
            seeds[-1].add((game.phase, game.seed))
            return super().reset(game)

    class Learner(core.BatchAgent):
        def act(self, decisions, explore):
            progress[-1] += [self.progress] * explore
            return decisions.legal.argmax(axis=1)

        def get_policy(self):
            return 0

        def set_policy(self, policy): ...

    folder = None
    for _ in range(3):
        seeds.append(set())
        progress.append([])
        folder = run(Noting, Learner, policies=folder, test_games=2, **budget).folder
    assert {phase for phase, _ in (seeds[0] & seeds[1]) | (seeds[2] & (seeds[0] | seeds[1]))} == {"test"}
    assert [own[0] for own in progress] == pytest.approx([0, 1 / 2, 2 / 3], abs=0.01)
    assert min(own[-1] for own in progress) >= 0.9


@pytest.mark.parametrize("make_spy", [ordinary_spy, batch_spy])
@pytest.mark.parametrize("agents", ["a", "abc"])
def test_a_legal_action_that_was_never_declared_is_refused_for_both_forms_of_agent(run, make_spy, agents):
    step = Step(dict.fromkeys(agents, 0), legal_actions={"a": ["z"]})
    with pytest.raises(core.MultiagentError, match="'z' is not among the declared actions"):
        run(scripted(step, agents=agents), make_spy()[0])


def test_an_adapter_that_joins_with_another_policy_or_none_is_refused(run, controller):
    first, second = (
        run(Corridor, "sarsa", learn_games=3, seed=seed).folder / "policies/walker.msgpack" for seed in (1, 2)
    )

    def join(wire, *policy):
        policies = {"agent": policy[0].read_bytes()} if policy else {}
        settings = {"name": "x", "share": True, "policies": policies}
        return wire.ask(*opening("sarsa", actions=Corridor.actions, **settings))[0]

    with Wire(controller.endpoint) as host, Wire(controller.endpoint) as same:
        assert join(host, first)["type"] == join(same, first)["type"] == "Plan"
        for policy in ([second], []):
            with Wire(controller.endpoint) as other:
                assert "its policy for agent is" in join(other, *policy)["text"]


def test_rewards_for_states_that_never_wanted_an_action_are_reported(run, caplog):
    class Deaf(core.BaseExperiment):
        agents = [core.BaseAdapterAgent(state=0, actions=[0, 1], reward=1)]

        def execute_game(self):
            self.agents[0].send_state()
            self.agents[0].send_reward()

    run(Deaf, "q-learning", learn_games=40, test_games=1)
    assert "q-learning learned nothing: team agent was paid, but never asked for an action" in caplog.text


def test_self_play_shows_each_seat_and_a_game_without_winners_shows_no_share_won(tmp_path):
    lines = [line.split() for line in cli("run", NIM, "--in-process", cwd=tmp_path).stdout.splitlines()]
    first, second = (line for line in lines[-6:] if line[:1] == ["seat"])
    assert (first[1], second[1]) == ("first", "second")
    assert float(first[2]) == -float(second[2]) > 0
    assert not any(line[4:6] == ["0.0", "±"] for line in lines)
    assert "Won" not in cli("run", "gym:CartPole-v1", "--in-process", "--test-games", 2, cwd=tmp_path).stdout


class OldStyle(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, is_mute=False):
        assert not is_mute

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, True, {}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "old interface"),
        ({"max_episode_steps": 5}, "old interface"),
        ({"is_mute": True}, "cannot make gym:OldStyle-v0: AssertionError"),
    ],
)
def test_an_old_or_mute_gymnasium_environment_is_named(run, monkeypatch, options, words):
    spec = gymnasium.envs.registration.EnvSpec("OldStyle-v0", OldStyle)
    monkeypatch.setitem(gymnasium.registry, "OldStyle-v0", spec)
    if options.get("is_mute"):
        monkeypatch.setattr(OldStyle, "__init__", lambda *_, **__: (_ for _ in ()).throw(AssertionError))
    with pytest.raises(core.MultiagentError, match=words):
        run("gym:OldStyle-v0", options=options)


def test_an_empty_simulator_is_called_that(run, tmp_path):
    (file := tmp_path / "empty.toml").write_text('simulator = ""')
    with pytest.raises(core.UsageError, match="the simulator's name is empty"):
        run(file)


@pytest.mark.parametrize(
    ("asked", "ours"),
    [
        ("ppo:learning_rate=1", "rate"),
        ("ppo:n_steps=8", "rollout"),
        ("dqn:n_steps=3", "lookahead"),
        ("sarsa:gamma=1", "discount"),
    ],
)
def test_an_options_usual_name_is_answered_with_ours(run, asked, ours):
    with pytest.raises(core.UsageError, match=f"is called {ours} here"):
        run(Corridor, asked)


def test_each_setting_reaches_the_command_line_and_each_recorded_one_the_run_folder(tmp_path):
    helps = cli("run", "--help").stdout + cli("adapter", "--help").stdout
    assert [setting.flag for setting in SETTINGS.values() if setting.flag not in helps] == []
    cli("run", CORRIDOR, "--test-games", 2, "--test-game-steps", 1, "--in-process", "--out", tmp_path / "a")
    cli("run", tmp_path / "a/experiment.toml", "--in-process", "--out", tmp_path / "b")
    assert [row["steps"] for row in games(tmp_path / "b")] == ["1"] * 4
