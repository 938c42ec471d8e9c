"""Vacuum World through the controller, as users run it."""

import csv

import multiagentrl
from multiagentrl import core


class Dancer(core.BaseControllerAgent):
    learns = False

    def act(self, state, legal_actions, explore):
        return "Dance"


def test_only_the_agent_with_a_model_always_finishes_the_job(tmp_path):
    model_based, *others = (
        multiagentrl.run("vacuum", agent, out=tmp_path / agent).summary["test"]["teams"]["vacuum"]
        for agent in ("model-based", "reflex", "random")
    )
    assert model_based["win_rate"] == 1
    for other in others:
        assert other["win_rate"] < 0.5
        assert other["mean"] < model_based["mean"] - 50


def test_an_unknown_action_is_charged_and_counted(tmp_path):
    result = multiagentrl.run("vacuum", Dancer, options={"max_steps": 3}, test_games=1, out=tmp_path / "run")
    [game] = csv.DictReader((result.folder / "games.csv").read_text().splitlines())
    assert (float(game["return"]), game["illegal"], game["outcome"]) == (-3, "3", "timeout")
