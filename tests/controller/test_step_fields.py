"""Clocks, figures, global states and births, through every form of simulator and on the raw wire."""

import contextlib
import csv
import json
import re
from collections import Counter, defaultdict

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import multiagentrl
from multiagentrl import core
from multiagentrl.cli.display import describe
from multiagentrl.common import limits
from multiagentrl.core import Step
from tests.support import forms, spies
from tests.support.forms import XY, Script
from tests.support.processes import ControllerProcess, games, games_bytes
from tests.support.wire import Wire, message

GAMES = 3
CARS = dict.fromkeys(range(10, 20), "cars")
# Each life is a list of: state, reward, next state, ending and duration.
TABLES = {
    "irregular times, and none between two decisions": (
        Script(
            [
                Step({"a": 1}, time=0),
                Step({"a": 2}, {"a": 1}, time=2.5),
                Step({"a": 3}, time=2.5),
                Step({"a": 4}, truncated=True, time=10),
            ]
        ),
        [("a", [(1, 1, 2, "", 2.5), (2, 0, 3, "", 0), (3, 0, 4, "truncated", 7.5)])],
    ),
    "taking turns, an action lasts until one's own next turn": (
        Script(
            [
                Step({"a": 1}, time=0),
                Step({"b": 2}, time=1),
                Step({}, time=3),
                Step({"a": 3}, time=7),
                Step({"a": 4, "b": 5}, terminated=True, time=15),
            ]
        ),
        [("a", [(1, 0, 3, "", 7), (3, 0, 4, "terminated", 8)]), ("b", [(2, 0, 5, "terminated", 14)])],
    ),
    "a clock need not start at 0, and stands still in a step without one": (
        Script([Step({"a": 1}, time=-5), Step({"a": 2}), Step({"a": 3}, terminated=True, time=-1)]),
        [("a", [(1, 0, 2, "", 0), (2, 0, 3, "terminated", 4)])],
    ),
    "a clock that the reset does not give starts at 0": (
        Script([Step({"a": 1}), Step({"a": 2}, terminated=True, time=4)]),
        [("a", [(1, 0, 2, "terminated", 4)])],
    ),
    "a death and a birth in one step at max_agents, and an id that comes back": (
        Script(
            [
                Step({10: 1, 11: 2}, time=0),
                Step({10: 3, 11: 4, 12: 5}, {10: -1, 11: 1}, terminated={10}, time=1),
                Step({11: 6, 12: 7, 10: 8}, {11: 2}, truncated={11}, time=3),
                Step({12: 9, 10: 10}, {12: 4, 10: 8}, truncated=True, time=7),
            ],
            agents=[],
            max_agents=2,
            births=CARS,
        ),
        [
            (10, [(1, -1, 3, "terminated", 1)]),
            (11, [(2, 1, 4, "", 1), (4, 2, 6, "truncated", 2)]),
            (12, [(5, 0, 7, "", 2), (7, 4, 9, "truncated", 4)]),
            (10, [(8, 8, 10, "truncated", 4)]),
        ],
    ),
    "a game goes on while it is empty": (
        Script(
            [
                Step({"a": 1}),
                Step({"a": 2}, {"a": 1}, terminated={"a"}),
                Step({10: 3}),
                Step({10: 4}, {10: 2}, terminated={10}),
                Step({}),
                Step({11: 5}),
                Step({11: 6}, {11: 3}, terminated=True),
            ],
            agents="a",
            max_agents=2,
            births=CARS,
        ),
        [
            ("a", [(1, 1, 2, "terminated", 1)]),
            (10, [(3, 2, 4, "terminated", 1)]),
            (11, [(5, 3, 6, "terminated", 1)]),
        ],
    ),
    "births into several teams, one of which has a declared agent": (
        Script(
            [
                Step({"a": 1, "cub": 2}),
                Step({"a": 3, "cub": 4, "lamb": 5}, {"cub": 1, "lamb": 2}),
                Step({"a": 6, "cub": 7, "lamb": 8}, {"a": 4}, terminated=True),
            ],
            agents="a",
            max_agents=3,
            births={"cub": "team", "lamb": "sheep"},
        ),
        [
            ("a", [(1, 0, 3, "", 1), (3, 4, 6, "terminated", 1)]),
            ("cub", [(2, 1, 4, "", 1), (4, 0, 7, "terminated", 1)]),
            ("lamb", [(5, 2, 8, "terminated", 1)]),
        ],
    ),
}
NATIVE_FORMS = ("simulator", "batch", "own_loop", "program")


