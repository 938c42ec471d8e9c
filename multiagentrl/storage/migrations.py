"""Brings what an earlier release stored up to today's format. No other code knows of the earlier ones."""

from collections import Counter
from typing import Any

import numpy as np

from multiagentrl.common.options import parse_agent
from multiagentrl.messages.codec import decode, encode
from multiagentrl.storage.learner_migrations import upgrade_learner

# Format 1 held these facts as its Python adapters declared them, which is not how today's do.
_DECLARED = ("actions of ", "constants of ")
_FORMATS = {"0.1.0": 1, "0.2.0": 2}  # by release


def migrate(kind: str, file_format: int, content: Any) -> Any:
    if file_format < 3 and kind == "policy":
        return _policy(file_format, content, is_checkpoint=False)
    if file_format < 3 and kind == "checkpoint":
        return _checkpoint(file_format, _second_format(content) if file_format == 1 else content)
    return content


def _policy(file_format: int, saved: dict[str, Any], is_checkpoint: bool) -> dict[str, Any]:
    agent = saved["agent"]
    for group in (saved, *saved.get("other_groups", ())):
        saved["agent"], group["policy"] = upgrade_learner(file_format, agent, group["policy"], is_checkpoint)
    # Format 1 tested every policy by its likeliest action.
    return saved | {"test_options": {"deterministic": True} if file_format == 1 else {}}


def _second_format(content: dict[str, Any]) -> dict[str, Any]:
    """Of a checkpoint of format 1."""
    identity = {name: value for name, value in content["identity"].items() if not name.startswith(_DECLARED)}
    heading = {"version": content["version"], "identity": identity}
    if (progress := content["progress"]) is None:
        return heading
    unsaved = {
        name: {"agent": "", "actions": own, "policy": None} for name, own in content["actions"].items()
    }
    schedule = dict(zip(("phase", "first", "steps"), progress["schedule"], strict=False))
    return heading | {
        "schedule": schedule,
        "results": progress["results"],
        "teams": unsaved | content["teams"],
    }


def _checkpoint(file_format: int, content: dict[str, Any]) -> dict[str, Any]:
    """It also held the run's identity."""
    identity = {
        "settings": content["identity"],
        "digests": content.get("digests", {}),
        "version": content["version"],
    }
    if (schedule := content.get("schedule")) is None:
        return {"identity": identity}
    totals, is_learning = content["results"]["totals"] | {"evaluate": {}}, schedule["phase"] == "learn"
    first = {"learn": 0, "evaluate": 0, "test": 0, schedule["phase"]: schedule["first"]}
    position = {"phase": schedule["phase"], "first": first, "totals": totals}
    position["steps"] = schedule["steps"] if is_learning else totals["learn"]["steps"]
    if not is_learning:  # a budget of steps left gaps among the last games
        first["learn"] = totals["learn"]["games"] + 2**16 * (content["identity"]["learn_steps"] is not None)
    position["end"] = schedule["first"] + schedule["size"] if schedule.get("size") else 0
    block = content["results"].get("block") if position["end"] else None
    if (league := content.get("league")) is not None:
        position["standings"] = _standings(league)
        block = None if league["blocks"] % 5 == 1 else block  # its rows do not say which are an opponent's
    if block is not None:  # its rows gain the column `player`
        block["scores"] = np.pad(
            np.frombuffer(block["scores"], "<i8").reshape(-1, 6), ((0, 0), (0, 1))
        ).tobytes()
    teams = {
        name: _policy(file_format, saved, is_checkpoint=True) for name, saved in content["teams"].items()
    }
    return {"identity": identity, "position": position, "block": block, "teams": teams}


def _standings(league: dict[str, Any]) -> dict[str, Any]:
    """Format 2 kept ratings and not results, so the new ratings go on from the last ones."""
    pool, periods = [], Counter[str]()
    for opponent in league["pool"]:
        team, source = opponent["team"], opponent["source"]
        if type(source) is int:
            pool.append({"contestant": (team, -1 - source), "score": opponent["score"]})
        else:
            snapshot = encode(_policy(2, decode(source), is_checkpoint=False))
            pool.append(
                {"contestant": (team, periods[team]), "snapshot": snapshot, "score": opponent["score"]}
            )
            periods[team] += 1
    period = max(periods.values(), default=1)
    standings = {"pool": pool, "periods_over": league["snapshots_taken"], "first_ratings": league["ratings"]}
    return standings | {"first_period": period - 1, "period": period}


def upgrade_settings(content: dict[str, Any]) -> dict[str, Any]:
    """Of a run's experiment.toml."""
    versions, agents = content.get("versions"), content.get("agents")
    file_format = _FORMATS.get(str(versions.get("multiagentrl"))) if type(versions) is dict else None
    if file_format is None or type(agents) is not dict:
        return content
    upgraded = {
        team: upgrade_learner(file_format, str(text), None, False)[0] for team, text in agents.items()
    }
    return content | {"agents": upgraded}


def identity_from_settings(content: dict[str, Any]) -> dict[str, Any]:
    """An earlier release kept nothing else of the identity of a run that had finished."""
    names = ("learn_games", "learn_steps", "test_games", "eval_every", "eval_games", "seed")
    settings = {name: content.get(name) for name in names}
    settings |= {f"option {name}": value for name, value in content.get("options", {}).items()}
    for team, text in content.get("agents", {}).items():
        agent, options = parse_agent(text)
        settings[f"agent of {team}"] = agent
        settings |= {f"option {name} of {agent} in {team}": value for name, value in options.items()}
    return {"settings": settings, "version": ""}
