"""Messages from rows of ordinary values, for the forms of simulator that have no arrays."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from multiagentrl.adapters.roster import Group
from multiagentrl.common.errors import SimulatorError
from multiagentrl.messages import requests
from multiagentrl.messages.codec import LARGE_BYTES
from multiagentrl.messages.message import Column

_PLAIN_NUMBERS = frozenset({float, int})


def states_message(
    group: Group,
    is_due: bool,
    games: Column,
    members: Column,
    states: Column,
    legal: Column,
    rewards: Column = None,
) -> Any:
    """From sequences of ordinary values, in which None stands for all actions. One row needs no columns."""
    if len(games) == 1:
        agent_id, reward = group.agent_ids[members[0]], rewards and rewards[0]
        if rewards and type(reward) not in _PLAIN_NUMBERS:
            [reward] = reward_column(group, members, rewards)
        return requests.StateMessage(agent_id, states[0], legal and legal[0], True, games[0], reward, is_due)
    if rewards is not None and not _PLAIN_NUMBERS.issuperset(map(type, rewards)):
        rewards = reward_column(group, members, rewards)
    legal = None if legal is None or legal.count(None) == len(legal) else list(legal)
    rewards = list(rewards) if rewards and any(rewards) else None
    return requests.StatesMessage(
        group.team, list(games), list(members), _state_column(states), legal, is_due, rewards
    )


def rewards_message(group: Group, games: Column, members: Column, rewards: Column) -> requests.RewardsMessage:
    return requests.RewardsMessage(
        group.team, list(games), list(members), reward_column(group, members, rewards)
    )


def reward_column(group: Group, members: Column, rewards: Column) -> list[float]:
    for member, reward in zip(members, rewards, strict=True):
        if not isinstance(reward, float | int) and (
            np.ndim(reward) or np.asarray(reward).dtype.kind not in "biuf"
        ):
            raise SimulatorError(
                f"the reward for agent {group.agent_ids[member]!r} must be a number, not {reward!r:.100}"
            )
    return list(map(float, rewards))


def _state_column(states: Sequence[Any]) -> Column:
    """Small arrays of one shape and dtype as one array, which packs far quicker."""
    is_small_array = type(states[0]) is np.ndarray and states[0].ndim and states[0].nbytes < LARGE_BYTES
    are_arrays = is_small_array and set(map(type, states)) == {np.ndarray}
    if are_arrays and len(set(map(attrgetter("dtype", "shape"), states))) == 1:
        return np.array(states, states[0].dtype)
    return list(states)
