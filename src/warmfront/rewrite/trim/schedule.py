"""Trims that follow from a conversation's history alone, for workers that share no state.

Such workers must still send the same prompt, or none could read what another has cached. So each goes
through the turns that it has missed, and makes the trims that would have paid if the conversation had never
paused. Those are the same wherever they are worked out. Only the free trims at a cold cache are given up.
"""

from msgspec.structs import replace

from warmfront.rewrite.stage import StageInput
from warmfront.rewrite.trim import harm
from warmfront.rewrite.trim.chooser import TrimChooser, TrimLimits
from warmfront.rewrite.trim.records import TrimRecord
from warmfront.rewrite.trim.transcript import Transcript
from warmfront.rewrite.trim.trimmed import TrimmedHistory

# Of a long conversation's turns, about this many are considered each time that its length doubles.
# So a worker that first meets it late has few to go through.
_TURNS_PER_DOUBLING = 32


def scheduled_turns(transcript: Transcript) -> list[int]:
    """The turns at which a trim may be made, each by the end of the model's last reply."""
    turns: dict[tuple[int, bool], int] = {}
    for number, end in enumerate(sorted(transcript.reply_ends())):
        group_size = 1 << (number // (2 * _TURNS_PER_DOUBLING)).bit_length()
        # Where thinking is bound, a trim may have to wait for the user. So a group has one turn of each kind.
        turns.setdefault((number - number % group_size, transcript.user_speaks_at(end)), end)
    return list(turns.values())


def catch_up(
    request: StageInput, transcript: Transcript, trims: TrimmedHistory, limits: TrimLimits
) -> list[TrimRecord]:
    """Make the trims of the turns before this request that `trims` has not been through."""
    made = []
    for end in scheduled_turns(transcript):
        if not trims.history.length < end < transcript.settled:
            continue
        earlier = transcript.as_it_was(end)
        trims.history.extend(earlier)
        if trims.is_left_to_others:
            break
        chooser = TrimChooser(replace(request, outline=earlier.outline), earlier, trims, limits)
        cache = chooser.assumed_cache()
        old = chooser.old_enough(harm.balance_of_conversation(trims, cache), cache)
        if selection := chooser.choose(old, cache):
            made.append(trims.add(selection, earlier, is_scheduled=True))
    return made
