"""Simulators of which a process can hold only one, and those that a seed does not decide."""

import random
import sys
import time
from types import ModuleType

import pytest

import multiagentrl
from multiagentrl import core
from multiagentrl.adapters import probe
from tests.support.processes import cli, games

ONLY_ONE, UNSEEDED = "Only one instance", "ignores its seed, or carries state"


class Patient(core.Watcher):
    probe_seconds = 60  # so that a busy machine does not shorten a trial


@pytest.fixture
def play(run, caplog, monkeypatch):
    """The distinct returns of 16 games, and all that was said."""
    monkeypatch.setattr(probe, "_STALL_SECONDS", 60)

    def play_and_listen(simulator, agent="random", **settings):
        result = run(simulator, agent, test_games=16, watcher=Patient(), **settings)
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
        (with_a_shared_clock(sees_noise=True), "games affect each other"),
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
    monkeypatch.setattr(probe, "_STALL_SECONDS", 0.05)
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


@pytest.mark.parametrize("parallel", [1, 16])
@pytest.mark.parametrize("simulator", [Unseeded, Wearing])
def test_a_game_that_its_seed_does_not_decide_is_noticed_and_still_played_side_by_side(
    play, simulator, parallel
):
    _, said = play(simulator, parallel=parallel)
    assert UNSEEDED in said
    assert ONLY_ONE not in said


def test_a_sound_simulator_gets_no_notice_and_the_results_that_it_has_with_no_probe(run, caplog):
    class Lucky(Sound):
        def step(self, actions):
            step = super().step(actions)
            return core.Step({0: self.moves}, {0: actions[0] * self.rng.normal()}, terminated=step.terminated)

    probed = games(run(Lucky, "q-learning", learn_games=100, parallel=8, watcher=Patient()).folder)
    Lucky.probed = False
    assert games(run(Lucky, "q-learning", learn_games=100, parallel=8).folder) == probed
    assert caplog.text == ""


@pytest.mark.parametrize(("seconds", "is_tried"), [(0.01, True), (0.1, True), (5, False)])
def test_the_probe_of_a_slow_simulator_costs_under_a_second_or_one_step(monkeypatch, seconds, is_tried):
    now = [0]
    monkeypatch.setattr(probe, "time", type("Clock", (), {"monotonic": lambda: now[0]}))

    class Slow(Sound):
        def step(self, actions):
            now[0] += seconds
            return super().step(actions)

    findings = probe.Findings()
    trial = probe.Probe(Slow(), [core.Game("test", 0, 0)], core.Watcher.probe_seconds, findings)
    trial.try_alone()
    trial.try_beside(Slow, 0)
    assert now[0] <= max(1, seconds)
    assert findings == probe.Findings(is_too_slow=not is_tried)


@pytest.mark.parametrize("failing_step", [1, 70, 150])
def test_a_failure_in_any_part_of_the_probe_ends_the_run(play, failing_step):
    class Fragile(Sound):
        steps = 0

        def step(self, actions):
            Fragile.steps += 1
            if Fragile.steps == failing_step:
                raise KeyError("the engine broke")
            return super().step(actions)

    with pytest.raises(KeyError, match="the engine broke"):
        play(Fragile)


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
    cli("resume", out, "--learn-games", 1000)
    assert [row["return"] for row in games(out)] == ["4.0"] * 1100
    assert any(ONLY_ONE in remark for remark in multiagentrl.check(name))
