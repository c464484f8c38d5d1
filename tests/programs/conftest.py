from pathlib import Path

import pytest


@pytest.fixture(autouse=True, scope="session")
def only_loopback():
    """Other people's programs are started only where they can reach nothing else."""
    routes = Path("/proc/net/route")
    if not routes.exists() or len(routes.read_text().splitlines()) > 1:
        pytest.fail("these tests need a network namespace: run `make test-programs` on Linux", pytrace=False)
