"""An experiment's games in flight: who plays each seat, what they are paid, and what they choose."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.errors import ProtocolError, unknown
from multiagentrl.common.terms import AgentId, Array, Phase
from multiagentrl.controller.columns import all_below, all_set
from multiagentrl.controller.declarations import Declarations, Group
from multiagentrl.controller.plan import Plan, TeamPlan
from multiagentrl.controller.player import Player, make_players
from multiagentrl.controller.seats import Life, Seats, Slots
from multiagentrl.controller.transitions import TransitionBuilder
from multiagentrl.messages import order
from multiagentrl.storage.policies import Experience, SavedPolicy
from multiagentrl.storage.run_folder import group_stem


class Substitute(NamedTuple):
    """A frozen agent that plays some of a team's seats, such as a league's opponent."""

    team: TeamPlan
    progress: float | None = None  # if given, it explores as it did at this point of learning


@dataclass(frozen=True)
class Substitutions:
    """For one block. The players are numbered from 1, since 0 is each team's own."""

    players: Sequence[Substitute] = ()
    # Is given games and a group, and returns a table of those games by its members, with each one's player.
    seating: Callable[[Array, Group], Array] = field(default=lambda games, group: np.zeros((len(games), 1)))


class Finished(NamedTuple):
    """One group's part in games that have finished. The tables have a row for each game."""

    scores: Array
    lives: list[list[Life]]
    figures: Mapping[str, Array]


class Lineup:
    """One group's table from seat to player. The team's own player follows every game, seated or not."""

    def __init__(self, player: Player) -> None:
        self.own, self.seats, self.group = player, player.seats, player.group
        self.substitutes: dict[int, tuple[Player, bool]] = {}  # by number, with whether each explores
        self.teacher: Player | None = None  # during a lesson
        self.builder = TransitionBuilder(player) if player.plan.learns else None
        self.observer: TransitionBuilder | None = None  # the builder, while the team is learning
        self.steps = 0
        self.was_paid = False
        self.earned: float | None = None  # since `Games.mean_rewards` last asked, if it has

    def player_at(self, seat: int) -> Player:
        return self.substitutes[number][0] if (number := self.seats.player.item(seat)) else self.own

    def _substitutes_in(self, slots: Array) -> Iterator[tuple[Player, Array]]:
        for number, (player, _) in self.substitutes.items():
            if len(own := slots[(self.seats.player[self.seats.by_slot[slots]] == number).any(axis=1)]):
                yield player, own

    def start_games(self, slots: Array, players: Array | None) -> None:
        self.seats.start_games(slots)
        if self.observer is not None:
            self.observer.rewards[self.seats.by_slot[slots]] = 0.0
        self.own.start_games(slots)
        if self.teacher is not None:
            self.teacher.start_games(slots)
        if players is not None:
            self.seats.player[self.seats.by_slot[slots]] = players
            for player, own in self._substitutes_in(slots):
                player.start_games(own)

    def join(self, seats: Array) -> None:
        if not len(seats):
            return
        self.own.start_lives(newcomers := self.seats.join(seats))
        if self.teacher is not None:
            self.teacher.start_lives(newcomers)
        for number, (player, _) in self.substitutes.items():
            if len(own := newcomers[self.seats.player[newcomers] == number]):
                player.start_lives(own)

    def give_birth(self, slot: int, agent_id: AgentId, member: int | None) -> None:
        seats = self.seats.seat_newborn(slot, agent_id, member)
        if self.observer is not None:
            self.observer.rewards[seats] = 0.0
        self.join(seats)

    def pay(self, seats: Array, rewards: Array) -> None:
        """No seat may appear twice."""
        if not abs(rewards.item(row := abs(rewards).argmax())) <= limits.REWARD:  # NaN counts as the largest
            place = self.seats.describe(seats[row, None])
            raise ProtocolError(f"the reward for {place} must be a finite number, not {rewards[row]}")
        self.seats.returns[seats] += rewards
        self.was_paid = True
        if self.earned is not None:
            self.earned += float(rewards.sum())
        if self.observer is not None:
            self.observer.rewards[seats] += rewards

    def show(self, seats: Array, states: Array, legal: Array | None, is_due: bool) -> None:
        self.seats.advance(order.STATE, seats)
        if self.observer is not None:
            self.observer.show(seats, states, legal, is_due)

    def decide(self, seats: Array, states: Array, legal: Array | None, explore: bool) -> Any:
        """Learn from these agents' last actions, and choose their next. Returns what the reply carries."""
        explore &= self.observer is not None
        if self.substitutes and np.count_nonzero(numbers := self.seats.player[seats]):
            replies: Any = [None] * len(seats)
            for number in np.unique(numbers).tolist():
                rows = (numbers == number).nonzero()[0]
                player, explores = self.substitutes.get(number, (self.own, explore))
                given = seats[rows], states[rows], None if legal is None else legal[rows]
                chosen = player.act(*given, explores) if number else self._act(*given, explore)
                for row, action in zip(rows.tolist(), chosen, strict=True):
                    replies[row] = action
            replies = replies if self.group.state_dtype is None else np.array(replies)
        else:
            replies = self._act(seats, states, legal, explore)
        self.steps += len(seats)
        return replies

    def _act(self, seats: Array, states: Array, legal: Array | None, explore: bool) -> Any:
        advice = None if self.teacher is None else self.teacher.advise(self.own, seats, states, legal)
        return self.own.act(seats, states, legal, explore, self.observer, advice)

    def leave(self, seats: Array, truncated: Array, outcomes: Array) -> None:
        self.seats.check_endings(seats, truncated)
        if self.observer is not None:
            self.observer.end_trajectories(seats, truncated)
        self.seats.leave(seats, truncated, outcomes)

    def finish_games(self, slots: Array, truncated: Array, outcomes: Array) -> Finished:
        seats = self.seats.by_slot[slots]
        rows, members = self.seats.status[seats].nonzero()
        if len(rows):
            self.leave(seats[rows, members], truncated[rows], outcomes[rows])
        figures = self.own.finish_games(slots)
        if self.teacher is not None:
            self.teacher.finish_games(slots)
        for player, own in self._substitutes_in(slots):
            player.finish_games(own)
        if self.substitutes:
            is_own = self.seats.player[seats] == 0
            figures = {name: np.where(is_own, values, np.nan) for name, values in figures.items()}
        return Finished(*self.seats.take_scores(slots), figures)

    def set_learning(self, is_learning: bool) -> None:
        self.observer = self.builder if is_learning else None
        self.own.wants_global_states = self.observer is not None and self.own.agent.uses_global_state
        self.seats.status[:] = order.END_OF_LEARNING[self.seats.status]


