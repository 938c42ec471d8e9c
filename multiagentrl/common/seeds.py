"""Every random stream is a function of the experiment's seed and of where the stream is used."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.terms import Array, Phase

_31_BITS = 2**31 - 1
_64_BITS = 2**64 - 1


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
    numbers = -1 - games if phase is Phase.EVALUATE else games  # the last of the test phase's seeds
    seeds = 2 * (numbers.astype(np.int64) % limits.GAMES) + (phase is not Phase.LEARN)
    for round_number in range(3):
        seeds = ((seeds ^ (key(seed, round_number) & _31_BITS)) * 0x2C1B3C6D) & _31_BITS
        seeds ^= seeds >> 15
    return seeds


def _split_mix(stream: Any, counter: Any, wrap: Callable[[Any], Any]) -> Any:
    """The SplitMix64 generator. `wrap` cuts a Python integer to 64 bits, as an array does by itself."""
    bits = wrap(stream + counter * 0x9E3779B97F4A7C15)
    bits = wrap((bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9)
    bits = wrap((bits ^ (bits >> 27)) * 0x94D049BB133111EB)
    return bits ^ (bits >> 31)


def scramble(keys: Array, counters: Array | int) -> Array:
    """The `counters`-th 64 random bits of each stream in `keys`."""
    return np.asarray(_split_mix(keys, np.array(counters, np.uint64, ndmin=1), np.asarray))


def to_unit(bits: Array) -> Array:
    """Random bits as numbers in [0, 1)."""
    return np.asarray((bits >> 11).view(np.int64) * 2.0**-53)


def uniform(keys: Array, steps: Array, stream: int) -> Array:
    """A number in [0, 1) for each key, step and stream below 256."""
    if len(keys) == 1:  # ten times quicker without arrays
        bits = _split_mix(keys.item(), steps.item() * 256 + stream, _64_BITS.__and__)
        return np.array([(bits >> 11) * 2.0**-53])
    return to_unit(scramble(keys, steps * 256 + stream))
