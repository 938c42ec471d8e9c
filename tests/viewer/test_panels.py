"""Who plays in each panel, and what a frame and a key become."""

import io
import json

import numpy as np
import pygame
import pytest
from hypothesis import given
from hypothesis import strategies as st

from multiagentrl.cli.options import split_agent, split_policy
from multiagentrl.common import images
from multiagentrl.common.errors import UsageError
from multiagentrl.common.images import png
from multiagentrl.common.pictures import Grid, Layer
from multiagentrl.common.settings import Settings
from multiagentrl.common.terms import Box
from multiagentrl.controller.registry import Registry
from multiagentrl.viewer.frame_encoder import FrameEncoder
from multiagentrl.viewer.panels import PanelPlanner, PanelSet, runs_only_libraries
from multiagentrl.viewer.single_game import GameObserver, bind, play
from tests.support.corridor import Corridor
from tests.support.processes import ROOT
from tests.viewer.toy import Toy


class Race(Corridor):
    def __init__(self, alone: bool = False):
        super().__init__()
        self.teams = {0: "red"} if alone else {0: "red", 1: "blue"}


@pytest.fixture
def panel_set(tmp_path):
    def make(simulator, *agents, policies=()):
        choices = list(map(split_agent, agents)), [split_policy(str(policy)) for policy in policies]
        return PanelSet(Settings(simulator), *choices, tmp_path, train=None)

    return make


def summaries(panel_set):
    return [[" ".join(role.values()).strip() for role in roles] for roles in panel_set.describe()["panels"]]


def test_a_built_in_game_of_one_team_shows_all_its_own_agents(panel_set):
    assert summaries(panel_set("vacuum")) == [["vacuum model-based"], ["vacuum reflex"], ["vacuum random"]]


def test_a_team_named_once_plays_in_every_panel_and_the_one_that_varies_comes_first(panel_set):
    assert summaries(panel_set(Race, "red=human", "blue=random", "blue=sarsa")) == [
        ["blue random", "red human"],
        ["blue sarsa untrained", "red human"],
    ]
    assert summaries(panel_set(Race, "human")) == [["red human", "blue random"]]
    with pytest.raises(UsageError, match="one for each of the 3 panels"):
        panel_set(Race, "red=random", "red=sarsa", *["blue=random"] * 3)


def test_each_policy_goes_to_the_agent_that_learned_it(panel_set, run):
    first, second = (run(Corridor, "sarsa", learn_games=5, test_games=0).folder for _ in range(2))
    assert summaries(panel_set(Corridor, "random", "sarsa", policies=[first, second])) == [
        ["walker random"],
        [f"walker sarsa from {first.name}"],
        [f"walker sarsa from {second.name}"],
    ]
    assert summaries(panel_set(Corridor, policies=[first])) == [[f"walker sarsa from {first.name}"]]
    with pytest.raises(UsageError, match="learned by sarsa as walker"):
        panel_set(Corridor, "q-learning", policies=[first])


def test_a_typed_value_is_given_even_if_it_is_the_default_and_a_blank_is_not(panel_set):
    race = panel_set(Race, "red=random", "blue=sarsa")
    [typed] = race.world("7", {"alone": "False"})
    assert (typed.seed, typed.options) == (7, {"alone": False})
    assert race.world("7", {"alone": " "})[0].options == {}


@pytest.mark.parametrize("text", ["../maze", "a.b", "a:b", "['a/b']", "{'a': 1}", "'a\\x2fb'"])
def test_the_form_cannot_name_a_path_or_a_module(panel_set, text):
    with pytest.raises(UsageError, match="give anything else with --set"):
        panel_set(Toy).world("0", {"look": text})


def test_the_seed_picks_from_a_fixed_list_of_worlds(tmp_path):
    played = []

    class Listed(Toy):
        max_test_games = 3

        def reset(self, game):
            played.append(game.number)
            return super().reset(game)

    for seed in range(4):
        play(Settings(Listed, seed=seed), GameObserver(), tmp_path)
    assert played == [0, 1, 2, 0]


def frame(picture=None, agent="0", overlay=()):
    move = {"agent": agent, "overlay": [layer.plain() for layer in overlay]}
    return {"picture": picture, "moves": [move], "scores": [], "endings": []}


@given(st.lists(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 1)), max_size=6), max_size=6))
def test_the_changes_in_encoded_frames_add_up_to_each_frames_cells(moments):
    encoder, cells = FrameEncoder(), []
    for moment in moments:
        [layer] = encoder.encode(frame(Grid(3, 2, [Layer("dirt", moment)]).plain()))["board"]["layers"]
        head, tail = layer.get("keep", (0, 0))
        cells = cells[: 2 * head] + layer["cells"] + cells[len(cells) - 2 * tail :]
        assert cells == np.ravel(moment).tolist()


def test_a_large_board_costs_little_once_it_has_been_sent():
    encoder, dirt = FrameEncoder(), np.argwhere(np.ones((100, 100)))
    for cells in (dirt, np.delete(dirt, 5000, axis=0)):
        sent = json.dumps(encoder.encode(frame(Grid(100, 100, [Layer("dirt", cells)]).plain())))
    assert len(sent) < 400


