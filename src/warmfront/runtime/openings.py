"""Finds a refusal in a reply's opening: a stream's first event, or all of a short reply.

A gateway may answer with status 200 before it has asked the provider, and can then refuse only in the body.
"""

import re

from warmfront.engine.hosts import names_a_marker
from warmfront.runtime.attempt import HostAnswer
from warmfront.runtime.compression import decompress
from warmfront.runtime.replies import json_object
from warmfront.wire import Format, StreamMeter

_LONGEST_OPENING = 2**16
_END_OF_EVENT = re.compile(rb"data:.*[\r\n]")
_BAD_REQUEST = re.compile(r"invalid_request|\b(400|422)\b")


def is_whole_opening(start: bytes, answer: HostAnswer) -> bool:
    """Whether reading on could show nothing new. Only the end of a reply that is no stream tells that."""
    plain = _unpacked(start, answer)
    if plain is None or max(len(start), len(plain)) > _LONGEST_OPENING:
        return True
    is_of_other_framing = plain.startswith((b"\0", b"["))  # Bedrock's and Gemini's, which refuse by status
    return answer.is_stream and (is_of_other_framing or _END_OF_EVENT.search(plain) is not None)


def refusal_in(answer: HostAnswer, format: Format) -> str:
    """The text of an error that blames the request, in a reply with no sign that the model has run."""
    plain = _unpacked(answer.body or answer.opening or b"", answer)
    if not plain or len(plain) > _LONGEST_OPENING or b'"error"' not in plain:
        return ""
    if answer.is_stream:
        meter = StreamMeter(format)
        meter.feed(plain)
        response, error = meter.response(), None if meter.saw_output else meter.error
    else:
        response = json_object(plain)
        error = response.get("error")
    text = str(error) if error and format.usage(response) is None else ""
    return text if names_a_marker(text) or _BAD_REQUEST.search(text) else ""


def _unpacked(start: bytes, answer: HostAnswer) -> bytes | None:
    return decompress(start, answer.encoding, _LONGEST_OPENING) if answer.encoding else start
