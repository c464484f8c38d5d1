"""Says what was done to a request, in one line of ASCII that holds no prompt text."""

from warmfront.engine import Plan
from warmfront.wire import Outline


def summarize(plan: Plan, asked: Outline | None, sent: Outline | None, waited: float) -> str:
    parts = ["changed" if plan.changed or plan.is_ping else "unchanged"]
    if added := _count_markers(sent) - _count_markers(asked):
        parts.append(f"markers={added:+}")
    parts += [name.replace(" ", "-") for name in plan.repairs]
    if waited:
        parts.append(f"held={waited:.2f}s")
    if plan.is_retry:
        parts.append("retried")
    return "; ".join(parts).encode("ascii", "replace").decode()


def _count_markers(outline: Outline | None) -> int:
    segments = outline.segments if outline else []
    return sum(bool(block.marker) for segment in segments if segment.marked for block in segment.blocks)
