"""The trial: a fixed amount of random play that shows whether a process can hold many instances.

One instance plays a few games alone. A second then plays the same games, in turns with the first. Only if
they come out the same is the verdict "many". Anything else leaves it unknown, and "one" is the safe side.
"""

import contextlib
import itertools
import signal
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from multiagentrl.common.errors import MultiagentError, SimulatorError
from multiagentrl.common.hashing import hashable
from multiagentrl.common.seeds import world_seeds
from multiagentrl.common.settings import Settings
from multiagentrl.common.terms import Box, Parts, Phase
from multiagentrl.messages.codec import encode
from multiagentrl.messages.schema import as_list
from multiagentrl.simulators.base import Game, Simulator, Step
from multiagentrl.storage.run_folder import RunFolder, read_policy

GAMES_INTERFERE = "games affect each other when they are played side by side"
_GAMES, _STEPS = 24, 64  # the most in one trace. A reset counts as a step
_STALL_SECONDS, _STALL_FACTOR = 10.0, 10  # a hang lasts so long, plus so many times what the work took alone
_SINGLE_INSTANCE_LIBRARIES = ("libsumo",)  # a second instance would damage the first


@dataclass(frozen=True)
class Verdict:
    obstacle: str = ""  # to playing games side by side in one process

    @property
    def instances(self) -> str:
        return "one" if self.obstacle else "many"

    @property
    def notice(self) -> str:
        return (
            f"Only one instance of the simulator plays in each process, since {self.obstacle}. "
            "--workers N starts more processes."
        )


class _StalledError(BaseException):
    """Not an Exception, which the simulator might catch and then wait on."""


def hold_trial(
    first: Simulator, make_second: Callable[[], Simulator], settings: Settings, seconds_to_make: float
) -> Verdict:
    """The clock only ends a hang. It never shortens the work."""
    for name in _SINGLE_INSTANCE_LIBRARIES:
        if name in sys.modules:
            return Verdict(f"it uses {name}")
    games, started = _first_games(first, settings), time.monotonic()
    try:
        alone = _trace(first, games)
    except MultiagentError:
        raise
    except Exception as error:
        try:
            _trace(first, games)
        except Exception:  # these actions cause it, and the real agents may never take them
            return Verdict(f"a trial with random actions {_failure(error)}")
        raise  # the same actions passed, so it is a fault of the simulator's own
    patience = _STALL_SECONDS + _STALL_FACTOR * (seconds_to_make + time.monotonic() - started)
    doing = "opening a second one"
    try:
        with _stall_limit(patience):
            second = make_second()
            doing = "playing two side by side"
            if _trace(second, games, _turns(first, [*games[1:], games[0]], [])) == alone:
                return Verdict()
            if _trace(first, games) == alone:
                return Verdict(GAMES_INTERFERE)
    except (Exception, _StalledError) as error:
        return Verdict(f"{doing} {_failure(error)}")
    return Verdict("it ignores its seed, or carries state between games")


def _first_games(simulator: Simulator, settings: Settings) -> list[Game]:
    phase = Phase.TEST if settings.learn_games == 0 else Phase.LEARN
    numbers = np.arange(_GAMES)
    if phase is Phase.TEST and simulator.max_test_games:
        numbers %= simulator.max_test_games
    files = (
        file for run in settings.policies.values() for file in RunFolder(Path(run)).policy_files().values()
    )
    learned = (read_policy(file).experience for file in files) if phase is Phase.LEARN else ()
    first_world = max((own.worlds for own in learned if own), default=0)  # where learning on will begin
    seeds = world_seeds(settings.seed or 0, phase, numbers + first_world)
    return [Game(phase, number, seed) for number, seed in zip(numbers.tolist(), seeds.tolist(), strict=True)]


def _trace(simulator: Simulator, games: list[Game], others: Iterable[None] = ()) -> list[Hashable]:
    """What happens in the games, while another instance takes the turns in between."""
    trace: list[Hashable] = []
    for _ in itertools.zip_longest(_turns(simulator, games, trace), others):
        pass
    return trace


def _turns(simulator: Simulator, games: list[Game], trace: list[Hashable]) -> Iterator[None]:
    """Yields whenever a game awaits actions, which is when a run turns to its other games."""
    for game in map(replace, games):  # a copy has a new `rng`
        for step in play_randomly(simulator, game, _STEPS - len(trace)):
            # Without the ids, which a simulator may take from a counter of births.
            states, rewards = list(step.states.values()), list((step.rewards or {}).values())
            encode(states)  # what cannot be sent cannot be compared either
            is_over = _due(step) is None
            trace.append(hashable([states, rewards, is_over]))
            if not is_over:
                yield


def play_randomly(simulator: Simulator, game: Game, max_steps: int) -> Iterator[Step]:
    """Each step of one game, or of its start. The actions follow from the game's seed."""
    rng, actions = np.random.default_rng(game.seed), None
    for _ in range(max_steps):
        step = simulator.reset(game) if actions is None else simulator.step(actions)
        if type(step) is not Step:
            raise SimulatorError(f"step and reset must return a core.Step, not {step!r:.100}")
        yield step
        if (due := _due(step)) is None:
            return
        legal = step.legal_actions or {}
        actions = {
            own: _any_of(legal[own] if own in legal else _actions_of(simulator, own), rng) for own in due
        }


def _due(step: Step) -> list[Any] | None:
    """The agents that act next, or None if the game is over."""
    terminated, truncated = step.named("terminated"), step.named("truncated")
    if terminated is None or truncated is None:
        return None
    due = [agent_id for agent_id in step.states if agent_id not in terminated and agent_id not in truncated]
    has_flags = isinstance(step.terminated, dict) or isinstance(step.truncated, dict)
    return None if has_flags and not due else due


def _actions_of(simulator: Simulator, agent_id: Any) -> Any:
    if agent_id in simulator.teams:
        return simulator.spaces_of(agent_id).actions
    return simulator.spaces_of_newborns(simulator.team_of(agent_id)).actions


def _any_of(actions: Any, rng: np.random.Generator) -> Any:
    if isinstance(actions, Parts):
        return [_any_of(part, rng) for part in actions.parts]
    if isinstance(actions, Box):
        return np.clip(rng.uniform(-1, 1, actions.low.shape), actions.low, actions.high)
    listed = as_list(() if actions is None else actions)
    return listed[rng.integers(len(listed))] if listed else None


def _failure(error: BaseException) -> str:
    reason = str(error).strip().partition("\n")[0]
    return "stalled" if isinstance(error, _StalledError) else f"raised {type(error).__name__}: {reason:.300}"


@contextlib.contextmanager
def _stall_limit(seconds: float) -> Iterator[None]:
    """Only a signal interrupts both a loop and a wait, and only the main thread on Unix can take one."""
    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise _StalledError

    handler = signal.signal(signal.SIGALRM, interrupt)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, *timer)
