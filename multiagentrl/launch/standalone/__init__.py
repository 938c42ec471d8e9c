"""The controller of `multiagentrl controller`, which runs each experiment in a process of its own.

    adapters == ZeroMQ ==> router.py == channel.py ==> worker.py, one process for each experiment

The router owns the port and runs no agent's code. It answers a session's opening itself (`opening.py`),
and from then on passes requests along unread. `process.py` is its handle on one worker, and
`fork_server.py` starts and supervises the workers.
"""
