"""Makes, uses, extends and deletes Gemini cache objects, beneath the layer that plans and meters.

So the log holds each request whole, and what the objects cost stands in it as pings.
"""

import asyncio
import os
import re
import threading
from collections.abc import Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from warmfront.clients import gemini_openings
from warmfront.clients.gemini_openings import GeminiOpening, Openings
from warmfront.clients.http import CALL_EXTENSION
from warmfront.clients.responses import library_of
from warmfront.engine import Plan
from warmfront.engine.faults import logger, report_fault
from warmfront.rules import Prices
from warmfront.runtime.call import OpenCall
from warmfront.runtime.completed import Completed
from warmfront.runtime.interceptor import Interceptor
from warmfront.runtime.replies import json_object
from warmfront.wire import Json, Outline, Usage, encode_body
from warmfront.wire.outline import segment

if TYPE_CHECKING:
    from httpx2 import Request, Response

# Yields requests of our own, and is sent each one's JSON reply, or None where it failed.
Upkeep = Generator["Request", Json | None, "Request | None"]

_ADDRESS = re.compile(
    r"(?P<root>.*/v1\w*/)(?P<parent>projects/[^/]+/locations/[^/]+/)?(?P<model>(publishers/google/)?models/[^:]+):"
)
_OBJECT_REFUSED = (400, 403, 404)
_UPKEEP_SECONDS, _BARRED_SECONDS = 30, 3_600
_DELETE_SECONDS = 5
_EXTEND_AT = 0.8  # an object in use is extended once only this share of its lifetime is left


class _Deletion(NamedTuple):
    """How to stop paying for an object. Only the process that made it does so."""

    opening: GeminiOpening
    request: "Request"
    process: int


class CacheObjects:
    """Threads and tasks may share one. No failure of an object reaches the caller."""

    def __init__(self, interceptor: Interceptor, client: Any) -> None:
        self._interceptor, self._client = interceptor, client
        self._openings = Openings()
        self._unanswered: WeakKeyDictionary[Plan, tuple[list[GeminiOpening], GeminiOpening | None]] = (
            WeakKeyDictionary()
        )
        self._suspects: WeakKeyDictionary[Plan, GeminiOpening] = WeakKeyDictionary()
        self._deletions: dict[str, _Deletion] = {}  # by the object's name
        self._has_prices = False
        self._lock = threading.RLock()
        interceptor.listeners.append(self._learn)

    def beneath(self, sender: Any) -> Any:
        """A twin of an httpx2 or httpx client that swaps an opening for its object."""
        library = library_of(sender)
        asynchronous = isinstance(sender, library.AsyncClient)
        bases = (_AsyncSender, library.AsyncClient) if asynchronous else (_Sender, library.Client)
        twin: Any = object.__new__(type("CacheObjectClient", bases, {}))
        twin.__dict__, twin._sender, twin._objects = sender.__dict__, sender, self
        return twin

    async def load_prices(self, request: "Request") -> None:
        """The price list is slow to load the first time, which must not happen in an event loop."""
        call: OpenCall | None = request.extensions.get(CALL_EXTENSION)
        if call and call.origin.loop and not self._has_prices:
            with suppress(Exception):  # `prepare` meets the same error, and reports it
                self._has_prices = await asyncio.to_thread(self._prices, call.plan) is not None

    def prepare(self, request: "Request") -> Upkeep:
        """Returns the request with an object in place of its opening, or None to send it as it is."""
        try:
            return (yield from self._prepare(request))
        except Exception as error:
            report_fault(error, "sent a request without a cache object")
            return None

    def _prepare(self, request: "Request") -> Upkeep:
        call: OpenCall | None = request.extensions.get(CALL_EXTENSION)
        address = _ADDRESS.match(request.url.path)
        if call is None or address is None:
            return None
        plan, now = call.plan, self._interceptor.clock()
        if not (plan.outline and plan.rules and (prices := self._prices(plan))):
            return None
        with self._lock:
            openings = self._openings.of(plan, plan.outline)
            opening = gemini_openings.choose(openings, plan.outline, plan.rules.minimum, prices, now)
            self._unanswered[plan] = (openings, None)
            if opening is None:
                return None
            lifetime, live = opening.lifetime(prices), opening.live(now)
            needs_upkeep = (
                opening.credit > 0
                and opening.busy_until <= now
                and opening.expires - now < _EXTEND_AT * lifetime
            )
            if needs_upkeep:
                opening.busy_until = now + _UPKEEP_SECONDS
        held, rest = gemini_openings.split(plan.body, opening.messages)
        if needs_upkeep:
            life = {"ttl": f"{lifetime}s"}
            if live:
                reply = yield _own(request, "PATCH", address["root"] + opening.name, life)
            else:
                parent = address["parent"] or ""
                stored = {"model": parent + address["model"], "displayName": "warmfront", **held, **life}
                reply = yield _own(request, "POST", f"{address['root']}{parent}cachedContents", stored)
            self._kept(call, opening, reply, now, lifetime)
        with self._lock:
            if not opening.live(now):
                return None
            self._unanswered[plan] = (openings, opening)
            deletion = _own(request, "DELETE", address["root"] + opening.name, None, _DELETE_SECONDS)
            self._deletions[opening.name] = _Deletion(opening, deletion, os.getpid())
            return _with_body(request, "POST", request.url, {**rest, "cachedContent": opening.name})

    def _prices(self, plan: Plan) -> Prices | None:
        """None where the request cannot have an object, or its storage has no known price."""
        rules, outline = plan.rules, plan.outline
        if not (rules and rules.cache_objects and outline) or outline.partial or "cacheControl" in plan.body:
            return None
        prices = self._interceptor.rulebook.prices(rules, time=plan.time)
        return prices if prices and prices.storage is not None else None

    def _kept(
        self, call: OpenCall, opening: GeminiOpening, reply: Json | None, now: float, lifetime: int
    ) -> None:
        with self._lock:
            made = not opening.live(now)
            if reply is None or "name" not in reply:
                logger.warning("Google refused to %s a cache object", "make" if made else "extend")
                opening.expires, opening.busy_until, opening.credit = 0, now + _BARRED_SECONDS, 0
                return
            opening.tokens = (reply.get("usageMetadata") or {}).get("totalTokenCount", opening.tokens)
            hours = (now + lifetime - (now if made else opening.expires)) / 3600
            opening.name, opening.expires, opening.busy_until = reply["name"], now + lifetime, 0
            for name, (owner, _, _) in list(self._deletions.items()):
                if owner.name != name or owner.expires <= now:
                    del self._deletions[name]
        # Google Cloud bills the making as input. The Gemini API does not say, so it counts there too.
        self._log(call, Usage(fresh=opening.tokens if made else 0, stored=opening.tokens * hours), now)

    def _log(self, call: OpenCall, usage: Usage, now: float) -> None:
        source, services = call.plan, self._interceptor.services
        if source.outline is None:
            return
        empty = [segment("tools", []), segment("system", [])]
        outline = Outline(source.outline.format, source.outline.model, empty, partial=True)
        plan = Plan(source.url, {}, {}, now, source.scope, source.route, is_ping=True)
        plan.format, plan.rules, plan.asked, plan.outline = source.format, source.rules, outline, outline
        plan.notes.append("keeps a cache object, which is expected to pay for its storage")
        record = services.record_of(plan, call.origin)
        record.time, record.duration, record.usage = now, services.clock() - now, usage
        record.outline = record.sent = outline
        done = Completed(plan, record, services.engine.rules)
        services.books.add(done, call.origin.identity.secret, call.origin.loop)

    def refused(self, request: "Request", response: "Response") -> bool:
        """Whether to send `request` whole after all, since its object may have caused this error."""
        if response.status_code not in _OBJECT_REFUSED:
            return False
        with self._lock:
            plan = request.extensions[CALL_EXTENSION].plan
            openings, opening = self._unanswered.get(plan, ([], None))
            self._unanswered[plan] = (openings, None)
            if opening:
                self._suspects[plan] = opening
        return True

    def _learn(self, done: Completed) -> None:
        with self._lock:
            openings, used = self._unanswered.pop(done.plan, ([], None))
            suspect = self._suspects.pop(done.plan, None)
            if suspect and done.succeeded:  # otherwise the fault was the request's own
                suspect.expires, suspect.busy_until = 0, done.time + _BARRED_SECONDS
            outline = done.plan.outline
            if openings and done.usage and outline and (prices := self._prices(done.plan)):
                gemini_openings.learn(openings, outline.size or 1, done.usage, used, prices, done.time)

    def delete_all(self) -> None:
        """Stop paying for storage. An object that cannot be deleted runs out within the hour."""
        with self._lock:
            deletions, self._deletions = self._deletions, {}
        now = self._interceptor.clock()
        for opening, request, process in deletions.values():
            if process == os.getpid() and opening.expires > now:
                opening.expires = 0
                with suppress(Exception):
                    self._client._api_client._httpx_client.send(request)


