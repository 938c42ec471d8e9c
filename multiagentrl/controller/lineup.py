"""Decides who plays each team, how many games there are, and how many run side by side."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

from multiagentrl.agents.base import Agent, BaseControllerAgent
from multiagentrl.agents.batch import BatchAgent
from multiagentrl.common import limits
from multiagentrl.common.errors import UsageError, require, unknown
from multiagentrl.common.options import check_options, defaults, format_agent, parse_agent
from multiagentrl.common.seeds import MAX_GAMES
from multiagentrl.controller.registry import Registry, unknown_agent
from multiagentrl.controller.roster import Roster, TeamRoster
from multiagentrl.messages.requests import OpenMessage
from multiagentrl.storage.run_folder import SavedPolicy

_USUAL_SEATS = 16_384
_USUAL_INSTANCES = 64  # of an ordinary agent, whose constructor may be costly
_LEAST_GAMES_PER_SLOT = 16  # games played side by side cannot learn from each other's endings
_LEAST_STEPS_PER_SEAT = 2000  # the same under a budget of steps, before any game's length is known


@dataclass(frozen=True)
class Choice:
    """An agent class with its options."""

    name: str
    agent_class: type[Agent]
    options: dict[str, Any]

    @property
    def is_batch(self) -> bool:
        return issubclass(self.agent_class, BatchAgent)

    @property
    def all_options(self) -> dict[str, Any]:
        return defaults(self.agent_class) | self.options

    @property
    def saves(self) -> bool:
        return self._overrides("get_policy") or self._overrides("get_checkpoint")

    @property
    def shows_learning(self) -> bool:
        return self.agent_class.learns and (
            self.saves or self._overrides("learn") or self._overrides("observe")
        )

    def _overrides(self, method: str) -> bool:
        base = BatchAgent if self.is_batch else BaseControllerAgent
        return getattr(self.agent_class, method, None) is not getattr(base, method, None)


@dataclass(frozen=True)
class TeamLineup:
    roster: TeamRoster
    choices: list[Choice]  # one for each agent
    policy: SavedPolicy | None
    frozen: bool
    learning: bool = False  # whether games in the learn phase may change its agents

    @property
    def is_uniform(self) -> bool:
        return all(choice is self.choices[0] for choice in self.choices)

    @property
    def label(self) -> str:
        return "+".join(dict.fromkeys(choice.name for choice in self.choices))

    @property
    def full_text(self) -> str:
        return format_agent(self.label, self.choices[0].all_options if self.is_uniform else {})


class Lineup:
    def __init__(self, settings: OpenMessage, roster: Roster, registry: Registry) -> None:
        self._settings, self._roster, self._registry = settings, roster, registry
        self._check_settings()
        teams = [self._choose_team(team) for team in roster.teams.values()]
        learners = [team for team in teams if not team.frozen and any(c.shows_learning for c in team.choices)]
        self.learn_games = settings.learn_games
        if settings.learn_games is None and settings.learn_steps is None:
            caps = {choice.agent_class.learn_games for team in teams for choice in team.choices}
            self.learn_games = min([settings.suggested_learn_games, *filter(None, caps)]) if learners else 0
        has_learn_phase = self.learn_games != 0 and settings.learn_steps != 0
        self.teams = [
            replace(team, learning=not team.frozen and any(c.agent_class.learns for c in team.choices))
            if has_learn_phase
            else team
            for team in teams
        ]
        self.unsaved = [
            team.label
            for team in self.teams
            if team.learning and any(choice.shows_learning and not choice.saves for choice in team.choices)
        ]
        self._why_not_shared = ""
        self.parallel = self._choose_parallel()
        if settings.expects_others:
            self.check_sharable()

    def check_sharable(self) -> None:
        require(not self._why_not_shared, f"the experiment cannot be shared: {self._why_not_shared}")

    def _check_settings(self) -> None:
        settings, teams = self._settings, self._roster.teams
        require(teams, "the experiment has no agents: declare each with StartExperiment")
        for team in (*settings.agents.keys() - {""}, *settings.frozen, *settings.policies):
            if type(team) is not str or team not in teams:
                raise UsageError(unknown("team", team, teams))
        for field, kind in (("agents", str), ("policies", bytes), ("policy_folders", str)):
            pairs = getattr(settings, field).items()
            is_right = all(type(team) is str and type(value) is kind for team, value in pairs)
            require(is_right, f"Open.{field} must map team names to {kind.__name__}")
        require(all(parse_agent(text)[0] for text in settings.agents.values()), "an agent's name is empty")
        for field, least, most in (
            ("learn_games", 0, MAX_GAMES),
            ("suggested_learn_games", 0, MAX_GAMES),
            ("learn_steps", 0, 2**60),
            ("test_games", 0, MAX_GAMES),
            ("seed", -(2**63), 2**63 - 1),
            ("record", 0, MAX_GAMES),
            ("parallel", 1, limits.GAMES_IN_FLIGHT),
            ("suggested_parallel", 1, MAX_GAMES),
            ("max_parallel", 1, MAX_GAMES),
            ("workers", 1, limits.ADAPTERS),
        ):
            value = getattr(settings, field)
            require(
                value is None or least <= value <= most, f"{field} must be {least} to {most:,}, not {value}"
            )
        if "" in settings.agents:
            name, _ = parse_agent(settings.agents[""])
            known = {known for team in teams for known in self._registry.choices(settings.game, team)}
            require(name in known, unknown_agent(name, known))

    def _choose_team(self, team: TeamRoster) -> TeamLineup:
        settings = self._settings
        policy = None
        if team.name in settings.policies:
            source = f"the policy for {team.name} in {settings.policy_folders.get(team.name, 'Open')}"
            policy = SavedPolicy.read(settings.policies[team.name], source)
        asked = settings.agents.get(team.name)
        for_all = settings.agents.get("")
        if (
            asked is None
            and for_all
            and parse_agent(for_all)[0] in self._registry.choices(settings.game, team.name)
        ):
            asked = for_all
        if asked is None and policy is not None and "+" not in parse_agent(policy.agent)[0]:
            asked = policy.agent
        texts = [asked or suggested or self._registry.fallback for suggested in team.classes.values()]
        chosen = {text: self._choose(team.name, text, policy) for text in dict.fromkeys(texts)}
        lineup = TeamLineup(team, [chosen[text] for text in texts], policy, team.name in settings.frozen)
        require(
            lineup.is_uniform or not any(choice.is_batch for choice in lineup.choices),
            f"team {team.name} mixes {lineup.label}, but a BatchAgent plays a whole team: use separate teams",
        )
        if policy is not None:
            owner, _ = parse_agent(policy.agent)
            require(
                owner == lineup.label, f"{source} was learned by {owner}, so {lineup.label} cannot use it"
            )
        return lineup

    def _choose(self, team: str, text: str, policy: SavedPolicy | None) -> Choice:
        name, options = parse_agent(text)
        agent_class = self._registry.find(self._settings.game, team, name)
        require(not inspect.isabstract(agent_class), f"agent {name} has no `act` method")
        if policy is not None and (saved := parse_agent(policy.agent))[0] == name:
            options = saved[1] | options  # such as the size of a network
        return Choice(name, agent_class, check_options(f"agent {name}", agent_class, options))

    def _choose_parallel(self) -> int:
        settings, agent_count = self._settings, len(self._roster.agent_ids)
        games = max(1, MAX_GAMES if self.learn_games is None else self.learn_games, settings.test_games)
        room_for_others = _USUAL_INSTANCES * settings.expects_others
        suggested = max(settings.suggested_parallel, room_for_others)
        usual = [suggested, max(1, _USUAL_SEATS // agent_count)]
        hard_limits = {f"the limit is {limits.SEATS:,} agents in flight": limits.SEATS // agent_count}
        if settings.max_parallel is not None and not settings.expects_others:
            hard_limits[f"the simulator plays at most {settings.max_parallel} at once"] = (
                settings.max_parallel
            )
        for team in self.teams:
            for choice in team.choices:
                usual.append(choice.agent_class.parallel or MAX_GAMES)
                if not choice.is_batch:
                    usual.append(_USUAL_INSTANCES)
                if team.learning and not choice.is_batch and choice.agent_class.learns:
                    reason = (
                        f"{choice.name} learns, so its one instance plays one game at a time "
                        "(make it a BatchAgent, or say `learns = False` if it does not learn)"
                    )
                    self._why_not_shared = reason
                    hard_limits[reason] = 1
            if team.learning and self.learn_games is not None:
                usual.append(max(1, self.learn_games // _LEAST_GAMES_PER_SLOT))
            if team.learning and settings.learn_steps is not None:
                usual.append(max(1, settings.learn_steps // (agent_count * _LEAST_STEPS_PER_SEAT)))
        if settings.parallel is None:
            return min(max(min(usual), settings.workers or 1), games, *hard_limits.values())
        for reason, most in hard_limits.items():
            require(settings.parallel <= most, f"cannot play {settings.parallel} games in parallel: {reason}")
        return min(settings.parallel, games)
