"""Promises 3 to 9 of docs/architecture.md. The first two have files of their own."""

import json
import pickle
import re
import statistics

import msgpack
import numpy as np
import pytest

import multiagentrl
from multiagentrl import core
from multiagentrl.core import Step
from tests.support.agents import Bandit, Faulty, First, Forgetful
from tests.support.corridor import Corridor
from tests.support.processes import AGENTS, CORRIDOR, cli, games, games_bytes
from tests.support.spies import ordinary_spy, scripted
from tests.support.wire import Wire, message, opening


class TestTestGamesAreHonest:
    @pytest.mark.parametrize("agent", ["q-learning", "sarsa", "linear-q", "policy-gradient", Bandit])
    def test_a_loaded_policy_plays_the_same_and_testing_changes_nothing(self, run, agent):
        learned = run(Corridor, agent, learn_games=100, test_games=60)
        loaded = run(Corridor, agent, policies=learned.folder, learn_games=0, test_games=60, parallel=7)
        assert games(loaded.folder) == games(learned.folder, phase="test")

    def test_nothing_learns_or_explores_in_test_games_or_when_frozen(self, run):
        calls = set()

        class Spy(core.BatchAgent):
            def act(self, decisions, explore):
                calls.add((self.phase, "explore" if explore else "exploit"))
                return np.ones(len(decisions), int)

            def learn(self, transitions):
                calls.add((self.phase, "learn"))

        run(Corridor, Spy, learn_games=5, test_games=5)
        assert calls == {("learn", "explore"), ("learn", "learn"), ("test", "exploit")}
        calls.clear()
        run(Corridor, Spy, learn_games=5, test_games=5, frozen=["walker"])
        assert calls == {("learn", "exploit"), ("test", "exploit")}

    def test_test_worlds_have_other_seeds_and_depend_only_on_seed_phase_and_number(self, run):
        def seeds(**settings):
            noted = {}

            class Noting(Corridor):
                def reset(self, game):
                    noted[game.phase, game.number] = game.seed
                    return super().reset(game)

            run(Noting, "random", **settings)
            return noted

        many = seeds(learn_games=300, test_games=300)
        assert len(set(many.values())) == 600
        assert seeds(learn_games=3, test_games=9, parallel=1).items() <= many.items()
        assert not set(seeds(learn_games=3, test_games=9, seed=1).values()) & set(many.values())

    def test_exactly_the_first_games_count_and_not_the_first_to_finish(self, run):
        result = run(Corridor, "random", test_games=101, parallel=64)
        assert [int(row["game"]) for row in games(result.folder, agent_id="0")] == list(range(101))


class TestOneSeedOneResult:
    @pytest.mark.parametrize("agent", ["q-learning", "Bandit"])
    def test_in_process_over_a_socket_and_from_the_toml_whatever_the_hash_seed(self, tmp_path, agent):
        common = (
            "run",
            CORRIDOR,
            "--agents-from",
            AGENTS,
            "--agent",
            agent,
            "--learn-games",
            200,
            "--seed",
            5,
        )
        cli(*common, "--out", tmp_path / "socket", env={"PYTHONHASHSEED": "1"})
        cli(*common, "--out", tmp_path / "here", "--in-process", env={"PYTHONHASHSEED": "2"})
        cli("run", "socket/experiment.toml", "--out", "again", cwd=tmp_path)
        assert (
            games_bytes(tmp_path / "socket")
            == games_bytes(tmp_path / "here")
            == games_bytes(tmp_path / "again")
        )

    def test_another_seed_gives_another_result(self, run):
        assert games(run(Corridor, "random", seed=1).folder) != games(run(Corridor, "random", seed=2).folder)

    def test_an_agents_rng_is_keyed_by_seed_phase_game_and_agent(self, run):
        def draws(parallel):
            noted = {}

            class Drawing(First):
                def start_game(self):
                    noted[self.phase, self.game_number, self.agent_id] = self.rng.random()

            run(Corridor, Drawing, learn_games=4, test_games=4, parallel=parallel)
            return noted

        assert draws(1) == draws(3)
        assert len(set(draws(1).values())) == 16


