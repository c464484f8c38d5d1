"""What all logs of HTTP traffic share: from a URL, a request and a reply to a call."""

import zlib
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.intake import Skip
from warmfront.audit.readers.counts import format_of_reply, refuse_unknown_counts, usage_of
from warmfront.audit.readers.reader import Reader, Shape, identity
from warmfront.audit.readers.rows import BadRow, embedded
from warmfront.wire import FORMATS, Format, Json, StreamMeter, detect_format, guess_format

Reply = Json | list[Any] | bytes | None  # a reply's JSON, the events of its stream, or the stream's bytes

_MAX_UNPACKED = 64 << 20  # bytes of one compressed body that are read
_GZIP, _GZIP_BITS = b"\x1f\x8b", 31


class HttpReader(Reader[Shape]):
    """The base of readers whose rows hold requests and replies as they travelled."""

    def call(self, source: Source, url: str, body: Any, reply: Reply, **fields: Any) -> CallRecord | Skip:
        """The call behind a request and its reply, either of which may be missing."""
        url, endpoint = _public(url)
        format = detect_format(url) if endpoint else _guess(body, reply)
        if format is None:
            if endpoint:
                return Skip("unsupported", endpoint, source)
            raise BadRow("has no URL, and its request is of no known API")
        response = merged(format, reply)
        usage = usage_of(format, response) if response else None
        call = CallRecord(source=source, kind=self.kind, format=format.name, url=url, usage=usage, **fields)
        call.model = (usage and usage.model) or call.model
        self.with_prompt(call, body)
        if isinstance(upstream := response.get("provider"), str):  # as OpenRouter names it
            call.clues["upstream"] = upstream
        call.identity = call.identity or _identity(call, response)
        return _without_usage(call, body, response) if call.succeeded and not usage else call


def _without_usage(call: CallRecord, body: Any, response: Json) -> CallRecord | Skip:
    if response.get("error"):
        call.status = 500
    elif call.outline:
        refuse_unknown_counts({"response": response})
    elif isinstance(body, dict) and "prompt" in body:
        return Skip("unsupported", "text completions", call.source)
    else:
        raise BadRow(f"has neither a readable {call.format} request nor token counts")
    return call


def _identity(call: CallRecord, response: Json) -> int:
    reply_id = response.get("id") or response.get("responseId")
    if not isinstance(reply_id, str):
        return 0
    # Test servers give every reply the same id, so the id alone does not make a repeat.
    prompt = b"".join([segment.atoms for segment in call.outline.segments]) if call.outline else b""
    usage = call.usage
    counts = f"{usage.read} {usage.write} {usage.fresh} {usage.output}" if usage else ""
    return identity(reply_id, call.time, call.scope, counts, prompt)


def merged(format: Format, reply: Reply) -> Json:
    """A reply or a stream as one JSON object, as far as metering needs it."""
    if reply is None or isinstance(reply, dict):
        return reply or {}
    meter = StreamMeter(format)
    if isinstance(reply, bytes):
        meter.feed(reply)
    else:
        try:
            for event in reply:
                meter.add(event)
        except (AttributeError, TypeError) as error:
            raise BadRow("its reply is a list of something other than stream events") from error
    return meter.response()


def body_of(value: Any) -> Reply:
    """A body as a log holds it: JSON, text, or bytes that may still be compressed."""
    if isinstance(value, bytes):
        try:
            if value.startswith(_GZIP):
                value = zlib.decompressobj(_GZIP_BITS).decompress(value, _MAX_UNPACKED)
        except zlib.error:
            return None
        if value.lstrip()[:1] not in (b"{", b"["):
            return bytes(value)
        value = value.decode(errors="replace")
    value = embedded(value)
    if isinstance(value, str):
        return value.encode()
    return value if isinstance(value, dict | list) else None


def format_at(url: str) -> Format | None:
    """The API that a logged URL belongs to, if it names one."""
    return detect_format(_public(url)[0])


@lru_cache(maxsize=256)
def _public(url: str) -> tuple[str, str]:
    """The URL without the places that hold keys, and its endpoint unless it is only a base URL."""
    try:
        parts = urlsplit(url.strip())
    except ValueError as error:
        raise BadRow("its URL is not valid") from error
    host = parts.netloc.rpartition("@")[2]
    is_base = parts.path.rstrip("/") in ("", "/v1")
    return urlunsplit((parts.scheme, host, parts.path, "", "")), "" if is_base else host + parts.path


def _guess(body: Any, reply: Reply) -> Format | None:
    """Anthropic's and OpenAI's requests can look alike, but their usage is counted differently."""
    by_request = guess_format(body) if isinstance(body, dict) else None
    by_reply = format_of_reply(reply) if isinstance(reply, dict) else None
    if isinstance(reply, bytes) and by_request and reply.lstrip().startswith((b"event:", b"data:", b":")):
        by_reply = FORMATS["anthropic" if b"message_start" in reply[:200] else "chat"]
    if by_request and by_reply and not _could_answer(by_reply, by_request, body):
        return by_request
    return by_reply or by_request


def _could_answer(by_reply: Format, by_request: Format, body: Json) -> bool:
    """Whether the API that a reply's counts suggest takes such a request."""
    # The Vercel AI SDK spells its counts as Converse does, whose requests have no `model`.
    if by_reply is FORMATS["converse"] and "model" in body:
        return False
    return by_reply.messages_field == by_request.messages_field
