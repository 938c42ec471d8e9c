"""Decides what a simulator's crashes mean: which world is to blame, and when to give up."""

import logging
from typing import NoReturn

from multiagentrl.common.errors import SimulatorError
from multiagentrl.common.terms import Array, Phase
from multiagentrl.controller.dealing import NO_GAMES, Deal, Dealer
from multiagentrl.controller.position import Position
from multiagentrl.messages.requests import CrashMessage

# How often a world may kill a new simulator that plays it alone. A kill from outside is seldom the world's
# doing, and a test world that is blamed stops the run, so those get more tries.
_TRIES, _MORE_TRIES = 1, 5
# Of crashes with no game finished in between: before the run's first game has finished, and after it.
_MOST_IN_VAIN, _MOST_IN_VAIN_LATER = 6, 40
_KILL_WEIGHT = 0.2
_MOST_BLAMED = 4  # worlds in a row. Beyond that the cause lies elsewhere, as with a lost licence
_MOST_SECONDS_IN_VAIN = 30.0  # for a simulator that has never got beyond a game's first step
_STEPS_OF_PROGRESS = 100  # in a game that a crash ends. Under a budget of steps, that is not in vain


class Crashes:
    def __init__(self, dealer: Dealer, has_step_budget: bool) -> None:
        self._dealer, self._has_step_budget = dealer, has_step_budget
        self._strikes: dict[tuple[Phase, int], int] = {}  # of the games that were known to be in a crash
        self._in_vain = self._seconds_in_vain = 0.0
        self._blamed: list[int] = []  # since a game last finished

    def settle(self, crash: CrashMessage, deal: Deal, games: Array, position: Position, seeds: Array) -> None:
        """The `games` that it cost are dealt again. A world that kills a new simulator too is to blame."""
        phase, was_tried_alone = position.phase, deal.is_new and deal.are_suspects and len(deal.games) == 1
        deal.finish(games)
        deal.is_new = deal.has_crashed = True
        if len(games) != 1:
            return self._dealer.suspect(games)
        is_first = (key := (phase, games.item())) not in self._strikes
        self._strikes[key] = self._strikes.get(key, 0) + was_tried_alone
        if is_first and crash.game is not None and deal.parallel > 1:
            return self._dealer.deal_again(games)  # its neighbours live on, and need not wait for it
        tries = _MORE_TRIES if crash.was_killed or phase is not Phase.LEARN else _TRIES
        if not was_tried_alone or self._strikes[key] < tries:
            return self._dealer.suspect(games)
        world = f"{phase} game {games.item()} (seed {seeds.item()})"
        if phase is not Phase.LEARN:
            self._dealer.suspect(games)
            raise SimulatorError(
                f"{world} keeps killing the simulator, and a score must have every world. "
                f"Mend that, and resume the run: {crash.text}"
            )
        if len(self._blamed) >= _MOST_BLAMED:
            self._give_up(crash, position)
        self._blamed.append(games.item())
        position.totals[phase].left_out.append(games.item())
        logging.getLogger("multiagentrl").warning("Left out %s, which killed the simulator again.", world)
        return self._dealer.leave_out(games.item())

    def note_progress(self, phase: Phase, games: Array) -> None:
        self._in_vain = self._seconds_in_vain = 0.0
        self._blamed.clear()
        for game in games.tolist() if self._strikes else ():
            self._strikes.pop((phase, game), None)

    def note_restart(self, crash: CrashMessage, position: Position, block_games: int, steps: int) -> None:
        """Raises if the simulator gets nowhere. `steps` is how far the games that it cost had come."""
        position.totals[Phase.TEST if position.phase is Phase.TEST else Phase.LEARN].restarts += 1
        if self._has_step_budget and position.phase is Phase.LEARN and steps >= _STEPS_OF_PROGRESS:
            return self.note_progress(position.phase, NO_GAMES)
        has_finished_a_game = block_games or any(own.games for own in position.totals.values())
        self._in_vain += _KILL_WEIGHT if crash.was_killed else 1
        self._seconds_in_vain += 0 if has_finished_a_game or crash.was_killed or steps > 1 else crash.seconds
        most = _MOST_IN_VAIN_LATER if has_finished_a_game else _MOST_IN_VAIN
        if self._in_vain >= most or self._seconds_in_vain >= _MOST_SECONDS_IN_VAIN:
            self._give_up(crash, position)
        return None

    def _give_up(self, crash: CrashMessage, position: Position) -> NoReturn:
        """The block's worlds that were blamed meanwhile get another try when the run is resumed."""
        totals, first = position.totals[Phase.LEARN], position.first[Phase.LEARN]
        totals.left_out = [game for game in totals.left_out if game < first or game not in self._blamed]
        raise SimulatorError(f"the simulator keeps crashing, and finishes no game: {crash.text}")
