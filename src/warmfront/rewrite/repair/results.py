"""Puts the results of parallel tool calls in the order of the calls.

Some frameworks send them in the order in which they finished, and store them in another.
The calls' order is in the request itself, so this needs no state.
"""

from collections.abc import Iterator

from warmfront.rewrite.stage import StageInput
from warmfront.wire.edits import BlockPlace, Edit, ReplaceMessage, SwapBlocks
from warmfront.wire.outline import FIRST_MESSAGE, Outline


def results_in_order(request: StageInput, busy: int) -> list[Edit]:
    """The segment `busy` gets moved lines, so it cannot change places with another message."""
    edits: list[Edit] = []
    for results in _parallel_results(request.outline):
        segments = {place.segment for place in results}
        moves = zip(results, sorted(results, key=results.__getitem__), strict=True)
        if len(segments) == 1:
            edits += [SwapBlocks(place, source) for place, source in moves if place != source]
        elif busy not in segments:
            edits += [_message_from(request, source, place) for place, source in moves if place != source]
    return edits


def _message_from(request: StageInput, source: BlockPlace, place: BlockPlace) -> ReplaceMessage:
    message = request.body and request.format.held_messages(request.body)[source.segment - FIRST_MESSAGE]
    return ReplaceMessage(place.segment, message, request.outline.segments[source.segment])


def _parallel_results(outline: Outline) -> Iterator[dict[BlockPlace, int]]:
    """For each reply with several calls: the places of their results, each with the number of its call."""
    calls: dict[bytes, int] = {}
    results: dict[BlockPlace, int] = {}
    for index, segment in enumerate(outline.segments[outline.head :], outline.head):
        if segment.role == "assistant" and results:
            if _can_be_reordered(outline, results):
                yield results
            calls, results = {}, {}
        for number, block in enumerate(segment.blocks):
            if block.identity and segment.role == "assistant":
                calls[block.identity] = len(calls)
            elif block.identity in calls:
                results[BlockPlace(index, number)] = calls[block.identity]
    if _can_be_reordered(outline, results):
        yield results


def _can_be_reordered(outline: Outline, results: dict[BlockPlace, int]) -> bool:
    """They are blocks of one message, or each is an unmarked message of its own."""
    if len(results) < 2:
        return False
    messages = [outline.segments[index] for index in {place.segment for place in results}]
    if len(messages) == 1:
        return messages[0].role != "tool"
    return all(len(message.blocks) == 1 and not message.marked for message in messages)
