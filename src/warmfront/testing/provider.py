"""The cache model, offered as a provider that the real SDKs can call."""

import re
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from copy import copy
from importlib import import_module
from typing import Any
from urllib.parse import parse_qs, urlsplit

import msgspec
from xxhash import xxh3_64_hexdigest

from warmfront.rules import Rulebook, check_provider
from warmfront.testing.answer import Answer
from warmfront.testing.batches import FakeBatches
from warmfront.testing.clock import FakeClock
from warmfront.testing.dialects.anthropic import FakeMessages
from warmfront.testing.dialects.base import decode_object
from warmfront.testing.dialects.gemini import FakeGenerateContent
from warmfront.testing.ledger import Bill, Call
from warmfront.testing.replies import Failure, Refused, Reply
from warmfront.testing.sdks import SdkClients
from warmfront.testing.service import FakeService, counts_tokens
from warmfront.testing.transport import in_process_transport
from warmfront.wire import Json

Scripted = str | Reply | Failure
_KEY_HEADERS = ("x-api-key", "api-key", "x-goog-api-key", "authorization")


class FakeProvider(SdkClients):
    """Caches, refuses and bills by the providers' documented rules. Threads may share it.

    now: where a frozen clock starts, in epoch seconds. By default the clock follows the real time.
    latency: real seconds until a reply starts. What a request writes cannot be read before that.
    duration: real seconds from a reply's start to its end.
    reply: the answer where none is scripted, or a function from the request's body to one.
    rules, provider: as for `Engine`.
    history: how many calls the ledger keeps; all by default. The bill always covers all.
    """

    def __init__(
        self,
        *,
        now: float | None = None,
        latency: float = 0.0,
        duration: float = 0.0,
        reply: Scripted | Callable[[Json], Scripted] = "OK.",
        rules: Rulebook | None = None,
        provider: str | None = None,
        history: int | None = None,
    ) -> None:
        if not (latency >= 0 and duration >= 0):
            raise ValueError("The latency and the duration cannot be negative.")
        if provider is not None:
            check_provider(provider)
        self.clock = FakeClock(now)
        self.latency, self.duration, self.reply = latency, duration, reply
        self._rulebook = rules or Rulebook.from_environment()
        self._provider = provider
        self._lock = threading.RLock()
        self._calls: deque[Call] = deque(maxlen=history)
        self._script: deque[Scripted] = deque()
        self.reset()

    def reset(self) -> None:
        """Empty the cache, the ledger and the script."""
        with self._lock:
            self._service = FakeService(self._rulebook, self._provider, self._next_reply)
            self._batches = FakeBatches(self._run_together)
            self._bill = Bill()
            self._calls.clear()
            self._script.clear()

    def advance(self, seconds: float) -> None:
        self.clock.advance(seconds)

    def script(self, *replies: Scripted) -> None:
        """Queue the answers to the next valid requests. One that generates nothing takes only a failure."""
        for reply in replies:
            if not isinstance(reply, Scripted):
                raise TypeError(f"A scripted answer is a str, Reply or Failure, not {type(reply).__name__}.")
        with self._lock:
            self._script.extend(replies)

    @property
    def calls(self) -> list[Call]:
        """The requests so far, refused ones included."""
        with self._lock:
            return list(self._calls)

    def bill(self) -> Bill:
        with self._lock:
            return copy(self._bill)

    def transport(self, library: str = "httpx2") -> Any:
        """For `httpx2.Client(transport=...)` and its async twin. Pass "httpx" for that library's."""
        return in_process_transport(import_module(library), self.handle, self.clock)

    def serve(self, port: int = 0) -> AbstractContextManager[str]:
        """Listen on loopback, from a thread, for the length of a `with` block. Gives the base URL."""
        from warmfront.testing.server import serve_in_thread

        return serve_in_thread(self, port)

    def send(
        self, url: str, body: Json, headers: Mapping[str, str] | None = None, now: float | None = None
    ) -> Json:
        """The reply as a dict, even to a request for a stream. Raises `Refused` for an error."""
        answer = self.handle(url, body, headers, now)
        if answer.status != 200:
            raise Refused(answer.error, answer.status, answer.headers)
        return answer.body

    def handle(
        self,
        url: str,
        body: Json | bytes,
        headers: Mapping[str, str] | None = None,
        now: float | None = None,
        method: str = "POST",
    ) -> Answer:
        """The HTTP response, at once: the latency passes only in the transport and the server."""
        named = {name.lower(): value for name, value in (headers or {}).items()}
        with self._lock:
            time = self.clock() if now is None else now
            call = Call(time=time, url=url, headers=named, body={}, scope=_scope(url, named))
            content = body if isinstance(body, bytes) else msgspec.json.encode(body)
            return self._batches.answer(call, method, content) or self._answer(call, method, content)

    def _answer(self, call: Call, method: str, content: bytes, batched: bool = False) -> Answer:
        """Serve one request, and enter it in the ledger."""
        api = self._service.api_at(call.url)
        try:
            if api is None:
                path = urlsplit(call.url).path
                raise Refused(f"No such endpoint: {path}. Does the base URL lack /v1, or repeat it?", 404)
            call.body = decode_object(content) if content or method == "POST" else {}
            if counts_tokens(call.url):
                return Answer.whole({"input_tokens": self._service.count_tokens(api, call)}, call.time)
            if isinstance(api, FakeGenerateContent) and api.manages(call.url):
                answer = Answer.whole(self._service.manage_object(api, call, method), call.time)
            elif method == "POST":
                answer = self._service.generate(api, call, self.latency, self.duration, batched)
            else:
                raise Refused(f"This endpoint takes POST, not {method}.", 405)
        except Refused as refused:
            answer = (api or FakeMessages()).refusal(refused, call.time)
        call.status, call.error, call.response = answer.status, answer.error, answer.body
        self._calls.append(call)
        self._bill.include(call)
        return answer

    def _run_together(self, calls: list[Call]) -> list[Answer]:
        """Serve some requests of a batch at one moment, so that none can read what another writes."""
        answers = [self._answer(call, "POST", msgspec.json.encode(call.body), batched=True) for call in calls]
        self._service.finish_batched(calls[0].time)
        return answers

    def _next_reply(self, body: Json, generates: bool) -> Reply:
        if self._script and (generates or isinstance(self._script[0], Failure)):
            reply = self._script.popleft()
        else:
            reply = self.reply(body) if callable(self.reply) else self.reply
        if isinstance(reply, Failure):
            raise Refused(reply.message, reply.status, reply.headers)
        if not generates:
            return Reply()
        return Reply(reply) if isinstance(reply, str) else reply


def _scope(url: str, headers: dict[str, str]) -> str:
    keys = [headers[name] for name in _KEY_HEADERS if name in headers]
    key = (keys or parse_qs(urlsplit(url).query).get("key") or [""])[0].removeprefix("Bearer ")
    # An AWS signature differs on every request; the access key in it does not.
    signed = re.search(r"Credential=([^/]+)", key)
    return xxh3_64_hexdigest((signed[1] if signed else key).encode(errors="replace"))
