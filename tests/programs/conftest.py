from pathlib import Path

import pytest


def pytest_ignore_collect(config):
    """These tests run only when their folder is named."""
    named = (Path(argument.partition("::")[0]).resolve() for argument in config.args)
    return None if any(path.is_relative_to(Path(__file__).parent) for path in named) else True


@pytest.fixture(autouse=True, scope="session")
def only_loopback():
    """Other people's programs are started only where they can reach nothing else."""
    routes = Path("/proc/net/route")
    if not routes.exists() or len(routes.read_text().splitlines()) > 1:
        pytest.fail("these tests need a network namespace: run `make test-programs` on Linux", pytrace=False)
