"""How much of a request a ping must send. The same answer prices the ping and makes it."""

from warmfront.cache import Prefix
from warmfront.planner.tuning import TUNING
from warmfront.wire.outline import SYSTEM


def last_pinged_segment(prefix: Prefix, position: int) -> int:
    """The end of the shortest valid request that holds the prefix up to `position`."""
    segments = prefix.segments
    # Leaving out every image would change the prefix, so the first one stays.
    first_image = next((index for index, segment in enumerate(segments) if segment.has_image), 0)
    last = max(SYSTEM, prefix.segment_at(position), first_image)
    while last + 1 < len(segments) and needs_sequel(prefix, last):
        last += 1
    return last


def needs_sequel(prefix: Prefix, index: int) -> bool:
    """Whether a request cannot end with this segment. Tool calls, for one, must keep their results."""
    segment, following = prefix.segments[index], prefix.segments[index + 1 : index + 2]
    return (
        any(block.kind == "tool_use" for block in segment.blocks)
        or any(block.kind == "thinking" for block in segment.blocks[-1:])
        or any(later.role == "tool" for later in following)
        or (segment.role == "system" and index >= prefix.head)
    )


def uncached_ping_tokens(prefix: Prefix, position: int, density: float) -> float:
    """What a ping that reads up to `position` sends at the full price."""
    end = prefix.segment_end(last_pinged_segment(prefix, position))
    rest = prefix.size_at(end) - prefix.size_at(position) + prefix.uncached_size
    return rest * density + TUNING.ping_overhead
