"""Marks the body that creates an Anthropic Message Batch."""

from collections.abc import Callable

from msgspec import Raw

from warmfront.bulk.batch import BatchPlanner, BatchRequest
from warmfront.rules import Rulebook
from warmfront.wire import Json, batch_line, decode_body, encode_body
from warmfront.wire.batches import BATCH_FIELD, batched_url
from warmfront.wire.undecoded import Undecoded


def mark_batch(
    url: str, body: Json, rules: Rulebook, provider: str | None, fits: Callable[[bytes], bool]
) -> Json:
    """A copy with markers, or `body` itself if none is added.

    `body` comes from `decode_body(data, BATCH_FIELD)`, so that only one request at a time is decoded.
    `fits` says whether there is memory for planning one.
    """
    held, request_url = body.get(BATCH_FIELD), batched_url(url)
    items = held.copy() if isinstance(held, Undecoded) else []
    if request_url is None or not all(fits(bytes(item)) for item in items):
        return body
    requests = (_request(request_url, decode_body(item)) for item in items)
    planner = BatchPlanner(requests, rules=rules, provider=provider)
    for index, source in enumerate(items):
        item = decode_body(source)
        request = _request(request_url, item)
        if (marked := planner.mark(index, request)) is not request.body:
            items[index] = Raw(encode_body(item | {"params": marked}, source))
    return body | {BATCH_FIELD: Undecoded(items)} if planner.summary.marked else body


def _request(url: str, item: Json) -> BatchRequest:
    """An item of another shape has nothing to mark, and is left for the provider to refuse."""
    return BatchRequest(url, item.get("params", {}) if batch_line(item) else {})
