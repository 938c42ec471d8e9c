"""What a team's compiled code works on: the maze, and the states of the games in hand."""

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Rows
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import PACMAN, Games, allocate_games, opening
from multiagentrl.simulators.pacman.maze import DX, DY, STOP, WALL, build_maze
from multiagentrl.simulators.pacman.rules import SCARED_MOVES


class GameBuffer:
    def __init__(self, agent: BatchAgent, team: str) -> None:
        plays = agent.team == team and "first_dots" in agent.constants
        require(plays, f"{type(agent).__name__} plays only the team {team!r} of the simulator 'pacman'")
        self.maze = build_maze(agent.constants)
        self.dtype = opening(agent.constants).dtype
        is_pacman = np.arange(len(self.maze.starts)) == PACMAN
        noise = agent.constants["pacman_noise" if team == "pacman" else "noise"]
        self._noise = noise * (is_pacman != (team == "pacman"))  # in each agent's position
        self._ids = np.array(agent.agent_ids, np.int64)
        self._records, self._games = allocate_games(self.dtype, 0)

    def load(self, states: Array) -> Games:
        """A copy of `states` in the one form that kernels are compiled for, good until the next call."""
        if len(states) > len(self._records):
            self._records, self._games = allocate_games(self.dtype, len(states))
        words = self._games.words[: len(states)]
        words[:] = np.ascontiguousarray(states).view(np.uint32).reshape(words.shape)
        return self._games

    def check(self, states: Array) -> None:
        """Compiled code checks no bounds, so a state that breaks the rules could crash the process."""
        places, headings, scared = states["positions"], states["headings"], states["scared"]
        margin, last = self._noise[:, None], np.array(self.maze.cells.shape) - 1
        is_inside = (-margin <= places) & (places <= last + margin)
        require(is_inside.all() and not (places % 0.5).any(), "positions must be cells of the maze")
        require(((headings >= 0) & (headings <= STOP)).all(), f"headings must be 0 to {STOP}")
        require(
            ((scared >= 0) & (scared <= SCARED_MOVES)).all() and not scared[:, PACMAN].any(),
            f"scared must be 0 to {SCARED_MOVES}, and 0 for Pac-Man",
        )
        places, headings, scared = (own[:, self._noise == 0] for own in (places, headings, scared))
        ends = np.array([np.floor(places), np.ceil(places)], int)
        require((self.maze.cells[ends[..., 0], ends[..., 1]] != WALL).all(), "a position is in a wall")
        may_be_halfway = (np.transpose([DX, DY])[headings] != 0) & (scared[..., None] > 0)
        require(((ends[0] == ends[1]) | may_be_halfway).all(), "only a scared ghost can be between cells")

    def agents(self, rows: Rows) -> Array:
        """Each row's agent id."""
        return self._ids.take(rows.members)
