"""One script of `Step`s as each form of simulator. A form gives None for a script that it cannot express."""

import dataclasses
import json
import shlex
import sys
from types import ModuleType

import gymnasium
import numpy as np
import pettingzoo
from gymnasium.spaces import Discrete

from multiagentrl import core
from tests.support.spies import scripted

XY = ["x", "y"]
REPLAY = """
import sys
print(sys.argv[1], flush=True)
for line in sys.stdin:
    answers = iter(sys.argv[2:]) if "reset" in line else answers
    print(next(answers), flush=True)
"""


@dataclasses.dataclass
class Moment:
    step: core.Step
    joined: list
    left: dict  # whether each was truncated
    due: list
    is_over: bool

    def legal(self, agent):
        return list((self.step.legal_actions or {}).get(agent, XY))

    def mask(self, agent):
        return np.isin(XY, self.legal(agent)).astype(np.int8)

    def reward(self, agent):
        return (self.step.rewards or {}).get(agent, 0)


@dataclasses.dataclass
class Script:
    """Agents that are not among the declared `agents` are born, into the team that `births` gives."""

    steps: list
    agents: str | list = "ab"
    max_agents: int | None = None
    births: dict = dataclasses.field(default_factory=dict)

    def __post_init__(self):
        self.moments, playing = [], [one for one in self.agents if one not in self.steps[0].absent]
        self.birth_teams = sorted(set(self.births.values()))
        for step in self.steps:
            ended, cut = step.named("terminated"), step.named("truncated")
            is_over = ended is None or cut is None
            left = {one: ended is not None and one not in ended for one in playing if is_over}
            left |= {one: one not in (ended or ()) for one in (*(ended or ()), *(cut or ()))}
            joined = [one for one in step.states if one not in playing]
            playing = [one for one in playing + joined if one not in left]
            self.moments.append(Moment(step, joined, left, [o for o in step.states if o in playing], is_over))

    def uses(self, *fields):
        return any(getattr(step, name) not in (None, (), {}) for step in self.steps for name in fields)

    @property
    def starts_plainly(self):
        return not (self.steps[0].rewards or self.moments[0].is_over)

    @property
    def suits_farama(self):
        has_more = self.uses("executed", "time") or self.births
        return self.starts_plainly and not has_more and all(now.due or now.is_over for now in self.moments)


def simulator(script):
    base = scripted(*script.steps, agents=script.agents, max_agents=script.max_agents)

    class WithBirths(base):
        birth_teams = script.birth_teams

        def team_of(self, agent_id):
            return script.births[agent_id]

    return WithBirths if script.births else base


def replaying(first, *answers):
    """A program that writes these lines in every game."""
    lines = [line if isinstance(line, str) else json.dumps(line, default=list) for line in (first, *answers)]
    return "exec:" + shlex.join([sys.executable, "-I", "-S", "-c", REPLAY, *lines])


def program(script):
    first = {"teams": dict.fromkeys(script.agents, "team"), "actions": XY}
    first |= {"max_agents": script.max_agents, "birth_teams": script.birth_teams}
    born = [{one: script.births[one] for one in now.joined if one in script.births} for now in script.moments]
    return replaying(
        first, *(dataclasses.asdict(s) | {"teams": b} for s, b in zip(script.steps, born, strict=True))
    )


def own_loop(script):
    class Loop(core.BaseExperiment):
        def __init__(self):
            super().__init__()
            self.declared = {
                one: core.BaseAdapterAgent(agent_id=one, agent_type="team") for one in script.agents
            }
            self.parents = {
                team: core.BaseAdapterAgent(agent_type=team, max_agents=script.max_agents)
                for team in script.birth_teams
            }
            self.agents = [*self.declared.values(), *self.parents.values()]

        def execute_game(self):
            known = dict(self.declared)
            for agent in self.agents:
                agent.actions = XY
            for one in script.steps[0].absent:
                known[one].finish_game()
            for now in script.moments:
                step = now.step
                self.send_info(step.time, step.figures, step.global_state)
                for one in known.keys() & {*(step.rewards or ()), *(step.executed or ()), *now.left}:
                    if one not in now.joined:
                        self.pay(known[one], now)
                for one, is_cut in now.left.items():
                    known[one].truncated = is_cut
                    if not now.is_over:
                        known[one].finish_game()
                for one in now.joined:
                    if one in script.births:
                        known[one] = self.parents[script.births[one]].give_birth(one)
                    else:
                        known[one].start_game()
                    self.pay(known[one], now)
                for one in now.due:
                    known[one].state, known[one].actions = step.states[one], now.legal(one)
                    known[one].receive_action()

        def pay(self, agent, now):
            one = agent.agent_id
            agent.state, agent.actions, agent.reward = (
                now.step.states.get(one),
                now.legal(one),
                now.reward(one),
            )
            agent.action = (now.step.executed or {}).get(one, agent.action)
            agent.send_reward()

    return Loop


