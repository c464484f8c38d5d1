"""Every way in which a request differs from an earlier one.

A provider stops at the first difference. This goes on past it, to find the later faults too and how
much could have been read without any of them.
"""

from warmfront.audit.diagnosis.changes import Change, Difference, compare_blocks, placed_blocks
from warmfront.audit.diagnosis.history import compare_histories
from warmfront.audit.diagnosis.lines import PARAMETERS, SHORT, Place
from warmfront.audit.report import Cause
from warmfront.rules.model import Rules
from warmfront.wire.outline import FIRST_MESSAGE, SYSTEM, TOOLS, Block, Outline, Segment

_TEMPLATE_SHARE = 0.6  # of a first message, from its first change on
_MAY_HIDE_A_TEMPLATE = 10 * SHORT  # bytes in one line


def difference(old: Outline, new: Outline, rules: Rules, same_model: bool, follows: bool) -> Difference:
    """`follows` says that `new` continues the conversation of `old`; otherwise both open one."""
    found = Difference([])
    if not same_model:
        found.changes.append(Change(cause="model-changed", at=0, detail="model"))
    if old.cache_key != new.cache_key:
        found.changes.append(Change(cause="cache-key", at=0, detail="prompt_cache_key"))
    _compare_settings(found, old, new, "tools")
    if old.segments[TOOLS].atoms != new.segments[TOOLS].atoms:
        found.changes += _tool_changes(old.segments[TOOLS], new.segments[TOOLS])
    found.reusable += new.segments[TOOLS].size
    _compare_settings(found, old, new, "system")
    _compare_system_prompts(found, old, new, rules)
    found.head = found.reusable
    _compare_settings(found, old, new, "messages")
    if follows:
        compare_histories(found, old, new)
    else:
        _compare_openings(found, old, new)
    return found


def _compare_settings(found: Difference, old: Outline, new: Outline, section: str) -> None:
    if old.settings == new.settings:
        return
    names = {each.name for each in set(old.settings) ^ set(new.settings) if each.section == section}
    # Whether a prompt has images is not the caller's setting, and an edit that removes one is found.
    for name in sorted(names - {"images"}):
        found.changes.append(Change(cause="settings-changed", at=found.reusable, detail=name, spot=name))


def _tool_changes(old: Segment, new: Segment) -> list[Change]:
    before, after = _tool_numbers(old), _tool_numbers(new)

    def change(cause: Cause, detail: str, was: bytes, now: bytes) -> Change:
        places = [
            Place(TOOLS, tools[name]) if name else PARAMETERS for tools, name in ((before, was), (after, now))
        ]
        ahead = min(len(new.blocks), *[place.block for place in places if place != PARAMETERS])
        at, spot = new.size_ends[ahead - 1] if ahead else 0, now if detail == "edited" else detail
        return Change(cause=cause, at=at, old=places[0], new=places[1], detail=detail, spot=spot)

    changes = []
    removed = next((name for name in before if name not in after), b"")
    added = next((name for name in after if name not in before), b"")
    if removed or added:
        # A list that is picked anew for each call also comes in a new order, which is no second fault.
        detail = "replaced" if removed and added else "added" if added else "removed"
        changes.append(change("tools-changed", detail, removed, added))
    elif moved := [(was, now) for was, now in zip(before, after, strict=True) if was != now]:
        changes.append(change("tool-order", "moved", *moved[0]))
    for name, number in after.items():
        if name in before and old.blocks[before[name]].digest != new.blocks[number].digest:
            changes.append(change("tools-changed", "edited", name, name))
            break
    return sorted(changes, key=lambda each: each.at)


def _tool_numbers(tools: Segment) -> dict[bytes, int]:
    """Where each tool stands, by the fingerprint of its name. Deferred tools are no part of the prefix."""
    return {block.likeness: number for number, block in enumerate(tools.blocks) if block.size}


def _compare_system_prompts(found: Difference, old: Outline, new: Outline, rules: Rules) -> None:
    start = FIRST_MESSAGE if rules.instructions_last else SYSTEM
    skipped = "attribution" if rules.ignores_attribution else ""
    was, now = old.segments[start : old.head], new.segments[start : new.head]
    if was == now:  # the very same segments, as most are
        found.reusable += sum([block.size for text in now for block in text.blocks if block.kind != skipped])
    else:
        before, after = (placed_blocks(each, start, each.head, skipped) for each in (old, new))
        compare_blocks(found, before, after, "system-changed")


def _message_blocks(outline: Outline) -> list[Block]:
    return [block for message in outline.segments[outline.head :] for block in message.blocks]


def _have_nothing_in_common(old: Outline, new: Outline) -> bool:
    """The usual case of two questions, which need not be lined up: short, with no line that is the same."""
    before, after = _message_blocks(old), _message_blocks(new)
    if len(before) != 1 or len(after) != 1:
        return False
    was, now = before[0], after[0]
    if was.digest == now.digest or now.size > _MAY_HIDE_A_TEMPLATE:
        return False
    return set(memoryview(was.lines).cast("Q")).isdisjoint(memoryview(now.lines).cast("Q"))


def _compare_openings(found: Difference, old: Outline, new: Outline) -> None:
    """First messages differ by nature. That is a fault only where most of the text is a shared template."""
    if _have_nothing_in_common(old, new):
        return
    before, after = (placed_blocks(each, each.head, len(each.segments)) for each in (old, new))
    own = Difference([], found.reusable)
    compare_blocks(own, before, after, "personalization")
    if own.changes:
        first = own.changes[0]
        rest = found.reusable + sum([block.size for _, block in after]) - first.at
        if own.reusable - first.at < max(_TEMPLATE_SHARE * rest, SHORT):
            # A long line may still hide a template, which only the text can show.
            in_doubt = first.is_long_line and first.size > _MAY_HIDE_A_TEMPLATE
            own = Difference([first] if in_doubt else [], first.at)
    found.changes += own.changes
    found.reusable = own.reusable
