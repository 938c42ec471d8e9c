"""Brings what a built-in learner saved in an earlier release up to today's form.

A learner is known by the keys of what it saved, since a user's subclass has any name.
"""

from typing import Any

import numpy as np

from multiagentrl.common.options import format_agent, parse_agent

_NEURAL = ("ppo", "mappo", "dqn", "qmix", "sac")
_MANY_GAMES = 10**6  # so that it is not curious
# Format 1 saved a moving average of a linear learner's moments, with no counts. It stands for this many.
_LINEAR_UPDATES, _LINEAR_SAMPLES = 20, 100


def upgrade_learner(file_format: int, agent: str, policy: Any, is_checkpoint: bool) -> tuple[str, Any]:
    """`agent` is NAME[:options], and `policy` is what one group's agent saved. Returns both as of today."""
    name, options = parse_agent(agent)
    if name in _NEURAL:
        was = {"precondition": False} | (
            {"cooldown": None, "max_kl": None} if name.endswith("ppo") else {"recency": 0.0}
        )
        agent = format_agent(name, was | options)
    if _has(policy, "safetensors", "state_size"):
        return agent, _neural_policy(policy, options, file_format)
    if is_checkpoint and _has(policy, "policy") and _has(policy["policy"], "safetensors", "state_size"):
        return agent, _neural_checkpoint(policy, options, file_format)
    if file_format == 1 and _has(policy, "states", "values") and len(policy) == 2:
        is_record = (type(key) is tuple for key in policy["states"])
        return agent, policy | {"keys_hold_padding": True} if any(is_record) else policy
    if file_format == 1 and _has(policy, "fit"):
        return agent, _linear_checkpoint(policy)
    return agent, policy


def _has(value: Any, *keys: str) -> bool:
    return isinstance(value, dict) and all(key in value for key in keys)


def _linear_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    if _has(fit := checkpoint["fit"], "usual_moments"):
        fit["mean_moments"] = fit.pop("usual_moments")
        fit["updates"] = _LINEAR_UPDATES if fit["mean_moments"].any() else 0
    if _has(critic := checkpoint.get("critic"), "usual_moments"):
        assert critic is not None
        critic["moments"] = critic["moments"] + _LINEAR_SAMPLES * critic.pop("usual_moments")
        critic["samples"] += _LINEAR_SAMPLES
        critic["scales"] = np.sqrt(critic["moments"].diagonal() / critic["samples"])
    return checkpoint


def _neural_policy(policy: dict[str, Any], options: dict[str, Any], file_format: int) -> dict[str, Any]:
    new = {"keys": None, "has_flags": len(policy["agent_ids"]) > 1, "informative_games": _MANY_GAMES}
    policy = new | _description(policy, options.get("vocabulary", 64))
    if file_format == 1 and (allies := _critic_only_columns(policy, options)):
        from safetensors.numpy import load, save

        weights = load(policy["safetensors"])
        for name in [name for name in weights if name.startswith("states.")]:
            whole = weights[f"critic_{name}"] = weights[name]
            weights[name] = whole[allies:].copy() if whole.ndim else whole.copy()
        policy["safetensors"] = save(weights)
    return policy


def _description(saved: dict[str, Any], vocabulary: int) -> dict[str, Any]:
    """Format 1 saved no space. It used the declared one, or none, or the widest in the team."""
    if "space" in saved:
        return saved | {"candidates": [], "splits_text": True}
    candidates = [{}, {"kind": "unknown"}, {"count": saved["state_size"]}]
    return saved | {
        "space": None,
        "candidates": candidates,
        "parts": [],
        "room": vocabulary,
        "splits_text": False,
    }


def _critic_only_columns(policy: dict[str, Any], options: dict[str, Any]) -> int:
    """In format 1, mappo had one normaliser and one row, whose first columns were its allies' states."""
    count, size = len(policy["agent_ids"]), policy["state_size"]
    if count == 1 or "rollout" not in options:
        return 0
    from safetensors.numpy import load

    weights, allies = load(policy["safetensors"]), (count - 1) * size
    if options.get("history"):
        inputs = {
            own.shape[1] for name, own in weights.items() if name.startswith("actor.") and own.ndim == 2
        }
    else:
        inputs = {size + count}
    columns = len(weights["states.mean"])
    return int(allies if columns - allies in inputs and columns not in inputs else 0)


def _neural_checkpoint(old: dict[str, Any], options: dict[str, Any], file_format: int) -> dict[str, Any]:
    figures, global_state = old.get("figures", {}), old.get("global_state")
    new: dict[str, Any] = old | {
        "policy": _neural_policy(old["policy"], options, file_format),
        "monitor": {"informative_games": _MANY_GAMES},
        "figures": (figures, int(bool(figures)), 0),
        "global_state": global_state and _description(global_state, 0),
        "ignores_global_state": "global_state" not in old,
    }
    if optimiser := old.get("optimiser"):
        new["optimiser"] = {"steps": optimiser["steps"], "moments": [optimiser["mean"], optimiser["square"]]}
    if "rollout" in old:
        allies = _critic_only_columns(old["policy"], options)
        new["pieces"] = [_rollout(columns, allies) for columns in new.pop("rollout")]
    if "pieces" in new:  # each step's world is its own
        new["pieces"] = [own | {"columns": [*own["columns"], own["columns"][0]]} for own in new["pieces"]]
    if "replay" in old:
        counts, added = old["counts"], old["replay"]["added"]
        new["replay"] = _replay(old["replay"], is_of_team="mixer_width" in options)
        new["counts"] = {name: counts[name] for name in ("steps", "rounds", "target_copies", "normalised")}
        # Values were in units of one reward, as for games of one step. From there they drift to today's.
        agents = len(old["policy"]["agent_ids"]) if "mixer_width" in options else 1
        mean_square = counts["reward_squares"] / max(1, added) / agents**2
        new["monitor"] |= {"steps": counts["steps"], "games": counts["steps"], "mean_square": mean_square}
    return new


def _rollout(columns: list[Any], allies: int) -> dict[str, Any]:
    """Format 1 had no durations, and masked continuous actions."""
    seats, steps, states, mask, outputs, choices, rewards, next_states, terminated, truncated = columns
    mask = mask[:, :0] if choices.dtype.kind == "f" else mask
    start = [seats, steps, states[:, allies:], mask, outputs, choices, rewards, next_states[:, allies:]]
    rest = [terminated, truncated, np.ones(len(seats)), states[:, :allies], next_states[:, :allies]]
    return {"columns": start + rest, "stacks": []}


def _replay(replay: dict[str, Any], is_of_team: bool) -> dict[str, Any]:
    """No release flagged the steps that explored. Format 1 had no durations, groups or global state."""
    columns, count = list(replay["columns"]), len(replay["followers"])
    if len(columns) == 7:
        columns.append(np.ones(count))
        for place in (0, 4) if is_of_team else ():
            fields = {"0": columns[place], "global": np.zeros((count, 0), np.float32)}
            columns[place] = {"rows": (count,), "fields": fields}
    links = {"ages": 0, "worlds": 0, "twins": np.arange(count), "stacks": []}
    return links | replay | {"columns": [*columns, np.zeros(count, bool)]}
