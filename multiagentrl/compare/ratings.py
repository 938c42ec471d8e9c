"""Elo ratings from a table of results, by the Bradley-Terry model."""

import math

import numpy as np

from multiagentrl.common.statistics import seeds_by_games_ci95, student_95
from multiagentrl.common.terms import Array

_ELO = 400 / math.log(10)  # points for one unit of log odds
_MAX_ITERATIONS = 200


def elo_ratings(
    pairs: list[tuple[int, int]], scores: Array, seeds_differ: bool
) -> list[tuple[float, float | None]]:
    """Each player's rating, and half the width of its 95% interval. Players are numbered from 0.

    `scores` are the first player's of each pair, from 0 to 1, by pair, seed and distinct game.
    """
    players, (_, seeds, games) = 1 + max(map(max, pairs)), scores.shape
    design = np.zeros((len(pairs), players + 1))
    for row, (first, second) in enumerate(pairs):
        design[row, [first, second]] = 1, -1
    # The last parameter is the first side's advantage. It can be told from skill only if seats were swapped.
    design[:, -1] = bool({(second, first) for first, second in pairs} & set(pairs))
    # One imagined draw in each pairing keeps the rating of an unbeaten player finite.
    targets = (scores.mean(axis=(1, 2)) * games + 0.5) / (games + 1)
    strengths = np.zeros(players + 1)
    for _ in range(_MAX_ITERATIONS):  # Newton's method. The pseudo-inverse keeps the ratings' mean at 0
        expected = 1 / (1 + np.exp(-design @ strengths))
        inverse = np.linalg.pinv(design.T * (expected * (1 - expected)) @ design, 1e-10, hermitian=True)
        step = inverse @ design.T @ (targets - expected)
        strengths += step / max(1.0, abs(step).max())
        if abs(step).max() < 1e-9:
            break

    # All pairings meet the same worlds, so a world's effect on a rating is summed over them.
    influences = np.tensordot(inverse @ design.T, scores - expected[:, None, None], 1)
    ratings: list[tuple[float, float | None]] = []
    for player in range(players):
        ci95 = seeds_by_games_ci95(influences[player], seeds_differ)
        if ci95 is not None and games > 1:
            # A clean sweep has no spread, but proves little if it is short: the model's own interval says so.
            ci95 = max(ci95, student_95(games - 1) * math.sqrt(inverse[player, player] / (games * seeds)))
        ratings.append((_ELO * float(strengths[player]), ci95 and _ELO * ci95))
    return ratings
