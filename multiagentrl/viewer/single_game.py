"""One panel's experiment: a single test game, against a controller in this process."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from multiagentrl.adapters.driver import Result, Watcher, drive
from multiagentrl.agents.base import BaseControllerAgent
from multiagentrl.common.errors import UsageError
from multiagentrl.common.hashing import hashable
from multiagentrl.common.settings import Settings
from multiagentrl.common.terms import Box, Parts
from multiagentrl.controller.session import LocalLink
from multiagentrl.launch.hosting import controller_config
from multiagentrl.launch.playing import opening
from multiagentrl.launch.simulators import adapter_for, agent_sources, find
from multiagentrl.simulators.base import Simulator
from multiagentrl.viewer.key_bindings import bind

HUMAN = "human"


class GameObserver(Watcher):
    wants_frames = True

    def on_step_limit(self, steps: int) -> None:
        pass

    def choose(self, turn: dict[str, Any], frame: dict[str, Any]) -> int:
        """Show `frame` to the person, and return the index of the legal choice that they make."""
        raise NotImplementedError


def play(
    settings: Settings,
    observer: GameObserver,
    scratch: Path,
    games: int = 1,
    classes: dict[str, Any] | None = None,
) -> Result:
    """With no games, it only checks that the settings work. The run folder is gone afterwards."""
    settings = settings.without_learning_aids().replace(
        learn_games=0, learn_steps=None, test_games=games, parallel=1, record=0, share=False
    )
    found = find(settings)
    simulator = found.make()
    _let_seed_pick_world(simulator, settings.seed or 0)
    if type(limit := getattr(simulator, "max_steps", None)) is int:
        observer.on_step_limit(limit)

    def frame_so_far() -> dict[str, Any]:
        """A frame is sent once everyone has acted, which is too late for a person."""
        assert link.experiment is not None
        return link.experiment.replays.frame_so_far(slot=0)

    hosted = {HUMAN: _human_agent(observer, frame_so_far), **(classes or {})}
    with (
        tempfile.TemporaryDirectory(dir=scratch) as out,
        adapter_for(simulator, found, lambda cls: hosted.update({cls.__name__: cls})) as adapter,
    ):
        config = controller_config(out, agent_sources(settings), hosted)
        config.write_report = lambda folder: None
        message, policies = opening(settings, found, simulator)
        with contextlib.closing(LocalLink(config)) as link:
            return drive(adapter, link, message.replace(live=True), policies, observer)


def _let_seed_pick_world(simulator: Any, seed: int) -> None:
    """A simulator with a fixed list of worlds picks one by the game's number, which here is always 0."""
    if isinstance(simulator, Simulator) and (count := simulator.max_test_games):
        reset = simulator.reset
        simulator.reset = lambda game: reset(dataclasses.replace(game, number=seed % count))  # type: ignore[method-assign]


def _human_agent(observer: GameObserver, peek: Callable[[], dict[str, Any]]) -> type[BaseControllerAgent]:
    class Human(BaseControllerAgent):
        learns = False

        def act(self, state: Any, legal_actions: Any, explore: bool) -> Any:
            actions = self.actions or legal_actions
            if isinstance(actions, Parts):
                raise UsageError("a person cannot choose actions of so many parts")
            bindings = bind(actions)
            legal = None if isinstance(legal_actions, Box) else set(map(hashable, legal_actions))
            choices = [
                {"label": one.label, "key": one.key, "legal": legal is None or hashable(one.action) in legal}
                for one in bindings
            ]
            turn = {"agent": str(self.agent_id), "state": f"{state!s:.2000}", "choices": choices}
            return bindings[observer.choose(turn, peek())].action

    return Human
