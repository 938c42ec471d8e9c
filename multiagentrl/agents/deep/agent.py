"""The half of a neural agent that plays: it builds a policy from its options, and saves and loads it."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import msgspec
import numpy as np
import torch
from safetensors.torch import load, save
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from multiagentrl.agents.batch import BatchAgent, Decisions
from multiagentrl.agents.deep.encoding import History, InputEncoder, StateEncoder
from multiagentrl.agents.deep.heads import ActionHead
from multiagentrl.agents.deep.mlp import MLP
from multiagentrl.agents.deep.networks import Normaliser, PerAgent
from multiagentrl.agents.deep.policy import NeuralPolicy
from multiagentrl.common import seeds
from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.spaces import UnknownSpace
from multiagentrl.common.terms import AgentId, Array, Phase

MAX_WEIGHTS = 10**8  # in a built-in network
_MOST = {"width": 16_384, "depth": 64, "history": 256, "vocabulary": 65_536, "threads": 1024}


@dataclass
class NeuralAgent(BatchAgent):
    """Its policy is loaded, or else built at the first state, which gives the network's size."""

    width: int = 64  # units in each hidden layer
    depth: int = 2  # hidden layers
    activation: Literal["tanh", "relu"] = "tanh"
    shared: bool = True  # one network for the whole team, which is told whose state it sees
    normalise: bool = True  # scale states by their running mean and variance
    history: int = 0  # how many earlier states and actions it sees
    vocabulary: int = 64  # room for the words in states, and for actions that were not declared
    deterministic: bool = False  # when not learning, take the likeliest action rather than sample
    device: str = "cpu"  # or cuda, cuda:1, ...
    threads: int = 1  # PyTorch's and NumPy's, for the whole process; 0 leaves them as they are

    _network_name: ClassVar[str]  # of the policy's network, among the saved weights

    def __post_init__(self) -> None:
        self._require_positive("width", "vocabulary")
        for name, most in _MOST.items():
            self._require_between(0, most, name)

    def _require_between(self, least: int, most: int, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            require(least <= value <= most, f"{name} must be {least} to {most:,}, not {value}")

    def _require_positive(self, *names: str) -> None:
        for name in names:
            require(getattr(self, name) > 0, f"{name} must be above 0, not {getattr(self, name)}")

    def make_network(self, inputs: int, outputs: int) -> nn.Module:
        """Override this to use your own module, from (rows, inputs) to (rows, outputs)."""
        sizes = [inputs, *[self.width] * self.depth, outputs]
        count = int(np.dot(sizes[1:], sizes[:-1]))
        require(count <= MAX_WEIGHTS, f"a network of {count:,} weights is over the limit of {MAX_WEIGHTS:,}")
        return MLP(sizes, self.activation)

    @abstractmethod
    def _make_head(self) -> ActionHead: ...

    def _make_policy_network(self, inputs: int) -> nn.Module:
        return self.make_network(inputs, self._head.size)

    def prepare(self) -> None:
        self._device = _find_device(self.device)
        if self.threads:
            torch.set_num_threads(self.threads)
            threadpool_limits(self.threads, "blas")
        is_unknown = isinstance(self.state_space, UnknownSpace)
        self._state_space = None if is_unknown else msgspec.to_builtins(self.state_space)
        self._head = self._make_head()
        self._seats = np.arange(self.seat_count).reshape(self.slot_count, -1)
        self._has_policy = False

    def _build_policy(self, states: StateEncoder, state_size: int, team: Sequence[AgentId]) -> None:
        """`team` is who the network is for. It may have agents that others play in this run."""
        require(state_size, "this agent needs states that hold at least one number")
        self._team_size = len(team)
        index_of = {agent_id: index for index, agent_id in enumerate(team)}
        self._team_index = np.array([index_of[agent_id] for agent_id in self.agent_ids])  # by member
        head = self._head
        history = History(self.seat_count, state_size, head.size, self.history) if self.history else None
        encoder = InputEncoder(states, state_size, team, history)
        with self._seeded("weights"):
            network = self._for_team(self._make_policy_network, encoder.size, head.output_size)
        normaliser = self._make_normaliser(encoder.size)
        self._saved_modules = nn.ModuleDict({self._network_name: network, "states": normaliser})
        self._saved_modules.to(self._device).eval()
        self._unused_weights: dict[str, Tensor] = {}  # a loaded critic's or mixer's, until it learns
        self.policy, self._has_policy = NeuralPolicy(encoder, normaliser, network, head), True

    @contextmanager
    def _seeded(self, purpose: str) -> Iterator[None]:
        """A user's module can only draw from the global generator, so it is seeded and then put back."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seeds.key(self.seed, self.team, purpose))
            yield

    def _make_normaliser(self, size: int) -> Normaliser:
        return Normaliser(size, 10.0 if self.normalise else torch.inf)

    def _for_team(self, make: Callable[[int], nn.Module], inputs: int, outputs: int) -> nn.Module:
        """One network for all, or one for each agent."""
        networks = [make(inputs) for _ in range(1 if self.shared else self._team_size)]
        [shape] = {tuple(network.eval()(torch.zeros(2, inputs)).shape) for network in networks}
        require(
            shape == (2, outputs), f"for 2 rows a network must give the shape (2, {outputs}), not {shape}"
        )
        return networks[0] if len(networks) == 1 else PerAgent(networks, outputs)

    def start_games(self, slots: Array) -> None:
        if self._has_policy:
            self.policy.reset(self._seats[slots])
            self.policy.encoder.states.takes_new_words &= self.phase is Phase.LEARN

    def perceive(self, decisions: Decisions) -> Array:
        if not self._has_policy:
            states = StateEncoder(self._state_space, self.vocabulary)
            states.takes_new_words = self.phase is Phase.LEARN
            self._build_policy(states, states(decisions.states).shape[1], self.agent_ids)
        return self.policy.observe(decisions.states, decisions.seats, self._team_index[decisions.members])

    def get_policy(self) -> dict[str, Any] | None:
        if not self._has_policy:
            return None
        encoder, weights = self.policy.encoder, self._saved_modules.state_dict() | self._unused_weights
        return {
            "state_size": encoder.state_size,
            "agent_ids": encoder.agent_ids,
            "words": list(encoder.states.words),
            "safetensors": save({name: tensor.cpu().clone() for name, tensor in weights.items()}),
        }

    def set_policy(self, policy: dict[str, Any]) -> None:
        states = StateEncoder(self._state_space, self.vocabulary)
        states.words = {word: index for index, word in enumerate(policy["words"])}
        team = policy["agent_ids"] if set(self.agent_ids) <= set(policy["agent_ids"]) else self.agent_ids
        self._build_policy(states, policy["state_size"], team)
        self._unused_weights = self._upgrade_weights(load(policy["safetensors"]))
        self._load_weights(self._saved_modules)

    def _upgrade_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Saved weights of any version, under today's names."""
        return weights

    def _load_weights(self, modules: nn.ModuleDict) -> None:
        names = [name for name in self._unused_weights if name.partition(".")[0] in modules]
        try:
            modules.load_state_dict({name: self._unused_weights.pop(name) for name in names})
        except RuntimeError as error:
            reason = str(error).splitlines()[1].strip()
            raise UsageError(
                f"the saved policy has other networks than these options give: {reason}"
            ) from None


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
