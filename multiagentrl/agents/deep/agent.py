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
from multiagentrl.agents.deep.boards import WithBoards, find_boards
from multiagentrl.agents.deep.encoding import StateEncoder
from multiagentrl.agents.deep.heads import ActionHead
from multiagentrl.agents.deep.inputs import History, InputEncoder
from multiagentrl.agents.deep.mlp import MLP
from multiagentrl.agents.deep.networks import (
    MEMORY_SIZE,
    MEMORY_UNITS,
    Memory,
    Network,
    OwnEncoder,
    PartsEncoder,
    PerAgent,
)
from multiagentrl.agents.deep.policy import NeuralPolicy
from multiagentrl.agents.deep.state_parts import Part
from multiagentrl.agents.deep.tensors import InputNormaliser, Inputs
from multiagentrl.common import seeds
from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.terms import AgentId, Array, Phase

MAX_WEIGHTS = 10**8  # in a built-in network
LARGE_TEAM = 32  # above this, nothing gives each agent a column for each other agent
_MOST = {"width": 16_384, "depth": 64, "filters": 1024, "history": 256, "vocabulary": 65_536, "threads": 1024}


@dataclass
class NeuralAgent(BatchAgent):
    """Its policy is loaded, or else built at the first state, which gives the network's size."""

    width: int = 64  # units in each hidden layer
    depth: int = 2  # hidden layers
    activation: Literal["tanh", "relu"] = "tanh"
    filters: int = 0  # of a convolution over each board in a state
    shared: bool = True  # one network for the whole team, which is told whose state it sees
    normalise: bool = True  # scale states by their running mean and variance
    history: int = 0  # how many earlier states and actions it sees
    recurrent: bool = False  # whether it has a learned memory within a game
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
            require(
                value is None or least <= value <= most, f"{name} must be {least} to {most:,}, not {value}"
            )

    def _require_positive(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            require(value is None or value > 0, f"{name} must be above 0, not {value}")

    def make_network(self, inputs: int, outputs: int) -> nn.Module:
        """Override this to use your own module, from (rows, inputs) to (rows, outputs)."""
        sizes = [inputs, *[self.width] * self.depth, outputs]
        count = int(np.dot(sizes[1:], sizes[:-1]))
        require(count <= MAX_WEIGHTS, f"a network of {count:,} weights is over the limit of {MAX_WEIGHTS:,}")
        network, encoder = MLP(sizes, self.activation), self._encoder
        is_read_as_is = self.filters and not self._has_own_encoder
        boards = find_boards(encoder.states.parts, inputs - encoder.size) if is_read_as_is else []
        return WithBoards(network, boards, self.filters, outputs) if boards else network

    def make_encoder(self, shapes: dict[str, tuple[int, ...]]) -> nn.Module | None:
        """Override this to read a state's parts with your own module, from a dict of them to (rows, any)."""
        return None

    @property
    def _has_own_encoder(self) -> bool:
        return type(self).make_encoder is not NeuralAgent.make_encoder

    @abstractmethod
    def _make_head(self) -> ActionHead: ...

    def _make_policy_network(self, inputs: int) -> nn.Module:
        return self.make_network(inputs, self._head.size)

    def prepare(self) -> None:
        self._device = _find_device(self.device)
        if self.threads:
            torch.set_num_threads(self.threads)
            threadpool_limits(self.threads, "blas")
        self._state_space = msgspec.to_builtins(self.state_space)
        self._group_number = [id(mate) for mate in self.team_agents].index(id(self))
        self._head = self._make_head()
        self._seats = np.arange(self.seat_count).reshape(self.slot_count, -1)
        self._has_policy = False

    def _build_policy(self, states: StateEncoder, learned_for: Sequence[AgentId], has_flags: bool) -> None:
        """The network may have been learned for other agents than those that it plays in this run."""
        require(states.size or states.whole_parts, "this agent needs states that hold at least one number")
        head, seats = self._head, self.seat_count
        history = History(seats, states, head.size, self.history) if self.history or self.recurrent else None
        memory = np.zeros((seats, MEMORY_SIZE * self.recurrent), np.float32)
        encoder = self._encoder = InputEncoder(states, learned_for, has_flags, history, memory)
        self._members = encoder.members_of(self.agent_ids)
        # A critic or mixer keeps places for the agents that others play, so that its weights still fit.
        is_subset = set(self.agent_ids) <= set(learned_for)
        self._team_size = len(learned_for if is_subset else self.agent_ids)
        self._team_index = self._members if is_subset else np.arange(self._team_size)  # by member
        with self._seeded("weights"):
            network = self._assemble(self._make_policy_network, head.output_size, recurrent=self.recurrent)
        normaliser = self._make_normaliser(encoder.size, states.whole_parts)
        self._saved_modules = nn.ModuleDict({self._network_name: network, "states": normaliser})
        self._saved_modules.to(self._device).eval()
        self._unused_weights: dict[str, Tensor] = {}  # a loaded critic's or mixer's, until it learns
        self.policy, self._has_policy = NeuralPolicy(encoder, normaliser, network, head), True

    @contextmanager
    def _seeded(self, purpose: str) -> Iterator[None]:
        """A user's module can only draw from the global generator, so it is seeded and then put back."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seeds.key(self.seed, self.team, purpose) ^ self._group_number)
            yield

    def _make_normaliser(self, size: int, parts: Sequence[Part] = ()) -> InputNormaliser:
        return InputNormaliser(size, parts, 10.0 if self.normalise else torch.inf)

    def _assemble(
        self, make_body: Callable[[int], nn.Module], outputs: int, extra: int = 0, recurrent: bool = False
    ) -> nn.Module:
        """A whole network, which takes `extra` numbers before the policy's inputs."""
        states, ages, size = self._encoder.states, self._encoder.ages, extra + self._encoder.size
        shapes = {part.name: _tensor_shape(part, ages) for part in states.parts}
        own = self.make_encoder(shapes)
        if own is None and not (states.whole_parts or recurrent):
            return self._for_team(make_body, size, outputs)
        encoder = (
            PartsEncoder(states.whole_parts, ages) if own is None else OwnEncoder(own, states.parts, extra)
        )
        wholes = tuple(torch.zeros(2, *map(abs, _tensor_shape(part, ages))) for part in states.whole_parts)
        size = encoder.eval()(Inputs(torch.zeros(2, size), wholes)).shape[1]
        memory = Memory(size) if recurrent else None
        return Network(encoder, memory, self._for_team(make_body, size + MEMORY_UNITS * recurrent, outputs))

    def _for_team(self, make: Callable[[int], nn.Module], inputs: int, outputs: int) -> nn.Module:
        """One network for all, or one for each agent."""
        networks = [make(inputs) for _ in range(1 if self.shared else self._encoder.flag_count or 1)]
        [shape] = {tuple(network.eval()(torch.zeros(2, inputs)).shape) for network in networks}
        require(
            shape == (2, outputs), f"for 2 rows a network must give the shape (2, {outputs}), not {shape}"
        )
        return networks[0] if len(networks) == 1 else PerAgent(networks, outputs)

    def start_games(self, slots: Array) -> None:
        if self._has_policy:
            self.policy.reset(self._seats[slots])
            self._encoder.states.takes_new_words &= self.phase is Phase.LEARN

    def start_lives(self, seats: Array) -> None:
        if self._has_policy and self.group_info.has_births:
            self.policy.reset(seats)

    def perceive(self, decisions: Decisions) -> Array:
        rows = self._encode(decisions.states)
        return self._encoder.complete(rows, decisions.seats, self._members[decisions.members])

    def _encode(self, states: Array) -> Array:
        """Only the states' own rows. No seat's memory changes."""
        if not self._has_policy:
            encoder = StateEncoder(self._state_space, self.vocabulary)
            encoder.takes_new_words = self.phase is Phase.LEARN
            # A user's network of flat rows reads any picture in them itself.
            is_built_in = type(self).make_network is NeuralAgent.make_network
            encoder.fit(states, finds_pictures=is_built_in or self._has_own_encoder)
            count = len(self.agent_ids)
            are_anonymous = self.shared and (count > LARGE_TEAM or self.group_info.has_births)
            self._build_policy(encoder, self.agent_ids, has_flags=count > 1 and not are_anonymous)
        return self._encoder.states(states)

    def action_probabilities(self, decisions: Decisions) -> Array:
        return self.policy.probabilities(decisions.states, decisions.legal)

    def get_policy(self) -> dict[str, Any] | None:
        if not self._has_policy:
            return None
        encoder, weights = self._encoder, self._saved_modules.state_dict() | self._unused_weights
        return encoder.states.save() | {
            "agent_ids": encoder.agent_ids,
            "has_flags": bool(encoder.flag_count),
            "safetensors": save({name: tensor.cpu().clone() for name, tensor in weights.items()}),
        }

    def set_policy(self, policy: dict[str, Any]) -> None:
        states, team = StateEncoder.load(policy, self._state_space, self.vocabulary), policy["agent_ids"]
        self._build_policy(states, team, policy.get("has_flags", len(team) > 1))
        self._unused_weights = self._upgrade_weights(load(policy["safetensors"]))
        try:
            self._saved_modules.load_state_dict(self._take_weights(self._saved_modules))
        except RuntimeError as error:
            reason = str(error).splitlines()[1].strip()
            raise UsageError(
                f"the saved policy has other networks than these options give: {reason}"
            ) from None

    def _upgrade_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Saved weights of any version, under today's names."""
        return weights

    def _take_weights(self, modules: nn.ModuleDict) -> dict[str, Tensor]:
        names = [name for name in self._unused_weights if name.partition(".")[0] in modules]
        return {name: self._unused_weights.pop(name) for name in names}


def _tensor_shape(part: Part, ages: int) -> tuple[int, ...]:
    """Of one row, as a network gets it. -1 stands for a list's length."""
    first, *rest = part.shape
    return {"numbers": part.shape, "picture": (ages * first, *rest), "list": (-1, first + 1)}[part.kind]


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
