"""A shipped policy says whether a state is within what training saw."""

import numpy as np
import pytest

from multiagentrl import load_policy
from multiagentrl.common.errors import UsageError
from tests.shipping.test_export import Model, export
from tests.shipping.test_serving import state
from tests.shipping.trained import SEED
from tests.shipping.worlds import assert_same_action
from tests.support.processes import cli
from tests.support.wire import Wire

USUAL, FAR, BROKEN = [0.5, -1, 0.2], [0.5, -1, 50], [0.5, np.nan, 0.2]


def test_a_table_knows_the_states_that_it_holds(trained):
    policy = load_policy(trained("q-learning").folder)
    policy.act((1, 77))
    assert (policy.is_familiar((1, 1)), policy.is_familiar((1, 77))) == (True, False)


def test_loaded_exported_and_served_networks_agree_on_what_is_familiar(trained, serve, tmp_path):
    folder = trained("ppo").folder
    policy, states = load_policy(folder), np.float32([USUAL, FAR, BROKEN])
    assert list(map(policy.is_familiar, states)) == [True, False, False]
    with pytest.raises(UsageError):
        policy.is_familiar(np.zeros(7))

    export(folder, tmp_path, mask=False)
    inputs = {"state": states, "random": np.zeros((3, 1), np.float32)}
    assert Model(tmp_path / "agent.onnx").session.run(["familiar"], inputs)[0].tolist() == [1, 0, 0]

    with Wire(serve(folder)) as wire:
        replies = wire.ask(state(USUAL, wants_familiar=True), state(FAR, wants_familiar=True), state(FAR))
    assert [(own["type"], own.get("familiar")) for own in replies] == [
        ("Action", familiar) for familiar in (True, False, None)
    ]


@pytest.mark.parametrize("kind", ["ppo with history", "recurrent ppo"])
def test_asking_changes_no_memory_and_no_draw(trained, kind):
    run = trained(kind)
    policy, other = load_policy(run.folder, seed=SEED), run.games[-1][0]
    for game in run.games[:3]:
        policy.is_familiar(other.state, other.agent_id)
        policy.reset()
        for _, agent_id, own, legal, action in game:
            policy.is_familiar(other.state, agent_id)
            assert_same_action(policy.act(own, legal, agent_id), action)


def test_an_agent_that_cannot_tell_says_so(trained):
    with pytest.raises(UsageError, match="familiar"):
        load_policy(trained("own class").folder).is_familiar((0, 0), "a")


TEACHER = """
from multiagentrl import core

class Rule(core.BaseControllerAgent):
    learns = False

    def act(self, state, legal_actions, explore):
        return int(state[2] + state[3] > 0)
"""


def test_a_policy_that_imitated_is_shipped_without_its_teacher(serve, tmp_path):
    (teacher := tmp_path / "teacher.py").write_text(TEACHER)
    brief = ("--learn-games=16", "--test-games=2", "--set=max_episode_steps=20", "--out=run")
    cli(
        "run",
        "gym:CartPole-v1",
        "--agent=ppo",
        f"--agents-from={teacher}",
        "--imitate=Rule",
        *brief,
        cwd=tmp_path,
    )
    teacher.unlink()
    folder = tmp_path / "run"
    assert load_policy(folder).act(np.zeros(4, np.float32)) in (0, 1)
    assert "Wrote" in export(folder, tmp_path)[0]
    with Wire(endpoint := serve(folder)) as wire:
        assert wire.ask(state([0.0] * 4))[0]["action"] in (0, 1)
    cli("adapter", "gym:CartPole-v1", "--connect", endpoint, "--test-games=2", cwd=tmp_path)