class Games:
    def __init__(self, declared: Declarations, plan: Plan) -> None:
        """Makes the agents."""
        self._plan, self.slots = plan, Slots(plan.parallel, plan.settings.seed)
        self._everyone = list(declared.agent_ids.values())
        self._seats = [Seats(group, self.slots) for group in declared.groups]
        self._by_team = {name: list(map(Lineup, self._make(team))) for name, team in plan.teams.items()}
        self.lineups = [lineup for own in self._by_team.values() for lineup in own]
        for stand_in in (*plan.opponents, *plan.baselines.values(), *plan.teachers.values()):
            self._make(stand_in)  # so that one that does not fit is refused now
        self.prices: dict[str, float] = {}  # what learners pay for each unit of these figures
        for lineup in self.lineups:
            lineup.own.info.pays_for_figures = bool(plan.requirements)
        # Each declared agent's lineup, and its place among that group's agents.
        self.places: dict[AgentId, tuple[Lineup, int]] = {
            own: (lineup, member)
            for lineup in self.lineups
            for member, own in enumerate(lineup.group.agent_ids)
        }
        self._with_births = {lineup.group.team: lineup for lineup in self.lineups if lineup.group.vacancies}
        self._member_places = {name: self._places_of(name) for name in plan.teams}
        self._steps_followed: dict[str, int] = {}
        self._substitutions = Substitutions()
        self._learners: list[Player] = []

    def _make(self, team: TeamPlan) -> list[Player]:
        return make_players(team, self._seats, self._everyone)

    def _places_of(self, team: str) -> Array:
        """For each member of a team: which of the team's groups it is in, and its place there."""
        numbers = {lineup: number for number, lineup in enumerate(self._by_team[team])}
        places = map(self.places.__getitem__, self._plan.teams[team].choices)
        return np.array([(numbers[lineup], place) for lineup, place in places]).T.copy()

    def snapshot(self, team: str, experience: Experience | None, as_checkpoint: bool = False) -> SavedPolicy:
        players, plan = [lineup.own for lineup in self._by_team[team]], self._plan.teams[team]
        groups = [player.snapshot(as_checkpoint) for player in players]
        ids = list(plan.choices), list(players[0].agent.enemy_ids)
        return SavedPolicy(plan.text, groups, team, experience, plan.earlier, *ids)

    @property
    def steps(self) -> int:
        """Since the block began, or was taken up again."""
        return sum([lineup.steps for lineup in self.lineups])

    @property
    def paid(self) -> list[str]:
        """The teams that have had a reward in this block."""
        return [lineup.group.team for lineup in self.lineups if lineup.was_paid]

    def mean_rewards(self) -> dict[str, float]:
        """Each team's reward for one step, since the last call in this block. The first gives none."""
        means = {}
        for team, lineups in self._by_team.items():
            steps, before = sum(own.steps for own in lineups), self._steps_followed.get(team, 0)
            if lineups[0].earned is not None:
                if steps == before:
                    continue
                means[team] = sum(own.earned or 0.0 for own in lineups) / (steps - before)
            self._steps_followed[team] = steps
            for lineup in lineups:
                lineup.earned = 0.0
        return means

    def most_steps(self, slots: list[int]) -> int:
        """That an agent has taken in these games."""
        return max(int(seats.steps[seats.by_slot[slots]].max(initial=0)) for seats in self._seats)

    def start_block(
        self, phase: Phase, first_game: int, substitutions: Substitutions, is_lesson: bool = False
    ) -> None:
        self.slots.phase, self._substitutions, self._learners = phase.as_played, substitutions, []
        for lineup in self.lineups:
            lineup.steps, lineup.was_paid, lineup.substitutes = 0, False, {}
            lineup.earned = lineup.teacher = None
            lineup.set_learning(phase is Phase.LEARN)
            lineup.own.start_block(first_game)
            if lineup.observer is not None:
                self._learners.append(lineup.own)
        for number, (team, progress) in enumerate(substitutions.players, 1):
            for lineup, player in zip(self._by_team[team.name], self._make(team), strict=True):
                player.start_block(first_game, 1.0 if progress is None else progress)
                player.info.phase = Phase.TEST
                lineup.substitutes[number] = player, progress is not None
        for name, team in self._plan.teachers.items() if is_lesson else ():
            for lineup, teacher in zip(self._by_team[name], self._make(team), strict=True):
                teacher.info.phase, lineup.teacher = Phase.TEST, teacher

    def players_of(self, teams: Iterable[str]) -> list[Player]:
        return [lineup.own for team in teams for lineup in self._by_team[team]]

    def end_lesson(self, teams: Iterable[str], is_last: bool) -> None:
        for player in self.players_of(teams):
            player.call("imitate", player.agent.imitate, is_last)

    def charge(self, slots: Array, costs: Array) -> None:
        """Only learning feels it, and no return."""
        for lineup in self.lineups:
            if lineup.observer is not None:
                lineup.observer.rewards[lineup.seats.by_slot[slots]] -= costs[:, None]

    def set_progress(self, share: float) -> None:
        """This `share` of the run's learning is over."""
        for player in self._learners:
            first = player.info.first_progress = player.plan.first_progress
            player.info.progress = first + (1 - first) * share

    def stop_learning(self) -> None:
        for lineup in self.lineups:
            lineup.set_learning(False)

    def catch_up(self) -> None:
        for player in self._learners:
            player.call("catch_up", player.agent.catch_up)

    def settled(self) -> dict[str, dict[str, Any]]:
        """What the agents have worked out for themselves. A team's further groups are TEAM.1 and so on."""
        found = {
            group_stem(team, number): dict(lineup.own.call("settled", lineup.own.agent.settled))
            for team, lineups in self._by_team.items()
            for number, lineup in enumerate(lineups)
        }
        return {name: own for name, own in found.items() if own}

    def finish_learn_block(self) -> None:
        for lineup in self.lineups:
            lineup.own.call("finish_block", lineup.own.agent.finish_block)

    def learning_notices(self, idle_teams: Collection[str]) -> list[str]:
        """`idle_teams` were paid, but never asked for an action."""
        notices = []
        for lineup in self.lineups:
            player, team = lineup.own, lineup.group.team
            if lineup.builder is not None:
                notice = player.call("learning_notice", player.agent.learning_notice)
                if team in idle_teams:
                    notice = (
                        f"learned nothing: team {team} was paid, but never asked for an action. "
                        "A reward teaches only after a State that wants one. "
                        "In a loop of your own, call receive_action()."
                    )
                notices += [
                    f"{player.plan.label} {own}" for own in (notice, lineup.builder.clock_notice()) if own
                ]
        return list(dict.fromkeys(notices))

    def locate(self, team: str, members: Array) -> tuple[Lineup, Array]:
        """The lineup of these members of a team, and their places in its group."""
        if team not in self._by_team:
            raise ProtocolError(unknown("team", team, self._by_team))
        lineups, (groups, places) = self._by_team[team], self._member_places[team]
        if not all_below(members, len(places)):
            raise ProtocolError(f"members must be 0 to {len(places) - 1}, for the agents of team {team}")
        if len(lineups) == 1:
            return lineups[0], members
        if not all_set(groups[members] == groups[members[0]]):
            raise ProtocolError("the members in one message must have the same `actions` and `state_space`")
        return lineups[groups[members[0]]], places[members]

    def start(self, games: Array) -> Array:
        """Returns their slots."""
        slots, seating = self.slots.occupy(games), self._substitutions.seating
        for lineup in self.lineups:
            lineup.start_games(slots, seating(games, lineup.group) if lineup.substitutes else None)
        return slots

    def born_seat(self, slot: int, agent_id: AgentId) -> tuple[Lineup, int] | None:
        living = ((lineup, lineup.seats.living[slot]) for lineup in self._with_births.values())
        return next(((lineup, seats[agent_id]) for lineup, seats in living if agent_id in seats), None)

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
