import pytest

from tests.live.server import LIVE, MODEL, PROGRAM, llama_server


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    if not (PROGRAM.exists() and (LIVE / MODEL).exists()):
        pytest.fail("llama.cpp and its model are not installed: run `make test-live`", pytrace=False)
    with llama_server(tmp_path_factory.mktemp("llama") / "server.log") as url:
        yield url