class TestAnAgentNeverSeesTwoGamesMixed:
    def play(self, run, learns, **settings):
        journals = []

        class Journal(core.BaseControllerAgent):
            def __init__(self):
                self.events = []
                journals.append(self.events)

            def start_game(self):
                self.events.append(("start", self.game_number, self.agent_id, self.ally_ids))

            def act(self, state, legal_actions, explore):
                return "right"

            def finish_game(self):
                self.events.append(("finish", self.game_number, self.agent_id, self.ally_ids))

        Journal.learns = learns
        run(Corridor, Journal, test_games=8, **settings)
        for events in journals:
            assert [("finish", *event[1:]) for event in events[::2]] == events[1::2]
        return journals

    def test_a_learner_has_one_instance_for_each_id_through_both_phases(self, run):
        first, second = self.play(run, learns=True, learn_games=3)
        assert [event[1] for event in first[::2]] == [*range(3), *range(8)]
        assert (first[0][2:], second[0][2:]) == ((0, (1,)), (1, (0,)))

    @pytest.mark.parametrize(("learns", "learn_games"), [(False, 3), (True, 0)])
    def test_otherwise_there_is_one_for_each_game_in_flight(self, run, learns, learn_games):
        assert len(self.play(run, learns, learn_games=learn_games, parallel=4)) == 8

    def test_more_parallel_games_than_an_agent_can_take_are_refused_with_the_reason(self, run):
        with pytest.raises(
            core.UsageError, match="Bandit learns, so its one instance plays one game at a time"
        ):
            run(Corridor, Bandit, parallel=2)

    def test_an_agent_that_cannot_be_saved_runs_with_a_line_up_front(self, run, caplog):
        assert run(Corridor, Forgetful, learn_games=2).summary["learn"]["games"] == 2
        assert "Forgetful has no get_policy, so its learning will not be saved" in caplog.text

    def test_an_agents_own_attributes_are_not_overwritten_by_the_controllers(self, run):
        class Diarist(core.BaseControllerAgent):
            def __init__(self):
                self.actions, self.phase, self.progress, self.seed, self.ally_ids = (
                    [],
                    "own",
                    "own",
                    "own",
                    None,
                )

            def act(self, state, legal_actions, explore):
                assert (self.phase, self.progress, self.seed, len(self.ally_ids)) == ("own", "own", "own", 1)
                assert legal_actions == ["left", "right"]
                self.actions.append(legal_actions.pop())
                return self.actions[-1]

        assert run(Corridor, Diarist, learn_games=3).summary["test"]["teams"]["walker"]["mean"] > 0

    def test_a_slow_agent_shortens_the_default_learn_phase_but_not_one_that_is_asked_for(self, run):
        class Ponderous(Bandit):
            learn_games = 3

        assert [run(Corridor, Ponderous, learn_games=n).summary["learn"]["games"] for n in (None, 5)] == [
            3,
            5,
        ]

    def test_when_no_agent_learns_the_learn_phase_is_skipped(self, run):
        assert run(Corridor, First).summary["learn"]["games"] == 0
        assert run(Corridor, "sarsa", test_games=0).summary["learn"]["games"] == Corridor.learn_games


