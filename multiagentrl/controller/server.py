"""Serves a controller on a socket until asked to stop."""

import logging
import threading
import time

from multiagentrl.controller.controller import Controller
from multiagentrl.controller.experiment import Config
from multiagentrl.transport.listener import Listener

log = logging.getLogger("multiagentrl.controller")

STOP_SECONDS = 7.0  # for running experiments to reach the end of a block, where a checkpoint is exact
RETURN_SECONDS = 20.0  # for a disconnected adapter to come back
_TIDY_SECONDS = 1.0


def serve(
    config: Config, listener: Listener, stop: threading.Event, return_seconds: float = RETURN_SECONDS
) -> None:
    controller = Controller(config, listener.probe, return_seconds)
    deadline = None
    next_tidy, busy = 0.0, False
    try:
        while True:
            received = listener.receive(busy)
            if busy := received is not None:
                route, request = received
                if (reply := controller.handle(request, route)) is not None:
                    listener.send(route, reply)
            now = time.monotonic()
            if deadline is None and stop.is_set():
                log.info("stopping")
                controller.experiments.ask_to_stop()
                deadline, next_tidy = now + STOP_SECONDS, now
            if now >= next_tidy:
                controller.tidy()
                next_tidy = now + _TIDY_SECONDS
            if deadline is not None and (now > deadline or not controller.experiments.running):
                return
    finally:
        controller.close()
        listener.close()
