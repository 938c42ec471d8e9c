"""What the agents share: the maze, the games in hand, and under noise the games that they may be in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Decisions, Rows, Transitions
from multiagentrl.agents.pacman import beliefs
from multiagentrl.agents.pacman.routes import build_graph
from multiagentrl.common.errors import require
from multiagentrl.common.pictures import Layer
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import PACMAN, Games, allocate_games, opening
from multiagentrl.simulators.pacman.maze import DX, DY, STOP, WALL, build_maze
from multiagentrl.simulators.pacman.rules import SCARED_MOVES

_MAX_BELIEF_BYTES = 128 * 2**20
_SAMPLE_STREAM = 255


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


@dataclass(eq=False)
class MazeAgent(BatchAgent):
    filter: bool = True

    plays: ClassVar[str]  # the team
    samples: ClassVar[int] = 6  # under noise, how many games it draws from its belief for a decision

    def prepare(self) -> None:
        self.estimator = build_estimator(self, self.plays, self.samples, filtered=self.filter)
        self.graph = build_graph(self.estimator.buffer.maze)

    def start_games(self, slots: Array) -> None:
        super().start_games(slots)
        self.estimator.start_games(slots)

    def check_states(self, states: Array) -> None:
        self.estimator.buffer.check(states)

    def overlay(self, seat: int) -> Sequence[Layer]:
        return self.estimator.overlay(seat)


def with_catch_rewards(transitions: Transitions) -> Transitions:
    """Ghosts learn from the reward that ends a game in their favour, as 1.

    The rest of their reward pays for guarding dots and wasting Pac-Man's time, at the cost of catches.
    """
    caught = transitions.terminated & (transitions.rewards > 0)
    return replace(transitions, rewards=caught.astype(float))


def with_clipped_rewards(transitions: Transitions) -> Transitions:
    """Pac-Man learns from the score, with its large changes clipped.

    By the score itself it pays to gamble for scared ghosts, and at first to put off death rather than eat.
    """
    return replace(transitions, rewards=transitions.rewards.clip(-200, 30))