def lives_in(seen, game):
    """Splits each agent's transitions at their endings."""
    lives = []
    for (number, agent), rows in seen.items():
        life = []
        for state, _, reward, next_state, _, ending, duration in rows if number == game else ():
            life.append((state, reward, next_state, ending, duration))
            if ending:
                lives, life = [*lives, (agent, life)], []
        assert not life
    return sorted(lives, key=lambda named: named[1])


def assert_lives(seen, folder, expected, knows_ids):
    """A batch agent knows a newborn only by its place."""
    expected = sorted(expected, key=lambda named: named[1])
    scores = Counter((str(agent), sum(row[1] for row in life), len(life)) for agent, life in expected)
    for game in range(GAMES):
        lives = lives_in(seen, game)
        assert [life for _, life in lives] == [life for _, life in expected]
        assert not knows_ids or lives == expected
        rows = [row for row in games(folder, phase="learn", game=str(game)) if row["steps"] != "0"]
        assert (
            Counter((row["agent_id"], float(row["return"] or 0), int(row["steps"])) for row in rows) == scores
        )


def play(run, form, script, agent, **settings):
    parallel = 1 if form == "own_loop" or issubclass(agent, core.BaseControllerAgent) else 3
    return run(
        forms.FORMS[form](script), agent, learn_games=GAMES, test_games=1, parallel=parallel, **settings
    )


@pytest.mark.parametrize("make_spy", [spies.ordinary_spy, spies.batch_spy])
@pytest.mark.parametrize(
    ("table", "form"),
    [(table, form) for table in TABLES for form in NATIVE_FORMS if forms.FORMS[form](TABLES[table][0])],
)
def test_each_life_is_its_own_trajectory_and_row_and_is_timed_by_the_clock(run, table, form, make_spy):
    (script, expected), (spy, seen) = TABLES[table], make_spy(timed=True)
    assert_lives(seen, play(run, form, script, spy).folder, expected, make_spy is spies.ordinary_spy)


@pytest.fixture(scope="module")
def spying_controller(tmp_path_factory):
    controller = ControllerProcess(tmp_path_factory.mktemp("runs"), "--agents-from", spies.__file__)
    yield controller
    controller.kill()


def play_on_wire(controller, script, agent):
    """Returns the run's folder. An Error is raised."""

    def ask(*messages):
        replies = wire.ask(*messages)
        if replies[0]["type"] == "Error":
            raise core.MultiagentError(replies[0]["text"])
        return replies

    declared = [{"agent_id": one, "agent_team": "team"} for one in script.agents]
    declared += [{"max_agents": script.max_agents, "agent_team": team} for team in script.birth_teams]
    with Wire(controller.endpoint) as wire:
        plan, deal = ask(
            message("Open", learn_games=GAMES, test_games=1, parallel=1),
            *(message("StartExperiment", agent_class=agent, actions=XY, **own) for own in declared),
            message("NextGames"),
        )
        while deal["phase"]:
            for messages in forms.wire_requests(script) * len(deal["games"]):
                ask(*messages)
            [deal] = ask(message("NextGames"))
        assert ask(message("FinishExperiment"))[0]["finished"]
    return plan["folder"]


@pytest.mark.parametrize("table", TABLES)
def test_the_wire_gives_the_same_lives(spying_controller, tmp_path, table):
    (script, expected), log, seen = TABLES[table], tmp_path / "log", defaultdict(list)
    folder = play_on_wire(spying_controller, script, f"Logging:file={log}")
    for game, agent, *row in map(json.loads, log.read_text().splitlines()):
        seen[game, agent].append(row)
    assert_lives(seen, folder, expected, knows_ids=True)


