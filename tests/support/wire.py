"""A client written from docs/protocol.md alone, with none of the package's code."""

import secrets

import msgpack
import zmq


def envelope(number, *messages, session="s", version=1):
    return msgpack.packb({"version": version, "session": session, "id": number, "messages": messages})


def message(kind, **fields):
    return {"type": kind, **fields}


def opening(agent="First", agents=(0,), actions=("x", "y"), **settings):
    declarations = [
        message("StartExperiment", agent_id=one, agent_class=agent, actions=actions) for one in agents
    ]
    return [message("Open", **settings), *declarations, message("NextGames")]


class Wire:
    def __init__(self, endpoint, kind=zmq.DEALER):
        self.session, self.number = secrets.token_hex(4), 0
        self.socket = zmq.Context.instance().socket(kind)
        self.socket.linger, self.socket.rcvtimeo = 0, 60_000
        self.socket.connect(endpoint)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, *messages, number=None):
        self.number += number is None
        self.socket.send(envelope(number or self.number, *messages, session=self.session))

    def receive(self):
        while not (reply := msgpack.unpackb(self.socket.recv()))["messages"]:
            pass  # a probe
        return reply

    def ask(self, *messages):
        self.send(*messages)
        return self.receive()["messages"]

    def error(self, *messages):
        [reply] = self.ask(*messages)
        assert reply["type"] == "Error", reply
        return reply["text"]
