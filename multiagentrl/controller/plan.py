"""Decides who plays each team, how many games there are, and how many run side by side."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from multiagentrl.agents.base import Agent, BaseControllerAgent
from multiagentrl.agents.batch import BatchAgent
from multiagentrl.common import limits
from multiagentrl.common.errors import require, unknown
from multiagentrl.common.options import check_options, defaults, format_agent, parse_agent
from multiagentrl.common.settings import is_log
from multiagentrl.common.team_names import split_team
from multiagentrl.common.terms import AgentId, Box, Parts
from multiagentrl.controller.declarations import Declarations
from multiagentrl.controller.registry import Registry, unknown_agent
from multiagentrl.controller.requirements import Requirement
from multiagentrl.messages.replies import PlanMessage
from multiagentrl.storage.policies import Experience, SavedPolicy

_USUAL_SEATS = 16_384
_USUAL_INSTANCES = 64  # of an ordinary agent, whose constructor may be costly
_LEAGUE_GAMES = 32  # in flight, even for a learner that prefers fewer: its opponents share each tick
_LEAST_GAMES_PER_SLOT = 16  # games played side by side cannot learn from each other's endings
_LEAST_STEPS_PER_SEAT = 2000  # the same under a budget of steps, before any game's length is known


@dataclass(frozen=True)
class AgentChoice:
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
        return self._overrides("get_policy", "get_checkpoint")

    @property
    def shows_learning(self) -> bool:
        return self.agent_class.learns and (self.saves or self._overrides("learn", "observe"))

    def _overrides(self, *methods: str) -> bool:
        base = BatchAgent if self.is_batch else BaseControllerAgent
        return any(getattr(self.agent_class, name, None) is not getattr(base, name, None) for name in methods)


@dataclass(frozen=True)
class TeamPlan:
    name: str
    choices: dict[AgentId, AgentChoice]
    distinct: list[AgentChoice]  # more than one only if the adapter named ordinary agents of several classes
    policy: SavedPolicy | None  # to start from
    learns: bool
    is_checkpoint: bool = False  # if so, `policy` has all that learning needs to go on
    earlier: Experience = Experience()  # what it had learned before this run  # noqa: RUF009
    first_progress: float = 0.0  # from a policy, learning goes on as if this were the end of a longer run
    checks_states: bool = False  # if so, a bad state is refused, and play goes on

    @property
    def label(self) -> str:
        return "+".join(dict.fromkeys(choice.name for choice in self.distinct))

    @property
    def text(self) -> str:
        """As NAME[:options]."""
        return format_agent(self.label, self.distinct[0].all_options if len(self.distinct) == 1 else {})

    @property
    def is_unsaved(self) -> bool:
        return self.learns and any(choice.shows_learning and not choice.saves for choice in self.distinct)


class Plan:
    def __init__(
        self,
        declared: Declarations,
        registry: Registry,
        resumed: Mapping[str, SavedPolicy] | None = None,
        from_checkpoint: bool = False,
    ) -> None:
        """`resumed` has what the teams have learned in this run, if it goes on."""
        self._declared, self._registry, settings = declared, registry, declared.settings
        self._resumed, self._from_checkpoint = resumed, from_checkpoint
        self._check_names()
        self.requirements = list(dict.fromkeys(map(Requirement.parse, settings.require)))
        teams = list(map(self._plan_team, declared.teams))
        choices = [choice for team in teams for choice in team.distinct]
        learn_games = settings.learn_games
        if learn_games is None and settings.learn_steps is None:
            caps = filter(None, (choice.agent_class.learn_games for choice in choices))
            has_learner = any(c.shows_learning for team in teams if team.learns for c in team.distinct)
            learn_games = min([settings.suggested_learn_games, *caps]) if has_learner else 0
        self.has_learn_phase = learn_games != 0 and settings.learn_steps != 0
        self.teams = {team.name: self._with_history(team, learn_games) for team in teams}
        self.first_world = max(team.earlier.worlds for team in self.teams.values())  # of the learn phase
        named = [(text, own) for text in settings.opponents for own in self._stand_ins(text)]
        self.opponent_names, self.opponents = [text for text, _ in named], [own for _, own in named]
        self.baselines = self._one_for_each_team("--baseline", settings.baselines)
        self.teachers = self._one_for_each_team(
            "--imitate", [own for own in settings.imitate if not is_log(own)]
        )
        self.logs = {text: self._pupils(text) for text in settings.imitate if is_log(text)}
        self.pupils = list(
            dict.fromkeys([*self.teachers, *(own for teams in self.logs.values() for own in teams)])
        )
        self._check_pupils()
        # Games on one world share its luck, so a learner that compares them can cancel it.
        learners = (choice for team in self.teams.values() if team.learns for choice in team.distinct)
        self.games_per_world = max((own.all_options.get("games_per_world", 1) for own in learners), default=1)
        self._why_not_shared = ""
        self.parallel = self._choose_parallel(learn_games)
        self.settings: Any = settings.replace(learn_games=learn_games, parallel=self.parallel)
        self.settings.check_bounds()
        if settings.expects_others:
            self.check_sharable()

    def _one_for_each_team(self, flag: str, texts: list[str]) -> dict[str, TeamPlan]:
        """Without a team's name, an agent stands in for the teams that can learn, if any can."""
        chosen: dict[str, TeamPlan] = {}
        for stand_ins in map(self._stand_ins, texts):
            for team in [own for own in stand_ins if self._can_learn(own.name)] or stand_ins:
                require(team.name not in chosen, f"{flag} is given twice for team {team.name}")
                chosen[team.name] = team
        return chosen

    def _can_learn(self, team: str) -> bool:
        is_frozen = team in self._declared.settings.frozen
        return not is_frozen and any(choice.shows_learning for choice in self.teams[team].distinct)

    def _pupils(self, log: str) -> list[str]:
        require(log in self._declared.policy_files, f"the log {log} has no decisions, or was not sent")
        named = split_team(log, self.teams)[0]
        return [named] if named else list(filter(self._can_learn, self.teams)) or list(self.teams)

    def _check_pupils(self) -> None:
        for team in map(self.teams.__getitem__, self.pupils):
            require(
                hasattr(team.distinct[0].agent_class, "imitation_options"),
                f"{team.label} in team {team.name} cannot imitate: try ppo, mappo, dqn, qmix or sac",
            )
            require(
                team.learns or team.name not in self.teachers,
                f"team {team.name} has no learn games in which to imitate. Only a log needs none",
            )

    def _with_history(self, team: TeamPlan, learn_games: int | None) -> TeamPlan:
        learn_steps, earlier = self._declared.settings.learn_steps, Experience()
        if team.policy is not None and self._resumed is not None:
            earlier = team.policy.earlier
        elif team.policy is not None:  # one that does not say is taken to have had this run's budget
            earlier = team.policy.experience or Experience(
                learn_games or 0, learn_steps or 0, limits.GAMES // 2
            )
        done, budget = (earlier.steps, learn_steps) if learn_steps else (earlier.games, learn_games or 1)
        learns = team.learns and self.has_learn_phase
        return replace(team, learns=learns, earlier=earlier, first_progress=done / (done + budget))

    def drop_policies(self) -> None:
        """Once the agents have them. A checkpoint with a replay buffer is large."""
        for group in (group for team in self.teams.values() if team.policy for group in team.policy.groups):
            group.policy = None

    def for_another_adapter(self, declared: Declarations) -> "Plan":
        return Plan(declared, self._registry, self._resumed, self._from_checkpoint)

    def describe(self, folder: str, notices: list[str]) -> PlanMessage:
        settings, agents = self.settings, {name: team.label for name, team in self.teams.items()}
        counts = (settings.learn_games, settings.learn_steps, settings.test_games, self.parallel)
        return PlanMessage(folder, agents, *counts, notices)

    @property
    def is_resumed(self) -> bool:
        return self._resumed is not None

    @property
    def vacancies(self) -> set[AgentId]:
        """The ids that only stand for places that newborns take."""
        return {group.agent_ids[place] for group in self._declared.groups for place in group.vacancies}

    @property
    def uses_global_state(self) -> bool:
        learners = (choice for team in self.teams.values() if team.learns for choice in team.distinct)
        return any(getattr(choice.agent_class, "uses_global_state", False) for choice in learners)

    def check_sharable(self) -> None:
        require(not self._why_not_shared, f"the experiment cannot be shared: {self._why_not_shared}")

    def _check_names(self) -> None:
        settings, teams = self._declared.settings, self._declared.teams
        require(teams, "the experiment has no agents: declare each with StartExperiment")
        with_policies = [name for name in self._declared.policy_files if name not in settings.stand_ins]
        for team in (*settings.agents.keys() - {""}, *settings.frozen, *with_policies):
            require(team in teams, "" if team in teams else unknown("team", team, teams))
        require(all(parse_agent(text)[0] for text in settings.agents.values()), "an agent's name is empty")
        if "" in settings.agents:
            name, _ = parse_agent(settings.agents[""])
            known = {known for team in teams for known in self._registry.choices(settings.game, team)}
            require(name in known, unknown_agent(name, known))

    def _plan_team(self, team: str) -> TeamPlan:
        settings, policy = self._declared.settings, None
        source = f"the policy for {team} in {settings.policies.get(team, 'Open')}"
        asked, for_all = settings.agents.get(team), settings.agents.get("")
        if not asked and for_all and parse_agent(for_all)[0] in self._registry.choices(settings.game, team):
            asked = for_all
        if team in self._declared.policy_files:
            policy = SavedPolicy.read(self._declared.policy_files[team], source)
            asked = asked or (None if "+" in parse_agent(policy.agent)[0] else policy.agent)
        policy = policy if self._resumed is None else self._resumed.get(team)
        only_plays = team in settings.frozen or 0 in (settings.learn_games, settings.learn_steps)
        as_tested = only_plays or self._from_checkpoint
        texts = {
            agent_id: asked or message.agent_class or self._registry.fallback
            for agent_id, message in self._declared.teams[team].items()
        }
        chosen = {text: self._choose(team, text, policy, as_tested) for text in dict.fromkeys(texts.values())}
        distinct = list(chosen.values())
        learns = team not in settings.frozen and any(choice.agent_class.learns for choice in distinct)
        choices = {agent: chosen[text] for agent, text in texts.items()}
        plan = TeamPlan(team, choices, distinct, policy, learns, self._from_checkpoint)
        require(
            len(distinct) == 1 or not any(choice.is_batch for choice in distinct),
            f"team {team} mixes {plan.label}, but a BatchAgent plays a whole team: use separate teams",
        )
        owner = plan.label if policy is None or self._resumed is not None else parse_agent(policy.agent)[0]
        require(owner == plan.label, f"{source} was learned by {owner}, so {plan.label} cannot use it")
        return plan

    def _stand_ins(self, text: str) -> list[TeamPlan]:
        """One for each team that it can stand in for. A saved one has come under its own text."""
        declared, policy = self._declared, None
        named, agent = split_team(text, declared.teams)
        agent = declared.settings.saved_agents.get(text, agent)
        if text in declared.policy_files:
            policy = SavedPolicy.read(declared.policy_files[text], f"the policy in {text}")
            agent = policy.agent
        name = parse_agent(agent)[0]
        known = {team: self._registry.choices(declared.settings.game, team) for team in declared.teams}
        teams = [named] if named else [team for team in known if name in known[team]]
        require(teams, unknown_agent(name, {one for names in known.values() for one in names}))
        choices = {
            team: self._choose(team, agent, policy, as_tested=True, is_stand_in=True) for team in teams
        }
        return [
            TeamPlan(team, dict.fromkeys(declared.teams[team], choice), [choice], policy, learns=False)
            for team, choice in choices.items()
        ]

    def _choose(
        self, team: str, text: str, policy: SavedPolicy | None, as_tested: bool, is_stand_in: bool = False
    ) -> AgentChoice:
        """`as_tested` asks for the options that the policy was tested with."""
        name, options = parse_agent(text)
        agent_class = self._registry.find(self._declared.settings.game, team, name)
        require(not inspect.isabstract(agent_class), f"agent {name} has no `act` method")
        if policy is not None and (saved := parse_agent(policy.agent))[0] == name:
            options = saved[1] | options  # such as the size of a network
        if self._declared.settings.league and policy is None:
            spaces = [group.actions for group in self._declared.groups if group.team == team]
            parts = [part for own in spaces for part in (own.parts if isinstance(own, Parts) else [own])]
            options = {**agent_class.league_options(any(isinstance(part, Box) for part in parts)), **options}
        pupils = {split_team(own, self._declared.teams)[0] for own in self._declared.settings.imitate}
        if pupils & {team, ""} and team not in self._declared.settings.frozen and not is_stand_in:
            options = getattr(agent_class, "imitation_options", {}) | options
        for option, value in policy.test_options.items() if policy is not None and as_tested else ():
            if type(defaults(agent_class).get(option)) is type(value):
                options.setdefault(option, value)
        return AgentChoice(name, agent_class, check_options(f"agent {name}", agent_class, options))

    def _choose_parallel(self, learn_games: int | None) -> int:
        settings, agent_count = self._declared.settings, len(self._declared.agent_ids)
        games = max(1, limits.GAMES if learn_games is None else learn_games, settings.test_games or 0)
        suggested = max(settings.suggested_parallel, _USUAL_INSTANCES * settings.expects_others)
        usual = [suggested, _USUAL_SEATS // agent_count]
        hard_limits = {f"the limit is {limits.SEATS:,} agents in flight": limits.SEATS // agent_count}
        if settings.max_parallel is not None and not settings.expects_others:
            hard_limits[f"the simulator plays at most {settings.max_parallel} at once"] = (
                settings.max_parallel
            )
        for team in self.teams.values():
            for choice in team.distinct:
                usual += [
                    max(choice.agent_class.parallel or games, _LEAGUE_GAMES * bool(settings.league)),
                    games if choice.is_batch else _USUAL_INSTANCES,
                ]
                if team.learns and not choice.is_batch and choice.agent_class.learns:
                    self._why_not_shared = (
                        f"{choice.name} learns, so its one instance plays one game at a time "
                        "(make it a BatchAgent, or say `learns = False` if it does not learn)"
                    )
                    hard_limits[self._why_not_shared] = 1
            if team.learns and learn_games is not None:
                usual.append(learn_games // _LEAST_GAMES_PER_SLOT)
            if team.learns and settings.learn_steps is not None:
                usual.append(settings.learn_steps // (agent_count * _LEAST_STEPS_PER_SEAT))
        if settings.parallel is None:
            return min(max(min(usual), settings.workers or 1), games, *hard_limits.values())
        for reason, most in hard_limits.items():
            require(settings.parallel <= most, f"cannot play {settings.parallel} games in parallel: {reason}")
        return min(settings.parallel, games)