class TestAStateArrivesAsItWasSent:
    @pytest.mark.parametrize("agents", ["a", "abcdefgh"])
    def test_tuples_keys_and_arrays(self, run, agents):
        state = {(1, 2): (3, [4]), 5: frozenset({6}), "image": np.ones((2, 3), np.uint8)}
        spy, seen = ordinary_spy()
        run(scripted(Step({"a": state}), Step({"a": 0}, terminated=True), agents=agents), spy, learn_games=1)
        assert repr(seen[0, "a"][0][0]) == repr(state)

    def test_or_the_sender_gets_an_error_that_names_the_value(self, run):
        with pytest.raises(core.MultiagentError, match=r"cannot send range\(0, 3\) of type range"):
            run(scripted(Step({"a": {"cells": range(3)}})))

    @pytest.mark.parametrize("parallel", [1, 8])
    def test_numpy_scalars_work_as_actions_and_rewards(self, run, parallel):
        class Scalar(First):
            def act(self, state, legal_actions, explore):
                return np.int64(1)

        steps = Step({"a": 0}), Step({"a": 0}, {"a": np.float32(0.5)}, terminated=np.True_)
        result = run(scripted(*steps, agents="a", actions=[0, 1]), Scalar, parallel=parallel)
        assert result.summary["test"]["teams"]["team"]["mean"] == 0.5


class TestNothingHangsAndNothingIsHidden:
    @pytest.mark.parametrize(
        ("fault", "words"),
        [
            ("raise", r"(?s)raised ZeroDivisionError.*agents\.py.*1 / 0"),
            ("exit", r"raised SystemExit\(3\)"),
            ("illegal", r"chose the illegal action 'sideways'; the legal actions were \['left', 'right'\]"),
        ],
    )
    def test_an_agents_fault_reaches_the_adapter_and_the_controller_goes_on(self, controller, fault, words):
        with pytest.raises(core.MultiagentError, match=words) as caught:
            multiagentrl.run(Corridor, f"Faulty:fault={fault}", controller=controller.endpoint)
        assert "Faulty (agent 1 in test game 2, step 2)" in str(caught.value)
        assert (
            multiagentrl.run(Corridor, "First", controller=controller.endpoint).summary["test"]["games"]
            == 100
        )

    def test_an_illegal_action_that_the_rules_allow_is_counted(self, run):
        class Lenient(Corridor):
            allow_illegal = True

        result = run(Lenient, (Faulty, {"fault": "illegal"}))
        assert [(row["game"], row["agent_id"]) for row in games(result.folder, illegal="1")] == [("2", "1")]
        assert result.summary["test"]["teams"]["walker"]["illegal"] == 1

    @pytest.mark.parametrize(
        ("answer", "words"),
        [
            ([0], "illegal action 'x'"),
            ([7], "illegal action 7"),
            ([-1], "illegal action -1"),
            ([1.0], "places"),
        ],
    )
    def test_a_batch_agents_illegal_action_is_an_error(self, run, answer, words):
        class Stubborn(core.BatchAgent):
            def act(self, decisions, explore):
                return answer

        with pytest.raises(core.MultiagentError, match=words):
            run(scripted(Step({"a": 0}, legal_actions={"a": ["y"]})), Stubborn, parallel=1)

    @pytest.mark.parametrize("agent", ["random", First])
    def test_a_decision_with_no_legal_action_is_an_error(self, run, agent):
        with pytest.raises(core.MultiagentError, match="must act but has no legal actions"):
            run(scripted(Step({"a": 0}, legal_actions={"a": []})), agent)

    def test_an_endless_game_is_an_error_with_the_remedy(self, run):
        for states in ({}, {"a": 0}):
            with pytest.raises(
                core.MultiagentError, match=r"game 0 has not ended after 50 steps.*time limit"
            ):
                run(scripted(*[Step(states)] * 52, max_game_steps=50), test_games=1)

    @pytest.mark.parametrize("parallel", [1, 8])
    @pytest.mark.parametrize("reward", [float("nan"), float("inf"), "3", [1, 2]])
    def test_a_reward_that_is_no_finite_number_never_reaches_a_learner(self, run, reward, parallel):
        with pytest.raises(core.MultiagentError, match=r"reward.*must be a (finite )?number"):
            run(scripted(Step({"a": 0}), Step({"a": 0}, {"a": reward})), "q-learning", parallel=parallel)


