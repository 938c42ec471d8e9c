"""The filter against brute force: every path that an opponent could have taken, played on the simulator."""

import itertools
from collections import defaultdict

import numpy as np
import pytest

from multiagentrl.agents.pacman.beliefs import HESITATION
from multiagentrl.agents.pacman.learners import GhostLearner, PacManLearner
from multiagentrl.common.errors import UsageError
from tests.support.pacman import LETTERS, Table, simulator

TINY = "%%%%%%%%%|%P     .%|% % %%% %|%.     G%|%%%%%%%%%"
WITH_CAPSULES = "%%%%%%%%%%%%|%Poo      G%|%%% %% %%% %|%%%        %|%%%%%%%%%%.%"
BACK = dict(zip("NSEW", "SNWE", strict=True))


class Paths:
    """Every game so far that fits what the viewer has seen, with its probability."""

    def __init__(self, maze, hidden):
        self.maze, self.hidden, self.probabilities = maze, hidden, {"": 1.0}

    def replay(self):
        """Each path's ending flag, state, and the hidden agent's legal moves."""
        game, slots = simulator(self.maze), np.arange(len(self.probabilities))
        game.allocate(len(slots))
        game.reset(slots, slots)
        over = np.zeros(len(slots), bool)
        for letters in zip(*self.probabilities, strict=True):
            actions = np.array([[LETTERS.index(letter)] * 2 for letter in letters])
            over |= game.step(slots, actions).terminated
        states, legal = game.observe(game.teams[self.hidden], slots, np.full(len(slots), self.hidden))
        return zip(list(self.probabilities), over, states, legal, strict=True)

    def branch(self):
        longer = {}
        for path, _, _, legal in self.replay():
            back = BACK.get(path[::2].rstrip("X")[-1:])
            odds = {
                letter: HESITATION if self.hidden == 0 and letter in ("X", back) else 1
                for letter in np.array(list(LETTERS))[legal]
            }
            longer |= {
                path + letter: self.probabilities[path] * odds[letter] / sum(odds.values()) for letter in odds
            }
        self.probabilities = longer

    def extend(self, letter):
        self.probabilities = {path + letter: probability for path, probability in self.probabilities.items()}

    def posterior(self, seen, noise):
        totals = defaultdict(float)
        for path, over, state, _ in self.replay():
            errors = seen["positions"][self.hidden] - state["positions"][self.hidden]
            readable = set(errors.tolist()) <= set(range(-noise, noise + 1))
            if over or not readable or state["scared"][1] != seen["scared"][1]:
                del self.probabilities[path]
            else:
                totals[tuple(state["positions"][self.hidden].tolist())] += self.probabilities[path]
        return {place: probability / sum(totals.values()) for place, probability in totals.items()}


def follow(maze, viewer, seed, rounds, noise=1, script=""):
    """Play at random after `script`, holding each belief to brute force. Returns the ghost's timers."""
    table = Table(maze, seed, **{"noise" if viewer else "pacman_noise": noise})
    estimator = table.seat(
        GhostLearner() if viewer else PacManLearner(), table.simulator.teams[viewer]
    ).estimator
    paths, rng, timers = Paths(maze, 1 - viewer), np.random.default_rng(seed), []
    for tick in range(2 * rounds):
        if table.outcomes:
            break
        mover = tick % 2
        scripted = script[tick // 2 : tick // 2 + 1] if mover == 0 else ""
        letter = scripted or rng.choice(list(table.legal(mover)))
        if mover == viewer:
            estimator.update(table.decisions(viewer))
            assert estimator.belief(0, 0) == pytest.approx(
                paths.posterior(table.state(viewer), noise), rel=1e-4
            )
            timers.append(int(table.state(viewer)["scared"][1]))
            paths.extend(letter)
        else:
            paths.branch()
        table.play(letter)
    return timers


@pytest.mark.parametrize(("seed", "noise"), [(0, 1), (1, 1), (2, 2)])
def test_a_ghosts_belief_is_the_exact_posterior(seed, noise):
    assert len(follow(TINY, 1, seed, 7, noise)) >= 4


def test_pacmans_belief_is_exact_through_half_speed_respawning_and_the_end_of_a_scare():
    scripts = ["EEWW" + "X" * 42, "EEEEEEEEXXXXXX"]
    games = [
        follow(WITH_CAPSULES, 0, seed, len(script), script=script) for seed in range(3) for script in scripts
    ]
    last_timers = {
        before for timers in games for before, now in itertools.pairwise(timers) if now == 0 < before
    }
    assert 1 in last_timers  # a scare ran out
    assert max(last_timers) > 1  # a ghost was eaten


@pytest.mark.parametrize("seed", range(3))
def test_the_truth_is_always_possible_and_the_filter_is_surer_of_it_than_one_reading(seed):
    table = Table("small", seed, noise=2, pacman_noise=2, max_moves=60)
    makers = {0: PacManLearner, 1: GhostLearner, 2: GhostLearner}
    sights = {
        (viewer, filtered): table.seat(maker(filter=filtered), table.simulator.teams[viewer]).estimator
        for viewer, maker in makers.items()
        for filtered in (True, False)
    }
    rng, script, trust = np.random.default_rng(seed), iter("WWWWWWWNNNN"), defaultdict(float)
    while table.outcomes is None:
        for (viewer, filtered), estimator in sights.items():
            if viewer in table.due:
                estimator.update(table.decisions(viewer))
                truth = np.array(table.position(0 if viewer else 1))
                place = tuple(truth if filtered else np.floor(truth + 0.5))
                trust[filtered] += estimator.belief(max(0, viewer - 1), 0)[place]
        scripted = next(script, "") if table.due == [0] else ""
        table.play(scripted or "".join(rng.choice(list(table.legal(agent))) for agent in table.due))
    assert trust[True] > 2 * trust[False]


def test_a_capsule_shows_the_ghosts_where_he_is_and_the_overlay_draws_it():
    table = Table("%. oP .%G %", noise=3)
    ghosts = table.seat(GhostLearner(), "ghost")
    ghosts.perceive(table.play("W").decisions(1))
    (layer,) = ghosts.overlay(0)
    assert (layer.cells, list(layer.strengths)) == ([(3, 0)], [0.8])


def test_guesses_follow_the_belief():
    table = Table(TINY, noise=3)
    estimator = table.seat(GhostLearner(), "ghost", 500).estimator
    decisions = table.play("E").decisions(1, 500)
    estimator.update(decisions)
    guessed = estimator.sample(decisions, np.arange(500)).positions[: 500 * estimator.samples, 0]
    places, counts = np.unique(guessed, axis=0, return_counts=True)
    shares = dict(zip(map(tuple, places.tolist()), counts / len(guessed), strict=True))
    assert shares == pytest.approx(estimator.belief(0, 0), abs=0.02)


def test_beliefs_too_large_for_memory_are_refused_with_the_remedy():
    with pytest.raises(UsageError, match=r"use --parallel \d+"):
        Table("large", noise=100).seat(GhostLearner(), "ghost", 100_000)
