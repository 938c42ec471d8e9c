"""`multiagentrl export`: a run's neural teams as ONNX files."""

from pathlib import Path

from multiagentrl.common.errors import MultiagentError, require
from multiagentrl.common.loading import load
from multiagentrl.common.options import parse_agent
from multiagentrl.common.spaces import ArraySpace
from multiagentrl.controller.player import Player
from multiagentrl.shipping.gym_form import gym_forms
from multiagentrl.shipping.saved_run import SavedRun
from multiagentrl.storage.files import naming, write_whole
from multiagentrl.storage.run_folder import group_stem


def export(run: SavedRun, out: Path, mask: bool | None = None) -> list[str]:
    """Writes nothing unless every model passes its check. Returns a line about each team or file."""
    others = [
        f"team {team} is played by {parse_agent(own.agent)[0]}, which has no neural network"
        for team, own in run.teams.items()
        if not own.is_neural
    ]
    require(len(others) < len(run.teams), f"{'; '.join(others)}. load_policy and `serve` can play it")
    make_model, models = load("multiagentrl.shipping.onnx.model:make_model"), {}
    for team, saved in run.teams.items():
        for number, player in enumerate(run.players(team).players if saved.is_neural else ()):
            path = out / f"{group_stem(saved.file.stem, number)}.onnx"
            try:
                models[path] = make_model(player, _needs_mask(player) if mask is None else mask)
            except MultiagentError as error:
                raise type(error)(f"cannot export team {team}: {error}") from None
    with naming(out):
        out.mkdir(parents=True, exist_ok=True)
    for path, model in models.items():
        write_whole(path, model)
    written = [f"Wrote {path}, which acts as the policy does." for path in models]
    return written + [f"Left out: {own}." for own in others]


def _needs_mask(player: Player) -> bool:
    """A policy may not say whether legal actions varied. With Gymnasium's arrays they seldom do."""
    group = player.group
    if player.had_masks is None:
        return not (gym_forms(group) and isinstance(group.state_space, ArraySpace))
    return player.had_masks