class TestNoCodeCrossesTheWire:
    @pytest.mark.parametrize(
        "name", ["os:system", "multiagentrl.agents.random:RandomAgent", "this", "../x.py"]
    )
    def test_an_agent_is_only_ever_looked_up_by_name(self, controller, name):
        with Wire(controller.endpoint) as wire:
            assert re.search("unknown agent|written key=value", wire.error(*opening(name)))
        assert not any(controller.out.iterdir())

    def test_a_pickle_is_not_a_policy(self, controller):
        with Wire(controller.endpoint) as wire:
            assert "is damaged" in wire.error(*opening(policies={"agent": pickle.dumps({"a": 1})}))

    def test_a_saved_policy_is_plain_msgpack_with_a_format(self, run):
        saved = msgpack.unpackb(
            (run(Corridor, "sarsa", learn_games=5).folder / "policies/walker.msgpack").read_bytes()
        )
        assert (saved["multiagentrl"], saved["format"]) == ("policy", 3)
        assert msgpack.unpackb(saved["body"])["agent"].startswith("sarsa:")


class TestTheControllerKeepsTheResults:
    def test_a_bare_client_gets_scores_and_a_policy(self, controller):
        with Wire(controller.endpoint) as wire:
            plan, deal = wire.ask(*opening("q-learning", learn_games=1, test_games=1))
            while deal["phase"]:
                wire.ask(message("StartGame"), message("State", agent_id=0, state=0))
                ending = message("Reward", agent_id=0, reward=2), message("FinishGame", outcome="won")
                [deal] = wire.ask(*ending, message("NextGames"))
            [results] = wire.ask(message("FinishExperiment"))
        [folder] = controller.out.iterdir()
        assert plan["folder"] == str(folder)
        assert results["summary"] == json.loads((folder / "summary.json").read_text())
        assert games_bytes(folder).splitlines()[1:] == [
            b"learn,0,0,agent,2.0,1,0,won",
            b"test,0,0,agent,2.0,1,0,won",
        ]
        assert (folder / "policies/agent.msgpack").is_file()

    def test_the_summary_is_for_one_agent_and_its_interval_is_over_games(self, run):
        result = run(Corridor, "random", test_games=3000)
        rows, by_game = games(result.folder), result.returns("walker")
        assert result.summary["test"]["steps"] == sum(int(row["steps"]) for row in rows)
        assert result.summary["test"]["teams"]["walker"] == {
            "mean": pytest.approx(statistics.mean(float(row["return"]) for row in rows)),
            "ci95": pytest.approx(1.9608 * statistics.stdev(by_game) / 3000**0.5, rel=1e-4),
            "win_rate": sum(row["outcome"] == "won" for row in rows) / 6000,
            "illegal": 0,
        }

    def test_an_earlier_runs_folder_is_never_overwritten(self, run, tmp_path, monkeypatch):
        first = run(Corridor)
        before = games_bytes(first.folder)
        with pytest.raises(core.UsageError, match="never overwritten"):
            run(Corridor, seed=1, out=first.folder)
        assert games_bytes(first.folder) == before
        monkeypatch.chdir(tmp_path)
        assert len({multiagentrl.run(Corridor, test_games=1).folder for _ in range(3)}) == 3

    def test_names_stay_text_in_the_table_and_inside_the_folder(self, run):
        steps = Step({"=1+1": 0}), Step({"=1+1": 0}, terminated=True)
        result = run(scripted(*steps, teams={"=1+1": '../a,"b'}), "sarsa", learn_games=1, test_games=0)
        assert [(row["agent_id"], row["team"]) for row in games(result.folder)] == [("'=1+1", '../a,"b')]
        assert len(list((result.folder / "policies").iterdir())) == 1

    def test_agents_own_figures_are_kept(self, run):
        class Counting(First):
            def figures(self):
                return {"double": 2 * self.game_number} if self.agent_id else {}

        lines = (run(Corridor, Counting, test_games=2).folder / "figures.csv").read_text().splitlines()
        assert lines[1:] == ["test,0,1,walker,double,0.0", "test,1,1,walker,double,2.0"]
