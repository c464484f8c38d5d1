"""`warmfront mock`, driven over HTTP as a test in another language would."""

import httpx2

from tests.proxy.support import started
from tests.testing.test_rules import request


def test_a_test_scripts_it_moves_its_clock_and_reads_its_bill():
    with (
        started("mock", "--frozen", "--reply", "Hello.") as (process, url),
        httpx2.Client(base_url=url) as http,
    ):

        def ask():
            return http.post("/v1/messages", json=request(), headers={"x-api-key": "secret"})

        http.post("/_mock/script", json=[{"status": 529}, {"tool_calls": [{"name": "find"}]}, "Next."])
        assert ask().json()["error"]["type"] == "overloaded_error"
        assert ask().json()["content"][0]["name"] == "find"
        assert ask().json()["usage"]["cache_read_input_tokens"] > 2000
        http.post("/_mock/advance", json={"seconds": 301})
        late = ask().json()
        assert (late["content"][0]["text"], late["usage"]["cache_read_input_tokens"]) == ("Hello.", 0)

        bill, calls = http.get("/_mock/bill").json(), http.get("/_mock/calls")
        assert (bill["requests"], bill["write"], bill["simulated"]) == (3, 2 * bill["read"], True)
        assert ([call["status"] for call in calls.json()], "secret" in calls.text) == (
            [529, *[200] * 3],
            False,
        )
        http.post("/_mock/reset")
        assert http.get("/_mock/calls").json() == []

        assert "`seconds`" in http.post("/_mock/advance", json={}).json()["error"]
        assert "unknown field `txet`" in http.post("/_mock/script", json=[{"txet": "Hi"}]).json()["error"]
        assert http.post("/_mock/script", json=[{"status": 200}]).status_code == 400
        assert http.get("/_mock/calls", headers={"Origin": "https://site.test"}).status_code == 403
        process.terminate()
        assert (process.wait(), process.stderr.read()) == (0, "")
