import pytest

import multiagentrl
from multiagentrl import core
from multiagentrl.agents.deep.ppo import PPO
from tests.agents.deep.games import cue_game, quick, score
from tests.support.processes import games_bytes
from tests.support.wire import Wire, message, opening

OPTIONS = {"width": 8, "rollout": 64, "batch": 16, "epochs": 4}  # 16 gradients an update


class Long(core.Simulator):
    actions, probed, failing_step = (0, 1), False, None

    def reset(self, game):
        self.steps = 0
        return core.Step({0: (0.0, 1.0)})

    def step(self, actions):
        self.steps += 1
        assert self.steps != self.failing_step
        return core.Step({0: (self.steps / 32, 1.0)}, {0: float(actions[0])}, terminated=self.steps == 32)


def counting_gradients():
    """An agent, and how many gradients it took after each of its ticks."""
    counts = [0]

    class Counting(PPO):
        def act(self, decisions, explore):
            counts.append(0)
            return super().act(decisions, explore)

        def loss(self, batch):
            counts[-1] += 1
            return super().loss(batch)

    return Counting, counts


@pytest.mark.parametrize(("overlap", "parallel", "most"), [(False, 8, 16), (True, 8, 1), (True, 1, 1)])
def test_an_update_that_overlaps_is_spread_over_the_next_rollout(run, overlap, parallel, most):
    agent, counts = counting_gradients()
    run(Long, (agent, OPTIONS | {"overlap": overlap}), learn_games=8, test_games=0, parallel=parallel)
    assert max(counts[:-1]) == most
    assert sum(counts) == 4 * 16  # the last update is finished too


def test_an_update_that_an_error_interrupts_is_made_again(run, tmp_path, monkeypatch):
    agent, counts = counting_gradients()
    monkeypatch.setattr(Long, "failing_step", 12)
    with pytest.raises(AssertionError):
        run(Long, (agent, OPTIONS | {"overlap": True}), learn_games=8, parallel=8, out=tmp_path / "broken")
    assert 0 < sum(counts) < 16
    counts[:], Long.failing_step = [0], None
    multiagentrl.resume(tmp_path / "broken", Long, [agent])
    assert sum(counts) > 4 * 16  # its games are played again, for four updates of their own


def test_an_update_is_finished_although_a_worker_has_left_in_the_middle_of_a_game(controller):
    settings = {
        "name": "both",
        "share": True,
        "workers": 2,
        "learn_steps": 100,
        "test_games": 0,
        "parallel": 4,
    }
    first = opening("ppo:rollout=80,batch=16,overlap=true", **settings)
    state = message("State", agent_id=0, state=[0.0, 1.0], reward=1.0)
    with Wire(controller.endpoint) as leaver, Wire(controller.endpoint) as stayer:
        leaver.ask(*first)
        leaver.ask(message("StartGame"), state)
        stayer.ask(*first)
        stayer.ask(message("StartGame"), state)
        leaver.ask(message("FinishExperiment"))
        while stayer.ask(state)[-1]["type"] != "Enough":
            pass
        stayer.ask(message("FinishGame", truncated=True), message("NextGames"))
        [results] = stayer.ask(message("FinishExperiment"))
    assert results["finished"]
    assert not any("learned nothing" in notice for notice in results["notices"])


@pytest.mark.parametrize("name", ["ppo", "mappo"])
def test_it_learns(run, name):
    assert score(run(cue_game(), quick(name, overlap=True), learn_games=1000, test_games=20)) == 1


def test_a_socket_changes_nothing(run):
    def played(**settings):
        result = run(
            "gym:CartPole-v1", quick("ppo", overlap=True), learn_steps=1500, test_games=4, **settings
        )
        return games_bytes(result.folder)

    assert played(in_process=False) == played()
