"""Acting as another account of this machine, which takes root."""

import contextlib
import os
import sys

import pytest

OWNER, STRANGER = 54_321, 54_322


@contextlib.contextmanager
def account(uid):
    """Sockets that are opened within it belong to `uid`."""
    if sys.platform != "linux" or os.getuid() != 0:
        pytest.skip("only root on Linux can act as another account")
    "host".encode("idna")  # Python's own files may be unreadable to the other account
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
