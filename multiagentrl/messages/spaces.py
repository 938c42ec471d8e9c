"""Action spaces and legal actions as plain values, and the names of the places for agents that are born."""

from typing import Any

from multiagentrl.common.terms import Actions, Box, Parts
from multiagentrl.messages.schema import as_list


def write_actions(actions: Any) -> Any:
    """A list, or a map for a Box or for Parts. Legal actions take the same form."""
    if actions is None or type(actions) is list:
        return actions
    if isinstance(actions, Parts):
        return {"parts": list(map(write_actions, actions.parts))}
    return vars(actions) if isinstance(actions, Box) else as_list(actions)


def read_actions(plain: Any) -> Actions | None:
    if type(plain) is not dict:
        return plain  # type: ignore[no-any-return]
    if plain.keys() == {"parts"}:
        return Parts(*(Box(**part) if type(part) is dict else part for part in plain["parts"]))
    return Box(**plain)


def vacancy_id(team: str, number: int) -> str:
    """Stands for whichever agent has been born into this place of the team."""
    return f"{team[:200]}#{number}"
