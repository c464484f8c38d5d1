from pathlib import Path

import pytest

from tests.live.server import LIVE, MODEL, PROGRAM, llama_server


def pytest_ignore_collect(config):
    """These tests run only when their folder is named."""
    named = (Path(argument.partition("::")[0]).resolve() for argument in config.args)
    return None if any(path.is_relative_to(Path(__file__).parent) for path in named) else True


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    if not (PROGRAM.exists() and (LIVE / MODEL).exists()):
        pytest.fail("llama.cpp and its model are not installed: run `make test-live`", pytrace=False)
    with llama_server(tmp_path_factory.mktemp("llama") / "server.log") as url:
        yield url
