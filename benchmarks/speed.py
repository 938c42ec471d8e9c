"""Measures each speed target beside its peer, in interleaved rounds, and prints medians and ratios.

python -m benchmarks.speed [--rounds N] [WORD ...]     only the targets whose names hold a WORD

It needs `pip install ".[dev]" dm-env-rpc stable-baselines3 box2d`. The other trainers' requirements
conflict, so the folder $PEERS has a venv for each, with PyTorch and these packages:

sbx     this package, sbx-rl, sb3-contrib, box2d, pygame
puffer  pufferlib-core
ray     ray[rllib], msgpack_numpy

peers.py and trainers.py state the peers' settings.
"""

import argparse
import os
import statistics
from dataclasses import dataclass
from functools import partial
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # as the command does; it is also the peers' best here

from benchmarks import ours, peers, subjects, trainers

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


def _zoo(agent):
    """Runs a minute, to the Zoo's score."""
    name, score, budget, interval = trainers.ZOO[agent]
    settings = {"learn_steps": budget, "eval_every": interval, "eval_games": trainers.EVAL_GAMES}
    return 60 / ours.seconds_to_evaluate_at(f"gym:{name}", agent, score, **settings)


def _ppo(simulator, options, steps, parallel):
    """With plain Adam and no bonuses, so that it does the same work as the peer."""
    agent = f"ppo:{options},precondition=false,curiosity=0,entropy_weight=0"
    return ours.rate(simulator, agent, "learn", learn_steps=steps, parallel=parallel)


EXAMPLES = Path(__file__).parents[1] / "examples"
MEASURES = {
    "A simulator that never waits": partial(peers.never_waiting, SECONDS),
    **{
        f"Costly simulator, {agent}": partial(
            ours.rate, "gym:benchmarks.costly:pendulum", agent, "learn", learn_steps=4000, parallel=1
        )
        for agent in ("sac", "ppo")
    },
    "ZeroMQ, 1 MB": partial(peers.zmq_large, SECONDS),
    "Bare simple_spread": partial(peers.bare_spread, 2 * SECONDS),
    "SBX": partial(peers.trainer, "sbx", "sbx_cartpole"),
    "SBX PPO": lambda: 60 / peers.trainer("sbx", "sbx_lander"),
    "SBX SAC": lambda: 60 / peers.trainer("sbx", "sbx_pendulum"),
    "SB3 Contrib": partial(peers.trainer, "sbx", "sb3_recurrent"),
    "Stable-Baselines3": partial(peers.trainer, "sbx", "sb3_pictures"),
    "PufferLib": partial(peers.trainer, "puffer", "puffer_cartpole"),
    "RLlib": lambda: 60 / peers.trainer("ray", "rllib_external"),
    "Pac-Man, ghosts learning, noise": partial(
        ours.rate, "pacman", None, "learn", learn_games=5000, options={"noise": 2}
    ),
    "States of 1 MB": partial(
        ours.rate, subjects.Count, "random", options={"state_bytes": 2**20}, test_games=48, parallel=8
    ),
    "PPO, CartPole": partial(ours.rate, EXAMPLES / "cartpole_ppo.toml", None, "learn"),
    "PPO, 256 games": partial(
        _ppo, CARTPOLE, "rollout=16384,batch=4096,epochs=1,width=128,depth=1", 1_000_000, 256
    ),
    "PPO, simple_spread": partial(
        ours.rate, EXAMPLES / "spread_mappo.toml", None, "learn", learn_steps=60_000, parallel=32
    ),
    "PPO, recurrent": partial(
        _ppo, CARTPOLE, "recurrent=true,rollout=1024,epochs=4", trainers.RECURRENT_STEPS, 8
    ),
    "PPO, pictures": partial(
        _ppo, "gym:benchmarks.pixels:Pixels-v0", "rollout=1024,epochs=4", trainers.PICTURE_STEPS + 64, 8
    ),
    "Runs a minute, one CartPole to 450": lambda: (
        60 / ours.seconds_to_learn(CARTPOLE, "ppo", 450, learn_steps=100_000, parallel=1)
    ),
    "Runs a minute, LunarLander to 242": partial(_zoo, "ppo"),
    "Runs a minute, Pendulum to -157": partial(_zoo, "sac"),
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
    "An own loop": partial(ours.rate, subjects.OwnLoop, "q-learning", "learn", learn_games=400),
    "In process, microseconds a step": _own_microseconds,
    "Neural, DQN runs a minute": partial(_neural, "own", "dqn"),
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
    Target("Costly simulator, sac", 0.85, "A simulator that never waits"),
    Target("Costly simulator, ppo", 0.9, "A simulator that never waits"),
    Target("Pac-Man, ghosts learning, medium maze", 3, "Y"),
    Target("Pac-Man, ghosts learning, small maze", 3, "Y"),
    Target("Pac-Man, ghosts learning, noise", 1.3, "Y"),
    Target("Pac-Man, random agents", 18, "Y"),
    Target("CartPole, one game", 3, "dm_env_rpc"),
    Target("CartPole, 256 games", 0.85, "Y"),
    Target("CartPole, 256 games", 5, "AsyncVectorEnv"),
    Target("CartPole, array version", 40, "Y"),
    Target("An own loop", 1.5, "ZeroMQ echo"),
    Target("States of 1 MB", 0.7, "ZeroMQ, 1 MB"),
    Target("In process, microseconds a step", 15),
    Target("PPO, CartPole", 2, "SBX"),
    Target("PPO, 256 games", 1.5, "PufferLib"),
    Target("PPO, simple_spread", 0.95, "Bare simple_spread"),
    Target("PPO, recurrent", 2.5, "SB3 Contrib"),
    Target("PPO, pictures", 1.3, "Stable-Baselines3"),
    Target("Runs a minute, one CartPole to 450", 6, "RLlib"),
    Target("Runs a minute, LunarLander to 242", 2, "SBX PPO"),
    Target("Runs a minute, Pendulum to -157", 2, "SBX SAC"),
    Target("Neural, DQN runs a minute", 2, "Stable-Baselines3 DQN"),
    Target("Start-up, seconds for --help", 0.3),
    Target("Start-up, seconds for one warm game", 1.5),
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
    if any("Pac-Man" in target.measure for target in targets):  # so that no round includes compiling
        for noise in (0, 2):
            ours.rate("pacman", None, "learn", learn_games=64, options={"noise": noise})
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