def test_a_belief_stays_on_the_board_while_others_move():
    encoder, board = FrameEncoder(), Grid(2, 2, []).plain()
    encoder.encode(frame(board, "ghost", [Layer("belief", [(1, 1), (0, 1)], strengths=[0.5, np.nan])]))
    [layer] = encoder.encode(frame(board, "pacman"))["board"]["layers"]
    assert (layer["belief"], layer["strengths"]) == (True, [0.5, 0])


@pytest.mark.parametrize("picture", [np.zeros(3), {"width": 1}, 7])
def test_a_picture_of_the_wrong_shape_is_explained(picture):
    assert "cannot be drawn" in FrameEncoder().encode(frame(picture))["text"]


def test_an_image_keeps_its_pixels():
    image = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)
    assert (pygame.surfarray.array3d(pygame.image.load(io.BytesIO(png(image)))) == image.swapaxes(0, 1)).all()


@pytest.mark.parametrize(
    ("actions", "keys"),
    [
        (["North", "South", "East", "West", "Stop"], "Up Down Right Left Space"),
        (["Forward", "TurnLeft", "TurnRight", "Grab", "Shoot", "Climb"], "Up Left Right Space s c"),
        (["UP_LEFT", "UP", "LEFT", "SUPER"], "Space Up Left s"),
        (["rock", "raise", "paper"], "r a p"),
        ([0, 1], "Left Right"),
        ([0, 1, 2, 3], "0 1 2 3"),
        (Box([-1, -np.inf], [1, np.inf]), "Space Left Right Down Up"),
    ],
)
def test_any_actions_get_keys_from_their_names(actions, keys):
    assert [one.key.removeprefix("Arrow").replace(" ", "Space") for one in bind(actions)] == keys.split()


@pytest.mark.parametrize("agents", [("first=human", "second=q-learning"), ("first=human",), ("human",)])
def test_a_policy_from_self_play_takes_the_seat_that_a_person_leaves(panel_set, run, agents):
    nim = ROOT / "examples/nim.py"
    learned = run(nim, learn_games=10, test_games=0).folder
    [[person, opponent]] = summaries(panel_set(nim, *agents, policies=[learned]))
    assert (person, opponent.split()[1:]) == ("first human", ["q-learning", "from", learned.name])


def test_a_person_takes_one_seat_and_a_wrong_name_lists_the_seats(panel_set, tmp_path):
    nim = ROOT / "examples/nim.py"
    assert summaries(panel_set(nim, "human")) == [["first human", "player q-learning untrained"]]
    assert summaries(panel_set(nim, "human", "first=random")) == [["second human", "first random"]]
    with pytest.raises(UsageError, match="Choose from: first, player, second"):
        panel_set(nim, "red=human")
    planner = PanelPlanner(Settings(Race), Race(), Registry())
    assert planner.panels([("", "human")], [], trains=True)[0].agents == {"red": "human", "blue": "ppo"}


def test_images_that_outgrow_their_limit_are_thinned_over_the_whole_game(monkeypatch):
    kept, image = images.GameImages(), np.zeros((4, 4, 3), np.uint8)
    monkeypatch.setattr(images, "GAME_BYTES", 5 * len(png(image)))
    for step in range(20):
        kept.add(step, image, is_last=step == 19)
    assert list(kept.by_step) == [0, 4, 8, 12, 16, 19]


@pytest.mark.parametrize(("learner", "other"), [("first", "second"), ("second", "first")])
@pytest.mark.parametrize("is_named", [True, False])
def test_a_person_gets_the_seat_that_a_run_did_not_train(panel_set, run, learner, other, is_named):
    nim, team = ROOT / "examples/nim.py", learner if is_named else "player"
    learned = run(nim, {team: "q-learning", other: "random"}, learn_games=10, test_games=0).folder
    assert summaries(panel_set(nim, "human", policies=[learned])) == [
        [f"{other} human", f"{team} q-learning from {learned.name}"]
    ]
    if is_named:
        with pytest.raises(UsageError, match=f"learned to play {learner}, which you have taken"):
            panel_set(nim, f"{learner}=human", policies=[learned])


def test_a_person_gets_the_team_that_a_run_did_not_train(panel_set, run):
    learned = run(Race, {"red": "sarsa", "blue": "random"}, learn_games=5, test_games=0).folder
    assert summaries(panel_set(Race, "human", policies=[learned])) == [
        ["blue human", f"red sarsa from {learned.name}"]
    ]


@pytest.mark.parametrize(
    ("simulator", "is_library"),
    [
        ("pettingzoo:pettingzoo.classic.tictactoe_v3", True),
        ("pettingzoo:classic.tictactoe_v3", True),
        ("gym:CartPole-v1", True),
        ("pettingzoo:pettingzoo.classic.py", False),
        ("pettingzoo:mine.classic.tictactoe_v3", False),
        ("gym:mine.py:Mine-v0", False),
    ],
)
def test_a_librarys_environment_is_known_under_each_of_its_names(simulator, is_library):
    assert runs_only_libraries(Settings(simulator)) is is_library
