"""A ping reads a prefix, and sets nothing else going."""

import pytest

from warmfront.wire import FORMATS


@pytest.mark.parametrize(
    ("name", "acting"),
    [
        ("responses", {"tools": [{"type": "mcp", "server_label": "shop", "require_approval": "never"}]}),
        ("chat", {"web_search_options": {}}),
        ("chat", {"plugins": [{"id": "web"}]}),
    ],
)
def test_no_ping_may_run_one_of_the_providers_tools(name, acting):
    format = FORMATS[name]
    plain = {format.messages_field: [{"role": "user", "content": "Cancel my order."}]}
    assert format.ping(plain, 1) is not None
    assert format.ping(plain | acting, 1) is None
