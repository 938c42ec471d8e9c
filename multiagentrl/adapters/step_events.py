"""Reads all that a `Step` can say besides who is due: who joins or finishes, rewards off turn, and infos."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from multiagentrl.adapters.roster import Group, Place, Roster
from multiagentrl.adapters.row_messages import rewards_message, states_message
from multiagentrl.adapters.tick import Tick
from multiagentrl.common.errors import SimulatorError, unknown
from multiagentrl.common.terms import OUTCOMES, AgentId, Outcome
from multiagentrl.messages.requests import FinishAgentsMessage, InfosMessage, RewardMessage, StartGameMessage
from multiagentrl.messages.spaces import write_actions
from multiagentrl.simulators.base import Simulator, Step

NONE: Mapping[AgentId, Any] = {}
Rows = dict[Group, list[tuple[Any, ...]]]  # each row starts with its game and member


@dataclass(slots=True)
class GameInFlight:
    simulator: Simulator
    slot: int
    number: int
    playing: dict[AgentId, Place]
    actions: dict[AgentId, Any] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)
    is_over: bool = False


class StepEvents:
    """Gathers one tick."""

    def __init__(self, roster: Roster, needs_global_state: bool) -> None:
        self._roster, self._needs_global_state = roster, needs_global_state
        self.tick = Tick(started=[], ended=[], truncated=[], outcomes=[])
        self.rewards: Rows = defaultdict(list)
        self._final_states: Rows = defaultdict(list)
        self._left: Rows = defaultdict(list)
        self._times: dict[int, float] = {}  # by game, like the next
        self._global_states: dict[int, Any] = {}

    def read(self, game: GameInFlight, step: Step) -> Mapping[AgentId, Any]:
        """Returns the states of those who play on."""
        states, rewards, playing = step.states, step.rewards or NONE, game.playing
        terminated, truncated = step.named("terminated"), step.named("truncated")
        named = {*(terminated or ()), *(truncated or ())}
        self._check_ids(game, step, named)
        self._read_infos(game, step)
        for agent_id, action in (step.executed or NONE).items():
            self.tick.executed.append(RewardMessage(agent_id, None, action, 0.0, game.number))
        game.is_over = terminated is None or truncated is None
        if isinstance(step.terminated, Mapping) or isinstance(step.truncated, Mapping):  # as in PettingZoo
            game.is_over |= named >= {*playing, *states}

        # An agent that finishes as it appears takes part only if it is paid.
        newcomers = [agent_id for agent_id in states if agent_id not in playing]
        brief = [own for own in newcomers if (game.is_over or own in named) and rewards.get(own)]
        self.join(game, brief, self.tick.joined)
        leaving: dict[AgentId, bool] = {}  # whether each is truncated. Where both flags apply, it is not
        for agent_id in playing if game.is_over or named else ():
            if agent_id in named:
                leaving[agent_id] = agent_id not in (terminated or ())
            elif game.is_over:
                leaving[agent_id] = terminated is not None
        self._pay_off_turn(game, step, leaving)
        self._finish(game, step, leaving)
        if game.is_over:
            return NONE
        self.join(game, [agent_id for agent_id in newcomers if agent_id not in named], self.tick.born)
        return {agent_id: state for agent_id, state in states.items() if agent_id in playing}

    def _pay_off_turn(self, game: GameInFlight, step: Step, leaving: Mapping[AgentId, bool]) -> None:
        """The other rewards go with their agents' states or endings."""
        for agent_id, reward in (step.rewards or NONE).items():
            if agent_id in step.states or agent_id in leaving:
                continue
            if agent_id in game.playing:
                if type(reward) not in (int, float) or reward:
                    group, member = game.playing[agent_id]
                    self.rewards[group].append((game.number, member, reward))
            elif reward != 0:
                raise SimulatorError(
                    f"agent {agent_id!r} is paid {reward} in game {game.number}, which it is not in"
                )

    def _check_ids(self, game: GameInFlight, step: Step, named: Iterable[AgentId]) -> None:
        if self._roster.vacancies:
            return
        fields = {name: getattr(step, name) for name in ("states", "rewards", "legal_actions", "outcomes")}
        for name, agent_ids in (fields | {"terminated or truncated": named}).items():
            for agent_id in agent_ids or ():
                if agent_id not in self._roster.places:
                    problem = unknown("agent", agent_id, self._roster.places)
                    raise SimulatorError(f"Step.{name}: {problem} See `teams`, or `max_agents` for births.")

    def _read_infos(self, game: GameInFlight, step: Step) -> None:
        if step.time is not None:
            self._times[game.number] = _number("Step.time", step.time)
        if step.global_state is not None and self._needs_global_state:
            self._global_states[game.number] = step.global_state
        if not isinstance(step.figures or NONE, Mapping):
            raise SimulatorError(f"Step.figures must map names to numbers, not {step.figures!r:.100}")
        for name, value in (step.figures or NONE).items():
            game.figures[str(name)] = _number(f"the figure {name!r:.100}", value)

    def join(
        self, game: GameInFlight, agent_ids: Iterable[AgentId], messages: list[StartGameMessage]
    ) -> None:
        for agent_id in agent_ids:
            if place := self._roster.places.get(agent_id):
                messages.append(StartGameMessage(agent_id, game.number))
            else:
                place = self._vacancy(game, agent_id)
                messages.append(StartGameMessage(agent_id, game.number, place[0].team, place[1]))
            game.playing[agent_id] = place

    def _vacancy(self, game: GameInFlight, agent_id: AgentId) -> Place:
        team, most = game.simulator.team_of(agent_id), game.simulator.max_agents or 0
        if team not in self._roster.vacancies:
            raise SimulatorError(
                f"agent {agent_id!r} is born into team {team!r}, which no birth at the start had shown: "
                "list every team that has births in `birth_teams`"
            )
        if len(game.playing) >= most:
            raise SimulatorError(
                f"with agent {agent_id!r}, game {game.number} has more than max_agents={most} agents"
            )
        taken = set(game.playing.values())
        return next(place for place in self._roster.vacancies[team] if place not in taken)

    def _finish(self, game: GameInFlight, step: Step, leaving: dict[AgentId, bool]) -> None:
        """`leaving` says of each agent whether it was truncated. At a game's end, most share one ending."""
        legal, shared = step.legal_actions or NONE, None
        for agent_id, is_cut in leaving.items():
            group, member = game.playing.pop(agent_id)
            # A last reward of zero tells the controller that this simulator does pay.
            self.rewards[group].append((game.number, member, (step.rewards or NONE).get(agent_id, 0.0)))
            if agent_id in step.states:
                row = (game.number, member, step.states[agent_id], write_actions(legal.get(agent_id)))
                self._final_states[group].append(row)
            if (outcome := (step.outcomes or NONE).get(agent_id, Outcome.ENDED)) not in OUTCOMES:
                raise SimulatorError(f"Step.outcomes: {unknown('outcome', outcome, OUTCOMES)}")
            shared = shared or (is_cut, OUTCOMES.index(outcome))
            if (is_cut, OUTCOMES.index(outcome)) != shared or not game.is_over:
                self._left[group].append((game.number, member, is_cut, OUTCOMES.index(outcome)))
        if game.is_over:
            self.add_figures(game)
            self.tick.ended.append(game.slot)
            self.tick.truncated.append(bool(shared and shared[0]))
            self.tick.outcomes.append(shared[1] if shared else 0)

    def add_figures(self, game: GameInFlight) -> None:
        if game.figures:
            self.tick.infos.append(
                InfosMessage([game.number], figures={n: [v] for n, v in game.figures.items()})
            )

    def packed(self) -> Tick:
        tick = self.tick
        if self._times:
            tick.infos.append(InfosMessage(list(self._times), list(self._times.values())))
        if self._global_states:
            tick.infos.append(
                InfosMessage(list(self._global_states), global_states=list(self._global_states.values()))
            )
        tick.rewards = [rewards_message(group, *columns) for group, columns in _columns(self.rewards)]
        tick.final_states = [
            states_message(group, False, *columns) for group, columns in _columns(self._final_states)
        ]
        tick.left = [
            FinishAgentsMessage(group.team, *map(list, columns)) for group, columns in _columns(self._left)
        ]
        return tick


def _columns(rows: Rows) -> Iterable[tuple[Group, Any]]:
    return ((group, zip(*own, strict=True)) for group, own in rows.items())


def _number(label: str, value: Any) -> float:
    try:
        return float(value + 0)  # text has no sum with a number
    except (TypeError, ValueError):
        raise SimulatorError(f"{label} must be a number, not {value!r:.100}") from None
