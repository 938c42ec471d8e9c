import functools

import pytest

from tests.shipping.trained import train


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The run of a kind of agent. Tests share it, so none may change it."""
    return functools.cache(lambda kind: train(kind, tmp_path_factory.mktemp("trained") / "run"))
