"""All of an experiment's agents, the slots in which they play, and how far their learning has come."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.errors import ProtocolError, unknown
from multiagentrl.common.terms import AgentId, Array, Phase
from multiagentrl.controller.columns import all_below, all_set
from multiagentrl.controller.declarations import Declarations, Group
from multiagentrl.controller.hosted_agent import HostedAgent
from multiagentrl.controller.plan import Plan, TeamPlan
from multiagentrl.controller.records.resuming import Resumption
from multiagentrl.controller.schedule import Stretch
from multiagentrl.controller.slots import Slots
from multiagentrl.controller.stand_in import Lineup, ReplaceableBuilder
from multiagentrl.controller.transitions import TransitionBuilder
from multiagentrl.storage.policies import Experience, SavedPolicy

_LEAST_WEIGHT = 0.25  # of the next decision, below which a clock's unit is probably too small

NewBuilder = Callable[[HostedAgent, Slots], TransitionBuilder]


def host_team(
    team: TeamPlan,
    groups: Sequence[Group],
    everyone: Sequence[AgentId],
    slots: Slots,
    seed: int,
    kind: NewBuilder,
    for_resuming: bool = False,
) -> list[TransitionBuilder]:
    """A builder for each of the team's groups, with its agent ready to play."""
    agents = [HostedAgent(group, team, everyone, slots, seed, team.policy) for group in groups]
    builders = [kind(hosted, slots) for hosted in agents]
    for hosted in agents:
        hosted.prepare(agents)
    for hosted in agents:
        hosted.restore(for_resuming)
    return builders


