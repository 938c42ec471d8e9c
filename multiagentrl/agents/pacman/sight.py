"""How a team turns what it is shown into games that it can reason about."""

from collections.abc import Sequence

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Decisions
from multiagentrl.agents.pacman import beliefs
from multiagentrl.agents.pacman.board import Board
from multiagentrl.common.errors import require
from multiagentrl.common.pictures import Layer
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import PACMAN, Games, allocate_games, opening
from multiagentrl.simulators.pacman.maze import STOP

_MAX_BELIEF_BYTES = 128 * 2**20
_GUESS_STREAM = 255


class Sight:
    """Without noise, a state is the game."""

    guesses = 1  # games for each state

    def __init__(self, board: Board) -> None:
        self.board = board

    def start_games(self, slots: Array) -> None:
        pass

    def look(self, decisions: Decisions) -> None:
        """Take in these states. Call it once for each."""

    def guess(self, decisions: Decisions, rows: Array) -> Games:
        """For each of `rows`, a run of `guesses` games that it may be in."""
        return self.board.load(decisions.states.take(rows))

    def overlay(self, seat: int) -> Sequence[Layer]:
        return ()


class NoisySight(Sight):
    """Each agent keeps its own belief, from its own readings."""

    def __init__(self, board: Board, agent: BatchAgent, noise: int, guesses: int, remember: bool) -> None:
        super().__init__(board)
        self.guesses, self._noise, self._remember = guesses, noise, remember
        self._viewer, self._members = int(agent.agent_ids[0]), len(agent.agent_ids)
        maze = board.maze
        starts = maze.starts[1:] if self._viewer == PACMAN else maze.starts[:1]
        self._start_poses = [beliefs.pose_of(maze, x, y, STOP) for x, y in starts.tolist()]
        self._capsules = opening(agent.constants)["capsules_left"]
        _, self._trial = allocate_games(board.dtype, 1)

        entries = min((2 * noise + 1) ** 2, len(maze.places)) * beliefs.HEADINGS
        shape = (agent.seat_count, len(starts), entries)
        most_games = _MAX_BELIEF_BYTES // (8 * entries * len(starts) * self._members)
        require(
            agent.slot_count <= most_games,
            f"beliefs under noise of {noise} need too much memory in this maze; use --parallel {most_games}",
        )
        self._beliefs = beliefs.Beliefs(
            poses=np.zeros(shape, np.int32),
            chances=np.zeros(shape, np.float32),
            sizes=np.zeros(shape[:2], np.int32),
            scared=np.zeros(shape[:2], np.int32),
            capsules_left=np.zeros(shape[0], np.int32),
            next_poses=np.zeros(entries, np.int32),
            weights=np.zeros(4 * maze.cells.size * beliefs.HEADINGS),
        )

    def start_games(self, slots: Array) -> None:
        seats = (slots[:, None] * self._members + np.arange(self._members)).ravel()
        self._beliefs.poses[seats, :, 0] = self._start_poses
        self._beliefs.chances[seats, :, 0] = self._beliefs.sizes[seats] = 1
        self._beliefs.scared[seats] = 0
        self._beliefs.capsules_left[seats] = self._capsules

    def look(self, decisions: Decisions) -> None:
        maze, seen, seats = self.board.maze, self.board.load(decisions.states), np.array(decisions.seats, int)
        if self._remember:
            beliefs.update_beliefs(maze, self._beliefs, seen, seats, self._viewer, self._noise, self._trial)
        else:
            beliefs.read_afresh(maze, self._beliefs, seen, seats, self._viewer, self._noise)

    def guess(self, decisions: Decisions, rows: Array) -> Games:
        # Evenly spaced draws cover a belief better than free ones. Each opponent has its own offset.
        streams = range(_GUESS_STREAM, _GUESS_STREAM - len(self._start_poses), -1)
        offsets = np.column_stack([decisions.random(stream)[rows] for stream in streams])
        luck = np.ascontiguousarray((offsets[:, :, None] + np.arange(self.guesses) / self.guesses) % 1)
        games = self.board.load(decisions.states.take(rows.repeat(self.guesses)))
        seats = np.array(decisions.seats[rows], int)
        beliefs.guess_games(self.board.maze, self._beliefs, games, seats, self._viewer, luck)
        return games

    def belief(self, seat: int, opponent: int) -> dict[tuple[float, float], float]:
        """The chance of each position."""
        size = self._beliefs.sizes[seat, opponent]
        poses, chances = (
            self._beliefs.poses[seat, opponent, :size],
            self._beliefs.chances[seat, opponent, :size],
        )
        totals: dict[tuple[float, float], float] = {}
        for pose, chance in zip(poses.tolist(), chances.tolist(), strict=True):
            where = beliefs.split_pose(self.board.maze, pose)[:2]
            totals[where] = totals.get(where, 0.0) + chance
        return totals

    def overlay(self, seat: int) -> Sequence[Layer]:
        layers = []
        for opponent in range(len(self._start_poses)):
            belief = self.belief(seat, opponent)
            chances = np.array(list(belief.values()))
            whose, color = (
                (f"ghost {opponent + 1}", "#ff5252") if self._viewer == PACMAN else ("Pac-Man", "#ffd43b")
            )
            strengths = 0.8 * chances / chances.max(initial=0)
            layers.append(Layer(f"belief about {whose}", list(belief), "tile", color, strengths=strengths))
        return layers


def build_sight(agent: BatchAgent, team: str, guesses: int, remember: bool) -> Sight:
    board = Board(agent, team)
    noise = agent.constants["pacman_noise" if team == "pacman" else "noise"]
    if noise and len(board.maze.starts) > 1:
        return NoisySight(board, agent, noise, guesses, remember)
    return Sight(board)
