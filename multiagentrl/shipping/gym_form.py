"""A policy that learned in a Gymnasium or PettingZoo environment deals in that environment's own values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from multiagentrl.common.errors import UsageError
from multiagentrl.common.loading import load
from multiagentrl.common.spaces import ArraySpace, DictSpace, DiscreteSpace, StateSpace, TupleSpace
from multiagentrl.common.terms import AgentId
from multiagentrl.controller.declarations import Group

_SPACES = "multiagentrl.adapters.farama.spaces"


class GymForm:
    """Does for one agent what the bridge did in training."""

    def __init__(self, action_space: dict[str, Any], state_space: StateSpace) -> None:
        self.action_space, self._state_space = action_space, state_space
        self._is_nested = not isinstance(state_space, ArraySpace | DiscreteSpace)
        self.to_action: Callable[[Any], Any] = lambda action: action
        if self._is_nested or action_space["kind"] != "Discrete":  # the commonest case needs no Gymnasium
            space = load(f"{_SPACES}:from_plain")(action_space)
            self.to_action = load(f"{_SPACES}:converter")(space)
            self._read_mask = load(f"{_SPACES}:MaskReader")(space)
            self._plain = load(f"{_SPACES}:plain")

    def read(self, observation: Any, legal: Any) -> tuple[Any, Any]:
        """The state and the legal actions. Those may be an `action_mask`, here or in the observation."""
        if type(legal) is np.ndarray and legal.dtype == np.int8:
            legal = legal.astype(bool)
        if not self._is_nested:
            is_list = type(observation) is list
            return _with_arrays(observation, self._state_space) if is_list else observation, legal
        state = _with_arrays(self._plain(observation), self._state_space)
        return state, self._read_mask(state, None) if legal is None else legal


def gym_forms(group: Group) -> dict[AgentId, GymForm]:
    """By agent id. It is empty for any other simulator."""
    forms: dict[AgentId, GymForm] = {}
    for entry in group.facts.get("constants", {}).get("gymnasium_actions", ()):
        if own := set(entry["agent_ids"]).intersection(group.agent_ids):
            forms |= dict.fromkeys(own, GymForm(entry["space"], group.state_space))
    return forms


def _with_arrays(state: Any, space: StateSpace | None) -> Any:
    """Another language sends lists where the environment had arrays, and a table tells the two apart."""
    if isinstance(space, ArraySpace) and type(state) is list:
        try:
            return np.array(state, space.dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise UsageError(f"a state must be {space.dtype} of shape {space.shape}: {error}") from None
    if isinstance(space, DictSpace) and type(state) is dict:
        return {name: _with_arrays(part, space.parts.get(name)) for name, part in state.items()}
    if isinstance(space, TupleSpace) and type(state) in (list, tuple) and len(state) == len(space.parts):
        return tuple(map(_with_arrays, state, space.parts))
    return state