@st.composite
def scripts(draw):
    """Agents are born, act, wait and die at random. Returns the script and its lives."""
    steps, lives, living, time = [], [], {}, 0  # `living` has each one's transitions, the last still open
    ids, count = st.sampled_from(range(10, 15)), draw(st.integers(2, 7))
    for number in range(count):
        time, is_last = time + draw(st.integers(0, 3)) * bool(number), number == count - 1
        rewards = {one: draw(st.integers(-3, 3)) for one in living}
        leaving = {one: draw(st.booleans()) for one in living if is_last or draw(st.booleans())}
        due = [one for one in living if one not in leaving and draw(st.booleans())]
        born = sorted(draw(st.sets(ids)) - living.keys())[: 0 if is_last else 3 - len(living) + len(leaving)]
        states = {one: 100 * number + one for one in (*leaving, *due, *born)}
        for one, life in list(living.items()):
            life[-1][1] += rewards[one]
            if one in states:
                ending = spies.ending(leaving.get(one) is False, leaving.get(one))
                life[-1] = (*life[-1][:2], states[one], ending, time - life[-1][2])
            if one in leaving:
                lives.append((one, living.pop(one)))
        for one in (*due, *born):
            living.setdefault(one, []).append([states[one], 0, time])
        ended, cut = ({one for one in leaving if leaving[one] is flag} for flag in (False, True))
        steps.append(Step(states, rewards, terminated=ended, truncated=is_last or cut, time=time))
    return Script(steps, [], 3, CARS), lives


@settings(max_examples=60)
@given(scripts(), st.sampled_from(NATIVE_FORMS), st.sampled_from([spies.ordinary_spy, spies.batch_spy]))
def test_any_run_of_births_and_deaths_gives_each_life_its_transitions(
    tmp_path_factory, drawn, form, make_spy
):
    (script, lives), (spy, seen) = drawn, make_spy(timed=True)
    assume(forms.FORMS[form](script))
    result = play(multiagentrl.run, form, script, spy, out=tmp_path_factory.mktemp("run"))
    assert_lives(seen, result.folder, lives, make_spy is spies.ordinary_spy)


MEASURED = Script(
    [
        Step({"a": 1, "b": 2}, global_state=10),
        Step({"a": 3}, figures={"waiting": 5, "queue": 1}, global_state=20),
        Step({"a": 4, "b": 5}, figures={"waiting": 7}, global_state=30, truncated=True),
    ]
)


def figures_of(folder):
    with open(f"{folder}/figures.csv", newline="") as file:  # noqa: PTH123
        return list(csv.DictReader(file))


@pytest.mark.parametrize("form", [*NATIVE_FORMS, "wire"])
def test_a_game_keeps_the_last_value_of_each_figure(run, spying_controller, form):
    if form == "wire":
        folder = play_on_wire(spying_controller, MEASURED, "random")
    else:
        folder = play(run, form, MEASURED, spies.batch_spy()[0]).folder
    found = Counter((row["figure"], float(row["value"])) for row in figures_of(folder))
    assert found == {("waiting", 7): GAMES + 1, ("queue", 1): GAMES + 1}


@pytest.mark.parametrize("critic", ["Critic", "NoCritic"])
@pytest.mark.parametrize("form", [*NATIVE_FORMS, "wire"])
def test_a_global_state_reaches_only_agents_that_use_one_and_only_while_they_learn(
    run, spying_controller, tmp_path, form, critic
):
    log = tmp_path / "log"
    if form == "wire":
        play_on_wire(spying_controller, MEASURED, f"{critic}:file={log}")
    else:
        run(forms.FORMS[form](MEASURED), (getattr(spies, critic), {"file": log}), learn_games=2, test_games=2)
    shown = {1: 10, 2: 10, 3: 20, 4: 30, 5: 30} if critic == "Critic" else dict.fromkeys(range(1, 6))
    expected = {("learn", *pair) for pair in shown.items()} | {("test", state, None) for state in (1, 2, 3)}
    found = {tuple(json.loads(line)) for line in log.read_text().splitlines()}
    assert {row for row in found if row[0] == "learn" or row[1] < 4} == expected


