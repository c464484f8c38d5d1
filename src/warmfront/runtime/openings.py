"""Finds a refusal in a reply's opening: a stream's first event, or all of a short reply.

A gateway may answer with status 200 before it has asked the provider, and can then refuse only in the body.
"""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from warmfront.engine.hosts import names_a_marker
from warmfront.runtime.attempt import HostAnswer
from warmfront.runtime.compression import decompress
from warmfront.runtime.replies import json_object
from warmfront.wire import Format, Json, StreamMeter

_LONGEST_OPENING = 2**16
_END_OF_EVENT = re.compile(rb"data:.*[\r\n]")
_BAD_REQUEST = re.compile(r"invalid_request|validationException|\b(400|422)\b")
_NAMES_AN_ERROR = re.compile(rb'"(error|code|msg|detail)"|Exception')
_FRAME_LENGTH_BYTES = 4


def read_opening(chunks: Iterator[bytes], answer: HostAnswer) -> None:
    """Adds to `answer.opening` as it goes, so that an error loses none of what was read."""
    with _noting_error(answer):
        while not is_whole_opening(answer.opening, answer) and (chunk := next(chunks, None)) is not None:
            answer.opening += chunk


async def read_opening_async(chunks: AsyncIterator[bytes], answer: HostAnswer) -> None:
    with _noting_error(answer):
        while not is_whole_opening(answer.opening, answer):
            if (chunk := await anext(chunks, None)) is None:
                break
            answer.opening += chunk


@contextmanager
def _noting_error(answer: HostAnswer) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        answer.error = error
        raise


def is_whole_opening(start: bytes, answer: HostAnswer) -> bool:
    """Whether reading on could show nothing new. Only the end of a reply that is no stream tells that."""
    plain = _unpacked(start, answer)
    if plain is None or max(len(start), len(plain)) > _LONGEST_OPENING:
        return True
    return answer.is_stream and _holds_an_event(plain)


def _holds_an_event(start: bytes) -> bool:
    if start.startswith(b"\0"):  # Bedrock's frames, each of which begins with its length
        return len(start) >= max(_FRAME_LENGTH_BYTES, int.from_bytes(start[:_FRAME_LENGTH_BYTES]))
    # Gemini's one long array is not waited for, since Gemini refuses by status.
    return start.startswith(b"[") or _END_OF_EVENT.search(start) is not None


def refusal_in(answer: HostAnswer, format: Format) -> str:
    """The text of an error that blames the request, in a reply with no sign that the model has run."""
    plain = _unpacked(answer.body or answer.opening, answer)
    if not plain or len(plain) > _LONGEST_OPENING or not _NAMES_AN_ERROR.search(plain):
        return ""
    if answer.is_stream:
        meter = StreamMeter(format)
        meter.feed(plain)
        response, error = meter.response(), None if meter.saw_output else meter.error
    else:
        response = json_object(plain)
        error = format.usage_reader.error_in_reply(response)
    text = str(error) if error and not shows_work(response, format) else ""
    return text if names_a_marker(text) or _BAD_REQUEST.search(text) else ""


def shows_work(response: Json, format: Format) -> bool:
    """Whether a reply counts any tokens, and so shows that the model has run."""
    usage = format.usage(response)
    return bool(usage and (usage.input or usage.output))


def _unpacked(start: bytes, answer: HostAnswer) -> bytes | None:
    return decompress(start, answer.encoding, _LONGEST_OPENING) if answer.encoding else start
