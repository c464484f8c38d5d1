"""What is known of a call apart from its body. It stays attached to the plan, for the pings that follow."""

import asyncio
from bisect import bisect_right
from hashlib import blake2b
from itertools import dropwhile, takewhile

from msgspec import Struct

from warmfront.engine import Plan
from warmfront.runtime.attempt import AsyncSender, Sender
from warmfront.runtime.identity import Identity
from warmfront.wire import Outline
from warmfront.wire.outline import ATOM, SYSTEM

AFFINITY_HEADER = "x-session-affinity"
# By these a caller says whose conversation it is, which tells apart those that open alike.
_OWNER_FIELDS = ("user", "safety_identifier", "prompt_cache_key")
_SYSTEM_FRONT_BYTES = 1024


class Origin(Struct, kw_only=True):
    """Where a call goes, on whose behalf, and from which event loop."""

    url: str  # with its query, which may hold a key
    identity: Identity
    encoding: str = ""  # the request's Content-Encoding
    tags: dict[str, str] = {}
    loop: asyncio.AbstractEventLoop | None = None
    send: Sender | AsyncSender | None = None  # only where pings may follow; asynchronous if there is a loop


def affinity_key(plan: Plan) -> str:
    """The same for every call of one conversation, in any process, for a load balancer to hash.

    It is made only of what a conversation's first call has, and its later calls do not change.
    Empty for the vendors' own services, which route by themselves.
    """
    rules, asked = plan.rules, plan.asked
    if rules is None or asked is None or not (rules.self_hosted or rules.provider == "gateway"):
        return ""
    if asked.partial:
        return ""  # the server holds the conversation's opening
    key = blake2b(plan.scope.encode(), digest_size=8)
    key.update(_system_front(plan.outline or asked))  # as it is sent, since a repair may have made it stable
    key.update(_first_user_turn(asked))
    for name in _OWNER_FIELDS:
        key.update(asked.fields.get(name, b""))
    return f"warmfront-{key.hexdigest()}"


def _system_front(outline: Outline) -> bytes:
    """The system prompt's first lines, but never its last, which is where an agent's status tends to be.

    They may hold all of a task. Once they change, no replica has much to reuse anyway.
    """
    blocks = (block for segment in outline.segments[SYSTEM : outline.head] for block in segment.blocks)
    if (first := next(blocks, None)) is None:
        return b""
    return first.lines[: bisect_right(first.line_ends, _SYSTEM_FRONT_BYTES) * ATOM]


def _first_user_turn(outline: Outline) -> bytes:
    """All that the user says before the first reply to it. A greeting before that is the same for all."""
    messages = dropwhile(lambda message: message.role != "user", outline.segments[outline.head :])
    turn = takewhile(lambda message: message.role != "assistant", messages)
    return b"".join(message.atoms for message in turn if message.role == "user")
