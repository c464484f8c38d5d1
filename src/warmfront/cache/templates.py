"""The one test for whether two prompts come from the same template, whatever was filled into it."""

from collections.abc import Iterable
from heapq import nsmallest
from math import inf

from msgspec import Struct

from warmfront.wire.blocks import lines_of
from warmfront.wire.outline import Block

SHARED_SHARE = 0.3  # of the shorter prompt: retrieved passages can outweigh the template around them
_SHORT_LINE = 16  # bytes; blank lines, rules and tags are common to unrelated prompts
_MAX_LINES = 400


class LineSample(Struct, frozen=True, array_like=True, gc=False):
    """The telling lines of a prompt, or an even sample of them, without their text."""

    sizes: dict[int, int]  # by fingerprint; in a sample, scaled up to stand for the lines left out
    size: int  # of the whole prompt

    def clues(self, count: int) -> list[int]:
        """Fingerprints that a like prompt probably has too, by which to look for one in a table."""
        return nsmallest(count, self.sizes)


def sample_lines(blocks: Iterable[Block]) -> LineSample:
    sizes: dict[int, int] = {}
    total = 0
    for block in blocks:
        lines = lines_of(block)
        sizes |= {
            line: size for line, size in zip(lines.numbers(), lines.sizes, strict=True) if size >= _SHORT_LINE
        }
        total += block.size
    if len(sizes) > _MAX_LINES:
        # The smallest fingerprints are a sample that two like prompts have in common.
        kept, scale = set(sorted(sizes)[:_MAX_LINES]), len(sizes) / _MAX_LINES
        sizes = {line: round(size * scale) for line, size in sizes.items() if line in kept}
    return LineSample(sizes, total)


def shared_size(one: LineSample, other: LineSample) -> int:
    """About how many bytes of lines the two have in common."""
    return sum([min(one.sizes[line], other.sizes[line]) for line in one.sizes.keys() & other.sizes.keys()])


def is_same_template(shared: float, one_size: int, other_size: int, enough: float = inf) -> bool:
    """Whether prompts of these sizes, with `shared` bytes in common, come from one template.

    Where they are already known to be of one route, `enough` shared bytes settle it at any size.
    """
    return shared > 0 and shared >= min(enough, SHARED_SHARE * min(one_size, other_size))


def same_template(one: LineSample, other: LineSample) -> bool:
    return is_same_template(shared_size(one, other), one.size, other.size)
