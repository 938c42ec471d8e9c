"""Plays a `BatchSimulator`, with no Python work for each row."""

from functools import partial
from typing import Any

import numpy as np

from multiagentrl.adapters.loop import Loop, Side, endless
from multiagentrl.common.errors import SimulatorError
from multiagentrl.common.terms import Array, Box, Phase
from multiagentrl.messages import requests
from multiagentrl.messages.layout import describe_layout
from multiagentrl.simulators.batch import BatchSimulator, BatchStep


class BatchLoop(Loop[BatchSimulator]):
    def state_layout(self, side: Side) -> dict[str, Any]:
        return describe_layout(np.dtype(self.rules.state_dtype(side.team)))

    def new_group(self, capacity: int) -> "_Group":
        return _Group(self, capacity)


class _Columns:
    """Where one team is in the simulator's arrays."""

    def __init__(self, side: Side, rules: BatchSimulator) -> None:
        places = {agent_id: place for place, agent_id in enumerate(rules.teams)}
        self.side = side
        self.agents = np.array([places[agent_id] for agent_id in side.agent_ids])
        self.dtype = np.dtype(rules.state_dtype(side.team))
        self.actions: Any = rules.actions_of(side.team)

    def flagged(self, flags: Array) -> tuple[Array, Array]:
        """The row and member of each flag of this team that is set."""
        places = flags.take(self.agents, axis=1).ravel().nonzero()[0]  # quicker than in two dimensions
        rows = places // len(self.agents)
        return rows, places - rows * len(self.agents)


