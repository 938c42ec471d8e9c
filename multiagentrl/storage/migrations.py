"""Brings the content of a file from an earlier release up to today's format."""

from typing import Any

from multiagentrl.storage.learner_migrations import upgrade_learner

# Format 1 held these facts as its Python adapters declared them, which is not how today's do.
_DECLARED = ("actions of ", "constants of ")


def migrate(kind: str, file_format: int, content: Any) -> Any:
    if file_format == 1 and kind != "replay":
        content = _policy(content) if kind == "policy" else _checkpoint(content)
    if file_format < 3 and kind != "replay":
        for saved in [content] if kind == "policy" else content.get("teams", {}).values():
            agent = saved["agent"]
            for group in (saved, *saved.get("other_groups", ())):
                saved["agent"], group["policy"] = upgrade_learner(
                    file_format, agent, group["policy"], kind == "checkpoint"
                )
    return content


def _policy(content: dict[str, Any]) -> dict[str, Any]:
    """Format 1 tested every policy by its likeliest action, and did not say how much it had learned."""
    return content | {"was_tested_greedily": True}


def _checkpoint(content: dict[str, Any]) -> dict[str, Any]:
    identity = {name: value for name, value in content["identity"].items() if not name.startswith(_DECLARED)}
    if (progress := content["progress"]) is None:
        return {"version": content["version"], "identity": identity}
    phase, first, steps, steps_per_game = progress["schedule"]
    unsaved = {
        name: {"agent": "", "actions": own, "policy": None} for name, own in content["actions"].items()
    }
    return {
        "version": content["version"],
        "identity": identity,
        "schedule": {"phase": phase, "first": first, "steps": steps, "steps_per_game": steps_per_game},
        "results": {"totals": progress["results"]["totals"]},
        "teams": {name: _policy(saved) for name, saved in (unsaved | content["teams"]).items()},
    }
