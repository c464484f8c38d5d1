"""Both proxies relay the same Anthropic Messages conversations to the same fake provider, under the load that
the next section describes, and only the proxy's own CPU time is counted. LiteLLM runs with one worker, no
database, no callbacks and its log at the level of errors. It also checks a key, routes and can translate,
which warmfront does not; warmfront also plans markers and writes its log.
"""

import json
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from benchmarks import proxy_load, servers
from benchmarks.figures import Figure
from benchmarks.sandbox import GATEWAY
from tests.live.server import serving

_REQUESTS = {"20 KB": 160, "200 KB": 120, "1 MB": 40}


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    # LiteLLM does not start without a key of its own, which callers must then present.
    key = proxy_load.HEADERS["x-api-key"] = f"sk-{secrets.token_hex(32)}"
    os.environ.update(LITELLM_MASTER_KEY=key, LITELLM_LOG="ERROR")
    with proxy_load.upstream() as upstream:
        target = {"model": f"anthropic/{proxy_load.MODEL}", "api_base": upstream, "api_key": "dummy"}
        config = scratch / "litellm.yaml"
        config.write_text(
            json.dumps({"model_list": [{"model_name": proxy_load.MODEL, "litellm_params": target}]})
        )
        command = [GATEWAY / "litellm", "--config", config, "--host", "127.0.0.1", "--telemetry", "False"]
        with (
            serving(command, "/health/liveliness", scratch / "litellm.log", seconds=300) as litellm,
            servers.proxy(upstream) as warmfront,
        ):
            for url, _ in (litellm, warmfront):  # both load things on first use
                proxy_load.send(url, (proxy_load.conversation(0, number % 4 == 0) for number in range(16)))
            for size, requests in _REQUESTS.items():
                for stream in (False, True):
                    load = (proxy_load.SIZES[size], stream, requests * (5 if full else 1))
                    theirs, ours = (
                        proxy_load.cpu_per_request(*proxy, *load) for proxy in (litellm, warmfront)
                    )
                    row = f"{size}, {'streamed' if stream else 'plain'}"
                    yield Figure(row, "LiteLLM, CPU ms", theirs * 1000)
                    yield Figure(row, "warmfront, CPU ms", ours * 1000)
                    yield Figure(row, "Ratio", ours / theirs)
