"""What a team's compiled code works on: the maze, and the states of the games in hand."""

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Rows
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import Games, allocate_games, opening
from multiagentrl.simulators.pacman.maze import build_maze


class GameBuffer:
    def __init__(self, agent: BatchAgent, team: str) -> None:
        plays = agent.team == team and "first_dots" in agent.constants
        require(plays, f"{type(agent).__name__} plays only the team {team!r} of the simulator 'pacman'")
        self.maze = build_maze(agent.constants)
        self.dtype = opening(agent.constants).dtype
        self._ids = np.array(agent.agent_ids, np.int64)
        self._records, self._games = allocate_games(self.dtype, 0)

    def load(self, states: Array) -> Games:
        """A copy of `states` in the one form that kernels are compiled for, good until the next call."""
        if len(states) > len(self._records):
            self._records, self._games = allocate_games(self.dtype, len(states))
        words = self._games.words[: len(states)]
        words[:] = np.ascontiguousarray(states).view(np.uint32).reshape(words.shape)
        return self._games

    def agents(self, rows: Rows) -> Array:
        """Each row's agent id."""
        return self._ids.take(rows.members)
