"""A TCP relay on loopback that cuts its connections."""

import contextlib
import random
import select
import socket
import threading


class CuttingRelay:
    """Drops the connection, and the bytes in hand, after every few chunks, until it has cut `cuts` times."""

    def __init__(self, endpoint, cuts, seed=0, most_chunks=30):
        self._target = ("127.0.0.1", int(endpoint.rpartition(":")[2]))
        self._server = socket.create_server(("127.0.0.1", 0))
        self._server.settimeout(0.1)
        self.endpoint = f"tcp://127.0.0.1:{self._server.getsockname()[1]}"
        self.cuts, self._wanted, self._most_chunks = 0, cuts, most_chunks
        self._rng, self._stop = random.Random(seed), threading.Event()
        self._thread = threading.Thread(target=self._serve)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        self._server.close()

    def _serve(self):
        while not self._stop.is_set():
            with (
                contextlib.suppress(OSError),
                self._server.accept()[0] as near,
                socket.create_connection(self._target) as far,
            ):
                self._pass_on(near, far)

    def _pass_on(self, near, far):
        for side in (near, far):
            side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        chunks = self._rng.randint(1 if self.cuts else 20, self._most_chunks)
        while not self._stop.is_set():
            for source in select.select([near, far], [], [], 0.1)[0]:
                data, chunks = source.recv(2**16), chunks - 1
                if not data:
                    return
                if chunks <= 0 and self.cuts < self._wanted:
                    self.cuts += 1
                    return
                (far if source is near else near).sendall(data)
