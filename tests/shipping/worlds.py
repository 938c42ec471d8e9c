"""Simulators that log their test games' decisions, so that a shipped policy can be held to them."""

from typing import Any, NamedTuple

import numpy as np

from multiagentrl import core
from multiagentrl.common.spaces import ArraySpace, DictSpace, DiscreteSpace, TupleSpace
from multiagentrl.messages.codec import encode

ROUNDS, TEST_GAMES = 25, 40  # which give each agent 1,000 states
COLOURS = ("red", "green", "blue", "mauve")  # the last is met only in test games
MOVES = ("left", "right", "wait", "jump")


class Decision(NamedTuple):
    game: int
    agent_id: Any
    state: Any
    legal: Any
    action: Any


def numbers(rng, is_far):
    return (rng.normal(size=3) * (1e6 if is_far else 1)).astype(np.float32)


def cell(rng, is_far):
    return int(rng.integers(3)), int(rng.integers(1000 if is_far else 2))


def words(rng, is_far):
    return {"colour": COLOURS[3 if is_far else rng.integers(3)], "place": numbers(rng, is_far).tolist()}


def spaced(rng, is_far):
    return {"gear": int(rng.integers(2, 5)), "near": (numbers(rng, is_far), int(rng.integers(2)))}


SPACED = DictSpace({"near": TupleSpace((ArraySpace((3,)), DiscreteSpace(2))), "gear": DiscreteSpace(3, 2)})


def board(rng, is_far):
    return {"cells": rng.integers(2, size=(4, 5, 2), dtype=np.int8), "at": numbers(rng, is_far)}


def picture(rng, is_far):
    """Wide enough to be shrunk."""
    return {
        "eye": rng.integers(256 if is_far else 60, size=(20, 100, 2), dtype=np.uint8),
        "speed": rng.random(),
    }


def world(show=numbers, actions=MOVES, teams=None, is_declared=True, **attributes):
    """In test games, a tenth of its states are far from any that were learned from."""

    class World(core.Simulator):
        log = {}  # by test game
        parallel = 8

        def reset(self, game):
            self.now, self.rounds, self.decisions = game, 0, []
            if game.phase == "test":
                self.log[game.number] = self.decisions
            return self.turn({})

        def turn(self, rewards):
            rng, is_test = self.now.rng, self.now.phase == "test"
            self.states = {agent: show(rng, is_test and rng.random() < 0.1) for agent in self.teams}
            self.legal = {agent: some_of(actions, rng) for agent in self.teams}
            legal = None if isinstance(actions, core.Box) else self.legal
            return core.Step(self.states, rewards, legal, terminated=self.rounds == ROUNDS)

        def step(self, chosen):
            for agent, action in chosen.items():
                self.decisions.append(
                    Decision(self.now.number, agent, self.states[agent], self.legal[agent], action)
                )
            self.rounds += 1
            return self.turn({agent: pay(self.states[agent], action) for agent, action in chosen.items()})

    attributes |= {"actions": actions if is_declared else None, "teams": teams or {0: "agent"}}
    for name, value in attributes.items():
        setattr(World, name, value)
    return World


def some_of(actions, rng):
    if isinstance(actions, core.Box):
        return None
    if isinstance(actions, core.Parts):
        return core.Parts(*(some_of(part, rng) or part for part in actions.parts))
    return [actions[place] for place in np.sort(rng.permutation(len(actions))[: rng.integers(1, 5)])]


def pay(state, action):
    """Any reward will do that depends on both."""
    return float((len(encode(state)) + sum(encode(action)) + encode(state)[-1]) % 3)


def games_in(log):
    """Each test game's decisions, in order."""
    return [log[game] for game in range(TEST_GAMES)]


def assert_same_action(found, expected):
    """Continuous actions are rounded differently in a batch."""
    if isinstance(expected, list | tuple | np.ndarray):
        for found_part, expected_part in zip(found, expected, strict=True):
            assert_same_action(found_part, expected_part)
    elif isinstance(expected, float | np.floating):
        assert abs(found - expected) < 1e-4
    else:
        assert found == expected
