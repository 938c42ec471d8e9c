"""Kuhn poker, and how much a perfect opponent wins from a policy for it."""

from itertools import permutations, product

import numpy as np

from multiagentrl import core

PLAYERS = ("first", "second")
CARDS = range(3)
TURNS = ("", "c", "r", "cr")  # the moves so far: c checks or folds, r raises or calls
FOLDS = {"rc": 1, "crc": -1}  # what the first player gains
SHOWDOWNS = {"cc": 1, "rr": 2, "crr": 2}  # what the higher card gains
FLAGS = np.eye(len(CARDS) * len(TURNS), dtype=np.float32)


def observe(card, moves):
    """A flag for each of the twelve situations."""
    return FLAGS[card * len(TURNS) + TURNS.index(moves)]


def first_players_gain(cards, moves):
    return FOLDS.get(moves) or SHOWDOWNS[moves] * (1 if cards[0] > cards[1] else -1)


class KuhnPoker(core.Simulator):
    teams = dict.fromkeys(PLAYERS, "player")
    actions = ("c", "r")

    def reset(self, game):
        self.cards, self.moves = game.rng.permutation(len(CARDS)).tolist(), ""
        return self.next_turn()

    def step(self, actions):
        self.moves += actions[PLAYERS[len(self.moves) % 2]]
        if self.moves in TURNS:
            return self.next_turn()
        gain = first_players_gain(self.cards, self.moves)
        return core.Step({}, dict(zip(PLAYERS, (gain, -gain), strict=True)), terminated=True)

    def next_turn(self):
        seat = len(self.moves) % 2
        return core.Step({PLAYERS[seat]: observe(self.cards[seat], self.moves)})


def exploitability(raises):
    """A best response's exact gain in a hand, averaged over both seats.

    `raises[card, moves]` is the probability that the policy raises or calls.
    """

    def best_gain(seat, deals, moves):
        """`deals` has each deal that the seat's card allows, with the probability of getting here."""
        if moves not in TURNS:
            return (
                sum(reach * first_players_gain(cards, moves) for cards, reach in deals.items())
                * (1, -1)[seat]
            )
        if len(moves) % 2 == seat:
            return max(best_gain(seat, deals, moves + move) for move in KuhnPoker.actions)
        raised = {cards: reach * raises[cards[1 - seat], moves] for cards, reach in deals.items()}
        checked = {cards: reach - raised[cards] for cards, reach in deals.items()}
        return best_gain(seat, raised, moves + "r") + best_gain(seat, checked, moves + "c")

    deals = list(permutations(CARDS, 2))
    return sum(
        best_gain(seat, {cards: 1 / len(deals) for cards in deals if cards[seat] == card}, "")
        for seat, card in product(range(2), CARDS)
    ) / len(PLAYERS)
