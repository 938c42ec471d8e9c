"""A replay buffer's entries, which may hold several agents, as the rows and sequences of one policy."""

import numpy as np

from multiagentrl.agents.deep.policy import NeuralPolicy
from multiagentrl.agents.deep.rows import split_rows
from multiagentrl.agents.deep.tensors import Inputs, Sequences
from multiagentrl.common.terms import Array


def by_agent(column: Array) -> Array:
    """A row for each agent of each entry."""
    return column.reshape(column.shape[0] * column.shape[1], *column.shape[2:])


def agents_sequences(policy: NeuralPolicy, rows: Array, active: Array, is_first: Array) -> Sequences:
    """An agent's sequence starts with its entries', and where it joins, leaves or has an empty memory."""
    remembers = split_rows(rows)[0][..., : policy.encoder.memory_size].any(axis=-1)
    starts = is_first[:, None] | (active & ~remembers) | (active != np.roll(active, 1, axis=0))
    return Sequences(np.arange(active.size).reshape(active.shape).T.ravel(), starts.T.ravel())


def unrolled_next_states(
    policy: NeuralPolicy, rows: Array, sequences: Sequences, next_rows: Array, last: Array
) -> Inputs:
    """The next states of the entries `last`. Each sequence begins a step earlier, with its first state."""
    (order, starts), agent_count = sequences, next_rows.shape[1]
    firsts = np.flatnonzero(starts)
    longer = Sequences(
        np.insert(order, firsts, len(order) + np.arange(len(firsts))), np.insert(starts & False, firsts, True)
    )
    states = policy.states(np.concatenate([by_agent(next_rows), rows[order[firsts]]]), longer)
    assert isinstance(states, Inputs)
    wanted = (last[:, None] * agent_count + np.arange(agent_count)).ravel()
    return states._replace(wanted=policy.normaliser.tensor(wanted))
