"""Ticks from ordinary `Simulator`s, with one instance for each game in flight."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from multiagentrl.adapters.loop import Games, Loop, Tick, world_name
from multiagentrl.adapters.roster import Group, Member, Roster
from multiagentrl.common.errors import CrashError, SimulatorError, unknown
from multiagentrl.common.pictures import Picture
from multiagentrl.common.terms import OUTCOMES, AgentId, Outcome
from multiagentrl.messages import requests
from multiagentrl.messages.codec import LARGE_BYTES
from multiagentrl.messages.message import Column
from multiagentrl.messages.requests import FinishAgentsMessage, InfosMessage, RewardMessage, StartGameMessage
from multiagentrl.messages.spaces import write_actions
from multiagentrl.simulators.base import Game, Simulator, Step

NONE: Mapping[AgentId, Any] = {}
Rows = dict[Group, list[tuple[Any, ...]]]  # each row starts with its game and member
_REWARD, _GAME, _AGENT_ID = 4, 5, 6  # in a row of an agent that is due
_PLAIN_NUMBERS = frozenset({float, int})


@dataclass(slots=True)
class GameInFlight:
    simulator: Simulator
    slot: int
    number: int
    playing: dict[AgentId, Member]
    actions: dict[AgentId, Any] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)
    is_over: bool = False


class StepEvents:
    """Gathers one tick."""

    def __init__(
        self, roster: Roster, needs_global_state: bool, watched: int = 0, needs_figures: Sequence[str] = ()
    ) -> None:
        """Figures are told at a game's end. Those needed, and all of a watched game, also at each step."""
        self._roster, self._needs_global_state, self._watched = roster, needs_global_state, watched
        self.tick = Tick(started=[], ended=[], truncated=[], outcomes=[])
        self.rewards: Rows = defaultdict(list)
        self._final_states: Rows = defaultdict(list)
        self._left: Rows = defaultdict(list)
        self._times: dict[int, float] = {}  # by game, like the next
        self._global_states: dict[int, Any] = {}
        self._figures: dict[int, Mapping[str, float]] = {}
        self._needs_figures = needs_figures

    def read(self, game: GameInFlight, step: Step) -> Mapping[AgentId, Any]:
        """Returns the states of those who play on."""
        states, rewards, playing = step.states, step.rewards or NONE, game.playing
        terminated, truncated = step.named("terminated"), step.named("truncated")
        named = {*(terminated or ()), *(truncated or ())}
        self._check_ids(game, step, named)
        self._read_infos(game, step)
        for agent_id, action in (step.executed or NONE).items():
            self.tick.executed.append(RewardMessage(agent_id, None, action, 0.0, game.number))
        game.is_over = terminated is None or truncated is None
        if isinstance(step.terminated, Mapping) or isinstance(step.truncated, Mapping):  # as in PettingZoo
            game.is_over |= named >= {*playing, *states}

        # An agent that finishes as it appears takes part only if it is paid.
        newcomers = [agent_id for agent_id in states if agent_id not in playing]
        brief = [own for own in newcomers if (game.is_over or own in named) and rewards.get(own)]
        self.join(game, brief, self.tick.joined)
        leaving: dict[AgentId, bool] = {}  # whether each is truncated. Where both flags apply, it is not
        for agent_id in playing if game.is_over or named else ():
            if agent_id in named:
                leaving[agent_id] = agent_id not in (terminated or ())
            elif game.is_over:
                leaving[agent_id] = terminated is not None
        self._pay_off_turn(game, step, leaving)
        self._finish(game, step, leaving)
        if game.is_over:
            return NONE
        self.join(game, [agent_id for agent_id in newcomers if agent_id not in named], self.tick.born)
        return {agent_id: state for agent_id, state in states.items() if agent_id in playing}

    def _pay_off_turn(self, game: GameInFlight, step: Step, leaving: Mapping[AgentId, bool]) -> None:
        """The other rewards go with their agents' states or endings."""
        for agent_id, reward in (step.rewards or NONE).items():
            if agent_id in step.states or agent_id in leaving:
                continue
            if agent_id in game.playing:
                if type(reward) not in (int, float) or reward:
                    group, member = game.playing[agent_id]
                    self.rewards[group].append((game.number, member, reward))
            elif reward != 0:
                raise SimulatorError(
                    f"agent {agent_id!r} is paid {reward} in game {game.number}, which it is not in"
                )

    def _check_ids(self, game: GameInFlight, step: Step, named: Iterable[AgentId]) -> None:
        if self._roster.vacancies:
            return
        fields = {name: getattr(step, name) for name in ("states", "rewards", "legal_actions", "outcomes")}
        for name, agent_ids in (fields | {"terminated or truncated": named}).items():
            for agent_id in agent_ids or ():
                if agent_id not in self._roster.members:
                    problem = unknown("agent", agent_id, self._roster.members)
                    raise SimulatorError(f"Step.{name}: {problem} See `teams`, or `max_agents` for births.")

    def _read_infos(self, game: GameInFlight, step: Step) -> None:
        if step.time is not None:
            self._times[game.number] = _number("Step.time", step.time)
        if step.global_state is not None and self._needs_global_state:
            self._global_states[game.number] = step.global_state
        if not isinstance(step.figures or NONE, Mapping):
            raise SimulatorError(f"Step.figures must map names to numbers, not {step.figures!r:.100}")
        for name, value in (step.figures or NONE).items():
            if math.isfinite(number := _number(f"the figure {name!r:.100}", value)):
                game.figures[str(name)] = number
        if step.figures and game.number < self._watched:
            self._figures[game.number] = game.figures
        elif step.figures and self._needs_figures:
            self._figures[game.number] = needed(game.figures, self._needs_figures)

    def join(
        self, game: GameInFlight, agent_ids: Iterable[AgentId], messages: list[StartGameMessage]
    ) -> None:
        for agent_id in agent_ids:
            if place := self._roster.members.get(agent_id):
                messages.append(StartGameMessage(agent_id, game.number))
            else:
                place = self._vacancy(game, agent_id)
                messages.append(StartGameMessage(agent_id, game.number, place[0].team, place[1]))
            game.playing[agent_id] = place

    def _vacancy(self, game: GameInFlight, agent_id: AgentId) -> Member:
        team, most = game.simulator.team_of(agent_id), game.simulator.max_agents or 0
        if team not in self._roster.vacancies:
            raise SimulatorError(
                f"agent {agent_id!r} is born into team {team!r}, which no birth at the start had shown: "
                "list every team that has births in `birth_teams`"
            )
        if len(game.playing) >= most:
            raise SimulatorError(
                f"with agent {agent_id!r}, game {game.number} has more than max_agents={most} agents "
                "(for PettingZoo, --set max_newborns=N)"
            )
        taken = set(game.playing.values())
        return next(place for place in self._roster.vacancies[team] if place not in taken)

    def _finish(self, game: GameInFlight, step: Step, leaving: dict[AgentId, bool]) -> None:
        """`leaving` says of each agent whether it was truncated. At a game's end, most share one ending."""
        legal, shared = step.legal_actions or NONE, None
        for agent_id, is_cut in leaving.items():
            group, member = game.playing.pop(agent_id)
            # A last reward of zero tells the controller that this simulator does pay.
            self.rewards[group].append((game.number, member, (step.rewards or NONE).get(agent_id, 0.0)))
            if agent_id in step.states:
                row = (game.number, member, step.states[agent_id], write_actions(legal.get(agent_id)))
                self._final_states[group].append(row)
            if (outcome := (step.outcomes or NONE).get(agent_id, Outcome.ENDED)) not in OUTCOMES:
                raise SimulatorError(f"Step.outcomes: {unknown('outcome', outcome, OUTCOMES)}")
            shared = shared or (is_cut, OUTCOMES.index(outcome))
            if (is_cut, OUTCOMES.index(outcome)) != shared or not game.is_over:
                self._left[group].append((game.number, member, is_cut, OUTCOMES.index(outcome)))
        if game.is_over:
            self._figures[game.number] = game.figures
            self.tick.ended.append(game.slot)
            self.tick.truncated.append(bool(shared and shared[0]))
            self.tick.outcomes.append(shared[1] if shared else 0)

    def packed(self) -> Tick:
        tick = self.tick
        if self._times:
            tick.infos.append(InfosMessage(list(self._times), list(self._times.values())))
        if self._global_states:
            tick.infos.append(
                InfosMessage(list(self._global_states), global_states=list(self._global_states.values()))
            )
        if self._figures:
            tick.infos += figures_messages(list(self._figures), list(self._figures.values()))
        tick.rewards = [rewards_message(group, *columns) for group, columns in _columns(self.rewards)]
        tick.final_states = [
            states_message(group, False, *columns) for group, columns in _columns(self._final_states)
        ]
        tick.left = [
            FinishAgentsMessage(group.team, *map(list, columns)) for group, columns in _columns(self._left)
        ]
        return tick


