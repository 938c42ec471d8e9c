"""What `--league` achieves with its defaults.

    python -m benchmarks.league kuhn --seeds 0 1 2
    python -m benchmarks.league connect-four
    python -m benchmarks.league pacman --layout mediumClassic.lay

With no game, it measures all three.
"""

import argparse
import tempfile
import time
from itertools import product
from pathlib import Path

import multiagentrl
from benchmarks.league import kuhn
from benchmarks.league.connect_four import LookAhead
from benchmarks.league.evaders import Minimax, Territorial
from benchmarks.pacman_table import wins

CONNECT_FOUR = "pettingzoo:classic.connect_four_v3"
TEST_GAMES = 500


def train(simulator, agents, out, **settings):
    start = time.process_time()
    multiagentrl.run(simulator, agents, out=out, **settings)
    print(f"  {out.name} took {time.process_time() - start:.0f} s of CPU time", flush=True)
    return out


def win_rate(simulator, agents, team, policy, out, **settings):
    settings = {"policies": {team: policy}, "learn_games": 0, "test_games": TEST_GAMES, "out": out} | settings
    return multiagentrl.run(simulator, agents, **settings).summary["test"]["teams"][team]["win_rate"]


def measure_kuhn(folder, seed, layout):
    run = train(kuhn.KuhnPoker, "ppo", folder / "league", league=True, learn_steps=1_000_000, seed=seed)
    policy, raises = multiagentrl.load_policy(run), {}
    for card, moves in product(kuhn.CARDS, kuhn.TURNS):
        player = kuhn.PLAYERS[len(moves) % 2]
        raises[card, moves] = policy.act_with_probabilities(kuhn.observe(card, moves), agent_id=player)[1][
            "r"
        ]
    print(f"  exploitable by {kuhn.exploitability(raises):.3f} a hand")


def measure_connect_four(folder, seed, layout):
    run = train(CONNECT_FOUR, "ppo", folder / "league", league=True, learn_steps=2_000_000, seed=seed)
    rates = []
    for seat, other in (("player_0", "player_1"), ("player_1", "player_0")):
        settings = {"regroup": {"player": [seat], "opponent": [other]}, "seed": seed}
        rates.append(
            win_rate(CONNECT_FOUR, {"opponent": LookAhead}, "player", run, folder / seat, **settings)
        )
        print(f"  as {seat}, wins {wins(rates[-1], TEST_GAMES)}")
    print(f"  over both seats, wins {wins(sum(rates) / 2, 2 * TEST_GAMES)}")


def measure_pacman(folder, seed, layout):
    """The ghosts learn in the default maze, and are tested in `layout`."""
    runs = [
        train("pacman", "learner", folder / "league", league=True, seed=seed),
        train("pacman", None, folder / "default", seed=seed),
    ]
    for run, (evader, games) in product(runs, [(Territorial, TEST_GAMES), (Minimax, 200)]):
        settings = {"options": {"layout": layout}, "seed": seed, "test_games": games}
        rate = win_rate("pacman", {"pacman": evader}, "ghost", run, run / evader.__name__, **settings)
        print(f"  {run.name} ghosts catch {evader.__name__} in {wins(rate, games)}", flush=True)


GAMES = {"kuhn": measure_kuhn, "connect-four": measure_connect_four, "pacman": measure_pacman}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("game", nargs="?", choices=GAMES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--layout", default="medium", help="The maze in which the ghosts are tested.")
    arguments = parser.parse_args()
    for game, seed in product([arguments.game] if arguments.game else GAMES, arguments.seeds):
        print(f"{game}, seed {seed}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            GAMES[game](Path(scratch), seed, arguments.layout)
