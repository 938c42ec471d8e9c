"""The half of a neural agent that plays: it builds a policy from its options, and saves and loads it."""

import functools
import inspect
import re
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import Field, dataclass
from typing import Any, ClassVar, Literal

import msgspec
import numpy as np
import torch
from safetensors.torch import load, save
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from multiagentrl.agents.batch import BatchAgent, Decisions
from multiagentrl.agents.deep import networks
from multiagentrl.agents.deep.heads import ActionHead
from multiagentrl.agents.deep.inputs import InputEncoder
from multiagentrl.agents.deep.policy import NeuralPolicy
from multiagentrl.agents.deep.scaling import InputNormaliser, Inputs
from multiagentrl.agents.deep.states import Part, StateEncoder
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
    activation: Literal["tanh", "relu"] = "relu"
    filters: int = 0  # of a convolution over each board in a state
    pictures: bool = True  # read a picture by convolutions, rather than as so many numbers
    shared: bool = True  # one network for the whole team, which is told whose state it sees
    normalise: bool = True  # scale states by their running mean and variance
    history: int = 0  # how many earlier states and actions it sees
    recurrent: bool = False  # whether it has a learned memory within a game
    vocabulary: int = 64  # room for the words in states, and for actions that were not declared
    deterministic: bool = False  # when not learning, take the likeliest action rather than sample
    device: str = "cpu"  # or cuda, cuda:1, ...
    threads: int = 1  # PyTorch's and NumPy's, for the whole process; 0 leaves them as they are

    _network_name: ClassVar[str]  # of the policy's network, among the saved weights
    _learning_copies: ClassVar[tuple[str, ...]] = ()  # attributes with modules that are not its own to save

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _declare_options(cls)
        if prepare := vars(cls).get("prepare"):

            @functools.wraps(prepare)
            def seeded_prepare(self: NeuralAgent) -> None:
                with self._seeded(f"{cls.__name__}.prepare"):
                    prepare(self)

            cls.prepare = seeded_prepare  # type: ignore[method-assign]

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
        network, encoder = networks.MLP(sizes, self.activation), self._encoder
        is_read_as_is = self.filters and type(self).make_encoder is NeuralAgent.make_encoder
        boards = networks.find_boards(encoder.states.parts, inputs - encoder.size) if is_read_as_is else []
        return networks.WithBoards(network, boards, self.filters, outputs) if boards else network

    def make_encoder(self, shapes: dict[str, tuple[int, ...]]) -> nn.Module | None:
        """Override this to read a state's parts with your own module, from a dict of them to (rows, any)."""
        return None

    @property
    def is_plain(self) -> bool:
        """Whether it acts by its policy alone, with no `perceive` or `act` of a user's."""
        return all(own.__module__.startswith("multiagentrl.") for own in (self.perceive, self.act))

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
        self._head = self._make_head()
        self._seats = np.arange(self.seat_count).reshape(self.slot_count, -1)
        self._has_policy = False
        self._unused_weights: dict[str, Tensor] = {}  # loaded ones, until their module has been made

    def _build_policy(self, states: StateEncoder, learned_for: Sequence[AgentId], has_flags: bool) -> None:
        """The network may have been learned for other agents than those that it plays in this run."""
        require(states.size or states.whole_parts, "this agent needs states that hold at least one number")
        head, memory_size = self._head, networks.MEMORY_SIZE * self.recurrent
        encoder = InputEncoder(
            states, learned_for, has_flags, self.seat_count, head.size, self.history, memory_size
        )
        self._encoder = encoder
        if self.is_plain:
            self.tells_teammates_apart, self.has_memory = has_flags, encoder.history is not None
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
        self.policy, self._has_policy = NeuralPolicy(encoder, normaliser, network, head), True

    @contextmanager
    def _seeded(self, purpose: str) -> Iterator[None]:
        """A user's module can only draw from the global generator, so it is seeded and then put back."""
        group = [id(mate) for mate in self.team_agents].index(id(self))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seeds.key(self.seed, self.team, purpose) ^ group)
            yield

    def _make_normaliser(self, size: int, parts: Sequence[Part] = ()) -> InputNormaliser:
        return InputNormaliser(size, parts, 10.0 if self.normalise else torch.inf, len(self.agent_ids))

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
            networks.PartsEncoder(states.whole_parts, ages)
            if own is None
            else networks.OwnEncoder(own, states.parts, extra)
        )
        wholes = tuple(torch.zeros(2, *map(abs, _tensor_shape(part, ages))) for part in states.whole_parts)
        size = encoder.eval()(Inputs(torch.zeros(2, size), wholes)).shape[1]
        memory = networks.Memory(size) if recurrent else None
        return networks.Network(
            encoder, memory, self._for_team(make_body, size + networks.MEMORY_UNITS * recurrent, outputs)
        )

    def _for_team(self, make: Callable[[int], nn.Module], inputs: int, outputs: int) -> nn.Module:
        """One network for all, or one for each agent."""
        members = [make(inputs) for _ in range(1 if self.shared else self._encoder.flag_count or 1)]
        [shape] = {tuple(network.eval()(torch.zeros(2, inputs)).shape) for network in members}
        require(
            shape == (2, outputs), f"for 2 rows a network must give the shape (2, {outputs}), not {shape}"
        )
        return members[0] if len(members) == 1 else networks.PerAgent(members, outputs)

    def start_games(self, slots: Array) -> None:
        if self._has_policy:
            self._encoder.reset(self._seats[slots])
            self._encoder.states.takes_new_words &= self.phase is Phase.LEARN

    def start_lives(self, seats: Array) -> None:
        if self._has_policy and self.group_info.has_births:
            self._encoder.reset(seats)

    def perceive(self, decisions: Decisions) -> Array:
        rows = self._encode(decisions.states)
        return self._encoder.complete(rows, decisions.seats, self._members[decisions.members])

    def _encode(self, states: Array) -> Array:
        """Only the states' own rows. No seat's memory changes."""
        if not self._has_policy:
            encoder = StateEncoder(self._state_space, self.vocabulary)
            encoder.takes_new_words = self.phase is Phase.LEARN
            encoder.fit(states, self.pictures)
            count = len(self.agent_ids)
            are_anonymous = self.shared and (count > LARGE_TEAM or self.group_info.has_births)
            self._build_policy(encoder, self.agent_ids, has_flags=count > 1 and not are_anonymous)
        return self._encoder.states(states)

    def action_probabilities(self, decisions: Decisions) -> Array:
        return self.policy.probabilities(decisions.states, decisions.legal)

    def settled(self) -> Mapping[str, str | float]:
        return {"state": str(self._encoder.states)} if self._has_policy else {}

    def _adopt_modules(self) -> None:
        """Whatever modules and parameters a subclass holds join those that are saved and trained."""
        known = {id(module) for module in self._saved_modules.children()}
        for name, value in vars(self).items():
            if name in ("_saved_modules", *self._learning_copies) or id(value) in known:
                continue
            if (module := _as_module(value)) is not None:
                self._saved_modules[f"own_{name}"] = module.to(self._device).eval()
                self._load_weights(f"own_{name}")

    def _load_weights(self, name: str) -> None:
        if weights := self._take_weights(name):
            try:
                self._saved_modules[name].load_state_dict(weights)
            except RuntimeError as error:
                reason = str(error).splitlines()[1].strip()
                raise UsageError(
                    f"the saved policy has other networks than these options give: {reason}"
                ) from None

    def _take_weights(self, module_name: str) -> dict[str, Tensor]:
        names = [name for name in self._unused_weights if name.startswith(f"{module_name}.")]
        return {name.partition(".")[2]: self._unused_weights.pop(name) for name in names}

    def get_policy(self) -> dict[str, Any] | None:
        if not self._has_policy:
            return None
        self._adopt_modules()
        encoder, weights = self._encoder, self._saved_modules.state_dict() | self._unused_weights
        tensors = {name: own.cpu().contiguous().clone() for name, own in weights.items() if not is_lazy(own)}
        return encoder.states.save() | {
            "agent_ids": encoder.agent_ids,
            "has_flags": bool(encoder.flag_count),
            "safetensors": save(tensors),
        }

    def set_policy(self, policy: dict[str, Any]) -> None:
        self._build_policy(
            StateEncoder.load(policy, self._state_space), policy["agent_ids"], policy["has_flags"]
        )
        self._unused_weights = load(policy["safetensors"])
        for name in self._saved_modules:
            self._load_weights(name)
        self._adopt_modules()


def _declare_options(cls: type[NeuralAgent]) -> None:
    """Make options of a subclass's annotated attributes, and new defaults of the options that it sets."""
    own = vars(cls)
    if "__init__" in own or any(isinstance(value, Field) for value in own.values()):
        return  # its author has made the constructor, or is using @dataclass
    inherited = {name: field.type for name, field in cls.__dataclass_fields__.items() if name in own}
    declared = inherited | inspect.get_annotations(cls)
    cls.__annotations__ = {
        name: kind
        for name, kind in declared.items()
        if name in own and isinstance(own[name], Hashable) and not name.startswith("_")
    }
    dataclass(eq=False)(cls)


def _as_module(value: Any) -> nn.Module | None:
    """A module or a parameter, or a list or dict of either, as one module."""
    if isinstance(value, nn.Module):
        return value
    items = (
        list(value.values()) if type(value) is dict else value if type(value) in (list, tuple) else [value]
    )
    if items and all(isinstance(item, nn.Parameter) for item in items):
        return nn.ParameterList(items)
    return nn.ModuleList(items) if items and all(isinstance(item, nn.Module) for item in items) else None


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
