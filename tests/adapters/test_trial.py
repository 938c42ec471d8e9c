"""Simulators of which a process can hold only one, and those that a seed does not decide."""

import itertools
import random
import re
import sys
import time
import tomllib
from types import ModuleType, SimpleNamespace

import pytest

import multiagentrl
from multiagentrl import core
from multiagentrl.adapters import trial
from multiagentrl.common.settings import Settings
from multiagentrl.launch.simulators import with_verdict
from tests.support.processes import cli, games

ONLY_ONE, UNSEEDED = "Only one instance", "ignores its seed, or carries state"


@pytest.fixture
def play(run, caplog):
    """The distinct returns of 16 games, and all that was said."""

    def play_and_listen(simulator, agent="random", **settings):
        result = run(simulator, agent, test_games=16, **settings)
        return set(result.returns("agent")), caplog.text

    return play_and_listen


class Sound(core.Simulator):
    """Ten steps, which pay 1 each. The subclasses keep something outside `self`."""

    actions = (0, 1)

    def reset(self, game):
        self.moves, self.rng = 0, game.rng
        return core.Step({0: 0})

    def step(self, actions):
        self.moves += 1
        return core.Step({0: self.rng.random()}, {0: 1}, terminated=self.moves == 10)


def with_a_shared_clock(sees_noise=False):
    class Engine(Sound):
        def reset(self, game):
            Engine.clock = 0
            return super().reset(game)

        def step(self, actions):
            Engine.clock += 1
            return core.Step({0: random.random() * sees_noise}, {0: 1}, terminated=Engine.clock >= 10)

    return Engine


def opening_once(refuse):
    class Editor(Sound):
        open = 0

        def __init__(self):
            if Editor.open:
                refuse()
            Editor.open += 1

        def close(self):
            Editor.open -= 1

    return Editor


def port_in_use():
    raise OSError("port 5004 is in use")


def with_one_owner(trespass):
    class Owned(Sound):
        def reset(self, game):
            Owned.owner = self
            return super().reset(game)

        def step(self, actions):
            while Owned.owner is not self:
                trespass()
            return super().step(actions)

    return Owned


@pytest.mark.parametrize(
    ("simulator", "reason"),
    [
        (with_a_shared_clock(), "games affect each other"),
        (with_a_shared_clock(sees_noise=True), UNSEEDED),
        (opening_once(port_in_use), "opening a second one raised OSError: port 5004 is in use"),
        (with_one_owner(port_in_use), "playing two side by side raised OSError"),
    ],
)
def test_a_simulator_that_needs_its_own_process_gets_the_right_score_and_a_notice(play, simulator, reason):
    returns, said = play(simulator, parallel=16)
    assert returns == {10}
    assert ONLY_ONE in said
    assert reason in said


@pytest.mark.parametrize("simulator", [opening_once(lambda: time.sleep(999)), with_one_owner(lambda: None)])
def test_a_second_instance_that_hangs_is_given_up_on_by_check_too(monkeypatch, simulator):
    monkeypatch.setattr(trial, "_STALL_SECONDS", 0.05)
    assert any(ONLY_ONE in remark and "stalled" in remark for remark in multiagentrl.check(simulator))


def test_libsumo_is_never_opened_twice(play, monkeypatch):
    monkeypatch.setitem(sys.modules, "libsumo", ModuleType("libsumo"))
    returns, said = play(opening_once(lambda: pytest.fail("it was opened twice")))
    assert returns == {10}
    assert "it uses libsumo" in said


class Unseeded(Sound):
    def step(self, actions):
        self.rng = random.Random()
        return super().step(actions)


class Wearing(Sound):
    wear = 0

    def reset(self, game):
        super().reset(game)
        self.wear += 1
        return core.Step({0: self.wear})


def recorded(result):
    return tomllib.loads((result.folder / "experiment.toml").read_text())


def test_a_simulator_that_its_seed_does_not_decide_plays_one_game_at_a_time(run, caplog):
    saved = recorded(run(Unseeded, "random", test_games=16))
    assert (saved["instances"], saved["parallel"]) == ("one", 1)
    assert UNSEEDED in caplog.text


