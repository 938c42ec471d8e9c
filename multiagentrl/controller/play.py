"""Applies one adapter's in-game messages to its experiment."""

from collections.abc import Callable
from typing import Any

import numpy as np

from multiagentrl.common.errors import ProtocolError, unknown
from multiagentrl.common.seeds import MAX_GAMES
from multiagentrl.common.terms import OUTCOMES, AgentId, Array
from multiagentrl.controller.columns import all_below, all_set, checked
from multiagentrl.controller.experiment import Experiment
from multiagentrl.controller.team import Team
from multiagentrl.messages import requests
from multiagentrl.messages.replies import ActionMessage, ActionsMessage

_Ask = tuple[Team, bool, Any, Any]  # team, explore, its seat or seats, and the reply to fill in


class Play:
    """Actions are chosen at the request's end, so that each team answers all its states at once."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.hand = experiment, experiment.add_hand()
        self._asks: list[_Ask] = []
        self.handlers: dict[type, Callable[[Any], Any]] = {
            requests.StartGameMessage: self._start_game,
            requests.StartGamesMessage: self._start_games,
            requests.StateMessage: self._state,
            requests.StatesMessage: self._states,
            requests.RewardMessage: self._reward,
            requests.RewardsMessage: self._rewards,
            requests.PictureMessage: self._picture,
            requests.FinishGameMessage: self._finish_game,
            requests.FinishAgentsMessage: self._finish_agents,
            requests.FinishGamesMessage: self._finish_games,
        }

    def _start_game(self, message: requests.StartGameMessage) -> None:
        game = self.hand.meant_game(message.game, starting=True)
        games = np.array([min(max(game, -1), MAX_GAMES)])
        if message.agent_id is None:
            return self._start_games(requests.StartGamesMessage(games))
        team, member = self._member(message.agent_id)
        if not self.hand.is_in_flight(game):
            self.experiment.start_games(self.hand, games)
        seat = self.hand.slot(game) * team.size + member
        if team.playing[seat]:
            raise ProtocolError(f"agent {message.agent_id!r} is in game {game} already")
        return team.join(np.array([seat]))

    def _start_games(self, message: requests.StartGamesMessage) -> None:
        slots = self.experiment.start_games(self.hand, _games(message))
        for team in self.experiment.teams.values():
            team.join(team.seats_by_slot[slots].ravel())

    def _state(self, message: requests.StateMessage) -> ActionMessage | None:
        team, seat, game = self._seat(message.game, message.agent_id)
        _refuse_records(team)
        if message.reward is not None:
            team.pay(seat, message.reward)
        team.show(seat, message.state)
        team.set_legal(seat, message.legal_actions)
        if not message.wants_action:
            return None
        reply = ActionMessage(game, message.agent_id, None)
        self._asks.append((team, message.explore, seat, reply))
        return reply

    def _states(self, message: requests.StatesMessage) -> ActionsMessage | None:
        team, seats = self._seats(message)
        team.show_many(seats, _state_column(team, message.states, len(seats)))
        legal = message.legal_actions
        if isinstance(legal, list):
            if len(legal) != len(seats) or not all(row is None or type(row) is list for row in legal):
                raise ProtocolError(f"legal_actions must hold a list for each of the {len(seats)} states")
            for seat, actions in zip(seats.tolist(), legal, strict=True):
                team.set_legal(seat, actions)
        else:
            shape = (len(seats), len(team.table.values))
            team.set_legal_many(seats, None if legal is None else checked("legal_actions", legal, "b", shape))
        if not message.wants_action:
            return None
        reply = ActionsMessage([])
        self._asks.append((team, True, seats, reply))
        return reply

    def _reward(self, message: requests.RewardMessage) -> None:
        team, seat, _ = self._seat(message.game, message.agent_id)
        team.pay(seat, message.reward)
        if message.state is not None:
            _refuse_records(team)
            team.show(seat, message.state)
        if message.action is not None:
            team.replace_action(seat, message.action)

    def _rewards(self, message: requests.RewardsMessage) -> None:
        team, seats = self._seats(message)
        team.pay_many(seats, checked("rewards", message.rewards, "iuf", seats.shape))

    def _picture(self, message: requests.PictureMessage) -> None:
        slot = self.hand.slot(self.hand.meant_game(message.game))
        self.experiment.recorder.set_picture(slot, message.picture)

    def _finish_game(self, message: requests.FinishGameMessage) -> None:
        self.decide()
        if message.outcome is not None and message.outcome not in OUTCOMES:
            raise ProtocolError(unknown("outcome", message.outcome, OUTCOMES))
        truncated = np.array([message.truncated])
        outcomes = None if message.outcome is None else np.array([OUTCOMES.index(message.outcome)])
        if message.agent_id is None:
            self.hand.slot(game := self.hand.meant_game(message.game))
            self.experiment.finish_games(self.hand, np.array([game]), truncated, outcomes)
        else:
            team, seat, _ = self._seat(message.game, message.agent_id)
            team.leave(np.array([seat]), truncated, outcomes)

    def _finish_agents(self, message: requests.FinishAgentsMessage) -> None:
        self.decide()
        team, seats = self._seats(message)
        _refuse_repeats(team, seats)
        team.leave(seats, *_endings(message))

    def _finish_games(self, message: requests.FinishGamesMessage) -> None:
        self.decide()
        self.experiment.finish_games(self.hand, _games(message), *_endings(message))

    def decide(self) -> None:
        """Fill in the replies to the states that want an action."""
        asks, experiment = self._asks, self.experiment
        if not asks:
            return
        self._asks = []
        team, explore, seat, reply = asks[0]
        if len(asks) == 1 and type(seat) is int and not experiment.recorder.replays:
            reply.action = team.decide_one(seat, explore)
            experiment.schedule.steps += 1
        else:
            grouped: dict[tuple[Team, bool], list[_Ask]] = {}
            for ask in asks:
                grouped.setdefault(ask[:2], []).append(ask)
            for (team, explore), own in grouped.items():
                self._decide_team(team, explore, own)
            experiment.recorder.end_tick()
        if experiment.settings.learn_steps is not None:
            experiment.update_progress()

    def _decide_team(self, team: Team, explore: bool, asks: list[_Ask]) -> None:
        seats = np.concatenate([[seats] if type(seats) is int else seats for _, _, seats, _ in asks])
        _refuse_repeats(team, seats)
        actions = team.decide(seats, explore)
        self.experiment.schedule.steps += len(seats)
        self.experiment.recorder.note_moves(team, seats, actions)
        row = 0
        for _, _, own_seats, reply in asks:
            if type(own_seats) is int:
                reply.action, row = actions[row], row + 1
            else:
                reply.actions, row = actions[row : row + len(own_seats)], row + len(own_seats)

    def _member(self, agent_id: AgentId) -> tuple[Team, int]:
        try:
            return self.experiment.members[agent_id]
        except KeyError:
            declared = list(self.experiment.members)
            raise ProtocolError(
                f"agent {agent_id!r:.70} is not among those declared: {declared!r:.300}"
            ) from None

    def _seat(self, game: int | None, agent_id: AgentId) -> tuple[Team, int, int]:
        team, member = self.experiment.members.get(agent_id) or self._member(agent_id)
        if game is None:
            game = self.hand.meant_game(game)
        seat = self.hand.slot(game) * team.size + member
        if not team.playing[seat]:
            raise ProtocolError(
                f"agent {agent_id!r} is not in game {game}: it has finished, or never started"
            )
        return team, seat, game

    def _seats(self, message: Any) -> tuple[Team, Array]:
        team = self.experiment.teams.get(message.team)
        if team is None:
            raise ProtocolError(unknown("team", message.team, self.experiment.teams))
        games = _games(message)
        members = checked("members", message.members, "iu", games.shape)
        if not all_below(members, team.size):
            raise ProtocolError(f"members must be 0 to {team.size - 1}, for the agents of team {team.name}")
        seats = self.hand.slots(games) * team.size + members
        if not all_set(playing := team.playing[seats]):
            self._seat(int(games[~playing][0]), team.agent_ids[members[~playing][0]])  # raises
        return team, seats


def _games(message: Any) -> Array:
    return checked("games", message.games, "iu", (max(1, message.games.size),))


def _endings(message: Any) -> tuple[Array, Array | None]:
    truncated = checked("truncated", message.truncated, "b", message.games.shape)
    if message.outcomes is None:
        return truncated, None
    outcomes = checked("outcomes", message.outcomes, "iu", message.games.shape)
    if not all_below(outcomes, len(OUTCOMES)):
        raise ProtocolError(f"outcomes must be places in {[outcome.value for outcome in OUTCOMES]}")
    return truncated, outcomes


def _refuse_records(team: Team) -> None:
    if team.state_dtype is not None:
        raise ProtocolError(f"team {team.name} has a state_layout, so its states travel as bytes in States")


def _refuse_repeats(team: Team, seats: Array) -> None:
    counts = np.bincount(seats)
    if np.count_nonzero(counts) < len(seats):
        raise ProtocolError(f"{team.place(int(counts.argmax()))} appears twice in one tick")


def _state_column(team: Team, states: Any, count: int) -> Array:
    if isinstance(states, bytes):
        if team.state_dtype is None or len(states) != count * team.state_dtype.itemsize:
            raise ProtocolError(
                f"states has {len(states)} bytes, which is not {count} of the team's state_layout"
            )
        return np.frombuffer(states, team.state_dtype)
    _refuse_records(team)
    if getattr(states, "ndim", 1) == 0 or len(states) != count:
        raise ProtocolError(f"states must have a row for each of the {count} games")
    return np.fromiter(states, object, count)
