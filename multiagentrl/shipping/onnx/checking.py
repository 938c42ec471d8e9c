"""Holds a model, run by onnxruntime, to the policy that it was made from."""

from typing import Any

import numpy as np
import onnxruntime

from multiagentrl.agents.deep.policy import NeuralPolicy
from multiagentrl.common.errors import MultiagentError
from multiagentrl.common.terms import Array
from multiagentrl.shipping.onnx.graph import PolicyGraph
from multiagentrl.shipping.onnx.layout import StateLayout

_GAMES, _STEPS = (111, 1), 9  # side by side, so that a model which is fixed to one batch size fails
_FAR_SHARE, _FAR_DEVIATIONS = 0.1, 100.0
_TOLERANCE, _LEAST_SCALE = 1e-3, 0.1  # a share of the values' size, which counts as at least this


def random_inputs(policy: NeuralPolicy, layout: StateLayout, graph: PolicyGraph, count: int, rng: Any) -> Any:
    """The inputs of a game's first step. States are spread as in learning, and some are far outside that."""
    shift, scale = policy.normaliser.shift.numpy(), policy.normaliser.scale.numpy()
    spread = np.where(rng.random((count, 1)) < _FAR_SHARE, _FAR_DEVIATIONS, 1.0)
    columns, start, of_pictures = [], 0, iter(policy.normaliser.parts)
    for field in layout.fields:
        size, own = (count, field.size), slice(start, start := start + field.encoded_size)
        if field.kind == "numbers":
            values = shift[own] + spread * rng.normal(size=size) / scale[own]
            columns.append(np.where(rng.random((count, 1)) < 0.5, values, values.round()))
        elif field.kind == "picture":
            usual: Any = next(of_pictures)
            noise = spread * rng.standard_normal(size, np.float32) / usual.scale.mean().item()
            values = usual.shift.mean().item() + noise
            columns.append(values.round().clip(0, 255) if field.is_bytes else values)
        else:
            ends = (
                (-1, len(layout.words)) if field.kind == "word" else (field.start, field.start + field.count)
            )
            columns.append(rng.integers(*ends, size=size))
    legal = rng.random((count, graph.action_count)) < 0.7
    for flags in graph.choices.values():
        legal[np.arange(count), rng.integers(flags.start, flags.stop, count)] = True
    inputs = {name: np.zeros((count, *shape), np.float32) for name, shape in graph.inputs.items()}
    made = {
        "state": np.hstack(columns, dtype=np.float32).reshape(inputs["state"].shape),
        "legal_actions": legal.astype(np.float32),
        "agent": np.arange(count) % max(1, policy.encoder.flag_count),
        "random": rng.random((count, len(graph.choices)), np.float32),
    }
    return {name: made.get(name, zeros) for name, zeros in inputs.items()}


def check(model: bytes, policy: NeuralPolicy, layout: StateLayout, graph: PolicyGraph) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # an error is raised, and need not be logged
    rng = np.random.default_rng(0)
    for count in _GAMES:
        reference, memory = policy.snapshot(count), dict[str, Array]()
        reference.familiar = policy.familiar
        reference.encoder.states.keys = None  # the states that are made up here are lists of values
        for _ in range(_STEPS):
            inputs = random_inputs(policy, layout, graph, count, rng) | memory
            try:
                if not memory:
                    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
                found = dict(zip(graph.outputs, session.run(None, inputs), strict=True))
            except Exception as error:  # onnxruntime's own have no common base
                raise MultiagentError(f"onnxruntime cannot run the model: {error!s:.500}") from None
            memory = {"memory": found["next_memory"]} if "memory" in inputs else {}
            _compare(reference, layout, graph, inputs, found)


def _compare(policy: NeuralPolicy, layout: StateLayout, graph: PolicyGraph, inputs: Any, found: Any) -> None:
    """The policy then takes the model's step, since rounding may have broken a tie the other way."""
    head, width, seats = policy.head, graph.action_count, np.arange(count := len(inputs["state"]))
    states = layout.to_states(inputs["state"].reshape(count, -1))
    rows = policy.observe(states, seats, inputs.get("agent", seats * 0))
    outputs = policy.outputs(rows, seats)
    if policy.familiar is not None:
        numbers, (low, high) = policy.encoder.own_numbers(rows), policy.familiar
        _require(found["familiar"] == ((numbers >= low) & (numbers <= high)).all(1), "what is familiar")
    mask = head.mask(inputs.get("legal_actions", np.ones((count, width))) > 0)
    choices = head.play(outputs, mask, lambda: np.zeros(count))
    _require(found["action"].shape == head.to_actions(choices).shape, "the shape of its actions")
    if width:
        _require_close(found["scores"], outputs[:, :width], "its scores")
    for number, (column, flags) in enumerate(graph.choices.items()):
        places = found["action"].reshape(count, -1)[:, column].astype(int)
        _require(mask[:, flags][seats, places], "which actions are legal")
        if "random" in inputs:
            shares = head.probabilities(outputs, mask)[:, flags]
            beyond = shares.cumsum(axis=1)[seats, places] - inputs["random"][:, number]
            _require((beyond > -_TOLERANCE) & (beyond < shares[seats, places] + _TOLERANCE), "its samples")
        else:
            shares = np.eye(flags.stop - flags.start)[places]
            best = np.where(mask[:, flags], outputs[:, flags], -np.inf).max(axis=1)
            _require_close(outputs[:, flags][seats, places], best, "its actions")
        _require_close(found["probabilities"][:, flags], shares, "its probabilities")
        choices.reshape(count, -1)[:, column] = places
    _require_close(found["action"], policy.commit(seats, choices), "its actions")


def _require_close(found: Array, expected: Array, what: str) -> None:
    scale = np.maximum(_LEAST_SCALE, abs(expected).mean(axis=0))
    _require(abs(found - expected) <= _TOLERANCE * np.maximum(scale, abs(expected)), what)


def _require(holds: Any, what: str) -> None:
    if not np.all(holds):
        raise MultiagentError(
            f"the model differs from the policy in {what}. If the network is your own, it must compute "
            "with tensors alone, and take no branch by their values"
        )
