"""What is known of a call apart from its body. It stays attached to the plan, for the pings that follow."""

import asyncio
from hashlib import blake2b

from msgspec import Struct

from warmfront.engine import Plan
from warmfront.runtime.attempt import AsyncSender, Sender
from warmfront.runtime.identity import Identity

AFFINITY_HEADER = "x-session-affinity"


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

    Empty for the vendors' own services, which route by themselves.
    """
    rules, asked = plan.rules, plan.asked
    if rules is None or asked is None or not (rules.self_hosted or rules.provider == "gateway"):
        return ""
    if asked.partial:
        return ""  # the server holds the conversation's opening
    # The head as it is sent, since a repair may have made it stable, and the first message as it came.
    sent = plan.outline or asked
    opening = [*sent.segments[: sent.head], *asked.segments[asked.head : asked.head + 1]]
    key = blake2b(plan.scope.encode(), digest_size=8)
    for segment in opening:
        key.update(segment.atoms)
    return f"warmfront-{key.hexdigest()}"
