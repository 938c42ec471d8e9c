"""Ticks from ordinary `Simulator`s, with one instance for each game in flight."""

from collections import defaultdict
from typing import Any

from multiagentrl.adapters.loop import Loop
from multiagentrl.adapters.row_messages import states_message
from multiagentrl.adapters.step_events import NONE, GameInFlight, Rows, StepEvents
from multiagentrl.adapters.tick import Games, Tick
from multiagentrl.common.errors import SimulatorError
from multiagentrl.common.pictures import Picture
from multiagentrl.messages.spaces import write_actions
from multiagentrl.simulators.base import Game, Simulator, Step

_REWARD, _GAME, _AGENT_ID = 4, 5, 6  # in a row of an agent that is due


class SimulatorGames(Games):
    def __init__(self, loop: Loop[Simulator], capacity: int) -> None:
        self._loop = loop
        self._simulators: dict[int, Simulator] = {}  # by slot
        self._games: dict[int, GameInFlight] = {}  # by slot, oldest first
        self._due: Rows = defaultdict(list)
        self._events: StepEvents | None = None  # most ticks have none

    def reset(self, slots: list[int], games: list[int], seeds: list[int]) -> Tick:
        loop, events = self._loop, self._new_events()
        for slot, number, seed in zip(slots, games, seeds, strict=True):
            simulator = self._simulators[slot] = self._simulators.get(slot) or loop.new_simulator()
            try:
                step = simulator.reset(Game(loop.phase, number, seed, loop.progress.at(number)))
            except Exception as error:
                error.add_note(f"in reset of {loop.phase} game {number}")
                raise
            game = self._games[slot] = GameInFlight(simulator, slot, number, {})
            if absent := getattr(step, "absent", ()):
                events.join(
                    game, [own for own in loop.roster.places if own not in absent], events.tick.joined
                )
                if not (game.playing or step.states):
                    raise SimulatorError(f"game {number} starts with every agent absent")
            else:
                game.playing.update(loop.roster.places)
                events.tick.started.append(number)
            self._read(game, step)
        self._events = None
        return events.packed()

    def observe(self) -> list[Any]:
        messages = []
        for group, rows in self._due.items():
            games, members, states, legal, rewards, _, _ = zip(*rows)
            messages.append(states_message(group, True, games, members, states, legal, rewards))
        return messages

    def step(self, actions: list[Any]) -> Tick | None:
        for rows, chosen in zip(self._due.values(), actions):
            for row, action in zip(rows, chosen):
                row[_GAME].actions[row[_AGENT_ID]] = action
        self._due.clear()
        for game in self._games_to_step():
            chosen = game.actions
            try:
                step = game.simulator.step(chosen)
            except Exception as error:
                error.add_note(f"in {self._loop.phase} game {game.number}, executing {chosen!r:.200}")
                if not chosen:
                    error.add_note("Nobody was due to act. To end a game, report terminated or truncated.")
                raise
            self._read(game, step)
        events, self._events = self._events, None
        return None if events is None else events.packed()

    def _games_to_step(self) -> list[GameInFlight]:
        """Each has its actions by now."""
        return list(self._games.values())

    def _read(self, game: GameInFlight, step: Step) -> None:
        if type(step) is not Step:
            raise SimulatorError(f"step and reset must return a core.Step, not {step!r:.100}")
        states, rewards, legal = step.states, step.rewards or NONE, step.legal_actions or NONE
        playing = game.playing
        try:
            is_usual = playing.keys() >= states.keys() >= rewards.keys()
            is_usual &= legal is NONE or playing.keys() >= legal.keys()
        except AttributeError:
            raise SimulatorError(
                f"a Step's states, rewards and legal_actions map agent ids to values; got {step!r:.200}"
            ) from None
        has_infos = step.time is not None or step.figures or step.global_state is not None
        if not is_usual or has_infos or step.terminated or step.truncated or step.executed:
            states = (self._events or self._new_events()).read(game, step)
            if game.is_over:
                del self._games[game.slot]
        game.actions = {}
        for agent_id, state in states.items():
            game.actions[agent_id] = None  # so that the order is the states', whichever games run beside it
            group, member = playing[agent_id]
            listed = write_actions(legal[agent_id]) if agent_id in legal else None
            self._due[group].append(
                (game.number, member, state, listed, rewards.get(agent_id, 0.0), game, agent_id)
            )

    def _new_events(self) -> StepEvents:
        self._events = StepEvents(self._loop.roster, self._loop.needs_global_state)
        return self._events

    def abandon(self, slots: list[int]) -> Tick:
        events = StepEvents(self._loop.roster, needs_global_state=False)
        rewards = {(row[0], row[_AGENT_ID]): row[_REWARD] for rows in self._due.values() for row in rows}
        for game in map(self._games.pop, slots):
            events.add_figures(game)
            for agent_id, (group, member) in game.playing.items():
                events.rewards[group].append((game.number, member, rewards.get((game.number, agent_id), 0.0)))
        kept = {
            group: [row for row in rows if row[_GAME].slot in self._games]
            for group, rows in self._due.items()
        }
        self._due = defaultdict(list, {group: rows for group, rows in kept.items() if rows})
        tick = events.packed()
        return Tick(infos=tick.infos, rewards=tick.rewards)

    def picture(self, slot: int) -> Picture | None:
        return self._simulators[slot].picture()
