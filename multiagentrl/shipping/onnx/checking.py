"""Holds a model, run by onnxruntime, to the policy that it was made from."""

from typing import Any

import numpy as np
import onnxruntime

from multiagentrl.agents.deep.heads import DiscreteHead
from multiagentrl.agents.deep.parts_head import PartsHead
from multiagentrl.agents.deep.policy import NeuralPolicy
from multiagentrl.common.errors import MultiagentError
from multiagentrl.common.terms import Array
from multiagentrl.shipping.onnx.graph import PolicyGraph
from multiagentrl.shipping.onnx.layout import StateLayout

_GAMES, _STEPS = (111, 1), 9  # side by side, so that a model which is fixed to one batch size fails
_FAR_SHARE, _FAR_DEVIATIONS = 0.1, 100.0
_TOLERANCE, _LEAST_SCALE = 1e-3, 0.1  # a share of the values' size, which counts as at least this
_MOST_DEVIATIONS = 7.0  # of a count of sampled actions; by chance, once in 10**11 times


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
    for flags in _choices(policy, graph.action_count).values():
        legal[np.arange(count), rng.choice(flags, count)] = True
    inputs = {name: np.zeros((count, *shape), np.float32) for name, shape in graph.inputs.items()}
    made = {
        "state": np.hstack(columns, dtype=np.float32).reshape(inputs["state"].shape),
        "legal_actions": legal.astype(np.float32),
        "agent": np.arange(count) % max(1, policy.encoder.flag_count),
    }
    return {name: made.get(name, zeros) for name, zeros in inputs.items()}


def check(model: bytes, policy: NeuralPolicy, layout: StateLayout, graph: PolicyGraph) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # an error is raised, and need not be logged
    rng, surplus, variance = np.random.default_rng(0), 0.0, 0.0
    for count in _GAMES:
        reference, memory = policy.snapshot(count), dict[str, Array]()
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
            chosen, probabilities = _compare(reference, layout, graph.action_count, inputs, found)
            if graph.action_count:  # the likeliest action counts as one more
                both, likeliest = (chosen, probabilities), probabilities.argmax(axis=1, keepdims=True)
                chosen, probabilities = (
                    np.hstack([own, np.take_along_axis(own, likeliest, 1)]) for own in both
                )
            surplus += (chosen - probabilities).sum(axis=0)
            variance += (probabilities * (1 - probabilities)).sum(axis=0)
    _require(abs(surplus) <= _MOST_DEVIATIONS * (np.sqrt(variance) + 1), "how often it samples each action")


def _compare(
    policy: NeuralPolicy, layout: StateLayout, width: int, inputs: Any, found: Any
) -> tuple[Array, Array]:
    """Make the policy take the model's step. Returns flags for its choices, and their probabilities."""
    head, seats = policy.head, np.arange(count := len(inputs["state"]))
    states = layout.to_states(inputs["state"].reshape(count, -1))
    outputs = policy.outputs(policy.observe(states, seats, inputs.get("agent", seats * 0)), seats)
    mask = head.mask(inputs.get("legal_actions", np.ones((count, width))) > 0)
    choices = head.play(outputs, mask, lambda: np.zeros(count))
    _require(found["action"].shape == head.to_actions(choices).shape, "the shape of its actions")
    chosen, probabilities = np.zeros((2, count, width))
    if width:
        _require_close(found["scores"], outputs[:, :width], "its scores")
        probabilities = head.probabilities(outputs, mask)[:, :width]
    for column, flags in _choices(policy, width).items():
        places = found["action"].reshape(count, -1)[:, column].astype(int)
        chosen[seats, flags[places]] = 1
        _require(mask[seats, flags[places]], "which actions are legal")
        if _is_deterministic(policy):  # rounding may break a tie the other way
            best = np.where(mask[:, flags], outputs[:, flags], -np.inf).max(axis=1)
            _require_close(outputs[seats, flags[places]], best, "its actions")
            probabilities[:, flags] = chosen[:, flags]
        choices.reshape(count, -1)[:, column] = places
    if width:
        _require_close(found["probabilities"], probabilities, "its probabilities")
    _require_close(found["action"], policy.commit(seats, choices), "its actions")
    return chosen, probabilities


def _choices(policy: NeuralPolicy, width: int) -> dict[int, Array]:
    """Each discrete choice's column in an action, and its flags."""
    if isinstance(head := policy.head, PartsHead):
        return {
            int(column): own
            for _, columns, flags in head.discrete
            for column, own in zip(columns, flags, strict=True)
        }
    return {0: np.arange(width)} if width else {}


def _is_deterministic(policy: NeuralPolicy) -> bool:
    head = policy.head.discrete[0][0] if isinstance(policy.head, PartsHead) else policy.head
    return isinstance(head, DiscreteHead) and head.deterministic


def _require_close(found: Array, expected: Array, what: str) -> None:
    scale = np.maximum(_LEAST_SCALE, abs(expected).mean(axis=0))
    _require(abs(found - expected) <= _TOLERANCE * np.maximum(scale, abs(expected)), what)


def _require(holds: Any, what: str) -> None:
    if not np.all(holds):
        raise MultiagentError(
            f"the model differs from the policy in {what}. If the network is your own, it must compute "
            "with tensors alone, and take no branch by their values"
        )
