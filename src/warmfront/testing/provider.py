"""The cache model, offered as a provider that the real SDKs can call."""

import re
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from math import ceil
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, urlsplit

import msgspec
from xxhash import xxh3_64_hexdigest

from warmfront.cache import CacheModel, Prefix, refusal
from warmfront.rules import Cost, Rulebook, check_provider
from warmfront.testing.answer import Answer
from warmfront.testing.clock import Clock
from warmfront.testing.dialects import DIALECTS
from warmfront.testing.dialects.anthropic import Messages
from warmfront.testing.dialects.base import Dialect, Request
from warmfront.testing.dialects.gemini import GenerateContent
from warmfront.testing.ledger import Bill, Call
from warmfront.testing.replies import Failure, Refused, Reply
from warmfront.testing.sdks import SdkClients
from warmfront.wire import FORMATS, Json, SegmentMemo, UnreadableRequest
from warmfront.wire.outline import BYTES_PER_TOKEN

if TYPE_CHECKING:
    from warmfront.testing.transport import Transport

Scripted = str | Reply | Failure
_KEY_HEADERS = ("x-api-key", "api-key", "x-goog-api-key", "authorization")
_COUNT_TOKENS = "/messages/count_tokens"
_JSON = {"content-type": "application/json"}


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
        self.clock = Clock(now)
        self.latency, self.duration, self.reply = latency, duration, reply
        self._rulebook = rules or Rulebook.from_environment()
        self._provider = provider
        self._memo = SegmentMemo()
        self._lock = threading.RLock()
        self._calls: deque[Call] = deque(maxlen=history)
        self._script: deque[Scripted] = deque()
        self._number = 0
        self.reset()

    def reset(self) -> None:
        """Empty the cache, the ledger and the script."""
        with self._lock:
            self._cache = CacheModel()
            self._dialects = [dialect() for dialect in DIALECTS]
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
        return self._bill

    def transport(self) -> "Transport":
        """For `httpx2.Client(transport=...)` and its async twin."""
        from warmfront.testing.transport import Transport

        return Transport(self)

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
        path = urlsplit(url).path
        served = path.removesuffix("/count_tokens") if path.endswith(_COUNT_TOKENS) else url
        with self._lock:
            time = self.clock() if now is None else now
            call = Call(time=time, url=url, headers=named, body={}, scope=_scope(url, named))
            if self._provider == "deepseek" or urlsplit(url).hostname == "api.deepseek.com":
                served = re.sub(
                    r"^(\w+://[^/]+)(?=/chat/|/responses)", r"\1/v1", served
                )  # its /v1 is optional
            dialect = next((dialect for dialect in self._dialects if dialect.serves(served)), None)
            try:
                if dialect is None:
                    raise Refused(f"No such endpoint: {path}. Does the base URL lack /v1, or repeat it?", 404)
                call.body = _decoded(body if body or method == "POST" else {})
                if path.endswith(_COUNT_TOKENS):
                    return self._count_tokens(dialect, call)
                if isinstance(dialect, GenerateContent) and dialect.manages(url):
                    answer = self._manage(dialect, call, method)
                else:
                    answer = self._generate(dialect, call)
            except Refused as refused:
                answer = _error(dialect or Messages(), refused, time)
            call.status, call.error, call.response = answer.status, answer.error, answer.body
            self._calls.append(call)
            self._bill = self._bill.plus(call)
            return answer

    def _read(self, dialect: Dialect, call: Call) -> tuple[Request, Prefix]:
        body = dialect.whole_prompt(call.body, call.scope)
        try:
            outline = FORMATS[dialect.format].outline(body, self._memo, call.url)
        except UnreadableRequest as error:
            raise Refused(f"Input does not match the expected shape: {error}") from error
        if not outline.model:
            raise Refused("model: Field required")
        rules = self._rulebook.resolve(call.url, dialect.format, outline.model, self._provider)
        self._number += 1
        request = Request(call.url, body, outline.model, rules, call.scope, call.time, self._number)
        return request, Prefix(outline, rules, call.scope)

    def _generate(self, dialect: Dialect, call: Call) -> Answer:
        request, prefix = self._read(dialect, call)
        try:
            dialect.check(request)
        except (AttributeError, LookupError, TypeError) as error:
            raise Refused(f"Input does not match the expected shape: {error!r}") from error
        if reason := refusal(prefix):
            raise Refused(dialect.marker_error(reason, request))
        reply = self._next_reply(call.body, dialect.generates(request))

        ready_at = call.time + self.latency + (self.duration if request.rules.readable_at == "end" else 0)
        usage = self._cache.serve(prefix, prefix.placement(), call.time, ready_at).usage()
        call.usage = msgspec.structs.replace(
            dialect.billed(request, usage), output=_tokens(reply), model=request.model
        )
        call.cost = self._rulebook.cost(request.rules, call.usage, call.time)

        response = dialect.respond(request, reply, call.usage)
        if not dialect.streams(call.url, call.body):
            chunks = [msgspec.json.encode(response)]
            return Answer(200, dict(_JSON), response, chunks, call.time, self.latency + self.duration)
        chunks = list(dialect.stream(request, response))
        gap = self.duration / max(1, len(chunks) - 1)
        return Answer(
            200,
            {"content-type": dialect.stream_type(call.url)},
            response,
            chunks,
            call.time,
            self.latency,
            gap,
        )

    def _manage(self, dialect: GenerateContent, call: Call, method: str) -> Answer:
        """Gemini's cache objects. Nothing of what they cost would be spent without caching."""
        if method == "POST":
            request, prefix = self._read(dialect, call)
            tokens = CacheModel().serve(prefix, prefix.placement(), call.time).usage().input
            response, call.usage = dialect.create(request, tokens)
        else:
            response, call.usage = dialect.change(method, call.url, call.body, call.scope, call.time)
        rules = self._rulebook.resolve(call.url, dialect.format, call.usage.model, self._provider)
        cost = self._rulebook.cost(rules, call.usage, call.time) if call.usage.model else Cost(0, 0, 0)
        call.cost = cost and msgspec.structs.replace(cost, uncached_usd=0.0)
        return Answer(200, dict(_JSON), response, [msgspec.json.encode(response)], call.time)

    def _count_tokens(self, dialect: Dialect, call: Call) -> Answer:
        _, prefix = self._read(dialect, call)
        count = {"input_tokens": CacheModel().serve(prefix, prefix.placement(), call.time).usage().input}
        return Answer(200, dict(_JSON), count, [msgspec.json.encode(count)], call.time)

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


