"""Action spaces as plain values, which a policy keeps so that it can give the environment's own actions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from multiagentrl.adapters.farama.actions import Space, children
from multiagentrl.common.terms import AgentId


def as_constants(action_spaces: Mapping[AgentId, Space]) -> dict[str, Any]:
    """Each distinct space once, with the agents that have it."""
    distinct: list[tuple[Space, list[AgentId]]] = []
    for agent_id, space in action_spaces.items():
        if (own := next((ids for known, ids in distinct if known is space or known == space), None)) is None:
            distinct.append((space, own := []))
        own.append(agent_id)
    return {"gymnasium_actions": [{"agent_ids": ids, "space": to_plain(space)} for space, ids in distinct]}


def to_plain(space: Space) -> dict[str, Any]:
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.Box):
        return {"kind": "Box", "low": space.low, "high": space.high}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", "n": np.array(space.n).tolist()}
    if isinstance(space, spaces.Text):
        lengths = {"min_length": space.min_length, "max_length": space.max_length}
        return {"kind": "Text", "characters": "".join(space.character_list), **lengths}
    nested = list(map(to_plain, children(space)))
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "names": list(space), "spaces": nested}
    return {"kind": "OneOf" if isinstance(space, spaces.OneOf) else "Tuple", "spaces": nested}


def from_plain(plain: Mapping[str, Any]) -> Space:
    kind, nested = plain["kind"], list(map(from_plain, plain.get("spaces", ())))
    if kind == "Discrete":
        return spaces.Discrete(plain["n"], start=plain["start"])
    if kind == "Box":
        return spaces.Box(plain["low"], plain["high"], dtype=plain["low"].dtype)
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(plain["nvec"], np.asarray(plain["nvec"]).dtype, start=plain["start"])
    if kind == "MultiBinary":
        return spaces.MultiBinary(plain["n"])
    if kind == "Text":
        return spaces.Text(plain["max_length"], min_length=plain["min_length"], charset=plain["characters"])
    if kind == "Dict":
        return spaces.Dict(list(zip(plain["names"], nested, strict=True)))
    return spaces.OneOf(nested) if kind == "OneOf" else spaces.Tuple(nested)