def _columns(rows: Rows) -> Iterable[tuple[Group, Any]]:
    return ((group, zip(*own, strict=True)) for group, own in rows.items())


def _number(label: str, value: Any) -> float:
    try:
        return float(value + 0)  # text has no sum with a number
    except (TypeError, ValueError):
        raise SimulatorError(f"{label} must be a number, not {value!r:.100}") from None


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
            try:
                simulator = self._simulators[slot] = self._simulators.get(slot) or loop.new_simulator()
                step = simulator.reset(Game(loop.phase, number, seed, loop.progress.at(number)))
            except CrashError as crash:
                self._give_up(slot, crash)
                continue
            except Exception as error:
                error.add_note(f"in reset of {loop.phase} game {number}")
                raise
            game = self._games[slot] = GameInFlight(simulator, slot, number, {})
            if absent := getattr(step, "absent", ()):
                events.join(
                    game, [own for own in loop.roster.members if own not in absent], events.tick.joined
                )
                if not (game.playing or step.states):
                    raise SimulatorError(f"game {number} starts with every agent absent")
            else:
                game.playing.update(loop.roster.members)
                events.tick.started.append(number)
            self._read(game, step)
            if step.world is not None:
                events.tick.infos.append(InfosMessage([number], worlds=[world_name(step.world)]))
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
            except CrashError as crash:
                self._give_up(game.slot, crash)
                continue
            except Exception as error:
                error.add_note(f"in {self._loop.phase} game {game.number}, executing {chosen!r:.200}")
                if not chosen:
                    error.add_note("Nobody was due to act. To end a game, report terminated or truncated.")
                raise
            self._read(game, step)
        events, self._events = self._events, None
        return None if events is None else events.packed()

    def _give_up(self, slot: int, crash: CrashError) -> None:
        """The slot's next game gets a new simulator."""
        self._games.pop(slot, None)
        if simulator := self._simulators.pop(slot, None):
            self._loop.discard(simulator)
        (self._events or self._new_events()).tick.crashed.append((slot, crash))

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
        loop = self._loop
        self._events = StepEvents(
            loop.roster, loop.needs_global_state, loop.pictures.watched, loop.needs_figures
        )
        return self._events

    def abandon(self, slots: list[int]) -> Tick:
        events = StepEvents(self._loop.roster, needs_global_state=False)
        unsent: dict[int, dict[AgentId, float]] = defaultdict(dict)  # by slot
        for row in chain.from_iterable(self._due.values()):
            unsent[row[_GAME].slot][row[_AGENT_ID]] = row[_REWARD]
        for game in map(self._games.pop, slots):
            owed, figures = self._unreported(game.simulator)
            rewards = owed | unsent[game.slot]
            events.read(game, Step(dict.fromkeys(owed), rewards, truncated=True, figures=figures))
        kept = {
            group: [row for row in rows if row[_GAME].slot in self._games]
            for group, rows in self._due.items()
        }
        self._due = defaultdict(list, {group: rows for group, rows in kept.items() if rows})
        tick = events.packed()
        return Tick(joined=tick.joined, infos=tick.infos, rewards=tick.rewards)

    def _unreported(self, simulator: Any) -> tuple[dict[AgentId, float], dict[str, float]]:
        """The rewards and figures of a game that is cut off, beyond those in its steps."""
        return {}, {}

    def picture(self, slot: int) -> Picture | None:
        return self._simulators[slot].picture()


