"""Trains the neural learners on standard tasks, through a controller over TCP, and prints test scores.

python -m benchmarks.learning [--seeds N ...] [--in-process] [WORD ...]

With WORDs, only the tasks whose names hold one. A controller in this process gives the same scores.
Some tasks need the packages `box2d`, `mujoco`, `minigrid`, `popgym` or `lbforaging`.
"""

import argparse
import csv
import os
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

import multiagentrl

EXAMPLES = Path(__file__).parents[1] / "examples"
SPREAD = EXAMPLES / "spread_mappo.toml"
FORAGING = "gym:lbforaging:Foraging-2s-8x8-2p-2f-coop-v3"
REPEAT_PREVIOUS = "gym:popgym:popgym-RepeatPreviousEasy-v0"
SPEAKER_LISTENER = "pettingzoo:mpe2.simple_speaker_listener_v4"
TEST_GAMES = 100


def mean_return(result):
    return result.summary["test"]["teams"]["agent"]["mean"]


def sum_of_two(result):
    return 2 * mean_return(result)


def listeners_return(result):
    return result.summary["test"]["teams"]["listener"]["mean"]


def first_players_wins(result):
    with (result.folder / "games.csv").open(encoding="utf-8") as file:
        if illegal := sum(int(row["illegal"]) for row in csv.DictReader(file)):
            raise RuntimeError(f"{illegal} moves were illegal")
    return result.summary["test"]["teams"]["player_0"]["win_rate"]


@dataclass(frozen=True)
class Task:
    simulator: Path | str
    target: float | None = None  # the least median
    score: Callable = mean_return
    settings: dict = field(default_factory=dict)
    seed_count: int | None = None  # fewer than were asked for


def by_default(simulator, agent, steps, target=None, score=mean_return, games=TEST_GAMES):
    return Task(simulator, target, score, {"agents": agent, "learn_steps": steps, "test_games": games})


TASKS = {
    "cartpole-ppo": Task(EXAMPLES / "cartpole_ppo.toml", 500),
    "cartpole-dqn": Task(EXAMPLES / "cartpole_dqn.toml", 500),
    "pendulum-ppo": Task(EXAMPLES / "pendulum_ppo.toml", -175),
    "connect-four-ppo": Task(EXAMPLES / "connect_four_ppo.toml", 0.95, first_players_wins),
    "acrobot-dqn": Task(EXAMPLES / "acrobot_dqn.toml", -80),
    "foraging-qmix": Task(EXAMPLES / "foraging_qmix.toml", 0.95, sum_of_two, seed_count=1),
    "spread-mappo": Task(SPREAD),
    "spread-random": Task(SPREAD, settings={"agents": "random", "learn_steps": 0}),
    "untuned-ppo": Task("gym:CartPole-v1", 475, settings={"agents": "ppo", "learn_games": 1500}),
    "untuned-dqn": Task("gym:Acrobot-v1", -100, settings={"agents": "dqn", "learn_games": 800}),
    "default-pendulum-sac": by_default("gym:Pendulum-v1", "sac", 10_000, -160, games=200),
    "default-mountain-car-dqn": by_default("gym:MountainCar-v0", "dqn", 120_000, -110),
    "default-lunar-lander-ppo": by_default("gym:LunarLander-v3", "ppo", 500_000, 240),
    "default-lunar-lander-dqn": by_default("gym:LunarLander-v3", "dqn", 50_000, 155),
    "default-acrobot-ppo": by_default("gym:Acrobot-v1", "ppo", 100_000, -82),
    "default-mountain-car-ppo": by_default("gym:MountainCar-v0", "ppo", 300_000, -115),
    "default-continuous-car-ppo": by_default("gym:MountainCarContinuous-v0", "ppo", 50_000, 88, games=20),
    "default-continuous-car-sac": by_default("gym:MountainCarContinuous-v0", "sac", 25_000, 92, games=20),
    "default-pendulum-ppo": by_default("gym:Pendulum-v1", "ppo", 100_000, -175, games=200),
    "default-walker-sac": by_default("gym:BipedalWalker-v3", "sac", 100_000, 290, games=20),
    "default-hopper-ppo": by_default("gym:Hopper-v5", "ppo", 500_000, 2400, games=20),
    "default-frozen-lake-ppo": by_default("gym:FrozenLake8x8-v1", "ppo", 300_000, 0.75, games=500),
    "default-taxi-ppo": by_default("gym:Taxi-v4", "ppo", 100_000, 7.5, games=500),
    "default-unlock-ppo": by_default("gym:minigrid:MiniGrid-Unlock-v0", "ppo", 100_000, 0.93),
    "default-corridor-ppo": by_default("gym:minigrid:MiniGrid-KeyCorridorS3R1-v0", "ppo", 250_000, 0.92),
    "default-repeat-previous-ppo": by_default(REPEAT_PREVIOUS, "ppo:recurrent=true", 300_000, 0.95),
    "default-foraging-qmix": by_default(FORAGING, "qmix:recurrent=true", 2_000_000, 0.95, sum_of_two),
    "default-speaker-listener-mappo": by_default(SPEAKER_LISTENER, "mappo", 300_000, score=listeners_return),
    "default-speaker-listener-ppo": by_default(SPEAKER_LISTENER, "ppo", 300_000, score=listeners_return),
}


def measure(task, seed, in_process):
    with tempfile.TemporaryDirectory() as folder:
        settings = {"seed": seed, "test_games": TEST_GAMES, "record": 0, "out": folder}
        return task.score(multiagentrl.run(task.simulator, in_process=in_process, **settings | task.settings))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--in-process", action="store_true")
    asked = parser.parse_args()
    print("| Task | Each seed | Median | Target | Met |\n|---|---|---|---|---|")
    for name, task in TASKS.items():
        if any(word.lower() in name for word in asked.words or [""]):
            scores = [measure(task, seed, asked.in_process) for seed in asked.seeds[: task.seed_count]]
            median, target = statistics.median(scores), task.target
            verdict = ["", ""] if target is None else [f"{target:g}", "yes" if median >= target else "no"]
            cells = [name, ", ".join(f"{score:.4g}" for score in scores), f"{median:.4g}", *verdict]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