def _own(
    model: "Request", method: str, path: str, body: Json | None, seconds: int = _UPKEEP_SECONDS
) -> "Request":
    """A request of our own, with the caller's credentials."""
    request = _with_body(model, method, model.url.copy_with(path=path).copy_remove_param("alt"), body)
    request.extensions = {"timeout": dict.fromkeys(("connect", "read", "write", "pool"), seconds)}
    return request


def _with_body(model: "Request", method: str, url: Any, body: Json | None) -> "Request":
    headers = [item for item in model.headers.raw if item[0].lower() != b"content-length"]
    content = None if body is None else encode_body(body)
    return type(model)(method, url, headers=headers, content=content, extensions=model.extensions)


def _json(response: "Response") -> Json | None:
    return json_object(response.content) if response.is_success else None


class _Sender:
    __slots__ = ("_objects", "_sender")
    _objects: CacheObjects
    _sender: Any

    def send(self, request: "Request", **options: Any) -> Any:
        upkeep, reply = self._objects.prepare(request), None
        try:
            while True:
                own, reply = upkeep.send(reply), None
                with suppress(Exception):
                    reply = _json(self._sender.send(own))
        except StopIteration as prepared:
            shortened = prepared.value
        if shortened is not None:
            response = self._sender.send(shortened, **options)
            if not self._objects.refused(request, response):
                return response
            response.close()
        return self._sender.send(request, **options)


class _AsyncSender:
    __slots__ = ("_objects", "_sender")
    _objects: CacheObjects
    _sender: Any

    async def send(self, request: "Request", **options: Any) -> Any:
        await self._objects.load_prices(request)
        upkeep, reply = self._objects.prepare(request), None
        try:
            while True:
                own, reply = upkeep.send(reply), None
                with suppress(Exception):
                    reply = _json(await self._sender.send(own))
        except StopIteration as prepared:
            shortened = prepared.value
        if shortened is not None:
            response = await self._sender.send(shortened, **options)
            if not self._objects.refused(request, response):
                return response
            await response.aclose()
        return await self._sender.send(request, **options)