def batch(script):
    """Newborns take the first column that is vacant."""
    returns = any(one not in script.births for now in script.moments for one in now.joined)
    has_late_clock = script.uses("time") and script.steps[0].time not in (0, None)
    if returns or has_late_clock or not script.starts_plainly or len(script.birth_teams) > 1:
        return None
    if script.steps[0].figures:
        return None
    seated, columns = [], [*script.agents, *[None] * (script.max_agents or 0)]
    for now in script.moments:  # who is in each column as the step begins, and as it ends
        before, columns = (
            columns,
            [None if one in now.left and one in script.births else one for one in columns],
        )
        for one in now.joined:
            columns[columns.index(None)] = one
        seated.append((before, columns))

    def table(read, side):
        pairs = zip(script.moments, seated, strict=True)
        return np.array([[read(now, one) for one in seats[side]] for now, seats in pairs])

    is_emptied = any(len(now.left) == len(columns) and not now.is_over for now in script.moments)
    if is_emptied or any(now.reward(one) for now in script.moments for one in now.joined):
        return None

    class Batch(core.BatchSimulator):
        teams, actions = dict.fromkeys(script.agents, "team"), XY
        max_agents = script.max_agents

        def team_of(self, agent_id):
            return script.birth_teams[0]

        def state_dtype(self, team):
            return np.dtype(np.int64)

        def allocate(self, slots):
            self.ticks, self.side = np.zeros(slots, int), 1

        def reset(self, slots, seeds):
            self.ticks[slots] = 0

        def due(self, slots):
            self.side = 1
            return table(lambda now, one: one in now.due, 1)[self.ticks[slots]]

        def born_ids(self, slots):
            return table(lambda now, one: one if one in script.births else -1, 1)[
                self.ticks[slots], len(self.teams) :
            ]

        def observe(self, team, slots, agents):
            at = self.ticks[slots], agents
            states = table(lambda now, one: now.step.states.get(one, -1), self.side)
            return states[at], table(Moment.mask, self.side)[at].astype(bool)

        def observe_global(self, slots):
            known = [script.steps[tick].global_state for tick in self.ticks[slots]]
            return np.array(known) if script.uses("global_state") else None

        def step(self, slots, actions):
            self.ticks[slots] += 1
            ticks, self.side = self.ticks[slots], 0  # final states are asked for next
            steps = [script.steps[tick] for tick in ticks]
            replaced = table(lambda now, one: (now.step.executed or {}).get(one, ""), 0)[ticks]
            names = {name for step in steps for name in step.figures or ()}
            return core.BatchStep(
                table(Moment.reward, 0)[ticks],
                table(lambda now, one: now.left.get(one, None if not now.is_over else False) is False, 0)[
                    ticks
                ],
                table(lambda now, one: now.left.get(one, False), 0)[ticks],
                executed=np.where(replaced == "", actions, replaced == "y"),
                time=np.array([step.time for step in steps]) if script.uses("time") else None,
                figures={
                    name: np.array([(s.figures or {}).get(name, np.nan) for s in steps]) for name in names
                },
            )

    return Batch


def gym(script):
    """Its one agent is 0, and its actions are places in XY."""
    if not script.suits_farama or any(list(step.states) != ["a"] for step in script.steps):
        return None

    class Env(gymnasium.Env):
        observation_space, action_space = Discrete(1000), Discrete(2)

        def reset(self, seed=None, options=None):
            self.moments = iter(script.moments)
            return self.step(None)[::4]

        def step(self, action):
            now = next(self.moments)
            ending = now.step.terminated is True, now.step.truncated is True
            return now.step.states["a"], now.reward("a"), *ending, {"action_mask": now.mask("a")}

    gymnasium.registry.pop("Scripted-v0", None)
    gymnasium.register("Scripted-v0", Env, disable_env_checker=True)
    return "gym:Scripted-v0"


