"""The half of a neural agent that learns: it stores transitions, and takes a gradient step for each batch."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.deep.agent import NeuralAgent
from multiagentrl.agents.deep.curiosity import StateSample, curiosity_left, novelty
from multiagentrl.agents.deep.imitation import Imitation
from multiagentrl.agents.deep.optimiser import Optimiser, trainable
from multiagentrl.agents.deep.scaling import summarise
from multiagentrl.agents.monitor import Monitor
from multiagentrl.common.errors import AgentError, UsageError, require
from multiagentrl.common.terms import Array, Phase

MAX_BUFFER_BYTES = 8 * 2**30  # of a rollout or a replay buffer
USUAL_BUFFER_BYTES = 2**29  # with pictures, the process peaks at several times this
_STAND_IN_REWARD = 1e-3  # the size of a reward, until there has been one
_FAMILIAR_MARGIN = 0.1  # beyond each end of the range that learning saw, as a share of it
_FIGURES_SPACING = 1.01  # figures are reported when the steps have grown by this factor

BatchT = TypeVar("BatchT")


@dataclass
class NeuralLearner(NeuralAgent, Generic[BatchT]):
    """An algorithm writes `_store`, `_update` and `loss`.

    Its critics, buffers and optimiser are built at the first transition, so only if it learns.
    """

    discount: float = 0.99
    rate: float = 0.003  # the learning rate, which falls to zero over the learn phase if `rate_falls`
    rate_falls: bool = True
    precondition: bool = True  # whether the optimiser is SOAP, rather than plain Adam
    max_norm: float = 0.5  # of the gradient
    unroll: int = 32  # if recurrent: through how many steps a gradient flows back
    curiosity: float = 1.0  # the weight of a bonus for unusual states, while the rewards give no lead
    games_per_world: int = 1  # learn games that share a world, so that its luck can be taken out

    _first_update_after: ClassVar[str]  # the option that counts the steps

    # Its defaults under --imitate
    imitation_options: ClassVar[Mapping[str, Any]] = {"curiosity": 0.0, "games_per_world": 4}
    _imitation_sharpness: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_between(0, 1, "discount")
        self._require_positive("rate", "max_norm")
        self._require_between(1, 4096, "unroll")
        self._require_between(0, 1000, "curiosity")
        self._require_between(1, 1024, "games_per_world")
        self._scaled_sample: Tensor | None = None  # the states that curiosity compares with
        self._progress = 0.0  # at the latest transition, since updates run later

    # What a subclass may override or call

    @abstractmethod
    def loss(self, batch: BatchT) -> Tensor:
        """The number that one gradient step lowers. Override this to change what is learned."""

    def intrinsic_reward(self, states: Any, actions: Tensor, next_states: Any) -> Tensor:
        """What to add to each step's reward, in typical rewards. By default, curiosity."""
        rows = self._summarise(next_states)
        if not (weight := self._curiosity) or not len(self._sample.rows):
            return rows.new_zeros(len(rows))
        if self._scaled_sample is None:
            self._scaled_sample = self._summarise(self._read(self._sample.rows))
        return weight * novelty(rows, self._scaled_sample)

    def log_figures(self, **figures: Tensor | float) -> None:
        """For `loss` to call. Each figure's mean over an update goes into `figures.csv`."""
        for name, value in figures.items():
            self._logged[name].append(value.item() if isinstance(value, Tensor) else value)

    # What an algorithm provides

    @abstractmethod
    def _make_learning_modules(self) -> dict[str, nn.Module]:
        """What is trained or saved besides the policy, by name."""

    @abstractmethod
    def _start_experience(self, checkpoint: dict[str, Any]) -> None:
        """Make its buffer, and fill it from a checkpoint if that is not empty."""

    @abstractmethod
    def _get_experience(self) -> dict[str, Any]:
        """Its own part of a checkpoint."""

    @abstractmethod
    def _store(self, transitions: Transitions) -> None: ...

    @abstractmethod
    def _train(self) -> None:
        """Call `_begin_update` for each that is due, and `_go_on_updating`."""

    @abstractmethod
    def _update(self) -> Iterator[BatchT]:
        """One update. A gradient step is taken on each batch as it is yielded."""

    def _learner(self) -> "NeuralLearner[BatchT]":
        """Whose optimiser trains this agent's network."""
        return self

    def _read(self, rows: Array) -> Any:
        """Stored states, as its networks take them."""
        return self.policy.states(rows)

    def _summarise(self, states: Any) -> Tensor:
        return summarise(states)

    @property
    def _actor_share(self) -> float:
        """Of the rate, for the policy's network. While it imitates, only critics learn from rewards."""
        return 0.0 if self._imitation and self._imitation.is_on else 1.0

    def _total_loss(self, batch: BatchT) -> Tensor:
        return self.loss(batch)

    def _leave_teacher(self, imitation: Imitation, is_last: bool) -> None:
        """After each lesson of a run that learns."""

    # The calls from the controller

    def prepare(self) -> None:
        super().prepare()
        self._monitor = Monitor(self)
        self._is_learning = self._was_taught = self._has_news = False
        self._checkpoint: dict[str, Any] = {}  # restored at the first game, when teammates are ready
        self._updating: Iterator[None] | None = None
        self._passes_taken = self._pass_count = 0  # of that update
        self._divergence: AgentError | None = None
        self._logged: dict[str, list[float]] = defaultdict(list)
        self._figures: dict[str, float] = {}  # of the latest update
        self._figures_steps = self._reported_steps = 0
        self._imitation: Imitation | None = None
        self._has_imitated = False  # if so, its scaling is fixed, since a change would undo that
        self._seen_before: list[Array] = []  # ranges of states' numbers, beside the monitor's

    def start_games(self, slots: Array) -> None:
        super().start_games(slots)
        if self._checkpoint:
            self._learner()._ensure_learning()
            self._checkpoint = {}
        if self._was_taught:
            self._encoder.states.takes_new_words = self.phase is Phase.LEARN

    def perceive(self, decisions: Decisions) -> Array:
        self.catch_up()
        return super().perceive(decisions)

    def act_advised(self, decisions: Decisions, advice: Array, explore: bool) -> Array:
        """The teacher plays until the policy has first been fitted. Then it only advises."""
        imitation, choices = self._ensure_imitation(), self._head.to_choices(advice)
        imitation.add(decisions, choices)
        if not imitation.fitted_count:
            self.policy.advised = self._head.to_outputs(choices, imitation.spread)
        try:
            return self.act(decisions, explore and bool(imitation.fitted_count))
        finally:
            self.policy.advised = None

    def _ensure_imitation(self) -> Imitation:
        self._imitation = self._imitation or Imitation(self.policy, self.unroll, self._imitation_sharpness)
        return self._imitation

    def imitate(self, is_last: bool) -> None:
        if (imitation := self._imitation) is None:  # its agents never acted
            return
        with self._seeded(f"lesson {imitation.count}"):
            if imitation.count > imitation.fitted_count:
                inputs = imitation.columns[2]
                numbers = self._encoder.own_numbers(inputs)
                self._seen_before.append(np.stack([numbers.min(axis=0), numbers.max(axis=0)]))
                if self.normalise and not self._has_imitated:
                    self.policy.update_scaling(inputs[:: 1 + len(inputs) // 2**16], 1.0)
                self._has_imitated = True
                imitation.fit(self.rng)
            if self._was_taught:
                self._leave_teacher(imitation, is_last)
        imitation.is_on = not is_last
        if (learner := self._learner())._is_learning:
            learner._make_optimiser(learner._optimiser.get_checkpoint())

    def are_familiar(self, decisions: Decisions) -> Array:
        if (bounds := self.policy.familiar) is None:
            raise UsageError("this policy was saved without the range of the states that it saw")
        numbers = self._encoder.own_numbers(decisions.states)
        return np.asarray(((bounds[0] <= numbers) & (numbers <= bounds[1])).all(axis=1))

    def learn(self, transitions: Transitions) -> None:
        self.catch_up()
        self._was_taught = self._encoder.states.takes_new_words = True
        learner = self._learner()
        learner._ensure_learning()
        self._store(self._monitor.see(transitions, self._encoder.own_numbers(transitions.states)))
        learner._has_news, learner._progress = True, self.progress

    def catch_up(self) -> None:
        """Every call that could tell whether this has run calls it first, so its timing changes no result."""
        if self._has_news:
            self._has_news = False
            self._train()

    def finish_games(self, slots: Array) -> Mapping[str, Any] | None:
        """The latest update's figures, for one of the games. They come ever less often, to stay few."""
        self.catch_up()
        if self.phase is not Phase.LEARN or self._figures_steps <= self._reported_steps * _FIGURES_SPACING:
            return None
        self._reported_steps = self._figures_steps
        blank = np.full((len(slots), len(self.agent_ids)), np.nan)
        blank[0, 0] = 0
        return {name: blank + value for name, value in self._figures.items()}

    def finish_block(self) -> None:
        self.catch_up()
        self._go_on_updating()

    def learning_notice(self) -> str:
        if self._learner()._figures_steps:
            return self._monitor.notice(judges_returns=not self._has_imitated)
        option = f"{self._first_update_after}={(vars(self) | dict(self.settled()))[self._first_update_after]}"
        what = "nothing beyond its teacher" if self._has_imitated else "nothing"
        return f"learned {what}, since it took fewer steps than {option}: lower that, or learn for longer."

    # Gradients

    def _ensure_learning(self) -> None:
        """A saved critic or mixer that was made for another team or global state starts afresh."""
        if self._is_learning:
            return
        with self._seeded("learner's weights"):
            modules = self._make_learning_modules()
        checkpoint, self._checkpoint = self._checkpoint, {}
        for name, module in modules.items():
            self._saved_modules[name], saved = module.to(self._device).eval(), self._take_weights(name)
            if _shapes(saved) == _shapes(module.state_dict()):
                module.load_state_dict(saved)
            else:
                checkpoint = {}
        self._adopt_modules()
        self._make_optimiser(checkpoint.get("optimiser"))
        self._sample, self._updating, self._is_learning = StateSample(), None, True
        self._scaled_sample = None
        if "sample" in checkpoint:
            self._sample.set_checkpoint(checkpoint["sample"])
        self._start_experience(checkpoint)

    def _trained_modules(self) -> list[nn.Module]:
        """In the order of the optimiser's moments, with a subclass's own last."""
        return [module for name, module in self._saved_modules.items() if not name.startswith("own_")]

    def _parameters(self) -> list[nn.Parameter]:
        return trainable(nn.ModuleList([*self._trained_modules(), self._saved_modules]))

    def _make_optimiser(self, checkpoint: dict[str, Any] | None) -> None:
        self._optimiser = Optimiser(self._parameters(), self.max_norm, self.precondition)
        if checkpoint:
            self._optimiser.set_checkpoint(checkpoint)
        for agent in self.team_agents:
            if isinstance(agent, NeuralAgent) and agent._has_policy:
                agent.policy.bind()

    def _begin_update(self, gradients: int) -> None:
        self._updating, self._passes_taken, self._pass_count = self._passes(), 0, 2 * gradients

    def _passes(self) -> Iterator[None]:
        """Pauses after each forward and each backward pass, so that one fits within a simulator's step."""
        for batch in self._update():
            loss = self._total_loss(batch)
            yield
            loss.backward()  # type: ignore[no-untyped-call]
            share = self._actor_share
            self._optimiser.step(self._rate, trainable(self.policy.network) if share < 1 else [], share)
            yield

    def _go_on_updating(self, share: float = 1.0) -> None:
        """Until this share of the update that has begun is done."""
        count = None if share >= 1 else int(share * self._pass_count) - self._passes_taken
        if self._updating is None or count == 0:
            return
        # The optimiser reports an overflow.
        with (
            self._seeded(f"step {self._monitor.totals.steps}"),
            torch.enable_grad(),
            np.errstate(all="ignore"),
        ):
            try:
                self._passes_taken += sum(1 for _ in islice(self._updating, count))
                self._optimiser.require_sound_weights()
            except AgentError as error:
                self._divergence = error
                raise
        if count is None:
            self._finish_update()

    def _finish_update(self) -> None:
        self._figures = {name: sum(values) / len(values) for name, values in self._logged.items()}
        self._updating, self._figures_steps = None, self._monitor.totals.steps
        self._logged.clear()
        self._adopt_modules()  # a loss may have made one
        if list(map(id, self._parameters())) != list(map(id, self._optimiser.parameters)):
            self._make_optimiser(self._optimiser.get_checkpoint())

    @property
    def _run_progress(self) -> float:
        """Unlike exploring, the rate starts afresh from a saved policy."""
        first = self.group_info.first_progress
        return (self._progress - first) / (1 - first)

    @property
    def _rate(self) -> float:
        return self.rate * self._rate_share

    @property
    def _rate_share(self) -> float:
        return max(0.0, 1 - self._run_progress) if self.rate_falls else 1.0

    def _worlds(self, t: Transitions) -> Array:
        """A number that is the same for one agent in all the games on one world."""
        return np.asarray(t.games // self.games_per_world * len(self.agent_ids) + t.members)

    def _tensor(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor if self._device is None else tensor.to(self._device)

    # Rewards

    @property
    def _reward_size(self) -> float:
        return self._monitor.reward_size or _STAND_IN_REWARD

    @property
    def _curiosity(self) -> float:
        """In typical rewards. It outweighs the rewards' noise, but not a lead that they give."""
        noise = self._monitor.reward_noise / self._reward_size or 1.0
        return self.curiosity * noise * curiosity_left(self._monitor, self._progress)

    @property
    def _has_intrinsic_reward(self) -> bool:
        return bool(self._curiosity) or type(self).intrinsic_reward is not NeuralLearner.intrinsic_reward

    @torch.no_grad()
    def _bonus(self, states: Any, actions: Tensor, next_states: Any) -> Tensor:
        """The intrinsic reward, in the simulator's units."""
        return self._reward_size * self.intrinsic_reward(states, actions, next_states)

    def _remember_states(self, rows: Array) -> None:
        """Call it whenever the scaling has changed."""
        self._scaled_sample = None
        if self._curiosity:
            self._sample.add(rows, self.rng)

    # Saving

    def get_policy(self) -> dict[str, Any] | None:
        """With its count of informative games, or one that never fails would be curious all over again."""
        if self._divergence is not None:  # so that the last sound checkpoint stays
            raise self._divergence
        ranges = np.array(
            [own for own in (*self._seen_before, self._monitor.state_range) if own is not None], "f"
        )
        own: dict[str, Any] = {"informative_games": self._monitor.totals.informative_games}
        own |= {"seen": np.stack([ranges[:, 0].min(0), ranges[:, 1].max(0)])} if len(ranges) else {}
        own |= {"has_imitated": True} if self._has_imitated else {}
        policy = super().get_policy()
        return policy and policy | own

    def set_policy(self, policy: dict[str, Any]) -> None:
        super().set_policy(policy)
        self._monitor = Monitor.restore(self, {"informative_games": policy["informative_games"]})
        self._has_imitated, self._imitation = policy.get("has_imitated", False), None
        self._seen_before = [policy["seen"]] if "seen" in policy else []
        for low, high in self._seen_before:
            self.policy.familiar = np.stack(
                [low - _FAMILIAR_MARGIN * (high - low), high + _FAMILIAR_MARGIN * (high - low)]
            )
        # What was built for learning belongs to the policy before.
        self._is_learning, self._was_taught, self._checkpoint = False, False, {}

    def get_checkpoint(self) -> dict[str, Any] | None:
        """May be taken during games, and changes nothing. Its arrays hold until the next `learn`."""
        if (policy := self.get_policy()) is None:
            return None
        checkpoint = self._checkpoint | {"policy": policy, "monitor": self._monitor.save()}
        checkpoint["figures"] = self._figures, self._figures_steps, self._reported_steps
        checkpoint |= {
            "seen_before": self._seen_before,
            "imitation": self._imitation and self._imitation.get_checkpoint(),
        }
        if self._is_learning:
            checkpoint |= {
                "optimiser": self._optimiser.get_checkpoint(),
                "sample": self._sample.get_checkpoint(),
            }
            checkpoint |= self._get_experience()
        return checkpoint

    def set_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.set_policy(checkpoint["policy"])
        self._monitor = Monitor.restore(self, checkpoint["monitor"])
        self._figures, self._figures_steps, self._reported_steps = checkpoint["figures"]
        self._seen_before = checkpoint.get("seen_before", [])
        if checkpoint.get("imitation"):
            self._ensure_imitation().set_checkpoint(checkpoint["imitation"])
        if "optimiser" in checkpoint:
            self._checkpoint, self._was_taught = checkpoint, True


def _shapes(weights: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}


def buffer_length(option: str, asked: int | None, usual: int, entry_bytes: int) -> int:
    """The length that was asked for, or the usual one, shortened if states are large."""
    if asked is None:
        return max(1, min(usual, USUAL_BUFFER_BYTES // entry_bytes))
    needed = asked * entry_bytes
    require(
        needed <= MAX_BUFFER_BYTES,
        f"{option}={asked} would take {needed / 2**30:,.0f} GiB with states of this size: lower it",
    )
    return asked
