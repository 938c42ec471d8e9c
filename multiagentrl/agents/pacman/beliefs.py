"""A Bayesian filter for each opponent: predict by the rules, then keep what the reading allows."""

from typing import NamedTuple

from multiagentrl.common.compiled import inlined, kernel
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import (
    PACMAN,
    Games,
    agent_count,
    cell_of,
    copy_game,
    place,
    position,
)
from multiagentrl.simulators.pacman.maze import STOP, WALL, Maze, count, holds, reverse
from multiagentrl.simulators.pacman.rules import (
    PLAYING,
    SCARED_MOVES,
    TOUCHING,
    collide,
    destination,
    gap_to,
    ghost_moves,
    move_ghost,
    pacman_moves,
)

HESITATION = 0.2  # how likely Pac-Man is thought to stop or turn back, as against going on
HEADINGS = STOP + 1
_MIN_PROBABILITY = 1e-30  # so that rounding never rules out what is possible


class Beliefs(NamedTuple):
    """For each seat and opponent, a list of the poses (place and heading) that it can be in."""

    poses: Array  # [seat, opponent, entry]
    probabilities: Array
    sizes: Array  # [seat, opponent] -> entries in use
    scared: Array  # [seat, opponent] -> its timer at the last look
    capsules_left: Array  # [seat], at the last look
    # Room for the list being made. `weights` is all zeros between updates.
    next_poses: Array
    weights: Array  # [pose]


@inlined
def pose_of(maze: Maze, x: float, y: float, heading: int) -> int:
    """One number, counting in half cells."""
    return int((int(2 * x) * 2 * maze.cells.shape[1] + int(2 * y)) * HEADINGS + heading)


@inlined
def split_pose(maze: Maze, pose: int) -> tuple[float, float, int]:
    half_cell, column = pose // HEADINGS, 2 * maze.cells.shape[1]
    return half_cell // column / 2, half_cell % column / 2, pose % HEADINGS


@inlined
def opponent_id(viewer: int, opponent: int) -> int:
    return opponent + 1 if viewer == PACMAN else PACMAN


@kernel
def update_beliefs(
    maze: Maze, beliefs: Beliefs, seen: Games, seats: Array, viewer: int, noise: int, scratch: Games
) -> None:
    """Take in one reading for each of `seats`. Moves are tried out in `scratch`."""
    for row in range(len(seats)):
        seat = seats[row]
        capsule_eaten = seen.capsules_left[row] < beliefs.capsules_left[seat]
        beliefs.capsules_left[seat] = seen.capsules_left[row]
        if seen.moves[row] == 0:
            continue  # everyone is still at the start
        copy_game(seen, row, scratch, 0)
        for opponent in range(beliefs.sizes.shape[1]):
            agent, size = opponent_id(viewer, opponent), 0
            scared = SCARED_MOVES if capsule_eaten else beliefs.scared[seat, opponent]
            beliefs.scared[seat, opponent] = seen.scared[row, agent]
            for entry in range(beliefs.sizes[seat, opponent]):
                pose = beliefs.poses[seat, opponent, entry]
                for action in range(STOP + 1):
                    if agent == PACMAN:
                        probability = _try_pacman(maze, scratch, pose, action, capsule_eaten)
                    else:
                        probability = _try_ghost(maze, scratch, agent, pose, scared, action)
                    if probability and _fits_reading(scratch, seen, row, agent, noise):
                        x, y = position(scratch, 0, agent)
                        following = pose_of(maze, x, y, scratch.headings[0, agent])
                        size = _add(
                            beliefs,
                            size,
                            following,
                            probability * beliefs.probabilities[seat, opponent, entry],
                        )
            _keep(beliefs, seat, opponent, size)


@kernel
def believe_latest_readings(
    maze: Maze, beliefs: Beliefs, seen: Games, seats: Array, viewer: int, noise: int
) -> None:
    """Without the filter, every cell within range of the latest reading is as likely as any other."""
    width, height = maze.cells.shape
    for row in range(len(seats)):
        for opponent in range(beliefs.sizes.shape[1]):
            seen_x, seen_y = position(seen, row, opponent_id(viewer, opponent))
            size = 0
            for x in range(max(0, int(seen_x + 0.5 - noise)), min(width, int(seen_x + 1.5 + noise))):
                for y in range(max(0, int(seen_y + 0.5 - noise)), min(height, int(seen_y + 1.5 + noise))):
                    if maze.cells[x, y] != WALL:
                        size = _add(beliefs, size, pose_of(maze, x, y, STOP), 1.0)
            _keep(beliefs, seats[row], opponent, size)


