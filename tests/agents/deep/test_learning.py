import csv

import numpy as np
import pytest

from multiagentrl import core
from multiagentrl.agents.deep.dqn import DQN
from multiagentrl.agents.deep.optimiser import Optimiser
from tests.agents.deep.games import LEARNERS, Aim, Recall, cue_game, quick, score

FORMS = {
    "int": lambda cue: cue,
    "word": lambda cue: ("sun", "moon", None)[cue],
    "list": lambda cue: [cue == 0, 0.5 * (cue == 1)],
    "dict": lambda cue: {"at": (cue, 2), "sky": {"shows": "xyz"[cue]}, "seen": np.ones((2, 2))},
    "far from zero": lambda cue: np.array([5000.0 + 100 * (cue == 1), -3e4 + (cue == 2)]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_it_learns_from_states_of_any_form(run, name, form):
    assert score(run(cue_game(FORMS[form]), quick(name), learn_games=1500, test_games=20)) == 1


@pytest.mark.parametrize("prize", [1e-3, 1e6])
@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_the_size_of_rewards_does_not_matter(run, name, prize):
    result = run(cue_game(prize=prize), quick(name), learn_games=1000, test_games=20)
    assert score(result) == pytest.approx(prize)


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("name", LEARNERS)
def test_a_team_with_a_history_learns_to_recall_a_cue(run, name, shared):
    agent = quick(name, history=1, shared=shared, vocabulary=3)
    assert score(run(Recall, agent, learn_games=500, test_games=20)) == 1


def test_without_a_history_the_cue_is_lost(run):
    assert score(run(Recall, quick("ppo"), learn_games=500)) < 0.7


@pytest.mark.parametrize(("ending", "best_pays"), [("truncated", 1), ("terminated", 2)])
@pytest.mark.parametrize("name", ["ppo", "dqn", "qmix"])
def test_a_time_limit_keeps_the_future_and_an_ending_does_not(run, name, ending, best_pays):
    class Lease(core.Simulator):
        actions = ("rent", "sell")

        def reset(self, game):
            return core.Step({0: 0})

        def step(self, actions):
            if actions[0] == "sell":
                return core.Step({0: 0}, {0: 2}, terminated=True)
            return core.Step({0: 0}, {0: 1}, **{ending: True})

    assert score(run(Lease, quick(name, discount=0.9), learn_games=1500, test_games=1)) == best_pays


@pytest.mark.parametrize("name", ["dqn", "qmix"])
def test_an_illegal_action_adds_nothing_to_a_states_value(run, name):
    class Vault(core.Simulator):
        """The vault looks the same whether it is open or not, and the way in finds it shut."""

        actions = ("enter", "leave", "take")

        def reset(self, game):
            if game.number % 2 and game.phase == "learn":
                return core.Step({0: "vault"}, legal_actions={0: ["take"]})
            return core.Step({0: "door"}, legal_actions={0: ["enter", "leave"]})

        def step(self, actions):
            if actions[0] == "enter":
                return core.Step({0: "vault"}, legal_actions={0: ["leave"]})
            return core.Step({0: "out"}, {0: 5 if actions[0] == "take" else 1}, terminated=True)

    result = run(Vault, quick(name, lookahead=1, discount=0.5), learn_games=1000, test_games=1)
    assert result.summary["test"]["steps"] == 1


class Nim(core.Simulator):
    """Whoever takes the last stone wins. Neither the stones nor the moves are declared."""

    teams = {0: "agent", 1: "rival"}

    def reset(self, game):
        self.stones = 7
        return self.turn(0)

    def turn(self, player):
        return core.Step({player: self.stones}, legal_actions={player: [1, 2][: self.stones]})

    def step(self, actions):
        [(player, taken)] = actions.items()
        self.stones -= taken
        return (
            self.turn(1 - player) if self.stones else core.Step({}, {player: 1, 1 - player: -1}, None, True)
        )


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_it_masters_a_turn_based_game_whose_actions_were_not_declared(run, name):
    assert score(run(Nim, {"agent": quick(name), "rival": "random"}, learn_games=800)) == 1


def test_ppo_learns_continuous_actions_within_their_bounds(run):
    assert score(run(Aim, quick("ppo"), learn_games=4000, test_games=20)) > -0.4


class TwoSteps(core.Simulator):
    """The QMIX paper's game: the first agent picks a safe 7, or a matrix where agreeing pays 8."""

    teams = {0: "agent", 1: "agent"}
    actions = (0, 1)

    def reset(self, game):
        self.room = "hall"
        return core.Step(dict.fromkeys(self.teams, self.room))

    def step(self, actions):
        if self.room == "hall":
            self.room = ("safe", "matrix")[actions[0]]
            return core.Step(dict.fromkeys(self.teams, self.room))
        paid = 7 if self.room == "safe" else (0, 1, 8)[actions[0] + actions[1]]
        return core.Step(dict.fromkeys(self.teams, "out"), dict.fromkeys(self.teams, paid), terminated=True)


@pytest.mark.parametrize(("name", "paid"), [("qmix", 8), ("dqn", 7)])
def test_mixing_finds_the_joint_best_that_lone_learners_miss(run, name, paid):
    agent = quick(name, final_epsilon=1, vocabulary=4)
    assert score(run(TwoSteps, agent, learn_games=1000, test_games=1)) == paid


@pytest.mark.parametrize("name", ["dqn", "qmix"])
def test_exploring_later_in_a_game_does_not_lower_an_earlier_actions_value(run, name):
    class Ledge(core.Simulator):
        """The ledge pays more than the road, to one who does not slip."""

        actions = ("road", "ledge", "slip")

        def reset(self, game):
            self.steps = 0
            return core.Step({0: [0, 0]})

        def step(self, actions):
            self.steps += 1
            if actions[0] == "ledge" and self.steps < 3:
                return core.Step({0: [self.steps == 1, self.steps == 2]})
            paid = 8 if actions[0] == "ledge" else 5 * (actions[0] == "road" and self.steps == 1)
            return core.Step({0: [1, 1]}, {0: paid}, terminated=True)

    assert score(run(Ledge, quick(name, final_epsilon=1, updates=10), learn_games=1200, test_games=1)) == 8


class Secrets(core.Simulator):
    """Each is paid the number that only the other sees."""

    teams = {0: "agent", 1: "agent"}
    actions = (0, 1)

    def reset(self, game):
        self.secrets = game.rng.normal(size=(2, 2))
        return core.Step(dict(enumerate(self.secrets)))

    def step(self, actions):
        return core.Step(
            dict(enumerate(self.secrets)), dict(enumerate(self.secrets[::-1, 0])), terminated=True
        )


@pytest.mark.parametrize(("name", "low", "high"), [("mappo", 0, 0.1), ("ppo", 0.6, 1.4)])
def test_only_mappos_critic_can_predict_from_an_allys_state(run, name, low, high):
    result = run(Secrets, quick(name), learn_games=800, test_games=0)
    with (result.folder / "figures.csv").open() as file:
        losses = [float(row["value"]) for row in csv.DictReader(file) if row["figure"] == "value_loss"]
    assert low < losses[-1] < high


def test_mappos_actor_cannot_see_an_allys_state(run):
    class Guessing(Secrets):
        def step(self, actions):
            rewards = {agent: float(actions[agent] == (self.secrets[1 - agent, 0] > 0)) for agent in actions}
            return core.Step(dict(enumerate(self.secrets)), rewards, terminated=True)

    assert score(run(Guessing, quick("mappo"), learn_games=800)) < 0.65


@pytest.mark.parametrize("name", ["mappo", "qmix"])
def test_a_team_learns_though_one_agent_leaves_early_and_another_joins_late(run, name):
    class Shifts(core.Simulator):
        teams = dict.fromkeys("abc", "agent")
        actions = ("rest", "work")

        def reset(self, game):
            self.is_late = False
            return core.Step({"a": 0, "b": 0}, absent=["c"])

        def step(self, actions):
            rewards = {agent: float(action == "work") for agent, action in actions.items()}
            if self.is_late:
                return core.Step({"b": 2, "c": 2}, rewards, terminated=True)
            self.is_late = True
            return core.Step(dict.fromkeys("abc", 1), rewards, terminated=["a"])

    assert score(run(Shifts, quick(name), learn_games=400, test_games=1)) == pytest.approx(4 / 3)


@pytest.mark.parametrize("name", ["mappo", "qmix"])
def test_a_team_learns_in_a_loop_that_asks_one_agent_at_a_time(run, name):
    class Pair(core.BaseExperiment):
        agents = [core.BaseAdapterAgent(agent_id=number, actions=["up", "down"]) for number in (0, 1)]

        def execute_game(self):
            for step in range(3):
                for agent in self.agents:
                    agent.state = step
                paid = [agent.receive_action() for agent in self.agents] == ["up", "down"]
                for agent in self.agents:
                    agent.reward = float(paid)
                    agent.send_reward()

    assert score(run(Pair(), quick(name, discount=0.5), learn_games=120, test_games=1)) == 3


def test_a_discrete_space_is_learned_state_by_state(run):
    lake = {"is_slippery": False, "desc": ["SFF", "FHF", "FFG"]}
    agent = quick("ppo", discount=0.9)  # so that walking into a wall costs something
    assert score(run("gym:FrozenLake-v1", agent, options=lake, learn_steps=2500, test_games=1)) == 1


@pytest.mark.parametrize(
    ("game", "name"), [*(("pacman", name) for name in LEARNERS), ("wumpus", "ppo"), ("vacuum", "dqn")]
)
def test_it_trains_on_the_built_in_games(run, game, name):
    options = {"max_moves": 20} if game == "pacman" else {}
    result = run(game, quick(name), learn_steps=400, test_games=0, parallel=4, options=options)
    assert set(result.agents.values()) == {name}
    assert "value_loss" in (result.folder / "figures.csv").read_text()


def test_from_a_saved_policy_the_rate_starts_afresh_but_exploring_and_curiosity_do_not(run, monkeypatch):
    first = run(cue_game(), quick("dqn"), learn_games=400, test_games=0).folder
    rates, bonuses = [], []
    monkeypatch.setattr(Optimiser, "step", lambda self, rate, *_: rates.append(rate))
    monkeypatch.setattr(DQN, "_bonus", lambda self, *step: bonuses.append(step))
    again = run(cue_game(), "dqn:warm_up=8", policies=first, learn_games=400, test_games=0)
    with (again.folder / "figures.csv").open() as file:
        epsilons = [float(row["value"]) for row in csv.DictReader(file) if row["figure"] == "epsilon"]
    assert (max(rates), max(epsilons), bonuses) == (pytest.approx(0.01, rel=0.1), pytest.approx(0.02), [])
