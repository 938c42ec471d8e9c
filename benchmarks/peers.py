"""What the speed targets are measured against. Each function returns steps a second."""

import multiprocessing
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import zmq

from benchmarks import costly

GAME = "CartPole-v1"


def rate(step, seconds, steps_per_call=1):
    for _ in range(100):
        step()
    calls, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        for _ in range(100):
            step()
        calls += 100
    return calls * steps_per_call / elapsed


@contextmanager
def server(serve):
    """Runs `serve(pipe)` in another process, and gives the port that it reports."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs,))
    process.start()
    try:
        yield ours.recv()
    finally:
        process.kill()
        process.join()


def yardstick(seconds):
    """Y: a bare loop in one process, with its random actions drawn beforehand."""
    env, actions = gymnasium.make(GAME), np.random.default_rng(0).integers(2, size=10_000).tolist()
    env.reset(seed=0)
    steps, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        steps += len(actions)
    return steps / elapsed


def never_waiting(seconds):
    """The costly simulator in a bare loop."""
    env, action = costly.pendulum(), np.zeros(1, np.float32)
    env.reset(seed=0)
    return rate(partial(env.step, action), seconds)


def _echo(pipe):
    socket = zmq.Context().socket(zmq.REP)
    pipe.send(socket.bind_to_random_port("tcp://127.0.0.1"))
    while True:
        socket.send(socket.recv())


def _swallow(pipe):
    socket = zmq.Context().socket(zmq.REP)
    pipe.send(socket.bind_to_random_port("tcp://127.0.0.1"))
    while socket.recv(copy=False):
        socket.send(b"1")


def zmq_large(seconds):
    """Requests of 1 MB, which neither side copies, and replies of a byte."""
    with server(_swallow) as port, zmq.Context() as context, context.socket(zmq.REQ) as socket:
        socket.connect(f"tcp://127.0.0.1:{port}")
        request = bytes(2**20)
        return rate(lambda: (socket.send(request, copy=False), socket.recv()), seconds)


def bare_spread(seconds):
    """A loop over simple_spread with no learner, in agents' steps."""
    from mpe2 import simple_spread_v4

    env, rng = simple_spread_v4.parallel_env(), np.random.default_rng(0)
    env.reset(seed=0)

    def step():
        env.step(dict(zip(env.agents, rng.integers(5, size=3).tolist(), strict=True)))
        if not env.agents:
            env.reset()

    return rate(step, seconds, 3)


def trainer(venv, measure):
    """One of trainers.py's, from the venv of that name in the folder $PEERS."""
    python = Path(os.environ["PEERS"], venv, "bin/python")
    return float(subprocess.check_output([python, "-m", "benchmarks.trainers", measure]).split()[-1])


def zmq_echo(seconds):
    with server(_echo) as port, zmq.Context() as context, context.socket(zmq.REQ) as socket:
        socket.connect(f"tcp://127.0.0.1:{port}")

        def step():
            socket.send(bytes(64))
            socket.recv()

        return rate(step, seconds)


def async_vector_env(seconds):
    """The best of several sizes, over shared memory and without copies."""

    def at_size(size):
        settings = {"shared_memory": True, "copy": False}
        envs = gymnasium.make_vec(GAME, size, "async", settings, disable_env_checker=True)
        envs.reset(seed=0)
        rng = np.random.default_rng(0)
        try:
            return rate(lambda: envs.step(rng.integers(2, size=size)), seconds / 3, size)
        finally:
            envs.close()

    return max(map(at_size, (4, 8, 16, 32)))


def _serve_dm_env_rpc(pipe):
    import grpc
    from dm_env_rpc.v1 import dm_env_rpc_pb2, dm_env_rpc_pb2_grpc, tensor_utils

    class CartPole(dm_env_rpc_pb2_grpc.EnvironmentServicer):
        def Process(self, requests, context):  # noqa: N802
            env = gymnasium.make(GAME, disable_env_checker=True)
            env.reset(seed=0)
            for request in requests:
                state, reward, *ended, _ = env.step(request.step.actions[1].int32s.array[0])
                if any(ended):
                    state, _ = env.reset()
                response = dm_env_rpc_pb2.EnvironmentResponse()
                response.step.observations[1].CopyFrom(tensor_utils.pack_tensor(state))
                response.step.observations[2].floats.array.append(reward)
                yield response

    service = grpc.server(ThreadPoolExecutor(1))
    dm_env_rpc_pb2_grpc.add_EnvironmentServicer_to_server(CartPole(), service)
    port = service.add_insecure_port("127.0.0.1:0")
    service.start()
    pipe.send(port)
    service.wait_for_termination()


def dm_env_rpc(seconds):
    """Its bare connection with ready-made requests, which is quicker than its dm_env adaptor."""
    import grpc
    from dm_env_rpc.v1 import connection, dm_env_rpc_pb2, tensor_utils

    requests = [
        dm_env_rpc_pb2.StepRequest(actions={1: tensor_utils.pack_tensor(np.int32(action))})
        for action in (0, 1)
    ]
    choices = iter(np.random.default_rng(0).integers(2, size=10**6).tolist())
    with server(_serve_dm_env_rpc) as port, grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        link = connection.Connection(channel)
        return rate(
            lambda: tensor_utils.unpack_tensor(link.send(requests[next(choices)]).observations[1]), seconds
        )
