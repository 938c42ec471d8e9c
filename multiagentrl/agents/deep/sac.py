"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from multiagentrl.agents.batch import Decisions
from multiagentrl.agents.choosing import anneal
from multiagentrl.agents.deep.agent import NeuralAgent
from multiagentrl.agents.deep.heads import ActionHead, SquashedHead, join_boxes
from multiagentrl.agents.deep.imitation import Imitation
from multiagentrl.agents.deep.off_policy import Batch, OffPolicyLearner, Pace
from multiagentrl.agents.deep.optimiser import trainable
from multiagentrl.agents.deep.scaling import States
from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.terms import Array, Box, Parts

_TARGET_ENTROPY = -1.0, -3.0  # for each number of an action, at the start and the end of learning
_NORMAL_WIDTH = math.sqrt(2 * math.pi * math.e)  # the exponential of a standard normal's entropy
_FIRST_TEMPERATURE = 0.03  # in the unit of values
_DEPARTURE_WEIGHT = 0.02  # of the actor's squared distance from its teacher


class TwinCritics(nn.Module):
    """Two estimates of Q(s, a), as two columns.

    After imitating, actions nearly follow from states, so a critic could not tell the effects of the two
    apart. It then sees only how an action departs from the `teacher`'s, which is the actor as it was fitted.
    """

    def __init__(self, critics: Sequence[nn.Module], teacher: nn.Module | None) -> None:
        super().__init__()
        self.critics, self.teacher = nn.ModuleList(critics), teacher

    def taught(self, states: States) -> tuple[Tensor, Tensor]:
        """The teacher's actions, and the spread of exploring around them."""
        assert self.teacher is not None
        mean, log_std = self.teacher(states).chunk(2, dim=1)
        return mean.tanh(), log_std.mean(0).exp()

    def forward(self, states: States, actions: Tensor) -> Tensor:
        if self.teacher is not None:
            taught, spread = self.taught(states)
            actions = ((actions - taught) / spread).asinh()
        if isinstance(states, Tensor):
            states = torch.cat([actions, states], 1)
        else:
            states = states._replace(numbers=torch.cat([actions, states.numbers], 1))
        return torch.cat([critic(states) for critic in self.critics], 1)


class Temperature(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.log = nn.Parameter(torch.tensor(math.log(_FIRST_TEMPERATURE)))


@dataclass
class SAC(OffPolicyLearner):
    """Soft actor-critic, for continuous actions where steps are dear."""

    warm_up: int = 256
    lookahead: int = 3
    tau: float = 0.02  # how far the target moves towards the critics after each gradient

    imitation_options: ClassVar[Mapping[str, Any]] = {**OffPolicyLearner.imitation_options, "lookahead": 8}
    takes_parts = True
    _network_name = "actor"
    _learning_copies = (*OffPolicyLearner._learning_copies, "_critic_parameters")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_between(0, 1, "tau")
        self._require_positive("tau")
        require(not self.recurrent, "sac cannot be recurrent: give it a history, or use ppo")

    def act(self, decisions: Decisions, explore: bool) -> Array:
        seats = decisions.seats
        if not explore:
            return self.policy.act(decisions.states, seats, decisions.legal, decisions.random)
        outputs = self.policy.outputs(decisions.states)
        return self.policy.commit(seats, self._head.explore(outputs, decisions.legal, self.rng))

    def loss(self, batch: Batch) -> Tensor:
        """The critics' squared TD errors, the actor's soft value, and the temperature's loss."""
        temperature = self.temperature.log.detach().exp()
        with torch.no_grad():
            next_actions, next_log_prob = self.sample(batch.next_states)
            next_values = self.target(batch.next_states, next_actions).amin(1) - temperature * next_log_prob
            td_targets = batch.rewards + batch.discounts * next_values
        value_loss = self.td_loss(self.online(batch.states, batch.actions) - td_targets[:, None])
        actions, log_prob = self.sample(batch.states)
        with self.frozen_critics():
            policy_loss = (temperature * log_prob - self.online(batch.states, actions).amin(1)).mean()
        entropy = -log_prob.detach().mean()
        target_entropy = self._head.size * anneal(*_TARGET_ENTROPY, self._progress)
        if self.online.teacher is not None:  # it stays near, and explores no wider than it was taught to
            taught, spread = self.online.taught(batch.states)
            distance = ((actions - taught) / spread).square().mean()
            policy_loss = policy_loss + _DEPARTURE_WEIGHT * distance
            target_entropy = min(target_entropy, float((spread * _NORMAL_WIDTH).log().sum()))
        self.log_figures(policy_loss=policy_loss, value_loss=value_loss, entropy=entropy)
        return value_loss + policy_loss + self.temperature.log * (entropy - target_entropy)  # type: ignore[no-any-return]

    def _update(self) -> Iterator[Batch]:
        for batch in self._sample_batches():
            yield batch
            self._target.follow(self.tau)

    def sample(self, states: States) -> tuple[Tensor, Tensor]:
        """Actions between -1 and 1 and their log probabilities, with gradients."""
        outputs = self.policy.network(states)
        noise = self.rng.standard_normal((len(outputs), self._head.size), "f")
        return self._squashed.sample(outputs, self._tensor(noise))

    @contextmanager
    def frozen_critics(self) -> Iterator[None]:
        """What is computed within sends no gradient to the critics' weights."""
        for parameter in self._critic_parameters:
            parameter.requires_grad = False
        try:
            yield
        finally:
            for parameter in self._critic_parameters:
                parameter.requires_grad = True

    def make_critic(self, inputs: int) -> nn.Module:
        """Override this for your own critic, from rows of an action and then a state to (rows, 1)."""
        return NeuralAgent.make_network(self, inputs, 1)

    def _make_head(self) -> ActionHead:
        space = self.actions
        if isinstance(space, Parts) and all(isinstance(part, Box) for part in space.parts):
            space = join_boxes(list(space.parts))  # type: ignore[arg-type]
        if not isinstance(space, Box):
            raise UsageError("sac needs continuous actions; try dqn or ppo")
        head = self._squashed = SquashedHead(space)
        require(head.is_bounded, "sac needs actions with finite bounds; try ppo")
        return head

    def _make_policy_network(self, inputs: int) -> nn.Module:
        return self.make_network(inputs, self._head.output_size)

    def _usual_pace(self) -> Pace:
        return Pace(8, 4, 256) if self._has_flat_inputs else Pace(8, 2, 64)

    def _make_learning_modules(self) -> dict[str, nn.Module]:
        critics = [self._assemble(self.make_critic, 1, self._head.size) for _ in range(2)]
        teacher = copy.deepcopy(self.policy.network) if self._imitation or self._has_imitated else None
        self.online = TwinCritics(critics, teacher and teacher.requires_grad_(False))
        self.temperature = Temperature()
        self._critic_parameters = trainable(self.online)
        return {"critics": self.online, "temperature": self.temperature}

    def _leave_teacher(self, imitation: Imitation, is_last: bool) -> None:
        for critics in (self.online, self.target):
            critics.teacher.load_state_dict(self.policy.network.state_dict())
        if is_last:
            imitation.forget()

    def _trained_modules(self) -> list[nn.Module]:
        return [self.online, self.policy.network, self.temperature]
