import logging

import pytest

from tests.clients.helpers import START
from warmfront.testing import FakeProvider


@pytest.fixture
def provider():
    return FakeProvider()


@pytest.fixture
def frozen():
    return FakeProvider(now=START)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "calls.jsonl"


@pytest.fixture(autouse=True)
def no_hidden_faults(request, caplog):
    """warmfront survives its own errors, which would otherwise let a broken test pass."""
    yield
    faults = [
        record.getMessage()
        for record in caplog.get_records("call")
        if record.name == "warmfront" and (record.levelno >= logging.ERROR or "warmfront met" in record.msg)
    ]
    assert not faults or "fault" in request.node.name
