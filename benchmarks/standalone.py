"""What the extra hop of a standalone controller costs, beside the private controller of `run`.

python -m benchmarks.standalone [ROUNDS]
"""

import os
import statistics
import sys
import tempfile

os.environ.setdefault("OMP_NUM_THREADS", "1")

from benchmarks.ours import rate
from tests.support.processes import ControllerProcess

CASES = {  # the settings, and the least share of the private controller's rate that is acceptable
    "CartPole, one game": ({"test_games": 800, "parallel": 1}, 2 / 3),
    "CartPole, 256 games": ({"test_games": 16_384, "parallel": 256}, 0.9),
}


def compare(endpoint, settings, rounds):
    """Each round's steps a second: with a private controller, and with the standalone one."""
    places = ({}, {"controller": endpoint})
    return [
        [rate("gym:CartPole-v1", "random", **settings, **place) for place in places] for _ in range(rounds)
    ]


def main(rounds):
    print("| Case | Private | Standalone | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        controller = ControllerProcess(scratch)
        try:
            for name, (settings, target) in CASES.items():
                pairs = compare(controller.endpoint, settings, rounds)
                private, standalone = map(statistics.median, zip(*pairs, strict=True))
                ratios = [second / first for first, second in pairs]
                ratio = statistics.median(ratios)
                print(
                    f"| {name} | {private:,.0f} | {standalone:,.0f} "
                    f"| {ratio:.2f} ({min(ratios):.2f}-{max(ratios):.2f}) "
                    f"| {target:.2f} | {'yes' if ratio >= target else 'no'} |",
                    flush=True,
                )
        finally:
            controller.kill()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
