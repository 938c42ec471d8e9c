"""Every Pac-Man against every ghost team, as a Markdown table of his wins and mean scores.

    python benchmarks/pacman_table.py [LAYOUT] [--seed N]

Each learner is trained once, Pac-Men against `directional` and ghosts against `cautious`. It then
meets every opponent with the same policy.
"""

import argparse
import tempfile
from math import sqrt
from pathlib import Path

import multiagentrl
from multiagentrl.agents.pacman import AGENTS

TRAINERS = {"pacman": {"ghost": "directional"}, "ghost": {"pacman": "cautious"}}
LEARNERS = ("learner", "behavior")
Z = 1.96


def wins(rate: float, games: int) -> str:
    """With Wilson's 95% interval, which holds near 0 and 1 too."""
    middle = (rate + Z**2 / (2 * games)) / (1 + Z**2 / games)
    half = Z * sqrt(rate * (1 - rate) / games + Z**2 / (4 * games**2)) / (1 + Z**2 / games)
    return f"{rate:.1%} ({100 * max(0, middle - half):.0f}-{100 * (middle + half):.0f})"


def print_table(layout: str, seed: int, folder: Path) -> None:
    shared = {"options": {"layout": layout}, "seed": seed}
    for team, trainer in TRAINERS.items():
        for name in LEARNERS:
            multiagentrl.run(
                "pacman", trainer | {team: name}, test_games=0, out=folder / team / name, **shared
            )

    ghost_teams = ["random", *AGENTS["ghost"]]
    print("| Pac-Man | " + " | ".join(f"`{name}`" for name in ghost_teams) + " |")
    print("|---" * (1 + len(ghost_teams)) + "|")
    for pacman in ["random", *AGENTS["pacman"]]:
        cells, games = [], 200 if pacman == "search" else 500
        for ghosts in ghost_teams:
            agents = {"pacman": pacman, "ghost": ghosts}
            policies = {team: folder / team / name for team, name in agents.items() if name in LEARNERS}
            out = folder / f"{pacman}-{ghosts}"
            result = multiagentrl.run(
                "pacman", agents, policies=policies, learn_games=0, test_games=games, out=out, **shared
            )
            his = result.summary["test"]["teams"]["pacman"]
            cells.append(f"{wins(his['win_rate'], games)}, {his['mean']:.0f} ± {his['ci95']:.0f}")
        print(f"| `{pacman}` | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("layout", nargs="?", default="medium")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print_table(arguments.layout, arguments.seed, Path(scratch))