def test_what_an_instance_carries_between_its_own_games_neither_hinders_a_run_nor_shows_the_trial(run):
    class Paying(Wearing):
        def step(self, actions):
            return core.Step({}, {0: self.wear}, terminated=True)

    tried = run(Paying, "random", test_games=8, parallel=4)
    assert recorded(tried)["instances"] == "many"
    assert games(tried.folder) == games(
        run(Paying, "random", test_games=8, parallel=4, instances="many").folder
    )


@pytest.mark.parametrize("seed", [3, 7, 8])
def test_foraging_whose_players_avoid_their_last_places_is_played_side_by_side(seed):
    assert with_verdict(Settings("gym:lbforaging:Foraging-5x5-2p-1f-v3", seed=seed)).instances == "many"


def test_a_sound_simulator_gets_no_notice_and_the_results_that_it_has_with_no_trial(run, caplog):
    class Lucky(Sound):
        def step(self, actions):
            step = super().step(actions)
            return core.Step({0: self.moves}, {0: actions[0] * self.rng.normal()}, terminated=step.terminated)

    probed = games(run(Lucky, "q-learning", learn_games=100, parallel=8).folder)
    Lucky.probed = False
    assert games(run(Lucky, "q-learning", learn_games=100, parallel=8).folder) == probed
    assert [text for text in caplog.messages if not text.startswith("q-learning")] == []


def counted(length=10):
    class Counted(Sound):
        made = resets = steps = 0

        def __init__(self, colour="red"):
            Counted.made += 1

        def reset(self, game):
            Counted.resets += 1
            return super().reset(game)

        def step(self, actions):
            Counted.steps += 1
            return core.Step(super().step(actions).states, {0: 1}, terminated=self.moves == length)

    return Counted


@pytest.mark.parametrize(("length", "work"), [(1, (72, 72)), (7, (24, 168)), (10_000, (3, 189))])
@pytest.mark.parametrize("seconds_a_reading", [0, 1000])
def test_the_trials_work_is_fixed_whatever_the_clock_says(monkeypatch, length, work, seconds_a_reading):
    clock = itertools.count(step=seconds_a_reading)
    monkeypatch.setattr(trial, "time", SimpleNamespace(monotonic=clock.__next__))
    simulator = counted(length)
    assert with_verdict(Settings(simulator)).instances == "many"
    assert (simulator.resets, simulator.steps) == work


@pytest.mark.parametrize("doors", [2, 4, 10])
def test_games_of_one_step_that_share_a_variable_are_found_out(doors):
    class Doors(core.Simulator):
        actions = range(doors)

        def reset(self, game):
            Doors.prize = int(game.rng.integers(doors))
            return core.Step({0: Doors.prize})

        def step(self, actions):
            return core.Step({}, {0: float(actions[0] == Doors.prize)}, terminated=True)

    assert with_verdict(Settings(Doors)).instances == "one"


@pytest.mark.parametrize(
    "known",
    [{"instances": "one"}, {"instances": "many"}, {"parallel": 1}, {"learn_games": 0, "test_games": 1}],
)
def test_there_is_no_trial_where_its_verdict_is_given_or_cannot_matter(known):
    settings = Settings(simulator := counted(), **known)
    assert with_verdict(settings) == settings
    assert simulator.made == 0


@pytest.mark.parametrize(("instances", "made"), [("one", 1), ("many", 4)])
def test_a_given_verdict_is_obeyed(run, instances, made):
    run(simulator := counted(), "random", test_games=8, parallel=4, instances=instances)
    assert (simulator.made, simulator.resets) == (made, 8)


def test_a_verdict_of_another_kind_is_refused(run):
    with pytest.raises(core.UsageError, match="one or many, not 'two'"):
        run(Sound, "random", instances="two")


