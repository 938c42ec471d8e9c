"""Actions of several parts and unlike teammates, through every form of simulator and on the raw wire."""

import numpy as np
import pytest

from multiagentrl import core
from multiagentrl.common import limits
from multiagentrl.common.spaces import ArraySpace, DiscreteSpace
from multiagentrl.core import Box, Parts, Step
from tests.support.forms import replaying
from tests.support.processes import games
from tests.support.spies import batch_spy
from tests.support.wire import Wire, message

GEARS, SIDES, DIAL = [1, 2, 3], ["left", "right"], Box([0.25], [0.75])
SPACES = {  # the space, its legal actions, and the first of those
    "discrete": (Parts(GEARS, SIDES), Parts([2, 3], ["right"]), [2, "right"]),
    "mixed": (Parts(GEARS, DIAL), Parts([3], DIAL), [3, [0.75]]),
    "too many to list": (Parts(*[GEARS] * 20), Parts(*[[2, 3]] * 20), [2] * 20),
}


def plain(action):
    return [np.asarray(part).tolist() for part in action]


class Ordinary(core.BaseControllerAgent):
    def act(self, state, legal_actions, explore):
        if isinstance(legal_actions, Parts):
            return [part.high if isinstance(part, Box) else part[0] for part in legal_actions.parts]
        return legal_actions[0]


class Listing(core.BatchAgent):
    def act(self, decisions, explore):
        return decisions.legal.argmax(axis=1)


class Factoring(core.BatchAgent):
    takes_parts = True

    def act(self, decisions, explore):
        columns = [
            np.tile(part.high, (len(decisions), 1))
            if isinstance(part, Box)
            else decisions.legal[:, flags].argmax(axis=1)
            for part, flags in zip(self.actions.parts, self.actions.flags, strict=True)
        ]
        return np.column_stack(columns)


def simulator(space, legal, played):
    class Game(core.Simulator):
        teams, actions = dict.fromkeys("ab", "team"), space
        probed = False  # so that `played` has only the agents' actions

        def reset(self, game):
            return Step(dict.fromkeys("ab", 0), legal_actions=dict.fromkeys("ab", legal))

        def step(self, actions):
            played.extend(map(plain, actions.values()))
            return Step(dict.fromkeys("ab", 1), terminated=True)

    return Game


def own_loop(space, legal, played):
    class Loop(core.BaseExperiment):
        def __init__(self):
            super().__init__()
            self.agents = [core.BaseAdapterAgent(agent_id=one, actions=space, state=0) for one in "ab"]

        def execute_game(self):
            for agent in self.agents:
                agent.actions = legal
                played.append(plain(agent.receive_action()))
                agent.send_reward()

    return Loop


def batch(space, legal, played):
    pairs = [pair for pair in zip(space.parts, legal.parts, strict=True) if not isinstance(pair[0], Box)]
    flags = np.concatenate([np.isin(*pair) for pair in pairs])

    class Games(core.BatchSimulator):
        teams, actions = dict.fromkeys("ab", "team"), space

        def state_dtype(self, team):
            return np.dtype(np.int32)

        def allocate(self, slots):
            pass

        def reset(self, slots, seeds):
            pass

        def observe(self, team, slots, agents):
            return np.zeros(len(slots), np.int32), np.tile(flags, (len(slots), 1))

        def step(self, slots, actions):
            for row in actions.reshape(-1, space.size):
                numbered = zip(space.parts, row.tolist(), strict=True)
                played.append([[n] if isinstance(part, Box) else part[int(n)] for part, n in numbered])
            return core.BatchStep(np.zeros(len(slots)), np.ones(len(slots), bool), np.zeros(len(slots), bool))

    return Games


@pytest.mark.parametrize("form", [simulator, own_loop, batch])
@pytest.mark.parametrize(
    ("space", "agent"),
    [("discrete", Listing), *((space, one) for space in SPACES for one in (Ordinary, Factoring))],
)
def test_each_part_is_chosen_within_its_mask(run, space, agent, form):
    (actions, legal, first), played = SPACES[space], []
    run(form(actions, legal, played), agent, learn_games=3, test_games=2)
    assert played == 10 * [first]


@pytest.mark.parametrize("form", [simulator, own_loop, batch])
def test_random_play_covers_the_legal_parts_and_no_others(run, form):
    played = []
    run(form(*SPACES["discrete"][:2], played), "random", test_games=20)
    assert set(map(tuple, played)) == {(2, "right"), (3, "right")}


class IgnoresMasks(Factoring):
    def act(self, decisions, explore):
        return super().act(decisions, explore) * [0, 1]


class TakesFirstGear(Ordinary):
    def act(self, state, legal_actions, explore):
        return [1, super().act(state, legal_actions, explore)[1]]


@pytest.mark.parametrize("form", [simulator, own_loop, batch])
@pytest.mark.parametrize("space", ["discrete", "mixed"])
@pytest.mark.parametrize("agent", [IgnoresMasks, TakesFirstGear])
def test_a_part_outside_its_mask_is_refused(run, space, agent, form):
    with pytest.raises(core.MultiagentError, match="chose the illegal action"):
        run(form(*SPACES[space][:2], []), agent)


@pytest.mark.parametrize(
    ("space", "legal", "agent", "words"),
    [
        (*SPACES["mixed"][:2], Listing, "not all discrete"),
        (*SPACES["too many to list"][:2], Listing, "over 65,536 combinations"),
        (Parts(GEARS, DIAL), Parts([], DIAL), Factoring, "no legal actions"),
        (Parts(GEARS, DIAL), Parts([], DIAL), Ordinary, "no legal actions"),
        (Parts(GEARS, SIDES), Parts([1], []), Listing, "no legal actions"),
        (Parts(GEARS, SIDES), Parts([1]), Factoring, "`parts` has 2 lists"),
        (Parts(GEARS, SIDES), Parts([9], SIDES), Factoring, "9 is not among the declared"),
        (Parts(GEARS, []), None, Factoring, "one or more"),
    ],
)
def test_parts_that_cannot_be_played_are_refused(run, space, legal, agent, words):
    with pytest.raises(core.MultiagentError, match=words):
        run(simulator(space, legal, []), agent)


