"""Measures each speed target beside its peer, in interleaved rounds, and prints medians and ratios.

python -m benchmarks.speed [--rounds N] [WORD ...]     only the targets whose names hold a WORD
"""

import argparse
import os
import statistics
from dataclasses import dataclass
from functools import partial

os.environ.setdefault("OMP_NUM_THREADS", "1")  # as the command does; it is also the peers' best here

from benchmarks import ours, peers, subjects

SECONDS = 1.5
CARTPOLE = f"gym:{peers.GAME}"


def _own_microseconds():
    """A step's time in one process, less that of the simulator and the agent in a bare loop."""
    whole = 1e6 / ours.rate(subjects.Count, subjects.Tally, "learn", learn_games=2000, in_process=True)
    simulator, agent = subjects.Count(), subjects.Tally()
    simulator.reset(None)

    def bare_step():
        simulator.step({0: agent.act(None, simulator.actions, True)})
        agent.learn(None, 0, 1.0)

    return whole - 1e6 / peers.rate(bare_step, 0.2)


def _compile_seconds():
    one_game = ("run", "pacman", "--learn-games", 1, "--test-games", 1)
    return ours.command(*one_game, cold=True)[0] - ours.command(*one_game)[0]


def _neural(side, task):
    """Learn phases a minute, at the hyperparameters of a file in examples/."""
    from benchmarks import peer_sb3  # importing PyTorch would slow the others' start

    return 60 / getattr(peer_sb3, f"{side}_seconds")(peer_sb3.EXAMPLES / f"cartpole_{task}.toml")


MEASURES = {
    "Y": partial(peers.yardstick, SECONDS),
    "ZeroMQ echo": partial(peers.zmq_echo, SECONDS),
    "dm_env_rpc": partial(peers.dm_env_rpc, SECONDS),
    "AsyncVectorEnv": partial(peers.async_vector_env, SECONDS),
    "Pac-Man, ghosts learning, medium maze": partial(ours.rate, "pacman", None, "learn"),
    "Pac-Man, ghosts learning, small maze": partial(
        ours.rate, "pacman", None, "learn", options={"layout": "small"}
    ),
    "Pac-Man, random agents": partial(ours.rate, "pacman", "random", test_games=65_536),
    "CartPole, one game": partial(ours.rate, CARTPOLE, "random", test_games=800, parallel=1),
    "CartPole, 256 games": partial(ours.rate, CARTPOLE, "random", test_games=16_384, parallel=256),
    "CartPole, array version": partial(
        ours.rate, CARTPOLE, "random", test_games=524_288, options={"vector": True}
    ),
    "The tutorial's loop": partial(ours.rate, subjects.TutorialLoop, "Tally", "learn", learn_games=400),
    "In process, microseconds a step": _own_microseconds,
    "Neural, PPO runs a minute": partial(_neural, "own", "ppo"),
    "Neural, DQN runs a minute": partial(_neural, "own", "dqn"),
    "Stable-Baselines3 PPO": partial(_neural, "peer", "ppo"),
    "Stable-Baselines3 DQN": partial(_neural, "peer", "dqn"),
    "Start-up, seconds for --help": lambda: ours.command("--help")[0],
    "Start-up, seconds for one warm game": lambda: ours.command(
        "run", "pacman", "--learn-games=0", "--test-games=1"
    )[0],
    "Start-up, seconds of first compiling": _compile_seconds,
    "Default run, seconds": lambda: ours.command("run", "pacman")[0],
    "Default run, MB in one process": lambda: ours.command("run", "pacman")[1],
}


@dataclass(frozen=True)
class Target:
    measure: str
    bound: float  # the least ratio to the peer or, with no peer, the most
    peer: str | None = None


TARGETS = [
    Target("Pac-Man, ghosts learning, medium maze", 2, "Y"),
    Target("Pac-Man, ghosts learning, small maze", 2, "Y"),
    Target("Pac-Man, random agents", 10, "Y"),
    Target("CartPole, one game", 3, "dm_env_rpc"),
    Target("CartPole, 256 games", 0.8, "Y"),
    Target("CartPole, 256 games", 5, "AsyncVectorEnv"),
    Target("CartPole, array version", 20, "Y"),
    Target("The tutorial's loop", 0.7, "ZeroMQ echo"),
    Target("In process, microseconds a step", 15),
    Target("Neural, PPO runs a minute", 2, "Stable-Baselines3 PPO"),
    Target("Neural, DQN runs a minute", 2, "Stable-Baselines3 DQN"),
    Target("Start-up, seconds for --help", 0.3),
    Target("Start-up, seconds for one warm game", 2),
    Target("Start-up, seconds of first compiling", 20),
    Target("Default run, seconds", 30),
    Target("Default run, MB in one process", 400),
]


def _figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--rounds", type=int, default=5)
    asked = parser.parse_args()
    targets = [t for t in TARGETS if any(word.lower() in t.measure.lower() for word in asked.words or [""])]
    readings = {target: [] for target in targets}
    for _ in range(asked.rounds):
        for target, rounds in readings.items():  # the machine's speed drifts, so a peer runs just before us
            rounds.append([MEASURES[name]() for name in (target.peer, target.measure) if name])

    print("| Case | Ours | Peer | Ratio (range) | Target | Met |\n|---|---|---|---|---|---|")
    for target, rounds in readings.items():
        *peer, own = map(statistics.median, zip(*rounds, strict=True))
        if target.peer is None:
            cells, is_met = ["", "", f"at most {target.bound:g}"], own <= target.bound
        else:
            ratios = sorted(mine / theirs for theirs, mine in rounds)
            ratio = statistics.median(ratios)
            spread = f"{ratio:.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            cells = [f"{target.peer}: {_figure(*peer)}", spread, f"{target.bound:g}"]
            is_met = ratio >= target.bound
        print("|", " | ".join([target.measure, _figure(own), *cells, "yes" if is_met else "no"]), "|")


if __name__ == "__main__":
    main()