@kernel
def sample_games(
    maze: Maze, beliefs: Beliefs, sampled: Games, seats: Array, viewer: int, uniforms: Array
) -> None:
    """Put the opponents where they may be. Each seat has a run of rows, one for each column of `uniforms`."""
    for row in range(len(seats)):
        for sample in range(uniforms.shape[2]):
            for opponent in range(beliefs.sizes.shape[1]):
                entry, left = 0, uniforms[row, opponent, sample]
                while entry + 1 < beliefs.sizes[seats[row], opponent]:
                    left -= beliefs.probabilities[seats[row], opponent, entry]
                    if left < 0:
                        break
                    entry += 1
                x, y, heading = split_pose(maze, beliefs.poses[seats[row], opponent, entry])
                place(sampled, row * uniforms.shape[2] + sample, opponent_id(viewer, opponent), x, y, heading)


@inlined
def _try_pacman(maze: Maze, scratch: Games, pose: int, action: int, capsule_eaten: bool) -> float:
    """Make his move, and return its probability: 0 if it is illegal, or does not fit what happened."""
    x, y, heading = split_pose(maze, pose)
    place(scratch, 0, PACMAN, x, y, heading)
    moves = pacman_moves(maze, scratch, 0)
    if not holds(moves, action) or _meets_a_ghost(scratch, x, y):
        return 0.0
    hesitant = moves & (1 << STOP | 1 << reverse(heading))
    total = count(moves) - (1 - HESITATION) * count(hesitant)
    x, y = destination(scratch, 0, PACMAN, action)
    place(scratch, 0, PACMAN, x, y, heading if action == STOP else action)
    if capsule_eaten and not maze.capsules[cell_of(maze, scratch, 0, PACMAN)]:
        return 0.0
    if _meets_a_ghost(scratch, x, y):
        return 0.0
    return (HESITATION if holds(hesitant, action) else 1.0) / total


@inlined
def _meets_a_ghost(scratch: Games, x: float, y: float) -> bool:
    """Only a ghost that has just been eaten, and so has no heading, can touch him while the game goes on."""
    for ghost in range(1, agent_count(scratch)):
        if scratch.headings[0, ghost] != STOP and gap_to(scratch, 0, ghost, x, y) <= TOUCHING:
            return True
    return False


@inlined
def _try_ghost(maze: Maze, scratch: Games, ghost: int, pose: int, scared: int, action: int) -> float:
    """Let Pac-Man eat the ghost if he has met it, then move it. Returns the move's probability.

    That is 0 if the move is illegal or would have ended the game.
    """
    x, y, heading = split_pose(maze, pose)
    place(scratch, 0, ghost, x, y, heading)
    scratch.scared[0, ghost] = scared
    if collide(maze, scratch, 0, ghost):
        return 0.0
    moves = ghost_moves(maze, scratch, 0, ghost)
    if not holds(moves, action) or move_ghost(maze, scratch, 0, ghost, action) != PLAYING:
        return 0.0
    return 1 / count(moves)


@inlined
def _fits_reading(scratch: Games, seen: Games, row: int, agent: int, noise: int) -> bool:
    """Every reading in range is as likely as any other, so this is the whole likelihood."""
    for axis in range(2):
        error = abs(scratch.positions[0, agent, axis] - seen.positions[row, agent, axis])
        if error > noise or error != int(error):
            return False
    return bool(scratch.scared[0, agent] == seen.scared[row, agent])


@inlined
def _add(beliefs: Beliefs, size: int, pose: int, weight: float) -> int:
    if not beliefs.weights[pose]:
        beliefs.next_poses[size] = pose
        size += 1
    beliefs.weights[pose] += weight
    return size


@inlined
def _keep(beliefs: Beliefs, seat: int, opponent: int, size: int) -> None:
    """Adopt the new list. It is empty only when the game ended mid-round, and the old one then stays."""
    total = 0.0
    for entry in range(size):
        total += beliefs.weights[beliefs.next_poses[entry]]
    for entry in range(size):
        pose = beliefs.next_poses[entry]
        beliefs.poses[seat, opponent, entry] = pose
        beliefs.probabilities[seat, opponent, entry] = max(beliefs.weights[pose] / total, _MIN_PROBABILITY)
        beliefs.weights[pose] = 0
    if size:
        beliefs.sizes[seat, opponent] = size