def then(step, first=None, **more):
    return Script([first or Step({"a": 1}, time=0), step, Step({}, terminated=True, time=9)], **more)


FAULTS = {
    "time must be finite and never go back.* has 9.0 after 12.0": then(Step({"a": 2}, time=12)),
    "time must be finite": then(Step({"a": 2}, time=float("inf"))),
    "limit of 1,000 figures": then(Step({"a": 2}, time=1, figures=dict.fromkeys(map(str, range(1001)), 1))),
    "figure's name.*1,?000": then(Step({"a": 2}, time=1, figures={"n" * (limits.NAME_BYTES + 1): 1})),
    "agent 12.*max_agents": then(Step({12: 2}), Step({10: 0, 11: 1}), agents=[], max_agents=2, births=CARS),
    "id.*1,?000": then(Step({"n" * 1001: 2}), Step({}), agents=[], max_agents=2, births={"n" * 1001: "cars"}),
    "10,000": then(Step({10: 2}), Step({}), agents=[], max_agents=limits.AGENTS + 1, births=CARS),
}


@pytest.mark.parametrize(
    ("words", "form"),
    [
        (words, form)
        for words, script in FAULTS.items()
        for form in (*NATIVE_FORMS, "wire")
        if not (form == "batch" and script.births)  # its columns leave no room for these
        and (words, form) != ("time must be finite", "program")  # nor has JSON an infinity
    ],
)
def test_each_limit_has_a_clear_error(run, spying_controller, words, form):
    with pytest.raises(core.MultiagentError, match=words) as caught:  # noqa: PT012
        if form == "wire":
            play_on_wire(spying_controller, FAULTS[words], "random")
        play(run, form, FAULTS[words], spies.batch_spy()[0])
    assert "Traceback" not in str(caught.value)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (Step({"a": 1}, time="noon"), "Step.time must be a number"),
        (Step({"a": 1}, figures={"queue": [1]}), "the figure 'queue' must be a number"),
        (Step({"a": 1}, figures=[1]), "Step.figures must map"),
    ],
)
def test_a_clock_or_a_figure_of_the_wrong_kind_is_named(run, step, words):
    with pytest.raises(core.MultiagentError, match=words):
        run(spies.scripted(step), "random")


TURNOVER = TABLES["a death and a birth in one step at max_agents, and an id that comes back"][0]


@pytest.mark.parametrize("form", NATIVE_FORMS)
def test_frames_and_the_trace_name_each_newborn(run, form):
    class Viewer(core.Watcher):
        wants_frames, frames = True, []

        def on_frame(self, frame):
            self.frames.append(frame)

    result = play(run, form, TURNOVER, spies.batch_spy()[0], watcher=Viewer())
    moves = [(move["agent"], move["state"]) for frame in Viewer.frames for move in frame["moves"]]
    states = [(agent, int(re.findall(r"\d+", state)[-1])) for agent, state in moves]
    assert sorted(states) == [("10", 1), ("10", 8), ("11", 2), ("11", 4), ("12", 5), ("12", 7)]
    ending = [describe(frame, 1) for frame in Viewer.frames][-1]
    assert sorted(ending.splitlines()[1:]) == [
        "cars 10: timeout, score 8",
        "cars 12: timeout, score 4",
        "time 7",
    ]
    assert (result.folder / "replays/0.msgpack").is_file()


