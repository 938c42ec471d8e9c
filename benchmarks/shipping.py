"""A shipped policy's speed and memory: loaded in Python, and served. It is the default `ppo`, on CartPole.

python -m benchmarks.shipping [--rounds N] [--requests N]
"""

import argparse
import contextlib
import itertools
import os
import statistics
import tempfile
import time

os.environ.setdefault("OMP_NUM_THREADS", "1")

import msgpack
import numpy as np
import psutil
import zmq

import multiagentrl
from benchmarks import peers
from tests.support.processes import ListeningProcess

SECONDS, CLIENTS, GAME_STEPS = 1.5, 200, 500
STATE = [0.01, -0.2, 0.03, 0.4]


class Client:
    """A blocking REQ socket, as the echo's client has. Its time to pack and unpack counts as ours."""

    def __init__(self, context, endpoint, session):
        self.socket, self._numbers, self._pack = (
            context.socket(zmq.REQ),
            itertools.count(1),
            msgpack.Packer().pack,
        )
        self.socket.linger, self.socket.rcvtimeo = 0, 30_000
        self.socket.connect(endpoint)
        self._envelope = {"version": 1, "session": session}

    def send(self):
        number, messages = next(self._numbers), [{"type": "State", "state": STATE}]
        if number % GAME_STEPS == 0:
            messages.insert(0, {"type": "FinishGame"})
        self.socket.send(self._pack(self._envelope | {"id": number, "messages": messages}))

    def receive(self):
        [answer] = msgpack.unpackb(self.socket.recv())["messages"]
        assert answer["type"] == "Action", answer

    def ask(self):
        self.send()
        self.receive()


def act_microseconds(policy):
    state = np.array(STATE, np.float32)
    return 1e6 / peers.rate(lambda: policy.act(state), SECONDS)


def crowd(clients, requests):
    """Requests a second, and the longest wait in milliseconds, while every client has one outstanding."""
    longest, started = 0.0, time.perf_counter()
    for _ in range(turns := max(1, requests // len(clients))):
        sent = time.perf_counter()
        for client in clients:
            client.send()
        for client in clients:
            client.receive()
        longest = max(longest, time.perf_counter() - sent)
    return turns * len(clients) / (time.perf_counter() - started), 1e3 * longest


def row(case, figure, target, is_met):
    print(f"| {case} | {figure} | {target} | {'yes' if is_met else 'no'} |", flush=True)


def spread(values, digits):
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def measure(folder, server, context, rounds, requests):
    print("| Case | Measured | Target | Met |\n|---|---|---|---|")
    policy = multiagentrl.load_policy(folder)
    times = [act_microseconds(policy) for _ in range(rounds)]
    row("A loaded policy's `act`, µs", spread(times, 1), "under 30", statistics.median(times) < 30)

    client = Client(context, server.endpoint, "alone")
    pairs = [(1e6 / peers.zmq_echo(SECONDS), 1e6 / peers.rate(client.ask, SECONDS)) for _ in range(rounds)]
    (echo, own), ratios = (
        map(statistics.median, zip(*pairs, strict=True)),
        [own / echo for echo, own in pairs],
    )
    figure = f"{spread(ratios, 2)}: {own:.0f} µs, and the echo {echo:.0f} µs"
    row("One client's request, in ZeroMQ echoes", figure, "at most 1.5", statistics.median(ratios) <= 1.5)

    clients = [Client(context, server.endpoint, str(number)) for number in range(CLIENTS)]
    crowd(clients, 1000 * CLIENTS)  # until each connection has touched all of its ZeroMQ queues
    process = psutil.Process(server.process.pid)
    before = process.memory_info().rss / 2**20
    rate, longest = crowd(clients, requests)
    after = process.memory_info().rss / 2**20
    figure = f"{rate:,.0f} requests a second; none waited over {longest:.0f} ms"
    row(f"{CLIENTS} clients at once", figure, "all answered", is_met=True)
    row(f"Memory over {requests:,} requests, MB", f"{before:.1f} to {after:.1f}", "flat", after - before < 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int, default=1_000_000)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        multiagentrl.run(f"gym:{peers.GAME}", "ppo", learn_steps=10_000, test_games=0, out=folder)
        stack.callback((server := ListeningProcess("serve", folder)).kill)
        stack.callback((context := zmq.Context()).destroy)
        measure(folder, server, context, asked.rounds, asked.requests)


if __name__ == "__main__":
    main()
