"""An opponent for PettingZoo's connect four."""

import numpy as np

from multiagentrl import core

ROWS, COLUMNS = 6, 7
# A player's pieces are bits, column by column from the bottom, with a spare bit on top of each column.
BITS = 1 << (ROWS + 1) * np.arange(COLUMNS) + np.arange(ROWS)[::-1, None]
BOARD = BITS.sum()


def has_four(pieces):
    found = np.zeros(pieces.shape, bool)
    for direction in (1, ROWS, ROWS + 1, ROWS + 2):
        pairs = pieces & pieces >> direction
        found |= pairs & pairs >> 2 * direction != 0
    return found


def drops(taken):
    """Where a piece lands in each column, along a new last axis. A full column gives 0."""
    return (taken[..., None] + BITS[-1]) & BITS.sum(axis=0)


class LookAhead(core.BatchAgent):
    """Searches its own move and the reply: it wins if it can, and otherwise allows no win if it can.

    Among moves of equal value it draws one.
    """

    learns = False

    def act(self, decisions, explore):
        boards = np.array([state["observation"] for state in decisions.states])
        own, other = np.tensordot(boards, BITS, ((1, 2), (0, 1))).T
        moves = drops(own | other)
        replies = drops((own | other)[:, None] | moves)
        loses = has_four(other[:, None, None] | replies).any(axis=2)
        values = np.where(has_four(own[:, None] | moves), 1, -1 * loses)
        ties = np.column_stack([decisions.random(column) for column in range(COLUMNS)])
        return np.where(decisions.legal, values + ties, -np.inf).argmax(axis=1)
