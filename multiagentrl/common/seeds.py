"""Every random stream is a function of the experiment's seed and of where the stream is used."""

import hashlib

import numpy as np

from multiagentrl.common.terms import Array, Phase

MAX_GAMES = 2**30
_31_BITS = 2**31 - 1
_ODD_CONSTANTS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


def key(*parts: int | str) -> int:
    """64 bits that are the same in every process, unlike `hash`."""
    text = "\0".join(map(str, parts))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def generator(*parts: int | str) -> np.random.Generator:
    return np.random.default_rng(key(*parts))


def world_seeds(seed: int, phase: Phase, games: Array) -> Array:
    """A seed for each game, in 31 bits so that it fits an integer of any language.

    Each round can be undone, so no two games of an experiment share a seed, in or across phases.
    """
    seeds = 2 * games.astype(np.int64) + (phase is Phase.TEST)
    for round_number in range(3):
        seeds = ((seeds ^ (key(seed, round_number) & _31_BITS)) * 0x2C1B3C6D) & _31_BITS
        seeds ^= seeds >> 15
    return seeds


def scramble(keys: Array, counters: Array | int) -> Array:
    """The `counters`-th 64 random bits of each stream in `keys` (the SplitMix64 generator)."""
    bits = keys + np.array(counters, np.uint64, ndmin=1) * _ODD_CONSTANTS[0]
    bits = (bits ^ (bits >> 30)) * _ODD_CONSTANTS[1]
    bits = (bits ^ (bits >> 27)) * _ODD_CONSTANTS[2]
    return np.asarray(bits ^ (bits >> 31))


def to_unit(bits: Array) -> Array:
    """Random bits as numbers in [0, 1)."""
    return np.asarray((bits >> 11).view(np.int64) * 2.0**-53)
