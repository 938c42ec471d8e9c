"""Applies one adapter's messages about its games in flight. A single message becomes a column of one row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from multiagentrl.common.errors import ProtocolError, unknown
from multiagentrl.common.terms import OUTCOMES, AgentId, Array
from multiagentrl.controller.columns import all_below, column, has_repeats, lone, objects
from multiagentrl.controller.dealing import Deal
from multiagentrl.controller.experiment import Experiment
from multiagentrl.controller.games import Lineup
from multiagentrl.messages import order, replies, requests


class _Due(NamedTuple):
    """States that want an action."""

    seats: Array
    states: Array
    legal: Array | None
    reply: replies.ActionMessage | replies.ActionsMessage


class GameMessages:
    """Actions are chosen at a request's end, so that each agent answers all its states at once."""

    def __init__(self, experiment: Experiment, deal: Deal) -> None:
        self.experiment, self.deal = experiment, deal
        self._games, self._replays = experiment.games, experiment.replays
        self.due: dict[tuple[Lineup, bool], list[_Due]] = {}  # by who decides, and whether to explore

    def _start_game(self, message: requests.StartGameMessage) -> None:
        game = self.deal.meant_game(message.game, starting=True)
        if message.agent_id is None:
            return self._start_games(requests.StartGamesMessage([game]))
        if game not in self.deal.in_flight:
            self.experiment.start_games(self.deal, np.array([game]))
        if message.agent_id not in self._games.places:
            slot = self.deal.in_flight[game]
            return self._games.give_birth(slot, message.agent_id, message.agent_team, message.member)
        lineup, seats, _ = self._seat(game, message.agent_id)
        if lineup.seats.member_of[seats[0]] in lineup.group.vacancies:
            raise ProtocolError(
                f"{message.agent_id} is a place, and an agent that is born there needs an id of its own"
            )
        return lineup.join(seats)

    def _start_games(self, message: requests.StartGamesMessage) -> None:
        slots = self.experiment.start_games(self.deal, column("games", message.games, np.intp))
        for lineup in self._games.lineups:
            lineup.join(lineup.seats.declared_by_slot[slots].ravel())

    def _state(self, message: requests.StateMessage) -> list[Any] | None:
        lineup, seats, game = self._seat(message.game, message.agent_id)
        states = _lone_state(lineup, message.state)
        legal = None if message.legal_actions is None else lone(message.legal_actions)
        lineup.show(seats, states, legal, message.wants_action)
        if message.reward is not None:
            lineup.pay(seats, np.array((message.reward,), float))
        if not message.wants_action:
            return None
        reply = replies.ActionMessage(game, message.agent_id, None)
        self.due.setdefault((lineup, message.explore), []).append(_Due(seats, states, legal, reply))
        return [reply]

    def _states(self, message: requests.StatesMessage) -> list[Any] | None:
        lineup, seats = self._seats(message)
        states = _state_column(lineup, message.states, len(seats))
        legal = _legal_column(lineup, message.legal_actions, len(seats))
        lineup.show(seats, states, legal, message.wants_action)
        if message.rewards is not None:
            _pay(lineup, seats, message.rewards)
        if not message.wants_action:
            return None
        reply = replies.ActionsMessage([])
        self.due.setdefault((lineup, True), []).append(_Due(seats, states, legal, reply))
        return [reply]

    def _reward(self, message: requests.RewardMessage) -> None:
        lineup, seats, _ = self._seat(message.game, message.agent_id)
        if message.reward is None:
            raise ProtocolError("Reward lacks the field reward")
        if message.state is None:
            lineup.seats.advance(order.REWARD, seats)
        else:
            legal = None if lineup.observer is None else lineup.observer.kept_legal(seats)
            legal = legal if message.legal_actions is None else lone(message.legal_actions)
            lineup.show(seats, _lone_state(lineup, message.state), legal, is_due=False)
        lineup.pay(seats, np.array((message.reward,), float))
        if message.action is not None and lineup.observer is not None:
            lineup.observer.set_executed(seats.item(), message.action)

    def _rewards(self, message: requests.RewardsMessage) -> None:
        lineup, seats = self._seats(message)
        lineup.seats.advance(order.REWARD, seats)
        _pay(lineup, seats, message.rewards)

    def _info(self, message: requests.InfoMessage) -> None:
        games = [self.deal.meant_game(message.game)]
        times = None if message.time is None else [message.time]
        figures = {name: [value] for name, value in (message.figures or {}).items()}
        global_states = None if message.global_state is None else [message.global_state]
        self._infos(requests.InfosMessage(games, times, figures, global_states, [message.world]))

    def _infos(self, message: requests.InfosMessage) -> None:
        slots, known = self.deal.slots(column("games", message.games, np.intp)), self._games.slots
        if message.times is not None:
            known.set_times(slots, column("times", message.times, np.float64, slots.shape))
        if message.global_states is not None:
            known.set_global_states(slots, objects("global_states", message.global_states, len(slots)))
        if message.worlds is not None:
            known.name_worlds(slots, message.worlds)
        for name, given in (message.figures or {}).items():
            values = column(f"the figure {name}", given, np.float64, slots.shape)
            before = known.set_figures(slots, name, values)
            if price := self._games.prices.get(name):
                self._games.charge(
                    slots, price * np.where(np.isfinite(values), values - np.nan_to_num(before), 0)
                )

    def _picture(self, message: requests.PictureMessage) -> None:
        if not isinstance(message.picture, dict | np.ndarray | str | None):
            raise ProtocolError("Picture.picture must be a map, an array or a string")
        slots = self.deal.slots(np.array([self.deal.meant_game(message.game)]))
        self._replays.set_picture(slots.item(), message.picture)

    def _finish_game(self, message: requests.FinishGameMessage) -> None:
        if (outcome := message.outcome or OUTCOMES[0]) not in OUTCOMES:
            raise ProtocolError(unknown("outcome", outcome, OUTCOMES))
        ending = np.array([message.truncated]), np.array([OUTCOMES.index(outcome)])
        self.decide()
        if message.agent_id is None:
            self.experiment.finish_games(self.deal, np.array([self.deal.meant_game(message.game)]), *ending)
        else:
            lineup, seats, _ = self._seat(message.game, message.agent_id)
            lineup.leave(seats, *ending)

    def _finish_agents(self, message: requests.FinishAgentsMessage) -> None:
        self.decide()
        lineup, seats = self._seats(message)
        _refuse_repeats(lineup, seats)
        lineup.leave(seats, *_endings(message, len(seats)))

    def _finish_games(self, message: requests.FinishGamesMessage) -> None:
        self.decide()
        games = column("games", message.games, np.intp)
        self.experiment.finish_games(self.deal, games, *_endings(message, len(games)))

    def _crash(self, message: requests.CrashMessage) -> None:
        self.decide()
        self.experiment.crash(self.deal, replace(message, game=self.deal.meant_game(message.game)))

    def decide(self) -> None:
        """Fill in the replies to the states that want an action."""
        if not (waiting := self.due):
            return
        self.due = {}
        for (lineup, explore), due in waiting.items():
            seats, states, legal = due[0][:3] if len(due) == 1 else _joined(due)
            _refuse_repeats(lineup, seats)
            actions, row = lineup.decide(seats, states, legal, explore), 0
            if self._replays.watched:
                self._replays.note_moves(lineup, seats, states, actions)
            for own, _, _, reply in due:
                if type(reply) is replies.ActionMessage:
                    reply.action = actions[row]
                else:
                    reply.actions = actions[row : row + len(own)]  # type: ignore[union-attr]
                row += len(own)
        if self._replays.watched:
            self._replays.end_tick()

    def _seat(self, game: Any, agent_id: AgentId) -> tuple[Lineup, Array, int]:
        if (slot := self.deal.in_flight.get(game)) is None:
            game = self.deal.meant_game(game)
            slot = self.deal.in_flight.get(game)
        if slot is None:
            slot = self.deal.slots(np.array([game])).item()  # which says what is wrong
        if place := self._games.places.get(agent_id):
            return place[0], np.array((slot * place[0].seats.size + place[1],)), game
        if born := self._games.born_seat(slot, agent_id):
            return born[0], np.array(born[1:]), game
        raise ProtocolError(
            f"agent {agent_id!r:.70} is not among those declared: {list(self._games.places)!r:.300}"
        )

    def _seats(self, message: Any) -> tuple[Lineup, Array]:
        games = column("games", message.games, np.intp)
        members = column("members", message.members, np.intp, games.shape)
        lineup, places = self._games.locate(message.team, members)
        slots, size = self.deal.slots(games), lineup.seats.size
        return lineup, slots if size == 1 else slots * size + places


