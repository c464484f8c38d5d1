import os
from pathlib import Path

import pytest

from benchmarks.sandbox import OFFLINE


def pytest_ignore_collect(config):
    """These tests run only when their folder is named, as `make test-frameworks` does."""
    named = (Path(argument.partition("::")[0]).resolve() for argument in config.args)
    if not any(path.is_relative_to(Path(__file__).parent) for path in named):
        return True
    os.environ.update(OFFLINE)  # LiteLLM downloads its price list on import
    return None


@pytest.fixture(autouse=True)
def offline(scratch_home, monkeypatch):
    """`scratch_home` clears the vendors' variables, and with them the one that turns tracing off."""
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
