"""State estimation: from what a team is shown to the games that it may be in."""

from collections.abc import Sequence

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Decisions
from multiagentrl.agents.pacman import beliefs
from multiagentrl.agents.pacman.game_buffer import GameBuffer
from multiagentrl.common.errors import require
from multiagentrl.common.pictures import Layer
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import PACMAN, Games, allocate_games, opening
from multiagentrl.simulators.pacman.maze import STOP

_MAX_BELIEF_BYTES = 128 * 2**20
_SAMPLE_STREAM = 255


class StateEstimator:
    """Without noise, a state is the game."""

    samples = 1  # games for each state

    def __init__(self, buffer: GameBuffer) -> None:
        self.buffer = buffer

    def start_games(self, slots: Array) -> None:
        pass

    def update(self, decisions: Decisions) -> None:
        """Take in these states. Call it once for each."""

    def sample(self, decisions: Decisions, rows: Array) -> Games:
        """For each of `rows`, a run of `samples` games that it may be in."""
        return self.buffer.load(decisions.states.take(rows))

    def overlay(self, seat: int) -> Sequence[Layer]:
        return ()


class BeliefEstimator(StateEstimator):
    """Each agent keeps its own belief, from its own readings."""

    def __init__(
        self, buffer: GameBuffer, agent: BatchAgent, noise: int, samples: int, filtered: bool
    ) -> None:
        super().__init__(buffer)
        self.samples, self._noise, self._filtered = samples, noise, filtered
        self._viewer, self._members = int(agent.agent_ids[0]), len(agent.agent_ids)
        maze = buffer.maze
        starts = maze.starts[1:] if self._viewer == PACMAN else maze.starts[:1]
        self._start_poses = [beliefs.pose_of(maze, x, y, STOP) for x, y in starts.tolist()]
        self._capsules = opening(agent.constants)["capsules_left"]
        _, self._scratch = allocate_games(buffer.dtype, 1)

        entries = min((2 * noise + 1) ** 2, len(maze.places)) * beliefs.HEADINGS
        shape = (agent.seat_count, len(starts), entries)
        most_games = _MAX_BELIEF_BYTES // (8 * entries * len(starts) * self._members)
        require(
            agent.slot_count <= most_games,
            f"beliefs under noise of {noise} need too much memory in this maze; use --parallel {most_games}",
        )
        self._beliefs = beliefs.Beliefs(
            poses=np.zeros(shape, np.int32),
            probabilities=np.zeros(shape, np.float32),
            sizes=np.zeros(shape[:2], np.int32),
            scared=np.zeros(shape[:2], np.int32),
            capsules_left=np.zeros(shape[0], np.int32),
            next_poses=np.zeros(entries, np.int32),
            weights=np.zeros(4 * maze.cells.size * beliefs.HEADINGS),
        )

    def start_games(self, slots: Array) -> None:
        seats = (slots[:, None] * self._members + np.arange(self._members)).ravel()
        self._beliefs.poses[seats, :, 0] = self._start_poses
        self._beliefs.probabilities[seats, :, 0] = self._beliefs.sizes[seats] = 1
        self._beliefs.scared[seats] = 0
        self._beliefs.capsules_left[seats] = self._capsules

    def update(self, decisions: Decisions) -> None:
        maze, seen, seats = (
            self.buffer.maze,
            self.buffer.load(decisions.states),
            np.array(decisions.seats, int),
        )
        if self._filtered:
            beliefs.update_beliefs(maze, self._beliefs, seen, seats, self._viewer, self._noise, self._scratch)
        else:
            beliefs.believe_latest_readings(maze, self._beliefs, seen, seats, self._viewer, self._noise)

    def sample(self, decisions: Decisions, rows: Array) -> Games:
        # Evenly spaced draws cover a belief better than free ones. Each opponent has its own offset.
        streams = range(_SAMPLE_STREAM, _SAMPLE_STREAM - len(self._start_poses), -1)
        offsets = np.column_stack([decisions.random(stream)[rows] for stream in streams])
        uniforms = np.ascontiguousarray((offsets[:, :, None] + np.arange(self.samples) / self.samples) % 1)
        games = self.buffer.load(decisions.states.take(rows.repeat(self.samples)))
        seats = np.array(decisions.seats[rows], int)
        beliefs.sample_games(self.buffer.maze, self._beliefs, games, seats, self._viewer, uniforms)
        return games

    def belief(self, seat: int, opponent: int) -> dict[tuple[float, float], float]:
        """The probability of each position."""
        size = self._beliefs.sizes[seat, opponent]
        poses, probabilities = (
            self._beliefs.poses[seat, opponent, :size],
            self._beliefs.probabilities[seat, opponent, :size],
        )
        totals: dict[tuple[float, float], float] = {}
        for pose, probability in zip(poses.tolist(), probabilities.tolist(), strict=True):
            where = beliefs.split_pose(self.buffer.maze, pose)[:2]
            totals[where] = totals.get(where, 0.0) + probability
        return totals

    def overlay(self, seat: int) -> Sequence[Layer]:
        layers = []
        for opponent in range(len(self._start_poses)):
            belief = self.belief(seat, opponent)
            probabilities = np.array(list(belief.values()))
            whose, color = (
                (f"ghost {opponent + 1}", "#ff5252") if self._viewer == PACMAN else ("Pac-Man", "#ffd43b")
            )
            strengths = 0.8 * probabilities / probabilities.max(initial=0)
            layers.append(Layer(f"belief about {whose}", list(belief), "tile", color, strengths=strengths))
        return layers


def build_estimator(agent: BatchAgent, team: str, samples: int, filtered: bool) -> StateEstimator:
    buffer = GameBuffer(agent, team)
    noise = agent.constants["pacman_noise" if team == "pacman" else "noise"]
    if noise and len(buffer.maze.starts) > 1:
        return BeliefEstimator(buffer, agent, noise, samples, filtered)
    return StateEstimator(buffer)
