"""Policies of the released version carry no declarations, and load all the same."""

import shutil

import pytest

from multiagentrl import load_policy
from multiagentrl.common.errors import UsageError
from multiagentrl.controller.player import Player
from tests.shipping.worlds import assert_same_action
from tests.storage.test_formats import FORMAT_1, HERE, POLICIES, settings_of


@pytest.fixture
def decisions(monkeypatch):
    """Each decision of a run in this process: its game, agent, state, legal actions and action."""
    log, act = [], Player.act

    def logging_act(player, seats, states, legal, *arguments):
        replies, codec = act(player, seats, states, legal, *arguments), player.codec
        for row, (seat, flags) in enumerate(zip(seats, codec.read_legal(legal, len(seats)), strict=True)):
            listed = codec.allowed_by(flags)
            whose = player.seats.slots.games[seat // player.seats.size], player.seats.agent_id(seat)
            log.append(
                (
                    *whose,
                    states[row],
                    listed if type(listed) is list else None,
                    player.action_in(replies, row),
                )
            )
        return replies

    monkeypatch.setattr(Player, "act", logging_act)
    return log


@pytest.mark.parametrize("name", POLICIES)
def test_a_stored_policy_of_any_agent_loads_and_acts_as_in_test_games(run, decisions, monkeypatch, name):
    folder = HERE / name
    settings = settings_of(folder)
    same = {key: settings[key] for key in ("options", "agents_from")}
    run(settings["simulator"], policies=folder, learn_games=0, test_games=3, record=0, **same)
    monkeypatch.undo()
    policy = load_policy(folder)
    assert {game for game, *_ in decisions} == {0, 1, 2}
    for number in range(3):
        policy.reset()
        for game, agent_id, state, legal, action in decisions:
            if game == number:
                assert_same_action(policy.act(state, legal, agent_id), action)


def without_settings(name, tmp_path):
    return shutil.copytree(FORMAT_1 / "policies" / name / "policies", tmp_path / "policies").parent


@pytest.mark.parametrize("name", ["ppo-words", "q-learning-words"])
def test_a_policy_of_a_script_loads_without_its_simulator(name, tmp_path):
    states = [{"colour": colour, "round": 0.5} for colour in ("red", "green", "blue", "grey")]
    alone, whole = load_policy(without_settings(name, tmp_path)), load_policy(FORMAT_1 / "policies" / name)
    assert [alone.act(state, "cab") for state in states] == [whole.act(state, "cab") for state in states]


def test_a_policy_that_needs_its_simulator_asks_for_it(tmp_path):
    folder = without_settings("ppo-continuous", tmp_path)
    with pytest.raises(UsageError, match="as `simulator`"):
        load_policy(folder)
    assert load_policy(folder, simulator="gym:tests.storage.worlds:StoredBox-v0").act(1).shape == (2,)


@pytest.mark.parametrize(
    "simulator", ["gym:{folder}/brought.py:Race-v0", "{folder}/brought.py", "exec:touch ran"]
)
def test_a_simulator_that_came_with_the_folder_is_not_run(tmp_path, monkeypatch, simulator):
    monkeypatch.chdir(folder := without_settings("q-learning-gym", tmp_path))
    (folder / "brought.py").write_text("open('ran', 'w')")
    (folder / "experiment.toml").write_text(f"simulator = '{simulator.format(folder=folder)}'")
    assert load_policy(folder).act(1) == 1
    assert not (folder / "ran").exists()