class _Zoo:
    metadata, render_mode = {}, None

    def observation_space(self, agent):
        return Discrete(1000)

    def action_space(self, agent):
        return Discrete(2)


def _zoo_module(**constructors):
    vars(sys.modules.setdefault("scripted_zoo", ModuleType("scripted_zoo"))).update(constructors)
    return "pettingzoo:scripted_zoo"


def zoo_parallel(script):
    everyone = [one for one in script.agents if one not in script.steps[0].absent]
    for now in script.moments:  # all who play must act
        everyone = [one for one in everyone + now.joined if one not in now.left]
        if not script.suits_farama or set(everyone) - set(now.due):
            return None

    class Env(_Zoo, pettingzoo.ParallelEnv):
        possible_agents = list(script.agents)

        def reset(self, seed=None, options=None):
            self.moments = iter(script.moments)
            return self.step({})[::4]

        def step(self, actions):
            now = next(self.moments)
            self.agents, states = now.due, dict(now.step.states)
            ends = ({one: now.left.get(one) is is_cut for one in states} for is_cut in (False, True))
            infos = {one: {"action_mask": now.mask(one)} for one in states}
            return states, {one: now.reward(one) for one in states}, *ends, infos

    return _zoo_module(parallel_env=Env)


def zoo_turns(script):
    """Agents that are due at once take their turns one after another."""
    if not script.suits_farama:
        return None

    class Env(_Zoo, pettingzoo.AECEnv):
        possible_agents = list(script.agents)

        def reset(self, seed=None, options=None):
            self.agents = [one for one in script.agents if one not in script.steps[0].absent]
            self._cumulative_rewards, self.turns = dict.fromkeys(script.agents, 0), self.each_turn()
            self.step(None)

        def each_turn(self):
            for now in script.moments:
                self.now, self.agents = now, self.agents + now.joined
                self.terminations = {one: now.left.get(one) is False for one in self.agents}
                self.truncations = {one: now.left.get(one) is True for one in self.agents}
                self.infos = {one: {"action_mask": now.mask(one)} for one in self.agents}
                for one in self.agents:
                    self._cumulative_rewards[one] += now.reward(one)
                for one in (*now.left, *now.due):
                    self.agent_selection = one
                    yield
                    self._cumulative_rewards[one] = 0
                    self.agents = [other for other in self.agents if other != one or one in now.due]

        def observe(self, agent):
            return self.now.step.states.get(agent, 0)

        def step(self, action):
            next(self.turns, None)

    return _zoo_module(parallel_env=None, env=Env)


def wire_requests(script):
    """One game's messages, as docs/protocol.md orders them: a request for each step."""
    requests = []
    for now in script.moments:
        step, messages = now.step, []
        if not requests:
            present = [one for one in script.agents if one not in step.absent]
            messages += [
                {"type": "StartGame", "agent_id": one} for one in (present if step.absent else [None])
            ]
        messages.append(
            {"type": "Info", "time": step.time, "figures": step.figures, "global_state": step.global_state}
        )
        for one in {*(step.rewards or ()), *(step.executed or ())} - {*now.joined}:
            executed = (step.executed or {}).get(one)
            messages.append(
                {"type": "Reward", "agent_id": one, "reward": now.reward(one), "action": executed}
            )
        states = {
            one: {"type": "State", "agent_id": one, "state": state, "legal_actions": now.legal(one)}
            for one, state in step.states.items()
        }
        for one, is_cut in now.left.items():
            messages += [states[one] | {"wants_action": False}] if one in states else []
            messages.append({"type": "FinishGame", "agent_id": one, "truncated": is_cut})
        for one in now.joined:
            messages.append({"type": "StartGame", "agent_id": one, "agent_team": script.births.get(one)})
            states[one]["reward"] = now.reward(one)
        requests.append(messages + [states[one] for one in now.due] + [{"type": "FinishGame"}] * now.is_over)
    return requests


FORMS = {form.__name__: form for form in (simulator, batch, own_loop, program, gym, zoo_parallel, zoo_turns)}
