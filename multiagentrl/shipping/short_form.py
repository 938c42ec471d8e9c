"""The short form of the protocol: States and their Actions, with nothing declared and no games dealt."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from multiagentrl.common.errors import MultiagentError, ProtocolError, require, unknown
from multiagentrl.common.terms import AgentId
from multiagentrl.controller.columns import all_below, column, objects
from multiagentrl.messages import replies, requests
from multiagentrl.messages.schema import REQUESTS, read_message
from multiagentrl.shipping.players import TeamPlayers
from multiagentrl.shipping.policy import Policy

REMEMBERED_AGENTS = 16_384  # by one session, beyond the declared ones of a game


class _JudgedAction(replies.ActionMessage, tag="Action"):
    familiar: bool


class ShortForm:
    """One session's games. All sessions share the teams, and so one copy of each policy."""

    def __init__(self, teams: list[TeamPlayers], unnamed_games: Iterator[int]) -> None:
        """`unnamed_games` numbers the games that clients leave without one, so that their draws differ."""
        self._teams, self._unnamed_games = {team.plan.name: team for team in teams}, unnamed_games
        self._usual_id = (
            next(iter(teams[0].places), 0) if len(teams) == 1 and not teams[0].needs_ids else None
        )
        self._games: dict[int | None, Policy] = {}
        # A client need not say when a game or a life ends. If the agents have no memory to lose, those
        # that were unheard for longest make room.
        self._can_forget = not any(own.agent.has_memory for team in teams for own in team.players)
        self._has_forgotten = False
        self._heard: dict[tuple[int | None, AgentId], None] = {}
        self._most_heard = REMEMBERED_AGENTS + sum(len(team.places) for team in teams)
        self.is_closed = False

    def answer(self, messages: list[Any]) -> list[Any]:
        """A bad message gets an Error in the place of its answer, and the others are applied."""
        answers = []
        for index, fields in enumerate(messages):
            try:
                if type(fields) is dict and fields.get("type") == "State":
                    answers += self._state(fields)
                else:
                    answers += self._other(read_message(fields, REQUESTS)) or ()
            except MultiagentError as error:
                answers.append(replies.ErrorMessage.of(error, f"message {index + 1}: "))
        return answers or [replies.AckMessage()]

    def _state(self, fields: dict[str, Any]) -> list[Any]:
        if fields.get("agent_id") is None:
            ids = (
                {name: list(team.places) for name, team in self._teams.items()}
                if self._usual_id is None
                else {}
            )
            require(not ids, f"say which agent acts, as agent_id: the teams are {ids!r:.500}")
            fields["agent_id"] = self._usual_id
        wants_familiar = fields.pop("wants_familiar", False)
        message = read_message(fields, REQUESTS)
        if not message.wants_action:
            return []
        game, agent_id, state = message.game, message.agent_id, message.state
        familiar = self._meet(game, agent_id, None).is_familiar(state, agent_id) if wants_familiar else None
        answer = (game or 0, agent_id, self._act(game, agent_id, state, message.legal_actions))
        return [replies.ActionMessage(*answer) if familiar is None else _JudgedAction(*answer, familiar)]

    def _act(
        self, game: int | None, agent_id: AgentId, state: Any, legal: Any, team: TeamPlayers | None = None
    ) -> Any:
        action = self._meet(game, agent_id, team).act(state, legal, agent_id)
        return action if type(action) in (int, str) else _plain(action)

    def _meet(self, game: int | None, agent_id: AgentId, team: TeamPlayers | None) -> Policy:
        """The policy of this game, in which the agent then has a seat."""
        heard, key = self._heard, (game, agent_id)
        if key in heard:
            heard[key] = heard.pop(key)
            return self._games[game]
        if game is not None and not 0 <= game < 2**62:
            raise ProtocolError(f"a game's number must be 0 to 2**62, not {game!r:.30}")
        if len(heard) >= self._most_heard:
            require(
                self._can_forget,
                f"this session remembers its limit of {self._most_heard:,} agents: "
                "send a FinishGame for each game or agent that is over",
            )
            self._forget(*next(iter(heard)))
            self._has_forgotten = True  # so a game that comes back must not repeat its draws
        numbers = self._unnamed_games if game is None or self._has_forgotten else itertools.repeat(game)
        policy = self._games.get(game) or Policy(list(self._teams.values()), numbers)
        policy.join(agent_id, team)
        self._games[game], heard[key] = policy, None
        return policy

    def _forget(self, game: int | None, agent_id: AgentId | None) -> None:
        """One agent, or with None the whole game."""
        if (policy := self._games.get(game)) is not None:
            for own in policy.playing if agent_id is None else [agent_id]:
                self._heard.pop((game, own), None)
            policy.reset(agent_id)
            if not policy.playing:
                self._games.pop(game).reset()
        self._heard.pop((game, agent_id), None)  # type: ignore[arg-type]

    def _other(self, message: Any) -> list[Any] | None:
        if type(message) not in _HANDLERS:
            name = message.__struct_config__.tag
            raise ProtocolError(f"{name} is not part of the short form, which a session without Open uses")
        return _HANDLERS[type(message)](self, message)  # type: ignore[no-any-return]

    def _states(self, message: requests.StatesMessage) -> list[Any]:
        team = self._team(message.team)
        games, ids = column("games", message.games, np.intp), list(team.plan.choices)
        if not all_below(members := column("members", message.members, np.intp, games.shape), len(ids)):
            raise ProtocolError(f"members must be 0 to {len(ids) - 1}, for the agents of team {message.team}")
        states, legal = objects("states", message.states, len(games)), [None] * len(games)
        if message.legal_actions is not None:
            legal = objects("legal_actions", message.legal_actions, len(games)).tolist()
        if not message.wants_action:
            return []
        agent_ids = map(ids.__getitem__, members.tolist())
        actions = map(self._act, games.tolist(), agent_ids, states, legal, itertools.repeat(team))
        return [replies.ActionsMessage(list(actions))]

    def _team(self, name: str) -> TeamPlayers:
        if name not in self._teams:
            raise ProtocolError(unknown("team", name, self._teams))
        return self._teams[name]

    def _start_game(self, message: requests.StartGameMessage) -> None:
        self._forget(message.game, message.agent_id)
        if message.agent_id is not None and message.agent_team is not None:
            team = self._team(message.agent_team)
            can_join = message.agent_id in team.places or team.birth_group is not None
            require(
                can_join, f"team {message.agent_team} has no births, and no agent {message.agent_id!r:.70}"
            )
            self._meet(message.game, message.agent_id, team)

    def _finish_game(self, message: requests.FinishGameMessage) -> None:
        self._forget(message.game, message.agent_id)

    def _finish_games(self, message: requests.FinishGamesMessage | requests.StartGamesMessage) -> None:
        for game in column("games", message.games, np.intp).tolist():
            self._forget(game, None)

    def _finish_experiment(self, message: requests.FinishExperimentMessage) -> None:
        self.is_closed |= message.agent_id is None

    def close(self) -> None:
        while self._games:
            self._games.popitem()[1].reset()


def _plain(action: Any) -> Any:
    """In plain msgpack, since the client has not declared its actions in any other form."""
    if isinstance(action, np.ndarray | np.generic):
        return action.tolist()
    if isinstance(action, dict):
        return {name: _plain(part) for name, part in action.items()}
    return list(map(_plain, action)) if isinstance(action, list | tuple) else action


_HANDLERS: dict[type, Callable[[ShortForm, Any], Any]] = {
    requests.StatesMessage: ShortForm._states,
    requests.StartGameMessage: ShortForm._start_game,
    requests.StartGamesMessage: ShortForm._finish_games,
    requests.FinishGameMessage: ShortForm._finish_game,
    requests.FinishGamesMessage: ShortForm._finish_games,
    requests.FinishExperimentMessage: ShortForm._finish_experiment,
    **dict.fromkeys((requests.RewardMessage, requests.RewardsMessage), lambda *_: None),
}
SHORT_FORM_TYPES = ("State", *(str(kind.__struct_config__.tag) for kind in _HANDLERS))  # type: ignore[attr-defined]
