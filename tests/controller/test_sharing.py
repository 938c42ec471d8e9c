"""Many simulators, one learner."""

import pytest

import multiagentrl
from multiagentrl import core
from tests.support.corridor import Corridor
from tests.support.processes import CORRIDOR, games, games_bytes
from tests.support.wire import Wire, message, opening

SHARED = {"name": "together", "share": True, "learn_games": 6, "test_games": 2, "workers": 2}


def finish(wire, deal):
    ending = [m for game in deal["games"] for m in (message("StartGame", game=game), message("FinishGame"))]
    return wire.ask(*ending, message("NextGames"))[-1]


def test_workers_feed_one_policy_and_each_game_is_played_once(run):
    # Timing decides the order of learning, and at the default discount one order in 25 learns badly.
    agent = "q-learning:discount=0.8"
    result = run(CORRIDOR, agent, workers=3, options={"pause": 0.002}, learn_games=600, test_games=50)
    numbers = [(row["phase"], int(row["game"])) for row in games(result.folder, agent_id="0")]
    assert numbers == [("learn", game) for game in range(600)] + [("test", game) for game in range(50)]
    assert result.summary["test"]["teams"]["walker"]["mean"] > 4
    again = run(Corridor, policies=result.folder, learn_games=0, test_games=50)
    assert games(again.folder) == games(result.folder, phase="test")


def test_testing_waits_for_all_learning_and_a_departed_adapters_games_are_dealt_again(controller):
    with Wire(controller.endpoint) as leaver, Wire(controller.endpoint) as stayer:
        plan, held = leaver.ask(*opening("q-learning", **SHARED))
        leaver.ask(message("StartGame"), message("State", agent_id=0, state=0))
        _, deal = stayer.ask(*opening("q-learning", **SHARED))
        played = []
        while deal["games"]:
            played += deal["games"]
            deal = finish(stayer, deal)
        assert (deal["phase"], sorted(played + held["games"])) == ("learn", list(range(6)))
        assert not leaver.ask(message("FinishExperiment"))[0]["finished"]
        deal = finish(stayer, deal)
        assert deal["games"] == held["games"]
        while deal["phase"]:
            deal = finish(stayer, deal)
    assert [int(row["game"]) for row in games(plan["folder"])] == [*range(6), 0, 1]


def test_a_worker_that_comes_too_late_gets_the_results_and_starts_nothing(controller):
    with Wire(controller.endpoint) as first, Wire(controller.endpoint) as late:
        _, deal = first.ask(*opening("q-learning", **SHARED))
        while deal["phase"]:
            deal = finish(first, deal)
        results = first.ask(message("FinishExperiment"))
        assert late.ask(*opening("q-learning", **SHARED), message("FinishExperiment"))[2:] == results
    assert [folder.name for folder in controller.out.iterdir()] == ["together"]


def test_a_joiner_must_ask_to_share_and_bring_the_same_settings(controller):
    with Wire(controller.endpoint) as first:
        first.ask(*opening("q-learning", **SHARED))
        for change, words in (
            ({"seed": 4}, "its seed is 0, not 4"),
            ({"share": False}, "start each with --share"),
        ):
            with Wire(controller.endpoint) as other:
                assert words in other.error(*opening("q-learning", **SHARED | change))


def test_an_agent_that_plays_one_game_at_a_time_is_refused_with_the_reason(controller):
    with pytest.raises(core.UsageError, match="cannot be shared: Bandit learns"):
        multiagentrl.run(Corridor, "Bandit", controller=controller.endpoint, name="x", share=True)


def test_an_experiment_that_nobody_joins_repeats_like_an_unshared_one(run):
    alone = run(Corridor, "q-learning", learn_games=200, name="x", share=True, workers=1)
    assert games_bytes(alone.folder) == games_bytes(run(Corridor, "q-learning", learn_games=200).folder)


def test_a_finished_names_folder_is_kept_and_the_next_run_gets_another(controller):
    folders = [
        multiagentrl.run(Corridor, "First", controller=controller.endpoint, name="x").folder for _ in "ab"
    ]
    assert [folder.name for folder in folders] == ["x", "x-2"]


def test_waiting_for_a_silent_adapter_has_a_deadline(controller):
    class Holding(core.Watcher):
        def on_deal(self, deal):
            with pytest.raises(core.MultiagentError, match="for other adapters to finish their games"):
                multiagentrl.run(Corridor, "random", timeout=2, **settings)
            self.wants_to_stop = True

    settings = {"controller": controller.endpoint, "name": "x", "share": True, "test_games": 2}
    assert multiagentrl.run(Corridor, "random", watcher=Holding(), **settings).summary["test"]["games"] == 2
