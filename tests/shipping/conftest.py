import functools
import threading

import pytest

from multiagentrl.common.settings import Settings
from multiagentrl.shipping.saved_run import SavedRun
from multiagentrl.shipping.serving import PolicyServer
from multiagentrl.transport.listener import Listener
from tests.shipping.trained import train


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The run of a kind of agent. Tests share it, so none may change it."""
    return functools.cache(lambda kind: train(kind, tmp_path_factory.mktemp("trained") / "run"))


@pytest.fixture
def serve():
    """Serves a run folder from a thread of this process, and gives the endpoint."""
    stop, threads = threading.Event(), []

    def start(folder, **settings):
        server, listener = PolicyServer(SavedRun(folder, Settings(None, **settings))), Listener("127.0.0.1:*")
        threads.append(threading.Thread(target=server.serve, args=(listener, stop)))
        threads[-1].start()
        return listener.endpoint

    yield start
    stop.set()
    for thread in threads:
        thread.join()