def _joined(due: list[_Due]) -> tuple[Array, Array, Array | None]:
    seats = np.concatenate([own.seats for own in due])
    states = np.concatenate(
        [own.states for own in due], dtype=due[0].states.dtype
    )  # records keep their padding
    if all(own.legal is None for own in due):
        return seats, states, None
    rows = (row for own in due for row in ([None] * len(own.seats) if own.legal is None else own.legal))
    return seats, states, np.fromiter(rows, object, len(seats))


def _pay(lineup: Lineup, seats: Array, given: Any) -> None:
    rewards = column("rewards", given, np.float64, seats.shape)
    if has_repeats(seats):
        seats, rows = np.unique(seats, return_inverse=True)
        rewards = np.bincount(rows, rewards)
    lineup.pay(seats, rewards)


def _refuse_repeats(lineup: Lineup, seats: Array) -> None:
    if has_repeats(seats):
        repeated = np.bincount(seats).argmax(0, keepdims=True)
        raise ProtocolError(f"{lineup.seats.describe(repeated)} appears twice in one tick")


def _endings(message: Any, count: int) -> tuple[Array, Array]:
    truncated = column("truncated", message.truncated, np.bool_, (count,))
    if message.outcomes is None:
        return truncated, np.zeros(count, np.intp)
    if not all_below(outcomes := column("outcomes", message.outcomes, np.intp, (count,)), len(OUTCOMES)):
        raise ProtocolError(f"outcomes must be places in {[outcome.value for outcome in OUTCOMES]}")
    return truncated, outcomes


