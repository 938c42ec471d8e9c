"""Ticks from ordinary `Simulator`s, with one instance for each game in flight."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from multiagentrl.adapters.loop import Loop
from multiagentrl.adapters.tick import Games, Group, Tick, rewards_message, states_message
from multiagentrl.common.errors import SimulatorError, unknown
from multiagentrl.common.pictures import Picture
from multiagentrl.common.terms import OUTCOMES, AgentId, Outcome
from multiagentrl.messages.requests import FinishAgentsMessage, RewardMessage, StartGameMessage
from multiagentrl.messages.schema import as_list
from multiagentrl.simulators.base import Game, Simulator, Step

_NONE: Mapping[AgentId, Any] = {}
_Rows = dict[Group, list[tuple[Any, ...]]]  # each row starts with its game and member


@dataclass(slots=True)
class _GameInFlight:
    simulator: Simulator
    slot: int
    number: int
    playing: dict[AgentId, tuple[Group, int]]
    actions: dict[AgentId, Any] = field(default_factory=dict)


@dataclass(slots=True)
class _Events:
    """A tick's rows, before they are packed."""

    tick: Tick = field(default_factory=lambda: Tick(ended=[], truncated=[], outcomes=[]))
    rewards: _Rows = field(default_factory=lambda: defaultdict(list))
    final_states: _Rows = field(default_factory=lambda: defaultdict(list))
    left: _Rows = field(default_factory=lambda: defaultdict(list))

    def packed(self) -> Tick:
        tick = self.tick
        tick.rewards = [
            rewards_message(group, *zip(*rows, strict=True)) for group, rows in self.rewards.items()
        ]
        tick.final_states = [
            states_message(group, False, *zip(*rows, strict=True))
            for group, rows in self.final_states.items()
        ]
        tick.left = [
            FinishAgentsMessage(group.team, *map(list, zip(*rows, strict=True)))
            for group, rows in self.left.items()
        ]
        return tick