def test_an_action_has_a_limit_of_parts(controller):
    declared = message("StartExperiment", agent_id=0, actions={"parts": [[0]] * (limits.ACTION_PARTS + 1)})
    with Wire(controller.endpoint) as wire:
        assert "1 to 10,000 parts" in wire.error(message("Open"), declared, message("NextGames"))


def test_unlike_teammates_with_parts_and_masks_play_on_the_wire(controller):
    spaces = {
        "lists": (["x", "y"], ["y"], "y"),
        "dials": ({"low": [2], "high": [2]}, None, [2]),
        "parts": ({"parts": [GEARS, SIDES]}, {"parts": [[3], ["left"]]}, [3, "left"]),
        "mixed": ({"parts": [GEARS, {"low": [2], "high": [2]}]}, {"parts": [[2], None]}, [2, [2]]),
    }
    declared = [message("StartExperiment", agent_id=one, actions=own[0]) for one, own in spaces.items()]
    states = [message("State", agent_id=one, state=0, legal_actions=own[1]) for one, own in spaces.items()]
    with Wire(controller.endpoint) as wire:
        wire.ask(message("Open", agents={"": "random"}), *declared, message("NextGames"))
        assert [reply["action"] for reply in wire.ask(message("StartGame"), *states)] == [
            own[2] for own in spaces.values()
        ]
        assert "must have the same" in wire.error(
            message("States", team="agent", games=[0, 0], members=[0, 1], states=[0, 0])
        )


UNLIKE = {
    "small": core.Spaces(DiscreteSpace(2), ["x", "y"]),
    "large": core.Spaces(ArraySpace((2,)), ["x", "y", "z"]),
    "twin": core.Spaces(DiscreteSpace(2), ["x", "y"]),
}


class Unlike(core.Simulator):
    teams = dict.fromkeys(UNLIKE, "team")

    def spaces_of(self, agent_id):
        return UNLIKE[agent_id]

    def reset(self, game):
        return Step({"small": 0, "large": [0.5, 1], "twin": 1})

    def step(self, actions):
        return Step({}, {one: actions[one] == UNLIKE[one].actions[-1] for one in UNLIKE}, terminated=True)


UNLIKE_PROGRAM = replaying(
    {
        "teams": Unlike.teams,
        "actions": ["x", "y"],
        "state_space": {"kind": "discrete", "count": 2},
        "spaces_of": {"large": {"state": {"kind": "array", "shape": [2]}, "actions": ["x", "y", "z"]}},
    },
    {"states": {"small": 0, "large": [0.5, 1], "twin": 1}},
    {"terminated": True},
)


@pytest.mark.parametrize("game", [Unlike, UNLIKE_PROGRAM], ids=["simulator", "program"])
def test_alike_teammates_share_an_agent_that_knows_their_spaces(run, game):
    groups = {}

    class Spy(Listing):
        def prepare(self):
            groups[tuple(self.agent_ids)] = (
                core.Spaces(self.state_space, list(self.actions)),
                len(self.team_agents),
            )

    run(game, Spy, learn_games=2, test_games=1)
    assert groups == {("small", "twin"): (UNLIKE["small"], 2), ("large",): (UNLIKE["large"], 2)}


def test_unlike_teammates_each_learn_their_own_best_action_and_load_it_again(run):
    learned = run(Unlike, "q-learning", learn_games=200, test_games=0)
    tested = run(Unlike, "q-learning", policies=learned.folder, learn_games=0, test_games=2)
    assert [(row["agent_id"], row["return"]) for row in games(tested.folder)].count(("large", "1.0")) == 2
    assert tested.returns("team").tolist() == [1] * len(tested.returns("team"))


def test_a_batch_simulator_gets_a_discrete_and_a_continuous_teams_actions_whole(run):
    played, learned = [], set()

    class Both(batch(Parts(SIDES), Parts(SIDES), [])):
        teams = {"a": "switch", "b": "dial"}

        def actions_of(self, team):
            return SIDES if team == "switch" else Box([0, 0], [0.9, 0.25])

        def observe(self, team, slots, agents):
            return np.zeros(len(slots), np.int32), None

        def step(self, slots, actions):
            played.extend(actions.tolist())
            ends = np.ones(len(slots), bool)
            return core.BatchStep(np.zeros(len(slots)), ends, ~ends, executed=actions * [[0, 0], [0.5, 1]])

    class Highest(core.BaseControllerAgent):
        def act(self, state, legal_actions, explore):
            return legal_actions.high if isinstance(legal_actions, Box) else legal_actions[-1]

        def learn(self, state, action, reward):
            learned.add(str(np.asarray(action).tolist()))

    run(Both, Highest, learn_games=2, test_games=1)
    assert played == 3 * [[[1, 0], [0.9, 0.25]]]
    assert learned == {"left", "[0.45, 0.25]"}


def test_a_listing_learner_gets_the_combination_that_a_batch_simulator_executed(run):
    class Replaces(batch(*SPACES["discrete"][:2], [])):
        def step(self, slots, actions):
            step = super().step(slots, actions)
            step.executed = np.broadcast_to([2, 0], actions.shape)
            return step

    spy, seen = batch_spy()
    run(Replaces, spy, learn_games=1, test_games=1)
    assert [rows[0][1] for rows in seen.values()] == 2 * [(3, "left")]
