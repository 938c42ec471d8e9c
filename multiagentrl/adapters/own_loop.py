"""For a simulator that owns its loop, and sends each agent's messages itself."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, cast

from multiagentrl.common.errors import SimulatorError
from multiagentrl.common.pictures import Picture
from multiagentrl.common.terms import AgentId, Box, Parts
from multiagentrl.messages import requests
from multiagentrl.messages.spaces import write_actions
from multiagentrl.simulators.base import Game

if TYPE_CHECKING:
    from multiagentrl.adapters.own_loop_channel import Channel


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
    game: Game  # the one being played; seed the simulator from it

    def __init__(self, learn_games: int | None = None, test_games: int = 100) -> None:
        self.learn_games, self.test_games = learn_games, test_games

    @abstractmethod
    def execute_game(self) -> None:
        """Play one game, from its first state to its last reward."""

    def send_info(
        self, time: float | None = None, figures: Mapping[str, float] | None = None, global_state: Any = None
    ) -> None:
        """As the same fields of a `Step`. Call it before the states and rewards of the same moment."""
        self.agents[0].communicate(
            requests.InfoMessage(time, None if figures is None else dict(figures), global_state)
        )

    def picture(self) -> Picture | None:
        """The game as an onlooker sees it. Asked for only when someone watches or records."""
        return None


def declared_teams(experiment: OwnLoop) -> dict[AgentId, str]:
    """By agent id. Those that are born have none yet."""
    return {agent.agent_id: agent.agent_type for agent in experiment.agents if not agent.max_agents}
