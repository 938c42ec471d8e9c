"""Expands cross-play into experiments: one for each two players, way round and seed."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from multiagentrl.adapters.own_loop import OwnLoop
from multiagentrl.common.errors import require, unknown
from multiagentrl.common.options import check_options, parse_agent
from multiagentrl.common.settings import Settings
from multiagentrl.common.team_names import Regroup, split_again
from multiagentrl.compare.entries import MAX_EXPERIMENTS, Comparison, Entry, printable, shared_settings
from multiagentrl.controller.registry import Registry, unknown_agent
from multiagentrl.launch.experiment_file import with_saved_regrouping
from multiagentrl.launch.policies import offers, team_names
from multiagentrl.launch.simulators import find

_TRIAL_GAMES = 2


@dataclass(frozen=True)
class Player:
    """An agent, a saved policy or a tournament's file."""

    label: str
    sides: tuple[str, ...]  # that it can play
    agent: str | None = None
    policy: str | None = None
    file: str | None = None


class Pairings:
    def __init__(self, comparison: Comparison) -> None:
        require(comparison.team is None, "cross-play rates the players of both sides, so it takes no --team")
        options = dict(comparison.options)
        require(len(options) == len(comparison.options), "cross-play takes one value for each --set")
        shared, files, registry = shared_settings(comparison)
        shared = with_saved_regrouping(shared, comparison.policies)
        shared = shared.replace(options=shared.options | options)
        found = find(shared)
        with found.inspected() as simulator:
            self._teams, game = _sides(simulator, shared.regroup), getattr(simulator, "game", "")
        self.sides, self.seeds = tuple(self._teams), comparison.distinct_seeds(shared)
        self.settings = found.pinned(shared).replace(agents={}, policies={})
        if not (comparison.settings.learn_games or comparison.settings.learn_steps):
            self.settings = self.settings.replace(learn_games=0, learn_steps=None, league=False, opponents=[])
        players = self._saved(comparison.policies)
        agents = split_again(comparison.agents, {*self._teams, *self._teams.values()})
        players += [self._agent(name, text, registry, game) for name, text in agents]
        players += [Player(printable(file.name), self.sides, file=os.path.realpath(file)) for file in files]
        self.players = _distinctly_named(list(dict.fromkeys(players)))
        require(
            len(self.players) > 1,
            "cross-play needs two players or more, from --policy, --agent or --agents-from",
        )
        for side in self.sides:
            is_taken = any(side in player.sides for player in self.players)
            require(is_taken, f"nobody plays {side}: add --agent {side}=NAME or --policy {side}=RUN")
        count = len(self.pairs(self.players)) * len(self.seeds)
        require(count <= MAX_EXPERIMENTS, f"the limit is {MAX_EXPERIMENTS:,} experiments")

    def _named(self, name: str) -> list[str]:
        """The sides that a name before = stands for: one side, a team's two seats, or with none both."""
        sides = [side for side, team in self._teams.items() if name in ("", side, team)]
        require(sides, unknown("team", name, {*self._teams, *self._teams.values()}))
        return sides

    def _saved(self, policies: Sequence[tuple[str, str]]) -> list[Player]:
        players = []
        for name, folder in policies:
            sides, path = self._named(name), Path(folder).resolve()
            offered = offers(sides[0] if len(sides) == 1 else "", folder, self._teams)
            label = f"{path.parent.name}/best" if path.name == "best" else path.name
            players.append(Player(label, tuple(offer.team for offer in offered), policy=str(path)))
        return players

    def _agent(self, name: str, text: str, registry: Registry, game: str) -> Player:
        agent, options = parse_agent(text)
        choices = {side: registry.choices(game, side) for side in self._named(name)}
        sides = tuple(side for side, own in choices.items() if agent in own)
        require(sides, unknown_agent(agent, {known for own in choices.values() for known in own}))
        check_options(f"agent {agent}", registry.find(game, sides[0], agent), options)
        return Player(text, sides, agent=text)

    def pairs(self, players: list[Player]) -> list[tuple[Player, Player]]:
        """The player of the first side, and of the second. A player of both meets itself too."""
        first, second = ([player for player in players if side in player.sides] for side in self.sides)
        return list(itertools.product(first, second))

    def entry(self, first: Player, second: Player) -> Entry:
        settings = self._seated(dict(zip(self.sides, (first, second), strict=True)))
        rival = None if second.file is None else (self.sides[1], second.file)
        experiments = [settings.replace(seed=seed) for seed in self.seeds]
        return Entry(
            f"{first.label} v {second.label}".replace("/", " "), {}, experiments, first.file, rival=rival
        )

    def trial(self, player: Player) -> Entry:
        """A short match against `random`, in which a broken file can be told from its opponent."""
        seats = dict(zip(self.sides, (player, Player("random", (), agent="random")), strict=True))
        games = min(_TRIAL_GAMES, self.settings.test_games or _TRIAL_GAMES)
        settings = self._seated(seats).replace(learn_games=0, learn_steps=None, test_games=games, record=0)
        return Entry(f"{player.label} trial", {}, [settings.replace(seed=self.seeds[0])], player.file)

    def _seated(self, seats: dict[str, Player]) -> Settings:
        policies = {side: player.policy for side, player in seats.items() if player.policy}
        return self.settings.replace(
            agents={side: player.agent for side, player in seats.items() if player.agent},
            policies=policies,
            frozen=sorted({*self.settings.frozen, *policies}),
        )


def _sides(simulator: Any, regroup: Regroup) -> dict[str, str]:
    """Two teams, or the two seats of one. Each maps to its team in the simulator."""
    sides = team_names(simulator, (), regroup)
    if len(sides) == 1 and not isinstance(simulator, OwnLoop) and len(simulator.teams) == 2:
        sides = team_names(simulator, list(map(str, simulator.teams)), regroup)
    require(
        len(sides) == 2,
        "cross-play needs a game of two teams, or of two agents whose ids are text. "
        f"This one's teams are: {', '.join(sides):.200}",
    )
    return sides


def _distinctly_named(players: list[Player]) -> list[Player]:
    """Players of one name are told apart by their side, or else by their folders."""

    def lengthened(players: list[Player], longer: Callable[[Player], str]) -> list[Player]:
        counts = Counter(player.label for player in players)
        return [replace(one, label=longer(one)) if counts[one.label] > 1 else one for one in players]

    players = lengthened(players, lambda one: one.label + f" as {one.sides[0]}" * (len(one.sides) == 1))
    return lengthened(players, lambda one: f"{one.label} ({one.policy or one.file or 'agent'})")
