"""A gateway may take its key as a part of the URL's path, which the log otherwise keeps."""

from urllib.parse import urlsplit

import pytest

from tests.journal.helpers import read
from tests.promises.support import MESSAGES, Host, calling, question, ways


async def logged_path(way, path, log):
    host = Host()
    async with calling(way, host, log=log) as caller:
        await caller.post(question(), path)
    assert host.received[0].target == path
    return urlsplit(read(log)[0].url).path


@ways
@pytest.mark.parametrize("key", ["sk-gateway-4f9Zk2Lq8Xw1Vb7Nc3Td", "9f86d081884c7d659a2feaa0c55ad015"])
async def test_a_key_in_the_path_is_sent_and_not_logged(way, key, tmp_path):
    log = tmp_path / "log"
    assert await logged_path(way, f"/gateway/{key}{MESSAGES}", log) == f"/gateway/redacted{MESSAGES}"
    assert key not in log.read_text()


@ways
@pytest.mark.parametrize(
    "path",
    [
        "/openai/deployments/support-chat-production-2027/chat/completions",
        "/model/us.anthropic.claude-sonnet-4-6/invoke",
        "/v1/projects/tea-shop-production-481516/locations/us-east5/publishers/anthropic/models/"
        "claude-sonnet-4-6:rawPredict",
    ],
)
async def test_a_long_name_in_the_path_is_logged(way, path, tmp_path):
    assert await logged_path(way, path, tmp_path / "log") == path
