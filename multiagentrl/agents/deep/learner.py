"""What the neural learners share: their inputs, their networks, and saving both."""

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from safetensors.torch import load, save
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from multiagentrl.agents.batch import BatchAgent, Decisions
from multiagentrl.agents.choosing import anneal
from multiagentrl.agents.deep.encoding import History, StateEncoder
from multiagentrl.agents.deep.networks import Normaliser, Perceptron, PerMember
from multiagentrl.agents.deep.optimiser import Adam, diverged
from multiagentrl.agents.deep.passes import Passes
from multiagentrl.common import seeds
from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.terms import AgentId, Array, Box, Phase

MAX_WEIGHTS = 10**8  # in a built-in network
MAX_STORE_BYTES = 8 * 2**30  # of a rollout or a replay buffer
_MOST = {"width": 16_384, "depth": 64, "history": 256, "vocabulary": 65_536, "threads": 1024}


@dataclass
class NeuralLearner(BatchAgent):
    """Its networks are built at the first state, which gives their size."""

    discount: float = 0.99
    rate: float = 1e-3  # Adam's learning rate, which falls to zero over the learn phase if `rate_falls`
    rate_falls: bool = True
    max_norm: float = 0.5  # a longer gradient is shortened to this
    width: int = 64  # units in each hidden layer
    depth: int = 2  # hidden layers
    activation: Literal["tanh", "relu"] = "tanh"
    shared: bool = True  # one network for the whole team, which is told whose state it sees
    normalise: bool = True  # scale states by their running mean and variance
    history: int = 0  # how many earlier states and actions it sees
    vocabulary: int = 64  # room for the words in states, and for actions that were not declared
    device: str = "cpu"  # or cuda, cuda:1, ...
    threads: int = 1  # PyTorch's and NumPy's, for the whole process; 0 leaves them as they are

    _first_update_after: ClassVar[str]  # the option that counts the steps

    def __post_init__(self) -> None:
        self._require_shares("discount")
        self._require_positive("rate", "max_norm", "width", "vocabulary")
        for name, most in _MOST.items():
            require(
                0 <= getattr(self, name) <= most, f"{name} must be 0 to {most:,}, not {getattr(self, name)}"
            )

    def _require_shares(self, *names: str) -> None:
        for name in names:
            require(0 <= getattr(self, name) <= 1, f"{name} must be 0 to 1, not {getattr(self, name)}")

    def _require_positive(self, *names: str) -> None:
        for name in names:
            require(getattr(self, name) > 0, f"{name} must be above 0, not {getattr(self, name)}")

    def make_network(self, inputs: int, outputs: int) -> nn.Module:
        """Override this to use your own module, from (rows, inputs) to (rows, outputs)."""
        sizes = [inputs, *[self.width] * self.depth, outputs]
        count = int(np.dot(sizes[1:], sizes[:-1]))
        require(count <= MAX_WEIGHTS, f"a network of {count:,} weights is over the limit of {MAX_WEIGHTS:,}")
        return Perceptron(sizes, self.activation)

    @abstractmethod
    def _make_networks(self, inputs: int) -> dict[str, nn.Module]:
        """All that the learner trains or saves, by name."""

    def prepare(self) -> None:
        self._device = _find_device(self.device)
        if self.threads:
            torch.set_num_threads(self.threads)
            threadpool_limits(self.threads, "blas")
        spaces = self.constants.get("state_spaces", {})
        self._encoder = StateEncoder(spaces.get(self.team), self.vocabulary)
        self._take_places_in(self.agent_ids)
        self._seats = np.arange(self.seat_count).reshape(self.slot_count, -1)
        actions = self.actions
        self._action_size = actions.low.size if isinstance(actions, Box) else len(actions or ())
        self._action_size = self._action_size or self.vocabulary
        self._state_size = 0
        self._history: History | None = None
        self._figures: dict[str, float] = {}

    def _take_places_in(self, team: Sequence[AgentId]) -> None:
        """`team` is who the networks are for. It may have agents that others play in this run."""
        self._whole_team = list(team)
        self._places = np.array([self._whole_team.index(agent_id) for agent_id in self.agent_ids])
        self._member_flags = np.eye(len(team), dtype=np.float32)[self._places]

    def _build(self, state_size: int) -> None:
        require(state_size, "this agent needs states that hold at least one number")
        self._state_size = inputs = state_size
        if self.history:
            self._history = History(self.seat_count, state_size, self._action_size, self.history)
            inputs = self._history.size
        if len(self._whole_team) > 1:
            inputs += len(self._whole_team)
        # A user's module can only draw from the global generator, so it is seeded and then put back.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seeds.key(self.seed, self.team, "weights"))
            self._networks = nn.ModuleDict(self._make_networks(inputs)).to(self._device).eval()
        self._optimiser = Adam(self._networks, self.max_norm)

    def _make_normaliser(self, size: int) -> Normaliser:
        self._normaliser = Normaliser(size, 10.0 if self.normalise else torch.inf)
        return self._normaliser

    def _for_team(self, make: Callable[[], nn.Module], inputs: int, outputs: int) -> nn.Module:
        """One network for all, or one for each agent."""
        networks = [make() for _ in range(1 if self.shared else len(self._whole_team))]
        [shape] = {tuple(network.eval()(torch.zeros(2, inputs)).shape) for network in networks}
        require(
            shape == (2, outputs), f"for 2 rows a network must give the shape (2, {outputs}), not {shape}"
        )
        return networks[0] if len(networks) == 1 else PerMember(networks, outputs)

    def start_games(self, slots: Array) -> None:
        if self._history:
            self._history.forget(self._seats[slots])

    def perceive(self, decisions: Decisions) -> Array:
        """The state's numbers, then its history if any, then in a team a flag for each agent."""
        rows = self._encoder(decisions.states, self.phase is Phase.LEARN)
        if not self._state_size:
            self._build(rows.shape[1])
        elif rows.shape[1] != self._state_size:
            raise UsageError(
                f"its network takes states of {self._state_size} numbers, but this one has {rows.shape[1]}"
            )
        if self._history:
            rows = self._history.add_states(decisions.seats, rows)
        is_alone = len(self._whole_team) == 1
        return rows if is_alone else np.hstack([rows, self._member_flags[decisions.members]])

    def _remember_actions(self, seats: Array, actions: Array) -> None:
        if self._history:
            rows = actions if actions.ndim > 1 else actions[:, None] == np.arange(self._action_size)
            self._history.add_actions(seats, rows)

    def _all_flags(self, legal: Array) -> Array:
        """With a column for each output, since actions that were not declared appear one by one."""
        spare = self._action_size - legal.shape[1]
        if spare < 0:
            raise UsageError(
                f"the team has more than vocabulary={self.vocabulary} different actions: "
                "raise it, or declare the actions"
            )
        return np.hstack([legal, np.zeros((len(legal), spare), bool)]) if spare else legal

    def _tensor(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor if self._device is None else tensor.to(self._device)

    @np.errstate(all="ignore")  # it is reported as divergence
    def _outputs(self, passes: Passes, states: Array) -> Array:
        outputs = passes.outputs(states)
        if np.count_nonzero(np.isfinite(outputs)) < outputs.size:
            diverged("its network's outputs")
        return outputs

    def _descend(self) -> None:
        self._optimiser.descend(anneal(self.rate, 0.0, self.progress) if self.rate_falls else self.rate)

    def finish_games(self, slots: Array) -> Mapping[str, Any] | None:
        """The figures of the latest update."""
        return self._figures if self.phase is Phase.LEARN else None

    def learning_notice(self) -> str:
        option = f"{self._first_update_after}={getattr(self, self._first_update_after)}"
        reason = f"learned nothing, since it took fewer steps than {option}: lower that, or learn for longer."
        return "" if self._figures else reason

    def get_policy(self) -> dict[str, Any] | None:
        if not self._state_size:
            return None
        weights = {name: tensor.cpu().clone() for name, tensor in self._networks.state_dict().items()}
        return {
            "state_size": self._state_size,
            "agent_ids": self._whole_team,
            "words": list(self._encoder.words),
            "safetensors": save(weights),
        }

    def set_policy(self, policy: dict[str, Any]) -> None:
        self._encoder.words = {word: place for place, word in enumerate(policy["words"])}
        if set(self.agent_ids) <= set(policy["agent_ids"]):
            self._take_places_in(policy["agent_ids"])
        self._build(policy["state_size"])
        try:
            self._networks.load_state_dict(load(policy["safetensors"]))
        except RuntimeError as error:
            reason = str(error).splitlines()[1].strip()
            raise UsageError(
                f"the saved policy has other networks than these options give: {reason}"
            ) from None

    def get_checkpoint(self) -> dict[str, Any] | None:
        if (policy := self.get_policy()) is None:
            return None
        common = {"policy": policy, "optimiser": self._optimiser.get_checkpoint(), "figures": self._figures}
        return common | self._get_experience()

    def set_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.set_policy(checkpoint["policy"])
        self._optimiser.set_checkpoint(checkpoint["optimiser"])
        self._figures = checkpoint["figures"]
        self._set_experience(checkpoint)

    @abstractmethod
    def _get_experience(self) -> dict[str, Any]:
        """The learner's own part of a checkpoint."""

    @abstractmethod
    def _set_experience(self, checkpoint: dict[str, Any]) -> None: ...


def require_room(option: str, rows: int, row_size: int) -> None:
    """Each of `rows` holds two states of `row_size` numbers."""
    needed = 8 * rows * row_size
    require(
        needed <= MAX_STORE_BYTES,
        f"{option}={rows} would take {needed / 2**30:,.0f} GiB with states of this size: lower it",
    )


def _find_device(name: str) -> torch.device | None:
    """None for the CPU, where arrays need no moving."""
    found = re.fullmatch(r"cpu|cuda(?::(\d{1,2}))?", name.lower())
    if found is None:
        raise UsageError(f"device must be cpu, cuda or cuda:NUMBER, not {name!r:.60}")
    if found[0] == "cpu":
        return None
    number, count = int(found[1] or 0), torch.cuda.device_count()
    require(
        number < count,
        f"there is no device {name}: PyTorch {torch.__version__} finds {count} CUDA devices; use device=cpu",
    )
    return torch.device("cuda", number)