def states_message(
    group: Group,
    is_due: bool,
    games: Column,
    members: Column,
    states: Column,
    legal: Column,
    rewards: Column = None,
) -> Any:
    """From sequences of ordinary values, in which None stands for all actions. One row needs no columns."""
    if len(games) == 1:
        agent_id, reward = group.agent_ids[members[0]], rewards and rewards[0]
        if rewards and type(reward) not in _PLAIN_NUMBERS:
            [reward] = reward_column(group, members, rewards)
        return requests.StateMessage(agent_id, states[0], legal and legal[0], True, games[0], reward, is_due)
    if rewards is not None and not _PLAIN_NUMBERS.issuperset(map(type, rewards)):
        rewards = reward_column(group, members, rewards)
    legal = None if legal is None or legal.count(None) == len(legal) else list(legal)
    rewards = list(rewards) if rewards and any(rewards) else None
    return requests.StatesMessage(
        group.team, list(games), list(members), _state_column(states), legal, is_due, rewards
    )


def needed(figures: Mapping[str, float], names: Sequence[str]) -> dict[str, float]:
    return {name: figures[name] for name in names if name in figures}


def figures_messages(games: list[int], rows: Sequence[Mapping[str, float]]) -> list[InfosMessage]:
    """One message with each game's figures, unless there are none."""
    names = dict.fromkeys(chain.from_iterable(rows))
    figures = {name: [row.get(name, math.nan) for row in rows] for name in names}  # NaN is not kept
    return [InfosMessage(games, figures=figures)] if figures else []


def rewards_message(group: Group, games: Column, members: Column, rewards: Column) -> requests.RewardsMessage:
    return requests.RewardsMessage(
        group.team, list(games), list(members), reward_column(group, members, rewards)
    )


def reward_column(group: Group, members: Column, rewards: Column) -> list[float]:
    for member, reward in zip(members, rewards, strict=True):
        if not isinstance(reward, float | int) and (
            np.ndim(reward) or np.asarray(reward).dtype.kind not in "biuf"
        ):
            raise SimulatorError(
                f"the reward for agent {group.agent_ids[member]!r} must be a number, not {reward!r:.100}"
            )
    return list(map(float, rewards))


def _state_column(states: Sequence[Any]) -> Column:
    """Small arrays of one shape and dtype as one array, which packs far quicker."""
    is_small_array = type(states[0]) is np.ndarray and states[0].ndim and states[0].nbytes < LARGE_BYTES
    are_arrays = is_small_array and set(map(type, states)) == {np.ndarray}
    if are_arrays and len(set(map(attrgetter("dtype", "shape"), states))) == 1:
        return np.array(states, states[0].dtype)
    return list(states)
