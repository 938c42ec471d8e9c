"""Plays a few games of a simulator, and says what is wrong with it."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from multiagentrl.adapters.driver import Watcher
from multiagentrl.adapters.loop import Loop
from multiagentrl.adapters.trial import GAMES_INTERFERE, Verdict
from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.random import RandomAgent
from multiagentrl.common.errors import SimulatorError
from multiagentrl.common.hashing import hashable
from multiagentrl.common.settings import Settings
from multiagentrl.common.terms import Array
from multiagentrl.launch.experiment_file import expand
from multiagentrl.launch.running import Deployment, run_experiment
from multiagentrl.launch.simulators import adapter_for, find, own_source

GAMES, MAX_STEPS = 6, 20_000
_Story = dict[tuple[int, Any], list[int]]  # by game and agent: a hash of each state and reward


def check(
    simulator: Any, options: Mapping[str, Any] | None = None, games: int = GAMES, max_steps: int = MAX_STEPS
) -> list[str]:
    """Raise a `MultiagentError` that says how to mend the first fault found; else return any remarks."""
    settings = expand(Settings(simulator, dict(options or {}))).without_learning_aids()
    settings = settings.replace(policies={}, frozen=[], learn_steps=None, workers=None, record=0)

    settings = settings.replace(learn_games=games, test_games=1)
    verdict, most = _try_instances(settings)
    settings = settings.replace(instances=verdict.instances)

    def play(parallel: int) -> tuple[_Story, Any]:
        return _play(settings.replace(parallel=parallel), max_steps)

    first, summary = play(parallel=1)
    if difference := _first_difference(first, play(parallel=1)[0]):
        raise SimulatorError(
            f"the seed is ignored: with the same seed and actions, {difference} differs. "
            "Draw all chance from the `game.rng` or `game.seed` that reset is given"
        )
    difference = None if verdict.obstacle else _first_difference(first, play(parallel=min(games, most))[0])
    # A run copes with what the trial finds, but the user's own simulator can be mended.
    if difference or (verdict.obstacle == GAMES_INTERFERE and not own_source(settings.simulator)):
        raise SimulatorError(
            f"games affect each other: {difference or 'a game'} differs when games run side by side. Set up "
            "everything in reset, from `game.rng`, and keep it on `self` rather than on the class or the "
            "module. If only one instance fits in a process, set `max_parallel = 1`"
        )
    remarks = [verdict.notice] if verdict.obstacle else []
    remarks += [
        f"Team {team} is paid no rewards in {phase} games."
        for phase, totals in summary.items()
        for team, own in totals["teams"].items()
        if own["mean"] is None
    ]
    if not first:
        remarks.append("No agent ever acted.")
    elif games > 1 and all(
        len({own[0] for (_, one), own in first.items() if one == agent}) == 1 for _, agent in first
    ):
        remarks.append("Every game began with the same state. If it should not, draw it from `game.rng`.")
    return remarks


def _try_instances(settings: Settings) -> tuple[Verdict, int]:
    """Also the most games in flight that the simulator declares."""
    found = find(settings)
    with adapter_for(found.make(), found, lambda agent_class: None) as adapter:
        if not isinstance(adapter, Loop):
            return Verdict(), 1
        return adapter.hold_trial(settings) or Verdict(), adapter.simulator.max_parallel or GAMES


def _play(settings: Settings, max_steps: int) -> tuple[_Story, Any]:
    story: _Story = {}

    class Checker(RandomAgent):
        learns = True  # so that endings are checked too

        def act(self, decisions: Decisions, explore: bool) -> Array:
            if decisions.steps.max() >= max_steps:
                raise SimulatorError(
                    f"the game has not ended after {max_steps:,} random actions. "
                    "Give it a time limit: report `truncated=True` after some number of steps"
                )
            return super().act(decisions, explore)

        def learn(self, t: Transitions) -> None:
            for game, member, *step in zip(
                t.games.tolist(), t.members, t.states, t.rewards, t.next_states, strict=True
            ):
                own = story.setdefault((game, self.agent_ids[member]), [hash(hashable(step[0]))])
                own.append(hash(hashable(step[1:])))

    with tempfile.TemporaryDirectory() as scratch:
        deployment = Deployment(in_process=True, out=Path(scratch), classes={"random": Checker})
        result = run_experiment(settings.replace(agents={"": "random"}), deployment, Watcher())
    return story, result.summary


def _first_difference(one: _Story, other: _Story) -> str | None:
    for game, agent in sorted(one.keys() | other.keys(), key=str):
        own, others = one.get((game, agent), []), other.get((game, agent), [])
        if own != others:
            step = next((n for n, pair in enumerate(zip(own, others, strict=False)) if pair[0] != pair[1]), 0)
            return f"what agent {agent!r} gets in game {game}, step {step}"
    return None
