"""Moves bytes between processes. The only code that imports zmq."""
