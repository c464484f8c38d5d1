"""An assertion for an application's own tests."""

from collections.abc import Iterable
from itertools import pairwise

from warmfront.audit.comparison import Comparison, compare
from warmfront.testing.ledger import Call
from warmfront.testing.provider import FakeProvider
from warmfront.wire import Json


def assert_keeps_prefix(
    requests: FakeProvider | Iterable[Call | Json], *, append_only: bool = False, url: str = ""
) -> None:
    """Fail at the first request that changes something ahead of text that it shares with the one before.

    `requests` are request bodies, calls from a ledger, or a provider, for all its successful calls.
    They must start alike, but may end differently, as two questions do, unless `append_only`.
    Markers are no difference.
    `url` tells the API and the host of bare bodies, where their shape does not.
    """
    __tracebackhide__ = True
    if isinstance(requests, FakeProvider):
        requests = [call for call in requests.calls if call.status == 200]
    sent = [(each.body, each.url) if isinstance(each, Call) else (each, url) for each in requests]
    if not all(isinstance(body, dict) for body, _ in sent):
        raise TypeError(
            "assert_keeps_prefix takes a FakeProvider, or a list of its calls or of request bodies."
        )
    if len(sent) < 2:
        raise AssertionError(
            f"A prefix can be kept only across two requests or more, and there are {len(sent)}."
        )
    for number, ((earlier, _), (later, later_url)) in enumerate(pairwise(sent), start=2):
        if earlier is later:
            raise ValueError(
                f"Requests {number - 1} and {number} are one object. Copy each body as it is sent."
            )
        found = compare(earlier, later, later_url)
        if found.breaks or (not found.extends and (append_only or not found.shared_tokens)):
            raise AssertionError(_explained(found, number, len(sent)))


def _explained(found: Comparison, number: int, count: int) -> str:
    lines = [f"Request {number} of {count} does not keep the prefix of request {number - 1}."]
    if found.breaks:
        first, *others = found.breaks
        lines += [f"  {first.cause}: {first.where}", f"  {first.summary}"]
        if first.was or first.now:
            lines += [f"  was: {first.was}", f"  now: {first.now}"]
        lines.append(f"  fix: {first.fix}")
        lines += [f"  also {other.cause}: {other.where}" for other in others]
    else:
        lines.append(f"  They part at {found.parts_at}.")
    lines.append(f"  They share the first {found.shared_tokens:,} of about {found.tokens:,} tokens.")
    return "\n".join(lines)