class Teams:
    def __init__(
        self,
        declared: Declarations,
        plan: Plan,
        resumption: Resumption | None,
        kind: NewBuilder = TransitionBuilder,
    ) -> None:
        self._plan, self.slots = plan, Slots(plan.parallel)
        is_resumed = resumption is not None and resumption.has_progress
        is_checkpoint = resumption is not None and is_resumed and not resumption.is_finished
        saved = (
            resumption.teams
            if resumption and is_resumed
            else {n: team.policy for n, team in plan.teams.items()}
        )
        self.earlier = {
            name: self._earlier(saved.get(name), resumption if is_resumed else None) for name in plan.teams
        }
        self.first_world = max(own.worlds for own in self.earlier.values())

        self.groups, self._everyone = declared.groups, list(declared.agent_ids.values())
        kind = ReplaceableBuilder if plan.settings.league else kind
        self.by_team = {
            name: self._host(replace(team, policy=saved.get(name)), kind, for_resuming=is_checkpoint)
            for name, team in plan.teams.items()
        }
        self.builders = [builder for builders in self.by_team.values() for builder in builders]
        for opponent in plan.opponents:  # so that one that does not fit is refused now
            self._host(opponent)
        # Each agent's builder, and its place among that builder's agents.
        self.places: dict[AgentId, tuple[TransitionBuilder, int]] = {
            own: (builder, member)
            for builder in self.builders
            for member, own in enumerate(builder.group.agent_ids)
        }
        self._with_births = {
            builder.group.team: builder for builder in self.builders if builder.group.vacancies
        }
        self._member_places = {name: self._places_of(name) for name in plan.teams}
        self._learners: list[tuple[HostedAgent, float]] = []
        self._has_learned = False

    def _host(
        self, team: TeamPlan, kind: NewBuilder = TransitionBuilder, for_resuming: bool = False
    ) -> list[TransitionBuilder]:
        groups = [group for group in self.groups if group.team == team.name]
        return host_team(
            team, groups, self._everyone, self.slots, self._plan.settings.seed, kind, for_resuming
        )

    def _places_of(self, team: str) -> Array:
        """For each member of a team: which of the team's groups it is in, and its place there."""
        numbers = {builder: number for number, builder in enumerate(self.by_team[team])}
        places = map(self.places.__getitem__, self._plan.teams[team].choices)
        return np.array([(numbers[builder], place) for builder, place in places]).T.copy()

    def _earlier(self, saved: SavedPolicy | None, resumption: Resumption | None) -> Experience:
        """What a team had learned before this run."""
        settings = self._plan.settings
        if saved is None or resumption is not None:
            return saved.earlier if saved else Experience()
        if saved.experience is None:  # format 1 does not say, so it is taken to have had this run's budget
            return Experience(settings.learn_games or 0, settings.learn_steps or 0, limits.GAMES // 2)
        return saved.experience

    def experience(self, games: int, steps: int, worlds: int) -> dict[str, Experience]:
        """What each team has learned, after so much of this run."""
        worlds += self.first_world
        return {
            name: Experience(own.games + games, own.steps + steps, worlds)
            if self._plan.teams[name].learns
            else own
            for name, own in self.earlier.items()
        }

    def snapshot(self, team: str, experience: Experience | None, for_resuming: bool) -> SavedPolicy:
        groups = [builder.hosted.snapshot(for_resuming) for builder in self.by_team[team]]
        plan, enemies = self._plan.teams[team], self.by_team[team][0].hosted.agent.enemy_ids
        ids = list(plan.choices), list(enemies)
        return SavedPolicy(plan.text, groups, team, experience, self.earlier[team], False, *ids)

    def count_steps(self) -> int:
        return sum([builder.steps_taken for builder in self.builders])

    @property
    def paid(self) -> list[str]:
        """The teams that have had a reward in this block."""
        return [builder.group.team for builder in self.builders if builder.was_paid]

    def start_block(self, stretch: Stretch, first_game: int, lineup: Lineup) -> None:
        self._learners.clear()
        self._has_learned |= stretch.phase is Phase.LEARN
        opponents = {name: self._host(team) for name, team in lineup.opponents.items()}
        for builder in self.builders:
            team = builder.group.team
            is_learning = team in stretch.learners and (team not in opponents or lineup.kept is not None)
            builder.start_block(stretch.phase.as_played, first_game, is_learning, explores=is_learning)
            self._start_progress(builder, stretch, is_learning)
            if isinstance(builder, ReplaceableBuilder):
                opponent = opponents[team].pop(0) if team in opponents else None
                builder.set_opponent(opponent, lineup)
                if opponent is not None:
                    # Or else a learner would lose to its own past by its random actions, and its rating fall.
                    is_snapshot = opponent.hosted.plan.choices is builder.hosted.plan.choices
                    explores = is_snapshot and builder.hosted.agent.is_epsilon_greedy
                    opponent.start_block(Phase.TEST, first_game, is_learning=False, explores=explores)
                    self._start_progress(opponent, stretch, explores)

    def finish_learn_block(self) -> None:
        for builder in self.builders:
            builder.hosted.call("finish_block", builder.hosted.agent.finish_block)

    def _start_progress(self, builder: TransitionBuilder, stretch: Stretch, explores: bool) -> None:
        builder.hosted.set_progress(1.0)
        if explores:  # from a policy, learning goes on as if this were the end of a longer run
            own = self.earlier[builder.group.team]
            done, budget = (own.steps, stretch.steps) if stretch.steps else (own.games, stretch.games)
            self._learners.append((builder.hosted, done / (done + budget)))

    def set_progress(self, progress: float) -> None:
        for hosted, start in self._learners:
            hosted.set_progress(progress, start)

    def stop_learning(self) -> None:
        for builder in self.builders:
            builder.stop_learning()

    def learning_notices(self) -> list[str]:
        notices = []
        for builder in self.builders:
            hosted, team = builder.hosted, builder.group.team
            if hosted.plan.learns and self._has_learned:
                notice = hosted.call("learning_notice", hosted.agent.learning_notice)
                if builder.was_paid and not builder.steps_taken:
                    notice = (
                        f"learned nothing: team {team} was paid, but never asked for an action. "
                        "A reward teaches only after a State that wants one. "
                        "In the tutorial's loop, call receive_action()."
                    )
                notices += [f"{hosted.plan.label} {own}" for own in (notice, _clock_notice(builder)) if own]
        return list(dict.fromkeys(notices))

    def locate(self, team: str, members: Array) -> tuple[TransitionBuilder, Array]:
        """The builder of these members of a team, and their places among its own agents."""
        if team not in self.by_team:
            raise ProtocolError(unknown("team", team, self.by_team))
        builders, (groups, places) = self.by_team[team], self._member_places[team]
        if not all_below(members, len(places)):
            raise ProtocolError(f"members must be 0 to {len(places) - 1}, for the agents of team {team}")
        if len(builders) == 1:
            return builders[0], members
        if not all_set(groups[members] == groups[members[0]]):
            raise ProtocolError("the members in one message must have the same `actions` and `state_space`")
        return builders[groups[members[0]]], places[members]

    def start_games(self, games: Array) -> Array:
        slots = self.slots.occupy(games)
        for builder in self.builders:
            builder.start_games(slots)
        return slots

    def born_seat(self, slot: int, agent_id: AgentId) -> tuple[TransitionBuilder, int] | None:
        living = ((builder, builder.accounts.living[slot]) for builder in self._with_births.values())
        return next(((builder, seats[agent_id]) for builder, seats in living if agent_id in seats), None)

    def give_birth(self, slot: int, agent_id: AgentId, team: str | None, member: int | None) -> None:
        """The team may be left out if only one has births."""
        if team is None and len(self._with_births) == 1:
            [team] = self._with_births
        if team is None or team not in self._with_births:
            raise ProtocolError(
                f"agent {agent_id!r:.70} is not among those declared: {list(self.places)!r:.300}. "
                f"To be born, its agent_team must have max_agents: {list(self._with_births)!r:.300}"
            )
        if self.born_seat(slot, agent_id):
            raise ProtocolError(f"agent {agent_id!r} is in game {self.slots.games[slot]} already")
        place = (
            None if member is None else self.locate(team, np.array([min(max(member, -1), 2**31)]))[1].item()
        )
        self._with_births[team].give_birth(slot, agent_id, place)


def _clock_notice(builder: TransitionBuilder) -> str:
    discount = builder.hosted.plan.distinct[0].all_options.get("discount")
    count, total = builder.durations
    if type(discount) is not float or total <= count or discount ** (total / count - 1) >= _LEAST_WEIGHT:
        return ""
    return (
        f"has hardly valued the future: discount={discount} is for one unit of the simulator's time, and "
        f"its decisions were {total / count:.3g} units apart. Raise discount, or give time in a larger unit."
    )