class SimulatorGames(Games):
    def __init__(self, loop: Loop[Simulator], capacity: int) -> None:
        self._loop = loop
        self._simulators: dict[int, Simulator] = {}  # by slot
        self._games: dict[int, _GameInFlight] = {}  # by slot, oldest first
        self._due: _Rows = defaultdict(list)
        self._events: _Events | None = None

    def reset(self, slots: list[int], games: list[int], seeds: list[int]) -> Tick:
        loop, events = self._loop, self._events_now()
        events.tick.started = []
        for slot, number, seed in zip(slots, games, seeds, strict=True):
            simulator = self._simulators[slot] = self._simulators.get(slot) or loop.new_simulator()
            try:
                step = simulator.reset(Game(loop.phase, number, seed))
            except Exception as error:
                error.add_note(f"in reset of {loop.phase} game {number}")
                raise
            absent = getattr(step, "absent", ())
            game = self._games[slot] = _GameInFlight(
                simulator, slot, number, {} if absent else dict(loop.places)
            )
            if absent:
                self._join(game, [agent_id for agent_id in loop.places if agent_id not in absent])
                if not game.playing:
                    raise SimulatorError(f"game {number} starts with every agent absent")
            else:
                events.tick.started.append(number)
            self._read(game, step)
        self._events = None
        return events.packed()

    def observe(self) -> list[Any]:
        messages = []
        for group, rows in self._due.items():
            games, members, states, legal, rewards, _, _ = zip(*rows, strict=True)
            messages.append(states_message(group, True, games, members, states, legal, rewards))
        return messages

    def step(self, actions: list[Any]) -> Tick | None:
        for rows, chosen in zip(self._due.values(), actions, strict=False):
            for row, action in zip(rows, chosen, strict=True):
                row[5].actions[row[6]] = action
        self._due.clear()
        for game in list(self._games.values()):
            chosen, game.actions = game.actions, {}
            try:
                step = game.simulator.step(chosen)
            except Exception as error:
                error.add_note(f"in {self._loop.phase} game {game.number}, executing {chosen!r:.200}")
                if not chosen:
                    error.add_note(
                        "Nobody was due to act. To end a game, report terminated=True or truncated=True."
                    )
                raise
            self._read(game, step)
        events, self._events = self._events, None
        return None if events is None else events.packed()

    def _read(self, game: _GameInFlight, step: Step) -> None:
        if type(step) is not Step:
            raise SimulatorError(f"reset and step must return a core.Step, not {step!r:.100}")
        states, rewards, legal, playing = (
            step.states,
            step.rewards or _NONE,
            step.legal_actions or _NONE,
            game.playing,
        )
        try:
            is_usual = playing.keys() >= states.keys() >= rewards.keys() and playing.keys() >= legal.keys()
        except AttributeError:
            raise SimulatorError(
                f"a Step's states, rewards and legal_actions map agent ids to values; got {step!r:.200}"
            ) from None
        if not is_usual or step.terminated or step.truncated or step.executed:
            states = self._read_events(game, step)
        for agent_id, state in states.items():
            group, member = playing[agent_id]
            listed = as_list(legal[agent_id]) if agent_id in legal else None
            self._due[group].append(
                (game.number, member, state, listed, rewards.get(agent_id, 0.0), game, agent_id)
            )

    def _read_events(self, game: _GameInFlight, step: Step) -> Mapping[AgentId, Any]:
        """Note who joins, is paid off turn and finishes. Returns the states of those who play on."""
        states, rewards, outcomes, playing = (
            step.states,
            step.rewards or _NONE,
            step.outcomes or _NONE,
            game.playing,
        )
        terminated, truncated, legal = (
            _named(step.terminated),
            _named(step.truncated),
            step.legal_actions or _NONE,
        )
        for name, agent_ids in zip(
            _FIELDS, (states, rewards, legal, outcomes, terminated, truncated), strict=True
        ):
            for agent_id in agent_ids or ():
                if agent_id not in self._loop.places:
                    raise SimulatorError(
                        f"Step.{name}: {unknown('agent', agent_id, self._loop.places)} See `teams`."
                    )
        for agent_id, action in (step.executed or _NONE).items():
            self._events_now().tick.executed.append(RewardMessage(agent_id, None, action, 0.0, game.number))
        named, is_over = {*(terminated or ()), *(truncated or ())}, terminated is None or truncated is None
        if isinstance(step.terminated, Mapping) or isinstance(step.truncated, Mapping):  # as in PettingZoo
            is_over |= named >= {*playing, *states}
        # An agent that finishes as it appears takes part only if it is paid.
        newcomers = (agent_id for agent_id in states if agent_id not in playing)
        self._join(game, [own for own in newcomers if rewards.get(own) or not (is_over or own in named)])
        leaving = (
            [agent_id for agent_id in playing if is_over or agent_id in named] if is_over or named else []
        )
        for agent_id, reward in rewards.items():
            if agent_id not in playing:
                if reward != 0:
                    raise SimulatorError(
                        f"agent {agent_id!r} is paid {reward} in game {game.number}, which it is not in"
                    )
            elif not (
                is_over
                or agent_id in states
                or agent_id in named
                or (type(reward) in (int, float) and not reward)
            ):
                group, member = playing[agent_id]
                self._events_now().rewards[group].append((game.number, member, reward))
        if not (leaving or is_over):
            return {agent_id: state for agent_id, state in states.items() if agent_id in playing}

        events, shared = self._events_now(), None
        for agent_id in leaving:
            group, member = playing.pop(agent_id)
            # A last reward of zero tells the controller that this simulator does pay.
            events.rewards[group].append((game.number, member, rewards.get(agent_id, 0.0)))
            if agent_id in states:
                listed = as_list(legal[agent_id]) if agent_id in legal else None
                events.final_states[group].append((game.number, member, states[agent_id], listed))
            # Where both flags apply, the rules ended it.
            is_cut = agent_id not in (terminated or ()) if agent_id in named else terminated is not None
            ending = (is_cut, _outcome(outcomes.get(agent_id, Outcome.ENDED)))
            shared = shared or ending
            if ending != shared or not is_over:
                events.left[group].append((game.number, member, *ending))
        if is_over:
            del self._games[game.slot]
            for column, value in zip(
                (events.tick.ended, events.tick.truncated, events.tick.outcomes),
                (game.slot, *(shared or (False, 0))),
                strict=True,
            ):
                column.append(value)
        return {agent_id: state for agent_id, state in states.items() if agent_id in playing}

    def _join(self, game: _GameInFlight, agent_ids: list[AgentId]) -> None:
        for agent_id in agent_ids:
            game.playing[agent_id] = self._loop.places[agent_id]
            self._events_now().tick.joined.append(StartGameMessage(agent_id, game.number))

    def _events_now(self) -> _Events:
        self._events = self._events or _Events()
        return self._events

    def abandon(self, slots: list[int]) -> Tick:
        events, cut = _Events(), [self._games.pop(slot) for slot in slots]
        due = {(row[0], row[6]): row[4] for rows in self._due.values() for row in rows}
        for game in cut:
            for agent_id, (group, member) in game.playing.items():
                events.rewards[group].append((game.number, member, due.get((game.number, agent_id), 0.0)))
        kept = {
            group: [row for row in rows if row[5].slot in self._games] for group, rows in self._due.items()
        }
        self._due = defaultdict(list, {group: rows for group, rows in kept.items() if rows})
        return Tick(rewards=events.packed().rewards)

    def picture(self, slot: int) -> Picture | None:
        return self._simulators[slot].picture()


_FIELDS = ("states", "rewards", "legal_actions", "outcomes", "terminated", "truncated")


def _named(flag: Any) -> Collection[AgentId] | None:
    """The agents that a `terminated` or `truncated` names; None if it ends the whole game."""
    if isinstance(flag, Mapping):
        return {agent_id for agent_id, is_set in flag.items() if is_set}
    if isinstance(flag, Collection):
        return set(flag)
    return None if flag else ()


def _outcome(word: Any) -> int:
    if word not in OUTCOMES:
        raise SimulatorError(f"Step.outcomes: {unknown('outcome', word, OUTCOMES)}")
    return OUTCOMES.index(word)