class _Group:
    def __init__(self, loop: BatchLoop, capacity: int) -> None:
        self._loop, self._queue = loop, loop.client.queue
        self._simulator = loop.new_simulator()
        self._simulator.allocate(capacity)
        self._teams = [_Columns(side, loop.rules) for side in loop.sides]
        self._agent_count = len(loop.rules.teams)
        self._games = np.zeros(capacity, np.int32)  # by slot
        self._in_use = np.zeros(capacity, bool)
        self._gone: Array | None = None  # made when an agent first finishes before its game does
        self._live = self._in_use.nonzero()[0]
        self._asked: list[tuple[_Columns, Array, Array]] = []
        self._steps_since_ending = 0
        actions = self._teams[0].actions
        self._action_form = (actions.low.shape, float) if isinstance(actions, Box) else ((), np.intp)

    @property
    def is_playing(self) -> bool:
        return len(self._live) > 0

    def start(self, size: int) -> None:
        self._refill(np.arange(size))
        self._ask()

    def step(self, replies: list[Any]) -> None:
        live, (action_shape, action_dtype) = self._live, self._action_form
        actions = np.zeros((len(live), self._agent_count, *action_shape), action_dtype)
        by_place = actions.reshape(-1, *action_shape)
        for (team, rows, members), reply in zip(self._asked, replies, strict=False):
            by_place[rows * self._agent_count + team.agents[members]] = reply.actions
        step = self._simulator.step(live, actions)
        if step.executed is not None and self._loop.phase is Phase.LEARN:
            self._report_replaced(actions, step.executed)
        rewards = self._grid("rewards", step.rewards)
        ended = np.logical_or(*self._alike(step.terminated, step.truncated))
        ending_rows = np.flatnonzero(ended if ended.ndim == 1 else ended.any(axis=1))
        self._pay(rewards, ending_rows)
        if len(ending_rows):
            self._refill(self._finish(step, ending_rows))
        self._ask()

    def _grid(self, name: str, values: Array) -> Array:
        """`values` with a column for each agent."""
        values, shape = np.asarray(values), (len(self._live), self._agent_count)
        if values.shape == shape[:1]:
            return values[:, None].repeat(self._agent_count, axis=1)
        if values.shape != shape:
            raise SimulatorError(f"{name} must have the shape {shape} or {shape[:1]}, not {values.shape}")
        return values

    def _alike(self, terminated: Array, truncated: Array) -> tuple[Array, Array]:
        if np.shape(terminated) == np.shape(truncated) == self._live.shape:
            return terminated, truncated
        return self._grid("terminated", terminated), self._grid("truncated", truncated)

    def _place(self, team: _Columns, slots: Array, members: Array) -> tuple[str, Array, Array]:
        return team.side.name, self._games[slots], members.astype(np.uint16)

    def _pay(self, rewards: Array, ending_rows: Array) -> None:
        paid = rewards != 0
        # A last reward of zero tells the controller that this simulator does pay.
        paid[ending_rows] |= True if self._gone is None else ~self._gone[self._live[ending_rows]]
        for team in self._teams:
            rows, members = team.flagged(paid)
            if len(rows):
                own = rewards.take(rows * self._agent_count + team.agents[members])
                self._queue(requests.RewardsMessage(*self._place(team, self._live[rows], members), own))

    def _report_replaced(self, chosen: Array, executed: Array) -> None:
        differs = (chosen != executed).reshape(len(chosen), self._agent_count, -1)
        for team, rows, members in self._asked if np.count_nonzero(differs) else ():
            own = differs.any(axis=2)[rows, team.agents[members]]
            for row, member in zip(rows[own].tolist(), members[own].tolist(), strict=True):
                action = executed[row, team.agents[member]]
                action = action if isinstance(team.actions, Box) else team.actions[action]
                game, agent_id = self._games.item(self._live[row]), team.side.agent_ids[member]
                self._queue(requests.RewardMessage(agent_id, action=action, reward=0.0, game=game))

    def _finish(self, step: BatchStep, rows: Array) -> Array:
        """Report the agents that finish in these rows, and return the slots whose games are over."""
        slots = self._live[rows]
        terminated = self._grid("terminated", step.terminated)[rows].astype(bool)
        leaving = terminated | self._grid("truncated", step.truncated)[rows].astype(bool)
        outcomes = None if step.outcomes is None else self._grid("outcomes", step.outcomes)[rows]
        if self._gone is None and np.count_nonzero(leaving) < leaving.size:
            self._gone = np.zeros((len(self._games), self._agent_count), bool)
        over = slots
        if self._gone is not None:
            leaving &= ~self._gone[slots]
            self._gone[slots] |= leaving
            over = slots[self._gone[slots].all(axis=1)]
            self._gone[over] = False
        for team in self._teams:
            own_rows, members = team.flagged(leaving)
            if len(own_rows):
                if self._loop.phase is Phase.LEARN:  # only learning needs final states
                    self._show(team, slots[own_rows], members, due=False)
                at = (own_rows, team.agents[members])
                place = self._place(team, slots[own_rows], members)
                self._queue(
                    requests.FinishAgentsMessage(
                        *place, ~terminated[at], None if outcomes is None else outcomes[at]
                    )
                )
        if len(over):
            self._steps_since_ending = 0
            self._shoot(over, final=True)
            self._queue(requests.FinishGamesMessage(self._games[over], np.zeros(len(over), bool)))
            self._loop.watcher.on_games_finished(len(over))
        return over

    def _refill(self, slots: Array) -> None:
        games, seeds = self._loop.next_games(len(slots))
        filled = slots[: len(games)]
        if games:
            self._games[filled] = games
            self._simulator.reset(filled, np.array(seeds))
            self._queue(requests.StartGamesMessage(self._games[filled]))
        if len(games) < len(slots) or not self.is_playing:
            self._in_use[slots], self._in_use[filled] = False, True
            self._live = self._in_use.nonzero()[0]

    def _ask(self) -> None:
        self._asked, live = [], self._live
        if not len(live):
            return
        self._shoot(live)
        due = self._grid("due", self._simulator.due(live))
        if self._gone is not None:
            due = due & ~self._gone[live]
        for team in self._teams:
            rows, members = team.flagged(due)
            if len(rows):
                self._show(team, live[rows], members, due=True)
                self._asked.append((team, rows, members))
        self._steps_since_ending += 1  # endless games are soon all that is left
        if self._steps_since_ending > self._simulator.max_game_steps:
            raise endless(self._games[live[0]], self._simulator)

    def _show(self, team: _Columns, slots: Array, members: Array, due: bool) -> None:
        states, legal = self._simulator.observe(team.side.team, slots, team.agents[members])
        shape = (len(slots), *team.dtype.shape)
        if states.dtype != team.dtype.base or states.shape != shape:
            raise SimulatorError(
                f"observe must return states of {team.dtype.base} in the shape {shape}, as state_dtype says, "
                f"not {states.dtype} in {states.shape}"
            )
        data = states.tobytes()
        self._queue(requests.StatesMessage(*self._place(team, slots, members), data, legal, due))

    def _shoot(self, slots: Array, final: bool = False) -> None:
        camera = self._loop.camera
        for slot in slots[self._games[slots] < camera.watched].tolist() if camera.watched else ():
            camera.shoot(self._games.item(slot), partial(self._simulator.picture, slot), final)