def _decoded(body: Json | bytes) -> Json:
    """Always a copy, so that the ledger shows what was sent and not what the caller did with it later."""
    try:
        return msgspec.json.decode(body if isinstance(body, bytes) else msgspec.json.encode(body), type=Json)
    except (ValueError, RecursionError) as error:
        raise Refused(f"The request body is not a valid JSON object: {error}") from error


def _scope(url: str, headers: dict[str, str]) -> str:
    keys = [headers[name] for name in _KEY_HEADERS if name in headers]
    key = (keys or parse_qs(urlsplit(url).query).get("key") or [""])[0].removeprefix("Bearer ")
    # An AWS signature differs on every request; the access key in it does not.
    signed = re.search(r"Credential=([^/]+)", key)
    return xxh3_64_hexdigest((signed[1] if signed else key).encode(errors="replace"))


def _tokens(reply: Reply) -> int:
    calls = [msgspec.json.encode(call) for call in reply.tool_calls]
    return ceil(sum(map(len, (reply.text.encode(), reply.thinking.encode(), *calls))) / BYTES_PER_TOKEN)


def _error(dialect: Dialect, refused: Refused, time: float) -> Answer:
    body = dialect.error(refused.status, refused.message)
    headers = _JSON | dialect.error_headers(refused.status) | refused.headers
    return Answer(refused.status, headers, body, [msgspec.json.encode(body)], time, error=refused.message)
