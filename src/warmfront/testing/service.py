"""What the fake provider does with one request: check it, serve it from the cache model, and price it."""

import re
from collections.abc import Callable
from math import ceil, inf
from urllib.parse import urlsplit

from msgspec.json import encode
from msgspec.structs import replace

from warmfront.cache import CacheModel, Entry, Prefix, refusal
from warmfront.rules import Cost, Rulebook
from warmfront.testing.answer import Answer
from warmfront.testing.dialects import DIALECTS
from warmfront.testing.dialects.base import FakeApi, ReceivedRequest
from warmfront.testing.dialects.gemini import FakeGenerateContent
from warmfront.testing.ledger import Call
from warmfront.testing.replies import Refused, Reply
from warmfront.wire import FORMATS, Json, Outline, SegmentMemo, UnreadableRequest
from warmfront.wire.outline import BYTES_PER_TOKEN

_UNVERSIONED = re.compile(r"^(\w+://[^/]+)(?=/chat/|/responses)")


class FakeService:
    """The state behind a fake provider's APIs. `next_reply` takes a body and whether it asks for output."""

    def __init__(
        self, rulebook: Rulebook, provider: str | None, next_reply: Callable[[Json, bool], Reply]
    ) -> None:
        self._rulebook, self._provider, self._next_reply = rulebook, provider, next_reply
        self._apis = [api() for api in DIALECTS]
        self._cache = CacheModel()
        self._memo = SegmentMemo()
        self._number = 0
        self._unfinished: list[Entry] = []  # written by batched requests that are still running

    def api_at(self, url: str) -> FakeApi | None:
        if counts_tokens(url):
            url = url.replace("/count_tokens", "")
        if self._provider == "deepseek" or urlsplit(url).hostname == "api.deepseek.com":
            url = _UNVERSIONED.sub(r"\1/v1", url)  # which DeepSeek alone lets a client leave out
        return next((api for api in self._apis if api.serves(url)), None)

    def generate(self, api: FakeApi, call: Call, latency: float, duration: float, batched: bool) -> Answer:
        request, prefix = self._checked(api, call)
        streams, generates = api.streams(call.url, call.body), api.generates(request)
        if batched and (streams or not generates):
            raise Refused("A request in a batch must ask for output, and cannot stream it.")
        reply = self._next_reply(call.body, generates)

        ready_at = call.time + latency + (duration if request.rules.readable_at == "end" else 0)
        outcome = self._cache.serve(prefix, prefix.placement(), call.time, inf if batched else ready_at)
        usage = replace(api.billed(request, outcome.usage()), output=_tokens(reply), model=request.model)
        if batched:
            self._unfinished += outcome.entries
            usage = replace(usage, tier="batch")
        call.usage, call.cost = usage, self._rulebook.cost(request.rules, usage, call.time)

        response = api.respond(request, reply, usage)
        if not streams:
            return Answer.whole(response, call.time, latency + duration)
        chunks = list(api.stream(request, response))
        gap = duration / max(1, len(chunks) - 1)
        headers = {"content-type": api.stream_type(call.url)}
        return Answer(200, headers, response, chunks, call.time, latency, gap)

    def finish_batched(self, now: float) -> None:
        while self._unfinished:
            self._unfinished.pop().ready_at = now

    def count_tokens(self, api: FakeApi, call: Call) -> int:
        return _uncached_tokens(self._read(api, call)[1])

    def manage_object(self, api: FakeGenerateContent, call: Call, method: str) -> Json:
        """Gemini's cache objects. Nothing of what they cost would be spent without caching."""
        if method == "POST":
            request, prefix = self._read(api, call)
            response, call.usage = api.create(request, _uncached_tokens(prefix))
        else:
            response, call.usage = api.change(method, call.url, call.body, call.scope, call.time)
        rules = self._rulebook.resolve(call.url, api.format, call.usage.model, self._provider)
        cost = self._rulebook.cost(rules, call.usage, call.time) if call.usage.model else Cost(0, 0, 0)
        call.cost = cost and replace(cost, uncached_usd=0.0)
        return response

    def _checked(self, api: FakeApi, call: Call) -> tuple[ReceivedRequest, Prefix]:
        request, prefix = self._read(api, call)
        try:
            api.check(request)
        except (AttributeError, LookupError, TypeError) as error:
            raise Refused(f"Input does not match the expected shape: {error!r}") from error
        if reason := refusal(prefix):
            raise Refused(api.marker_error(reason, request))
        if (shown := api.shown(request)) is not request.body:
            prefix = Prefix(self._outline(api, shown, call.url), request.rules, call.scope)
        return request, prefix

    def _read(self, api: FakeApi, call: Call) -> tuple[ReceivedRequest, Prefix]:
        body = api.whole_prompt(call.body, call.scope)
        outline = self._outline(api, body, call.url)
        if not outline.model:
            raise Refused("model: Field required")
        rules = self._rulebook.resolve(call.url, api.format, outline.model, self._provider)
        self._number += 1
        request = ReceivedRequest(call.url, body, outline.model, rules, call.scope, call.time, self._number)
        return request, Prefix(outline, rules, call.scope)

    def _outline(self, api: FakeApi, body: Json, url: str) -> Outline:
        try:
            return FORMATS[api.format].outline(body, self._memo, url)
        except UnreadableRequest as error:
            raise Refused(f"Input does not match the expected shape: {error}") from error


def counts_tokens(url: str) -> bool:
    return urlsplit(url).path.endswith("/messages/count_tokens")


def _uncached_tokens(prefix: Prefix) -> int:
    return CacheModel().serve(prefix, prefix.placement(), 0).usage().input


def _tokens(reply: Reply) -> int:
    written = [reply.text.encode(), reply.thinking.encode(), *map(encode, reply.tool_calls)]
    return ceil(sum(map(len, written)) / BYTES_PER_TOKEN)