def _lone_state(lineup: Lineup, state: Any) -> Array:
    if lineup.group.state_dtype is not None:
        raise _not_records(lineup)
    return lone(state)


def _state_column(lineup: Lineup, states: Any, count: int) -> Array:
    dtype = lineup.group.state_dtype
    if isinstance(states, bytes):
        if dtype is None or len(states) != count * dtype.itemsize:
            raise ProtocolError(
                f"states has {len(states)} bytes, which is not {count} of the team's state_layout"
            )
        return np.frombuffer(bytearray(states), dtype)  # a copy that is aligned, and the agent's to change
    if dtype is not None:
        raise _not_records(lineup)
    return objects("states", states, count)


def _not_records(lineup: Lineup) -> ProtocolError:
    return ProtocolError(
        f"team {lineup.group.team} has a state_layout, so its states travel as bytes in States"
    )


def _legal_column(lineup: Lineup, legal: Any, count: int) -> Array | None:
    if legal is None:
        return None
    if type(legal) is list:
        # A list of booleans stands for a row of flags, unless the actions are booleans themselves.
        actions, first = lineup.group.actions, legal[0] if legal and type(legal[0]) is list else []
        takes_flags = actions is not None and not (type(actions) is list and type(actions[0]) is bool)
        if not (takes_flags and first and type(first[0]) is bool):
            if len(legal) != count:
                raise ProtocolError(f"legal_actions must hold a list for each of the {count} states")
            return np.fromiter(legal, object, count)
        return column("legal_actions", legal, np.bool_, (count, len(first)))
    width = np.shape(legal)[-1:] if type(legal) is np.ndarray else ()
    return column("legal_actions", legal, np.bool_, (count, *(width or (0,)))).copy()


GAME_HANDLERS: dict[type, Callable[[Any, Any], Any]] = {
    requests.StartGameMessage: GameMessages._start_game,
    requests.StartGamesMessage: GameMessages._start_games,
    requests.StateMessage: GameMessages._state,
    requests.StatesMessage: GameMessages._states,
    requests.RewardMessage: GameMessages._reward,
    requests.RewardsMessage: GameMessages._rewards,
    requests.InfoMessage: GameMessages._info,
    requests.InfosMessage: GameMessages._infos,
    requests.CrashMessage: GameMessages._crash,
    requests.PictureMessage: GameMessages._picture,
    requests.FinishGameMessage: GameMessages._finish_game,
    requests.FinishAgentsMessage: GameMessages._finish_agents,
    requests.FinishGamesMessage: GameMessages._finish_games,
}
