"""Marks the body that creates an Anthropic Message Batch."""

from collections.abc import Callable

from msgspec import Raw

from warmfront.bulk.batch import BatchPlanner, BatchRequest
from warmfront.engine import Engine
from warmfront.rewrite.declared import DeclaredPrefixes
from warmfront.rewrite.stage import StageInput
from warmfront.wire import (
    Json,
    SegmentMemo,
    UnreadableRequest,
    batch_line,
    decode_body,
    detect_format,
    encode_body,
)
from warmfront.wire.batches import BATCH_FIELD, batched_url
from warmfront.wire.editor import edit_body
from warmfront.wire.undecoded import Undecoded


def mark_batch(url: str, body: Json, engine: Engine, fits: Callable[[bytes], bool]) -> Json:
    """A copy with markers, or `body` itself if none is added. Only the engine's options are used.

    `body` comes from `decode_body(data, BATCH_FIELD)`, so that only one request at a time is decoded.
    `fits` says whether there is memory for planning one.
    """
    held, request_url = body.get(BATCH_FIELD), batched_url(url)
    items = held.copy() if isinstance(held, Undecoded) else []
    if request_url is None or not all(fits(bytes(item)) for item in items):
        return body
    memo, changed = SegmentMemo(), False

    def request_in(item: Json) -> BatchRequest:
        # An item of another shape has nothing to mark, and is left for the provider to refuse.
        params = item.get("params", {}) if batch_line(item) else {}
        return BatchRequest(request_url, _with_options(request_url, params, engine, memo))

    requests = (request_in(decode_body(source)) for source in items)
    planner = BatchPlanner(requests, rules=engine.rules, provider=engine.provider)
    for index, source in enumerate(items):
        item = decode_body(source)
        marked = planner.mark(index, request_in(item))
        if marked and marked is not item["params"]:
            items[index], changed = Raw(encode_body(item | {"params": marked}, source)), True
    return body | {BATCH_FIELD: Undecoded(items)} if changed else body


def _with_options(url: str, body: Json, engine: Engine, memo: SegmentMemo) -> Json:
    """Without the caller's markers under `override`, and split at the prefixes declared `stable`."""
    format = detect_format(url)
    if format is None or not (engine.override or engine.stable):
        return body
    try:
        outline = format.outline(body, memo, url)
    except UnreadableRequest:
        return body
    rules = engine.rules.resolve(url, format.name, outline.model, engine.provider)
    if not rules.marker_field:
        return body
    if engine.stable:
        request = StageInput(
            format=format, outline=outline, rules=rules, now=0, body=body, stable=engine.stable
        )
        body = edit_body(format, body, outline, DeclaredPrefixes().rewrite(request).edits)
    return format.unmark(body) if engine.override else body
