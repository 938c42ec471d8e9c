"""Applies one adapter's messages about its games in flight.

A single message finds one seat and a column finds many, and from there on they are alike.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from multiagentrl.common.errors import ProtocolError, unknown
from multiagentrl.common.terms import OUTCOMES, AgentId, Array
from multiagentrl.controller import message_columns as read
from multiagentrl.controller.assignment import Assignment
from multiagentrl.controller.columns import column
from multiagentrl.controller.dealer import Dealer
from multiagentrl.controller.transitions import KEEP_LEGAL, NO_STATE, TransitionBuilder
from multiagentrl.messages import replies, requests

_Ask = tuple[TransitionBuilder, bool, Any, Any]  # who decides, whether to explore, the seats, and their reply


class GameMessages:
    """Actions are chosen at a request's end, so that each agent answers all its states at once."""

    def __init__(self, experiment: Dealer, assignment: Assignment) -> None:
        self.experiment, self.assignment = experiment, assignment
        self._teams, self._recorder = experiment.teams, experiment.recorder
        self.asks: list[_Ask] = []

    def _start_game(self, message: requests.StartGameMessage) -> None:
        game = self.assignment.meant_game(message.game, starting=True)
        if message.agent_id is None:
            return self._start_games(requests.StartGamesMessage([game]))
        if game not in self.assignment.in_flight:
            self.experiment.start_games(self.assignment, np.array([game]))
        if message.agent_id not in self._teams.places:
            slot = self.assignment.in_flight[game]
            return self._teams.give_birth(slot, message.agent_id, message.agent_team, message.member)
        builder, seat, _ = self._seat(game, message.agent_id)
        if seat % builder.size in builder.group.vacancies:
            raise ProtocolError(
                f"{message.agent_id} is a place, and an agent that is born there needs an id of its own"
            )
        return builder.join(np.array([seat]))

    def _start_games(self, message: requests.StartGamesMessage) -> None:
        slots = self.experiment.start_games(self.assignment, column("games", message.games, np.intp))
        for builder in self._teams.builders:
            builder.join(builder.declared_seats_by_slot[slots].ravel())

    def _state(self, message: requests.StateMessage) -> list[Any] | None:
        builder, seat, game = self._seat(message.game, message.agent_id)
        if builder.group.state_dtype is not None:
            raise read.not_records(builder)
        builder.report(seat, message.reward, message.state, message.legal_actions, message.wants_action)
        if not message.wants_action:
            return None
        reply = replies.ActionMessage(game, message.agent_id, None)
        self.asks.append((builder, message.explore, seat, reply))
        return [reply]

    def _states(self, message: requests.StatesMessage) -> list[Any] | None:
        builder, seats = self._seats(message)
        if message.rewards is not None:
            read.pay(builder, seats, message.rewards)
        states = read.state_column(builder, message.states, len(seats))
        builder.report(seats, None, states, message.legal_actions, message.wants_action)
        if not message.wants_action:
            return None
        reply = replies.ActionsMessage([])
        self.asks.append((builder, True, seats, reply))
        return [reply]

    def _reward(self, message: requests.RewardMessage) -> None:
        builder, seat, _ = self._seat(message.game, message.agent_id)
        if message.reward is None:
            raise ProtocolError("Reward lacks the field reward")
        if message.state is not None and builder.group.state_dtype is not None:
            raise read.not_records(builder)
        legal = KEEP_LEGAL if message.legal_actions is None else message.legal_actions
        builder.report(seat, message.reward, NO_STATE if message.state is None else message.state, legal)
        if message.action is not None:
            builder.hosted.actions.set_executed(seat, message.action)

    def _rewards(self, message: requests.RewardsMessage) -> None:
        read.pay(*self._seats(message), message.rewards)

    def _info(self, message: requests.InfoMessage) -> None:
        games = [self.assignment.meant_game(message.game)]
        times = None if message.time is None else [message.time]
        figures = {name: [value] for name, value in (message.figures or {}).items()}
        global_states = None if message.global_state is None else [message.global_state]
        self._infos(requests.InfosMessage(games, times, figures, global_states))

    def _infos(self, message: requests.InfosMessage) -> None:
        slots, known = self.assignment.slots(column("games", message.games, np.intp)), self._teams.slots
        if message.times is not None:
            known.set_times(slots, column("times", message.times, np.float64, slots.shape))
        if message.global_states is not None:
            known.set_global_states(slots, read.objects("global_states", message.global_states, len(slots)))
        for name, values in (message.figures or {}).items():
            known.set_figures(slots, name, column(f"the figure {name}", values, np.float64, slots.shape))

    def _picture(self, message: requests.PictureMessage) -> None:
        if not isinstance(message.picture, dict | np.ndarray | str | None):
            raise ProtocolError("Picture.picture must be a map, an array or a string")
        slots = self.assignment.slots(np.array([self.assignment.meant_game(message.game)]))
        self._recorder.set_picture(slots.item(), message.picture)

    def _finish_game(self, message: requests.FinishGameMessage) -> None:
        if (outcome := message.outcome or OUTCOMES[0]) not in OUTCOMES:
            raise ProtocolError(unknown("outcome", outcome, OUTCOMES))
        ending = np.array([message.truncated]), np.array([OUTCOMES.index(outcome)])
        self.decide()
        if message.agent_id is None:
            games = np.array([self.assignment.meant_game(message.game)])
            self.experiment.finish_games(self.assignment, games, *ending)
        else:
            builder, seat, _ = self._seat(message.game, message.agent_id)
            builder.leave(np.array([seat]), *ending)

    def _finish_agents(self, message: requests.FinishAgentsMessage) -> None:
        self.decide()
        builder, seats = self._seats(message)
        read.refuse_repeats(builder, seats)
        builder.leave(seats, *read.endings(message, len(seats)))

    def _finish_games(self, message: requests.FinishGamesMessage) -> None:
        self.decide()
        games = column("games", message.games, np.intp)
        self.experiment.finish_games(self.assignment, games, *read.endings(message, len(games)))

    def decide(self) -> None:
        """Fill in the replies to the states that want an action."""
        if not (asks := self.asks):
            return
        self.asks = []
        if len(asks) == 1 and type(asks[0][2]) is int and not self._recorder.replays:
            builder, explore, seat, reply = asks[0]
            reply.action = builder.decide(seat, explore)
            return
        grouped: dict[tuple[TransitionBuilder, bool], list[_Ask]] = {}
        for ask in asks:
            grouped.setdefault(ask[:2], []).append(ask)
        for (builder, explore), own in grouped.items():
            seats = np.concatenate([[seats] if type(seats) is int else seats for _, _, seats, _ in own])
            read.refuse_repeats(builder, seats)
            actions, row = builder.decide(seats, explore), 0
            self._recorder.note_moves(builder, seats, actions)
            for _, _, own_seats, reply in own:
                if type(own_seats) is int:
                    reply.action, row = actions[row], row + 1
                else:
                    reply.actions, row = actions[row : row + len(own_seats)], row + len(own_seats)
        self._recorder.end_tick()

    def _seat(self, game: Any, agent_id: AgentId) -> tuple[TransitionBuilder, int, int]:
        if (slot := self.assignment.in_flight.get(game)) is None:
            game = self.assignment.meant_game(game)
            slot = self.assignment.in_flight.get(game)
        if slot is None:
            slot = self.assignment.slots(np.array([game])).item()  # which says what is wrong
        if (place := self._teams.places.get(agent_id)) is None:
            if born := self._teams.born_seat(slot, agent_id):
                return *born, game
            raise ProtocolError(
                f"agent {agent_id!r:.70} is not among those declared: {list(self._teams.places)!r:.300}"
            )
        return place[0], slot * place[0].size + place[1], game

    def _seats(self, message: Any) -> tuple[TransitionBuilder, Array]:
        games = column("games", message.games, np.intp)
        members = column("members", message.members, np.intp, games.shape)
        builder, places = self._teams.locate(message.team, members)
        slots = self.assignment.slots(games)
        return builder, slots if builder.size == 1 else slots * builder.size + places


GAME_HANDLERS: dict[type, Callable[[Any, Any], Any]] = {
    requests.StartGameMessage: GameMessages._start_game,
    requests.StartGamesMessage: GameMessages._start_games,
    requests.StateMessage: GameMessages._state,
    requests.StatesMessage: GameMessages._states,
    requests.RewardMessage: GameMessages._reward,
    requests.RewardsMessage: GameMessages._rewards,
    requests.InfoMessage: GameMessages._info,
    requests.InfosMessage: GameMessages._infos,
    requests.PictureMessage: GameMessages._picture,
    requests.FinishGameMessage: GameMessages._finish_game,
    requests.FinishAgentsMessage: GameMessages._finish_agents,
    requests.FinishGamesMessage: GameMessages._finish_games,
}
