"""Plays a one-agent game with no controller, so that a test can set up the world and look inside."""

from typing import Any, NamedTuple

from multiagentrl.common.seeds import generator
from multiagentrl.common.terms import Phase
from multiagentrl.simulators.base import Game, Step
from multiagentrl.simulators.wumpus import WumpusWorld
from multiagentrl.simulators.wumpus.rules import World


class Played(NamedTuple):
    actions: list[Any]
    score: float
    last: Step


def cave(width=4, height=4, wumpus=(3, 3), gold=(3, 2), pits=()):
    """A Wumpus World whose game is set up in this cave."""
    simulator = WumpusWorld()
    simulator.test_worlds = [World(width, height, wumpus, gold, frozenset(pits))]
    simulator.reset(Game(Phase.TEST, 0, 0))
    return simulator


def play(simulator, agent, seed=0, watch=lambda: None):
    """`watch` is called after each decision, before it is executed."""
    step = simulator.reset(Game(Phase.TEST, 0, seed))
    agent.rng = generator(seed, Phase.TEST, 0, 0)
    agent.start_game()
    actions, score = [], 0
    while not (step.terminated or step.truncated):
        actions.append(agent.act(step.states[0], simulator.actions, False))
        watch()
        step = simulator.step({0: actions[-1]})
        score += step.rewards[0]
    return Played(actions, score, step)
