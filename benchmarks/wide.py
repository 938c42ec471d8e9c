"""Times the product on many kinds of input, to show anything that is out of proportion.

python -m benchmarks.wide [WORD ...]     only the cases whose names hold a WORD
"""

import contextlib
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np

import multiagentrl
from benchmarks.league.kuhn import KuhnPoker
from benchmarks.ours import SUBJECTS, command, rate
from benchmarks.subjects import Births, Count, OwnLoop, Unlike
from multiagentrl.transport.keys import create_key
from tests.support.processes import ControllerProcess

PROGRAM = Path(multiagentrl.__file__).parent / "cli/template/exec/game.py"
EXAMPLES = Path(__file__).parents[1] / "examples"
HOUSE = ("run", EXAMPLES / "heating.py", "--agents-from", EXAMPLES / "heating.py")


def separate(simulator, agent, keyed, **settings):
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        key = Path(scratch, "key") if keyed else None
        if key:
            create_key(key)
        controller = ControllerProcess(scratch, "--agents-from", SUBJECTS, *(("--key", key) if key else ()))
        stack.callback(controller.kill)
        return rate(simulator, agent, controller=controller.endpoint, key=key, **settings)


def huge_maze(**settings):
    """100x100, with a pillar on every other cell."""
    rows = ["%" + "".join("%" if x % 2 and y % 2 else "." for x in range(98)) + "%" for y in range(98)]
    rows[0], rows[-2] = "%P" + rows[0][2:], "%G.G" + rows[-2][4:]
    with tempfile.TemporaryDirectory() as scratch:
        (maze := Path(scratch, "huge.lay")).write_text("\n".join(["%" * 100, *rows, "%" * 100]))
        return rate("pacman", options={"layout": maze, "max_moves": 200}, **settings)


def report_seconds():
    with tempfile.TemporaryDirectory() as folder:
        multiagentrl.run("gym:CartPole-v1", options={"vector": True}, test_games=10**6, out=folder)
        return command("report", folder)[0]


def from_log(lines):
    """A thermostat's decisions."""
    states = np.random.default_rng(0).uniform([17, -2, 0, 0], [23, 10, 24, 48], (lines, 4)).round(2)
    with tempfile.TemporaryDirectory() as folder:
        with (log := Path(folder, "log.jsonl")).open("w") as file:
            for state in states.tolist():
                print(json.dumps({"state": state, "action": 2 * (state[0] < 20)}), file=file)
        return command(*HOUSE, "--agent=ppo", "--learn-games=0", "--imitate", log)


RATES = {
    **{
        f"{game}, {agent}": partial(rate, game, agent, test_games=games)
        for game, agents, games in (
            ("vacuum", ("random", "reflex", "model-based"), 2000),
            ("wumpus", ("random", "knowledge", "bayesian"), 3000),
        )
        for agent in agents
    },
    **{
        f"vacuum, {agent} learning": partial(rate, "vacuum", agent, "learn", learn_games=2000)
        for agent in ("q-learning", "sarsa", "linear-q", "policy-gradient")
    },
    "pacman, eater and directional": partial(
        rate, "pacman", {"pacman": "eater", "ghost": "directional"}, test_games=8000
    ),
    "pacman, learning with noise": partial(
        rate, "pacman", None, "learn", learn_games=2000, options={"noise": 2}
    ),
    "pacman, behavior ghosts learning": partial(
        rate, "pacman", {"ghost": "behavior"}, "learn", learn_games=4000
    ),
    "pacman, search": partial(rate, "pacman", {"pacman": "search", "ghost": "random"}, test_games=10),
    "pacman, 100x100 maze, learning": partial(huge_maze, phase="learn", learn_games=300),
    "pacman, random, in process": partial(rate, "pacman", "random", test_games=30_000, in_process=True),
    "pacman, random, separate processes": partial(separate, "pacman", "random", False, test_games=30_000),
    "pacman, random, with a key": partial(separate, "pacman", "random", True, test_games=30_000),
    "own loop, with a key": partial(separate, OwnLoop, "Tally", True, phase="learn", learn_games=200),
    "own loop, q-learning": partial(rate, OwnLoop, "q-learning", "learn", learn_games=200),
    **{
        f"{agents:,} agents in a game, {agent}": partial(
            rate, Count, agent, "learn", options={"agents": agents}, learn_games=games // agents or 2
        )
        for agent, games in (("q-learning", 8000), ("Tally", 1000))
        for agents in (1, 10, 1000)
    },
    **{
        f"features: {name}, {agents} agents, ppo": partial(
            rate, simulator, "ppo", "learn", options={"agents": agents}, learn_steps=100_000, parallel=16
        )
        for name, simulator, sizes in (
            ("alike", Count, (10, 100)),
            ("births", Births, (10, 100)),
            ("unlike teammates", Unlike, (2, 10)),
        )
        for agents in sizes
    },
    **{
        f"features: exec, {parallel} at once": partial(
            rate, f"exec:{sys.executable} {PROGRAM}", "random", test_games=400 * parallel, parallel=parallel
        )
        for parallel in (1, 8)
    },
    **{
        f"features: Kuhn poker, {name}": partial(
            rate, KuhnPoker, "ppo:epochs=2", "learn", learn_steps=40_000, **settings
        )
        for name, settings in (
            ("plain", {}),
            ("evaluated", {"eval_every": 4000}),
            ("in a league", {"league": True}),
        )
    },
    "states of 84x84x4 bytes": partial(
        rate, Count, "random", options={"state_bytes": 84 * 84 * 4}, test_games=512
    ),
    "states of 1 MB": partial(rate, Count, "random", options={"state_bytes": 2**20}, test_games=32),
}
COMMANDS = {
    "vacuum, 20,000 games": ("run", "vacuum", "--test-games", 20_000),
    "vacuum, 2,000 games": ("run", "vacuum", "--test-games", 2000),
    "pacman, ten times the default games": ("run", "pacman", "--learn-games", 200_000, "--test-games", 5000),
    "compare vacuum": ("compare", "vacuum"),
    **{
        f"features: {name}, {games:,} games": (*HOUSE, f"--{phase}-games={games}", *options)
        for name, phase, options in (
            ("a rule", "test", ["--agent=Rule"]),
            ("a rule and a baseline", "test", ["--agent=Rule", "--baseline=Rule"]),
            ("ppo", "learn", ["--agent=ppo"]),
            ("ppo with a requirement", "learn", ["--agent=ppo", "--require=cold_hours<=0.5"]),
            ("ppo with a teacher", "learn", ["--agent=ppo", "--imitate=Rule"]),
        )
        for games in (500, 5000)
    },
    **{
        f"features: an entry in its own process, {games:,} games": (
            *("compare", *HOUSE[1:], "--agent=Rule", "--agent=random", f"--test-games={games}"),
        )
        for games in (500, 5000)
    },
}


def main(words):
    def is_wanted(name):
        return any(word in name for word in words or [""])

    for name in filter(is_wanted, RATES):
        print(f"| {name} | {RATES[name]():,.0f} steps a second |", flush=True)
    for name in filter(is_wanted, COMMANDS):
        print("| {} | {:.1f} s, {:.0f} MB |".format(name, *command(*COMMANDS[name])), flush=True)
    for lines in (10**5, 10**6):
        if is_wanted(name := f"features: a log of {lines:,} lines"):
            print("| {} | {:.1f} s, {:.0f} MB |".format(name, *from_log(lines)), flush=True)
    if is_wanted(name := "report of a million games"):
        print(f"| {name} | {report_seconds():.1f} s |")


if __name__ == "__main__":
    main(sys.argv[1:])
