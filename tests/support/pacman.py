"""Plays Pac-Man move by move, without a controller."""

import tempfile
from pathlib import Path

import numpy as np

from multiagentrl.agents.batch import Decisions
from multiagentrl.common import seeds
from multiagentrl.common.terms import OUTCOMES
from multiagentrl.simulators.pacman import PacMan

LETTERS = "NSEWX"
SLOT = np.array([0])


def simulator(maze, **options):
    """`maze` is a built-in name, or rows with | between them."""
    if "%" not in maze:
        return PacMan(maze, **options)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "maze.lay")
        path.write_text(maze.replace("|", "\n"))
        return PacMan(path, **options)


class Table:
    """One game. Actions are letters, with X for Stop."""

    def __init__(self, maze, seed=0, **options):
        self.simulator = simulator(maze, **options)
        self.simulator.allocate(1)
        self.simulator.reset(SLOT, np.array([seed]))
        self.seed, self.returns, self.outcomes = seed, 0, None

    @property
    def due(self):
        return np.flatnonzero(self.simulator.due(SLOT)[0]).tolist()

    def look(self, agent):
        return self.simulator.observe(self.simulator.teams[agent], SLOT, np.array([agent]))

    def state(self, agent=0):
        return self.look(agent)[0][0]

    def position(self, agent):
        return tuple(self.state(agent)["positions"][agent].tolist())

    def legal(self, agent):
        return "".join(letter for letter, legal in zip(LETTERS, self.look(agent)[1][0], strict=True) if legal)

    def play(self, ticks):
        """Spaces separate ticks. Each has a letter for each agent due, or ? for its first legal move."""
        for letters in ticks.split():
            assert self.outcomes is None
            actions = np.full((1, len(self.simulator.teams)), -1)
            for agent, letter in zip(self.due, letters, strict=True):
                actions[0, agent] = LETTERS.index(self.legal(agent)[0] if letter == "?" else letter)
            self.step = self.simulator.step(SLOT, actions)
            self.returns = self.returns + self.step.rewards[0]
            if self.step.terminated[0] or self.step.truncated[0]:
                self.outcomes = [OUTCOMES[code] for code in self.step.outcomes[0]]
        return self

    def seat(self, agent, team, slots=1):
        """Set `agent` up as the controller would."""
        agent.team, agent.slot_count = team, slots
        agent.actions, agent.constants = self.simulator.actions, self.simulator.constants
        agent.agent_ids = [number for number, name in self.simulator.teams.items() if name == team]
        agent.prepare()
        agent.start_games(np.arange(slots))
        return agent

    def decisions(self, agent, copies=1):
        """The agent's present decision, as if in many games with different luck."""
        states, legal = self.look(agent)
        slots, member = np.arange(copies), max(0, agent - 1)
        seats = slots * (len(self.simulator.teams) - 1 if agent else 1) + member
        keys = seeds.scramble(np.array([self.seed], np.uint64), slots + 1)
        members, steps = np.full(copies, member), np.full(copies, states["moves"][0], np.int64)
        return Decisions(
            slots, slots, members, seats, steps, states.repeat(copies), legal.repeat(copies, 0), keys
        )

    def choices(self, agent, number, copies=4000):
        """How often a new `agent` makes each move here, in test games."""
        self.seat(agent, self.simulator.teams[number], copies)
        decisions = self.decisions(number, copies)
        decisions.states = agent.perceive(decisions)
        counts = np.bincount(agent.act(decisions, False), minlength=len(LETTERS))
        return {
            letter: count / copies for letter, count in zip(LETTERS, counts.tolist(), strict=True) if count
        }
