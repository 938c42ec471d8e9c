"""Makes the checked ONNX model of one group's neural agent."""

import logging
import warnings
from typing import Any

import msgspec
import numpy as np
import onnx
import torch

from multiagentrl.agents.deep.agent import NeuralAgent
from multiagentrl.common.errors import MultiagentError, UsageError, require
from multiagentrl.common.terms import Box, Parts
from multiagentrl.controller.actions import ActionTable
from multiagentrl.controller.player import Player
from multiagentrl.messages.spaces import write_actions
from multiagentrl.shipping.onnx.checking import check, random_inputs
from multiagentrl.shipping.onnx.graph import PolicyGraph
from multiagentrl.shipping.onnx.layout import StateLayout
from multiagentrl.version import __version__

_OPSET, _IR_VERSION = 18, 8  # the oldest that PyTorch's exporter writes
_MEANINGS = {
    "state": "The raw state. The metadata `state` lists its fields; a word is its place in `words`, or -1.",
    "legal_actions": "1 for each legal action, and else 0. With parts, each discrete part's in turn.",
    "agent": "The agent's place in the metadata `agents`.",
    "memory": "Zeros at the start of a game, and then this agent's last `next_memory`.",
    "random": "A new uniform number, from 0 up to 1, for each discrete choice in an action.",
    "probabilities": "Of each action. With parts, of each discrete part's values in turn.",
    "scores": "Each action's logit or value, before any mask. They are in the order of `probabilities`.",
    "next_memory": "The `memory` for this agent's next state.",
    "familiar": "1 if the state is within what training saw, and else 0.",
}
_ACTION_MEANINGS = {
    Box: "The action, within the bounds in the metadata `actions`.",
    Parts: "Each of the parts in the metadata `actions` in turn: a place in its list, or a Box's numbers.",
}


def make_model(player: Player, has_mask: bool) -> bytes:
    agent, codec = player.agent, player.codec
    assert isinstance(agent, NeuralAgent)
    require(hasattr(agent, "policy"), "it never acted, so it has no network")
    require(agent.is_plain, "its class has its own `act` or `perceive`, which only Python can run")
    layout = StateLayout(agent.policy.encoder.states)
    graph = PolicyGraph(agent.policy, layout, codec.width, has_mask)
    model = _trace(graph, random_inputs(agent.policy, layout, graph, 3, np.random.default_rng(0)))

    space: Any = codec.values if isinstance(codec, ActionTable) else player.group.actions
    meanings = _MEANINGS | {"action": _ACTION_MEANINGS.get(type(space), "A place in the metadata `actions`.")}
    meanings["action"] += " If the state was not finite, a place is -1 and a number is NaN."
    metadata = {
        "team": player.group.team,
        "learner": player.plan.text,
        "agents": agent.policy.encoder.agent_ids,
        "state": layout.describe(),
        "actions": write_actions(space),
        "inputs": {own.name: _describe(own, meanings[own.name]) for own in model.graph.input},
        "outputs": {own.name: _describe(own, meanings[own.name]) for own in model.graph.output},
    }
    onnx.helper.set_model_props(model, {name: _as_json(value) for name, value in metadata.items()})
    model.producer_name, model.producer_version, model.ir_version = "multiagentrl", __version__, _IR_VERSION
    data: bytes = model.SerializeToString()
    check(data, agent.policy, layout, graph)
    return data


def _trace(graph: PolicyGraph, inputs: dict[str, Any]) -> Any:
    tensors = tuple(map(torch.from_numpy, inputs.values()))
    rows = {0: torch.export.Dim("rows")}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it names each optional package that is missing
    try:
        # The exporter warns of what may differ, and the check finds what does.
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                graph.eval(),
                tensors,
                input_names=list(inputs),
                output_names=graph.outputs,
                opset_version=_OPSET,
                dynamic_shapes=((rows,) * len(tensors),),
                verbose=False,
            )
    except Exception as error:
        cause = error.__cause__ or error
        if isinstance(cause, MultiagentError):
            raise cause from None
        raise UsageError(f"PyTorch cannot write its network as ONNX: {cause!s:.500}") from error
    assert program is not None
    model = program.model_proto
    graph_proto = model.graph
    for own in (
        graph_proto,
        *graph_proto.node,
        *graph_proto.input,
        *graph_proto.output,
        *graph_proto.value_info,
        *graph_proto.initializer,
    ):
        own.ClearField("metadata_props")  # stack traces, with this machine's paths
    return model


def _describe(value: Any, meaning: str) -> dict[str, Any]:
    value.doc_string, tensor = meaning, value.type.tensor_type
    shape = [own.dim_param or own.dim_value for own in tensor.shape.dim]
    return {
        "type": onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name,
        "shape": shape,
        "meaning": meaning,
    }


def _as_json(value: Any) -> str:
    """A missing bound becomes null."""
    return msgspec.json.encode(value, enc_hook=lambda array: array.tolist()).decode()
