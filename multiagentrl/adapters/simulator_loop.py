"""Plays ordinary `Simulator`s, one instance for each game in flight."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

from multiagentrl.adapters.loop import Group, Loop, endless
from multiagentrl.adapters.outbox import ColumnOutbox, RowOutbox
from multiagentrl.common.errors import SimulatorError, unknown
from multiagentrl.common.terms import OUTCOMES, AgentId, Outcome
from multiagentrl.messages.requests import RewardMessage, StartGameMessage
from multiagentrl.simulators.base import Game, Simulator, Step

_ROWS_WORTH_COLUMNS = 6
_NONE: Mapping[AgentId, Any] = {}


class Pooling(Simulator):
    """A simulator that has a quicker way to play many games than one `Step` at a time."""

    @abstractmethod
    def new_pool(self, loop: Loop[Any]) -> Group: ...


class SimulatorLoop(Loop[Simulator]):
    def new_group(self, capacity: int) -> Group:
        if capacity * len(self.rules.teams) < _ROWS_WORTH_COLUMNS:
            return _Group(self, RowOutbox(self.client))
        if isinstance(self.rules, Pooling):
            return self.rules.new_pool(self)
        return _Group(self, ColumnOutbox(self.client, self.sides))


class _Group:
    def __init__(self, loop: SimulatorLoop, outbox: RowOutbox) -> None:
        self._loop, self._outbox = loop, outbox
        self._size = 0
        self._busy: list[_Table] = []
        self._free: list[_Table] = []

    @property
    def is_playing(self) -> bool:
        return bool(self._busy)

    def start(self, size: int) -> None:
        self._size = size
        self._refill()
        self._outbox.flush_due()

    def step(self, replies: list[Any]) -> None:
        chosen = self._outbox.read_actions(replies)
        ended = [table for table in self._busy if table.step(chosen.get(table.game, _NONE))]
        self._outbox.flush_endings()
        if ended:
            self._retire(ended)
            self._refill()
        self._outbox.flush_due()

    def _retire(self, ended: list["_Table"]) -> None:
        self._busy = [table for table in self._busy if not table.is_over]
        self._free += ended
        self._loop.watcher.on_games_finished(len(ended))

    def _refill(self) -> None:
        loop = self._loop
        while len(self._busy) < self._size:  # more than once only if games end before any action
            numbers, seeds = loop.next_games(self._size - len(self._busy))
            if not numbers:
                return
            tables = [self._free.pop() if self._free else _Table(loop, self._outbox) for _ in numbers]
            games = [Game(loop.phase, number, seed) for number, seed in zip(numbers, seeds, strict=True)]
            openings = [table.reset(game) for table, game in zip(tables, games, strict=True)]
            self._outbox.start(
                [game for game, step in zip(numbers, openings, strict=True) if not step.absent]
            )
            ended = [table for table, step in zip(tables, openings, strict=True) if table.open(step)]
            self._outbox.flush_endings()
            self._busy += tables
            if ended:
                self._retire(ended)


class _Table:
    """One simulator, and who is in its game."""

    def __init__(self, loop: SimulatorLoop, outbox: RowOutbox) -> None:
        self._loop, self._outbox, self._camera = loop, outbox, loop.camera
        self._simulator, self._everyone = loop.new_simulator(), loop.rules.teams
        self._playing: set[AgentId] = set()
        self.game, self.is_over, self._steps = -1, False, 0

    def reset(self, game: Game) -> Step:
        self.game, self.is_over, self._steps = game.number, False, 0
        try:
            step = self._simulator.reset(game)
        except Exception as error:
            error.add_note(f"in reset of {game.phase} game {game.number}")
            raise
        if type(step) is not Step:
            raise SimulatorError(f"reset must return a core.Step, not {step!r:.100}")
        return step

    def open(self, step: Step) -> bool:
        self._playing = set() if step.absent else set(self._everyone)
        if step.absent:
            self._join([agent_id for agent_id in self._everyone if agent_id not in step.absent])
            if not self._playing:
                raise SimulatorError(f"game {self.game} starts with every agent absent")
        return self._report(step)

    def step(self, actions: Mapping[AgentId, Any]) -> bool:
        """Whether the game is over."""
        try:
            step = self._simulator.step(actions)
        except Exception as error:
            error.add_note(f"in {self._loop.phase} game {self.game}, executing {actions!r:.200}")
            if not actions:
                error.add_note(
                    "Nobody was due to act. To end a game, report terminated=True or truncated=True."
                )
            raise
        if type(step) is not Step:
            raise SimulatorError(f"step must return a core.Step, not {step!r:.100}")
        return self._report(step)

    def _report(self, step: Step) -> bool:
        states, rewards, playing = step.states, step.rewards or _NONE, self._playing
        try:
            is_usual = playing >= states.keys() and playing >= rewards.keys()
            if step.legal_actions is not None:
                is_usual &= playing >= step.legal_actions.keys()
        except AttributeError:
            raise SimulatorError(
                f"a Step's states, rewards and legal_actions map agent ids to values; got {step!r:.200}"
            ) from None
        if step.executed:
            for agent_id, action in step.executed.items():
                self._loop.client.queue(RewardMessage(agent_id, action=action, reward=0.0, game=self.game))
        if step.terminated or step.truncated or not is_usual:
            states, rewards = self._change_players(step)
            if self.is_over:
                return True
        if self.game < self._camera.watched and states:
            self._camera.shoot(self.game, self._simulator.picture)
        self._outbox.show(self.game, states, rewards, step.legal_actions, True)
        self._steps += 1
        if self._steps > self._simulator.max_game_steps:
            raise endless(self.game, self._simulator)
        return False

    def _change_players(self, step: Step) -> tuple[Mapping[AgentId, Any], Mapping[AgentId, float]]:
        """Report who joins and who finishes, and return the states and rewards of those who play on."""
        states, rewards, outcomes = step.states, step.rewards or _NONE, step.outcomes or _NONE
        terminated, truncated = _named(step.terminated), _named(step.truncated)
        for field, agent_ids in zip(
            _FIELDS, (states, rewards, step.legal_actions, outcomes, terminated, truncated), strict=True
        ):
            for agent_id in agent_ids or ():
                if agent_id not in self._everyone:
                    raise SimulatorError(
                        f"Step.{field}: {unknown('agent', agent_id, self._everyone)} See `teams`."
                    )
        self.is_over = terminated is None or truncated is None
        named = {*(terminated or ()), *(truncated or ())}
        if isinstance(step.terminated, Mapping) or isinstance(step.truncated, Mapping):  # as in PettingZoo
            self.is_over |= named >= {*self._playing, *states}
        if not self.is_over:
            self._join(
                [agent_id for agent_id in states if agent_id not in self._playing and agent_id not in named]
            )
        playing = self._playing
        for agent_id, reward in rewards.items():
            if agent_id not in playing and reward != 0:
                raise SimulatorError(
                    f"agent {agent_id!r} is paid {reward} in game {self.game}, which it is not in"
                )

        endings = {}
        for agent_id in self._everyone if self.is_over or named else ():
            if agent_id in playing and (self.is_over or agent_id in named):
                # Where both flags apply, the rules ended it.
                is_cut = agent_id not in (terminated or ()) if agent_id in named else terminated is not None
                endings[agent_id] = (is_cut, _outcome(outcomes.get(agent_id, Outcome.ENDED)))
        self._finish(step, endings)
        playing.difference_update(endings)
        return (
            {agent_id: state for agent_id, state in states.items() if agent_id in playing},
            {agent_id: reward for agent_id, reward in rewards.items() if agent_id in playing},
        )

    def _finish(self, step: Step, endings: dict[AgentId, tuple[bool, Outcome]]) -> None:
        outbox, rewards = self._outbox, step.rewards or _NONE
        if self.is_over and self.game < self._camera.watched:
            self._camera.shoot(self.game, self._simulator.picture, final=True)
        finals = {agent_id: step.states[agent_id] for agent_id in endings if agent_id in step.states}
        # A reward of zero tells the controller that this simulator does pay.
        last_rewards = {agent_id: rewards.get(agent_id, 0.0) for agent_id in endings}
        outbox.show(self.game, finals, last_rewards, step.legal_actions, False)
        shared = next(iter(endings.values()), (False, Outcome.ENDED)) if self.is_over else None
        for agent_id, ending in endings.items():
            if ending != shared:
                outbox.finish(self.game, agent_id, *ending)
        if shared is not None:
            outbox.finish(self.game, None, *shared)

    def _join(self, agent_ids: list[AgentId]) -> None:
        for agent_id in agent_ids:
            self._loop.client.queue(StartGameMessage(agent_id, self.game))
        self._playing.update(agent_ids)


_FIELDS = ("states", "rewards", "legal_actions", "outcomes", "terminated", "truncated")


def _named(flag: Any) -> Collection[AgentId] | None:
    """The agents that a `terminated` or `truncated` names; None if it ends the whole game."""
    if isinstance(flag, Mapping):
        return {agent_id for agent_id, is_set in flag.items() if is_set}
    if isinstance(flag, Collection):
        return set(flag)
    return None if flag else ()


def _outcome(word: Any) -> Outcome:
    if word not in OUTCOMES:
        raise SimulatorError(f"Step.outcomes: {unknown('outcome', word, OUTCOMES)}")
    return Outcome(word)