class Traffic(core.Simulator):
    """At each step one car leaves, paid if it has matched its state, and another is born."""

    teams, actions, max_agents = {}, (0, 1), 2

    def team_of(self, agent_id):
        return "cars"

    def reset(self, game):
        self.rng, self.steps, self.time = game.rng, 0, 0
        self.cars = {f"car{number}": int(self.rng.integers(2)) for number in range(2)}
        return Step(dict(self.cars))

    def step(self, actions):
        self.steps, self.time, first = self.steps + 1, self.time + self.rng.random(), next(iter(self.cars))
        self.cars[f"car{self.steps + 1}"] = int(self.rng.integers(2))
        states, rewards = dict(self.cars), {first: actions[first] == self.cars.pop(first)}
        return Step(states, rewards, None, {first}, self.steps == 4, time=self.time, figures={"t": self.time})


class StopsEarly(core.Watcher):
    finished = 0

    def on_games_finished(self, count):
        self.finished += count
        self.wants_to_stop = self.finished > 60


def test_newborns_learn_and_an_exact_resume_gives_the_unbroken_run(run, tmp_path):
    chosen = {"learn_games": 200, "test_games": 10}
    whole = run(Traffic, "q-learning", **chosen)
    assert {row["return"] for row in games(whole.folder, phase="test") if row["outcome"] == "ended"} == {
        "1.0"
    }
    with contextlib.suppress(core.MultiagentError):
        run(Traffic, "q-learning", out=tmp_path / "broken", watcher=StopsEarly(), **chosen)
    assert not games(tmp_path / "broken", phase="test")
    resumed = multiagentrl.resume(tmp_path / "broken", Traffic, exact=True)
    assert games_bytes(resumed.folder) == games_bytes(whole.folder)
    assert figures_of(resumed.folder) == figures_of(whole.folder)


def test_a_birth_into_a_team_that_was_not_foreseen_says_how_to_declare_it(run):
    script = then(
        Step({"lamb": 1}), Step({"cub": 1}), agents=[], max_agents=2, births={"cub": "a", "lamb": "b"}
    )
    script.birth_teams = ["a"]
    with pytest.raises(core.MultiagentError, match=r"'lamb' is born into team 'b'.*birth_teams"):
        run(forms.simulator(script), "random")


@pytest.mark.parametrize("budget", [{"learn_games": 8}, {"learn_steps": 8}])
@pytest.mark.parametrize("form", ["simulator", "own_loop"])
def test_progress_rises_through_learning_and_is_1_in_tests(run, form, budget):
    shown = defaultdict(list)

    class Curriculum(forms.FORMS[form](Script([Step({"a": 1}), Step({"a": 2}, terminated=True)]))):
        probed = False

        def reset(self, game):
            shown[game.phase].append(game.progress)
            return super().reset(game)

        def execute_game(self):
            shown[self.game.phase].append(self.game.progress)
            super().execute_game()

    run(Curriculum, "q-learning", test_games=2, parallel=1, **budget)
    assert shown["learn"][:8] == [number / 8 for number in range(8)]
    assert shown["test"] == [1, 1]


@pytest.mark.parametrize(("unit", "is_noticed"), [(1, False), (20, False), (600, True)])
def test_a_clock_whose_unit_is_too_small_for_the_discount_is_noticed(run, caplog, unit, is_noticed):
    class Slow(core.Simulator):
        actions = (0, 1)

        def reset(self, game):
            self.steps = -1
            return self.step({})

        def step(self, actions):
            self.steps += 1
            return Step({0: self.steps}, {0: 1}, terminated=self.steps == 3, time=self.steps * unit)

    run(Slow, "q-learning", learn_games=4, test_games=0)
    assert (f"{unit} units apart" in caplog.text) == is_noticed


def test_actions_come_in_the_order_of_their_states_whatever_plays_beside_them(run):
    class Queue(core.Simulator):
        teams, actions = {"a": "x", "b": "y", "c": "x"}, (0,)

        def reset(self, game):
            self.rng, self.order, self.steps = game.rng, [], 0
            return self.step({})

        def step(self, actions):
            assert list(actions) == self.order
            self.order, self.steps = self.rng.permutation(list(self.teams))[:2].tolist(), self.steps + 1
            return Step(dict.fromkeys(self.order, 0), terminated=self.steps == 6)

    assert run(Queue, "random", test_games=8, parallel=8).summary["test"]["steps"] == 8 * 5 * 2