def test_a_repeat_takes_the_saved_verdict_unless_an_option_has_changed(run, tmp_path):
    (tmp_path / "walk.py").write_text(WALK)
    log = tmp_path / "resets"

    def resets_in(*arguments, **settings):
        log.write_text("")
        return run(*arguments, **settings), len(log.read_text())

    first, resets = resets_in(tmp_path / "walk.py", "random", options={"log": str(log)}, test_games=5)
    assert (recorded(first)["instances"], resets) == ("many", 72 + 5)
    assert resets_in(first.folder / "experiment.toml")[1] == 5
    assert resets_in(first.folder / "experiment.toml", options={"pay": 2})[1] == 72 + 5


WALK = """
from multiagentrl import core

class Walk(core.Simulator):
    actions = (0, 1)
    def __init__(self, log: str, pay=1): self.log = log
    def reset(self, game):
        with open(self.log, "a") as log: log.write(".")
        return core.Step({0: 0})
    def step(self, actions): return core.Step({}, {0: 1}, terminated=True)
"""


@pytest.mark.parametrize("failing_steps", [(1, 2), (70,), (150,)])  # alone, a failure has to repeat
def test_a_failure_in_any_part_of_the_trial_is_named_and_leaves_one_instance(play, failing_steps):
    class Fragile(Sound):
        steps = 0

        def step(self, actions):
            Fragile.steps += 1
            if Fragile.steps in failing_steps:
                raise KeyError("the engine broke")
            return super().step(actions)

    returns, said = play(Fragile)
    assert returns == {10}
    assert re.search(f"{ONLY_ONE}.*the engine broke", said)


def test_a_close_that_raises_hides_neither_results_nor_the_other_instances(play):
    closed = []

    class Stuck(Sound):
        def close(self):
            closed.append(self)
            raise OSError("no window")

    returns, said = play(Stuck, parallel=4)
    assert (returns, len(closed), said.count("close() raised OSError: no window")) == ({10}, 2 + 4, 1)


def test_an_error_that_only_random_actions_cause_is_reported_and_stops_nothing(play):
    class Strict(Sound):
        def step(self, actions):
            assert actions[0] == 0, "a bad move"
            return super().step(actions)

    class Careful(core.BaseControllerAgent):
        learns = False

        def act(self, state, legal_actions, explore):
            return 0

    returns, said = play(Strict, Careful)
    assert returns == {10}
    assert "a bad move" in said


ENGINE = """
import gymnasium

class Engine(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, seed=None, options=None):
        Engine.clock = 0
        return 0, {}
    def step(self, action):
        Engine.clock += 1
        return 0, 1, Engine.clock >= 4, False, {}
"""


def test_one_game_in_each_process_holds_for_workers_a_resume_and_check(tmp_path):
    (tmp_path / "engine.py").write_text(ENGINE)
    name, out = f"gym:{tmp_path / 'engine.py'}:Engine", tmp_path / "run"
    done = cli("run", name, "--agent", "q-learning", "--learn-games", 500, "--workers", 2, "--out", out)
    assert (done.stdout + done.stderr).count(ONLY_ONE) == 1
    assert ONLY_ONE not in cli("resume", out, "--learn-games", 1000).stderr  # the verdict was saved
    assert [row["return"] for row in games(out)] == ["4.0"] * 1100
    assert any(ONLY_ONE in remark for remark in multiagentrl.check(name))


def test_a_fault_that_the_same_actions_do_not_repeat_is_an_error(run):
    faults = [EOFError("the backend has gone")]

    class Flaky(Sound):
        def step(self, actions):
            if faults:
                raise faults.pop()
            return super().step(actions)

    with pytest.raises(EOFError, match="backend"):
        run(Flaky, "random", test_games=8)


def test_the_trial_of_a_run_that_learns_on_plays_none_of_the_earlier_worlds(run):
    seeds = set()

    class Noting(Sound):
        def reset(self, game):
            seeds.add(game.seed)
            return super().reset(game)

    earlier = run(Noting, "q-learning", learn_games=40, test_games=0).folder
    before = set(seeds)
    seeds.clear()
    run(Noting, policies=earlier, learn_games=40, test_games=0)
    assert (len(seeds), seeds & before) == (40, set())
