"""For a simulator that owns its loop, and sends each agent's messages itself.

A channel carries them, and asks for a decision only when one is read.
"""

import contextlib
import copy
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, cast

from msgspec.structs import replace

from multiagentrl.adapters.client import Client
from multiagentrl.adapters.driver import Adapter, Progress, Watcher, phase_of
from multiagentrl.adapters.pictures import PictureSender
from multiagentrl.common.errors import ProtocolError, SimulatorError
from multiagentrl.common.pictures import Picture
from multiagentrl.common.team_names import regrouped
from multiagentrl.common.terms import AgentId, Box, Parts, Phase
from multiagentrl.messages import requests
from multiagentrl.messages.replies import AckMessage, GamesMessage, PlanMessage
from multiagentrl.messages.spaces import write_actions
from multiagentrl.simulators.base import Game

_MOST_QUEUED_BYTES = 2**24
_TRUE = b"\xc3"  # in msgpack
_ACK = AckMessage()
_REPORTS = (requests.StateMessage, requests.RewardMessage, requests.FinishGameMessage)


class BaseAdapterAgent:
    """Speaks for one agent. Keep `state`, `actions` and `reward` up to date, and the methods send them."""

    agent_id: AgentId = 0
    agent_type = "agent"  # its team
    agent_class: type | str | None = None
    map_width: int | None = None
    map_height: int | None = None
    max_agents: int | None = None  # if set, it does not play, but stands for agents that `give_birth` makes

    state: Any = None
    actions: Any = None  # those that are legal now, or a Box
    action: Any = None  # set it if the simulator executed another than the one received
    reward = 0.0
    truncated = False  # set these two before the game ends, if they apply
    outcome: str | None = None

    is_learning = True
    channel: "Channel"

    def __init__(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def communicate(self, message: Any) -> Any:
        """Queue a message as it is now. Reading `.action` on a State's reply asks for the decision."""
        if not hasattr(self, "channel"):
            raise SimulatorError(f"agent {self.agent_id!r} is not in the `agents` of a running experiment")
        return self.channel.communicate(message, self.actions)

    def start_experiment(self) -> None:
        space = write_actions(self.actions) if isinstance(self.actions, Box | Parts) else None
        agent_id, agent_class = None if self.max_agents else self.agent_id, cast(Any, self.agent_class)
        declared = (agent_id, self.agent_type, agent_class, self.map_width, self.map_height, space)
        self.communicate(requests.StartExperimentMessage(*declared, max_agents=self.max_agents))

    def give_birth(self, agent_id: AgentId) -> Self:
        """With `max_agents`: a copy of this agent that has joined the game under a new id."""
        newborn = copy.copy(self)
        newborn.agent_id = agent_id
        self.channel.add_newborn(newborn)
        return newborn

    def finish_experiment(self) -> None:
        self.communicate(requests.FinishExperimentMessage(self.agent_id))

    def start_game(self) -> None:
        self.action, self.truncated, self.outcome = None, False, None
        self.communicate(requests.StartGameMessage(self.agent_id))

    def finish_game(self) -> None:
        outcome = None if self.outcome is None else str(self.outcome)
        self.communicate(requests.FinishGameMessage(self.agent_id, self.truncated, outcome))

    def send_state(self) -> Any:
        return self.communicate(
            requests.StateMessage(self.agent_id, self.state, self.actions, self.is_learning)
        )

    def receive_action(self) -> Any:
        self.action = self.send_state().action
        return self.action

    def send_reward(self) -> None:
        self.communicate(requests.RewardMessage(self.agent_id, self.state, self.action, reward=self.reward))


class OwnLoop:
    """The part of `core.BaseExperiment` that needs no controller."""

    agents: Sequence[BaseAdapterAgent] = ()
    learn_games: int | None = None
    test_games = 100
    turn_based = False  # True if each action is a step of the simulator, even with nothing reported after it
    game: Game  # the one being played; seed the simulator from it

    def __init__(self, learn_games: int | None = None, test_games: int = 100) -> None:
        self.learn_games, self.test_games = learn_games, test_games

    @abstractmethod
    def execute_game(self) -> None:
        """Play one game, from its first state to its last reward."""

    def send_info(
        self,
        time: float | None = None,
        figures: Mapping[str, float] | None = None,
        global_state: Any = None,
        world: str | None = None,
    ) -> None:
        """As the same fields of a `Step`. Call it before the states and rewards of the same moment."""
        self.agents[0].communicate(
            requests.InfoMessage(time, None if figures is None else dict(figures), global_state, world=world)
        )

    def picture(self) -> Picture | None:
        """The game as an onlooker sees it. Asked for only when someone watches or records."""
        return None


def declared_teams(experiment: OwnLoop) -> dict[AgentId, str]:
    """By agent id. Those that are born have none yet."""
    return {agent.agent_id: agent.agent_type for agent in experiment.agents if not agent.max_agents}


class _CutOff(BaseException):
    """Leaves the user's loop when the budget or the limit of steps ends its game."""


class PendingAction:
    """The reply to a State. The agent decides only if `action` is read."""

    __slots__ = ("_action", "_channel", "agent_id", "encoded", "is_decided")

    def __init__(self, channel: "Channel", agent_id: AgentId, encoded: bytes) -> None:
        self._channel, self.agent_id, self.encoded, self.is_decided = channel, agent_id, encoded, False

    @property
    def action(self) -> Any:
        if not self.is_decided:
            self._action, self.is_decided = self._channel.decide(self), True
        return self._action

    def __repr__(self) -> str:
        return (
            f"<reply for agent {self.agent_id!r}: {repr(self._action) if self.is_decided else 'not decided'}>"
        )


class Channel(Adapter):
    def __init__(self, experiment: OwnLoop, on_agent_class: Callable[[Any], None]) -> None:
        """`on_agent_class` is shown each class that a StartExperiment names."""
        self.simulator, self._on_agent_class = experiment, on_agent_class
        self._latest: dict[AgentId, PendingAction] = {}
        self._unsent_bytes = 0
        self._is_in_game = self._is_cut_off = False
        self._newborns: dict[Any, BaseAdapterAgent] = {}  # those that are alive
        self._finished: set[AgentId] = set()  # those that have left this game
        self._steps = 0  # of the simulator, in this game
        self._acted: set[AgentId] = set()  # in a step of which no result has been reported yet
        self._awaiting_state: set[AgentId] = set()  # those that have sent no State since their last action

    def declare(self, client: Client, settings: requests.OpenMessage, watcher: Watcher) -> None:
        self._client, self._watcher, self._pictures = client, watcher, PictureSender(client, settings.live)
        self._test_game_steps = settings.test_game_steps
        self._teams = regrouped(declared_teams(self.simulator), settings.regroup) if settings.regroup else {}
        for agent in self.simulator.agents:
            agent.channel = self
            agent.start_experiment()

    def play(self, plan: PlanMessage, deal: GamesMessage) -> None:
        experiment, phase = self.simulator, phase_of(deal)
        self._pictures.watched, self._progress = deal.watched, Progress(plan, deal)
        self._max_steps = None if phase is Phase.LEARN else self._test_game_steps
        for number, seed in zip(deal.games, deal.seeds, strict=True):
            if self._client.is_paused:
                return
            experiment.game, self._is_cut_off = Game(phase, number, seed, self._progress.at(number)), False
            self._steps = 0
            self._acted.clear()
            self._finished.clear()
            players = [agent for agent in experiment.agents if not agent.max_agents]
            if not players:
                self.communicate(requests.StartGameMessage())
            for agent in experiment.agents:
                agent.is_learning = phase is Phase.LEARN
            for agent in players:
                agent.start_game()
            with contextlib.suppress(_CutOff):
                experiment.execute_game()
            self._send_picture(final=True)
            remaining = [agent for agent in players if agent.agent_id not in self._finished]
            for agent in (*remaining, *self._newborns.values()):
                agent.finish_game()
            if self._is_in_game:
                self.communicate(requests.FinishGameMessage())
            self._watcher.on_games_finished(1)

    def add_newborn(self, agent: BaseAdapterAgent) -> None:
        self._newborns[agent.agent_id] = agent
        agent.start_game()

    def finish(self) -> None:
        for agent in self.simulator.agents:
            agent.finish_experiment()

    def communicate(self, message: Any, legal_actions: Any = None) -> Any:
        """`legal_actions` are the sender's at this moment."""
        client, kind = self._client, type(message)
        if self._unsent_bytes > _MOST_QUEUED_BYTES:
            self._exchange()
        if kind is requests.InfoMessage or (kind in _REPORTS and message.agent_id in self._acted):
            self._acted.clear()  # the simulator has taken its step
        reply: Any = _ACK
        if kind is requests.StateMessage:
            if message.reward is not None:  # the state may be sent twice, and the reward must not be
                client.queue(requests.RewardMessage(message.agent_id, reward=message.reward))
            # Its last byte is `wants_action`, which `decide` flips.
            snapshot = replace(
                message, legal_actions=_listed(message.legal_actions), reward=None, wants_action=False
            )
            reply = self._latest[message.agent_id] = PendingAction(
                self, message.agent_id, client.encode(snapshot)
            )
            client.queued.append(reply.encoded)
            self._awaiting_state.discard(message.agent_id)
        elif kind is requests.RewardMessage:
            # Its state may turn out to be the last, whose legal actions a learner needs after a time limit.
            if (
                message.agent_id in self._awaiting_state
                and message.state is not None
                and message.legal_actions is None
            ):
                message = replace(message, legal_actions=_listed(legal_actions))
            client.queue(message)
        else:
            client.queue(self._note(message))
        self._unsent_bytes += len(client.queued[-1])
        return reply

    def _note(self, message: Any) -> Any:
        if type(message) is requests.StartExperimentMessage and message.agent_id in self._teams:
            message = replace(message, agent_team=self._teams[message.agent_id])
        match message:
            case requests.StartExperimentMessage(agent_class=type() as agent_class):
                self._on_agent_class(agent_class)
                return replace(message, agent_class=agent_class.__name__)
            case requests.StartGameMessage(agent_id=agent_id):
                self._is_in_game = True
                self._finished -= {agent_id}
                if agent_id in self._newborns:
                    return replace(message, agent_team=self._newborns[agent_id].agent_type)
            case requests.FinishGameMessage(agent_id=None):
                self._is_in_game = False
                self._latest.clear()
                self._newborns.clear()
            case requests.FinishGameMessage(agent_id=int() | str() as agent_id):
                self._finished.add(agent_id)
                self._latest.pop(agent_id, None)
                self._newborns.pop(agent_id, None)
        is_cut_off = self._is_cut_off and type(message) is requests.FinishGameMessage
        return replace(message, truncated=True) if is_cut_off else message

    def decide(self, pending: PendingAction) -> Any:
        if self._latest.get(pending.agent_id) is not pending:
            raise ProtocolError(
                f"this reply is stale: agent {pending.agent_id!r} has sent a newer State or finished its game"
            )
        self._steps += self.simulator.turn_based or not self._acted
        if self._client.has_enough or (self._max_steps and self._steps > self._max_steps):
            self._is_cut_off = True
            raise _CutOff
        self._progress.steps += 1
        self._watcher.on_steps(1)
        self._acted.add(pending.agent_id)
        self._awaiting_state.add(pending.agent_id)
        queued = self._client.queued
        if queued and queued[-1] is pending.encoded:
            queued.pop()
        self._send_picture()
        queued.append(pending.encoded[:-1] + _TRUE)
        return self._exchange()[0].action

    def _exchange(self) -> list[Any]:
        self._unsent_bytes = 0
        return self._client.exchange()

    def _send_picture(self, final: bool = False) -> None:
        if (
            self._pictures.watched
            and self._is_in_game
            and (game := self.simulator.game.number) < self._pictures.watched
        ):
            self._pictures.send(game, self.simulator.picture, final)


def _listed(legal: Any) -> Any:
    return None if isinstance(legal, Box) else write_actions(legal)
