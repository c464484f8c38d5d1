"""Which thinking a trim may leave out, and which it must."""

from warmfront.rewrite.trim.history import History
from warmfront.rewrite.trim.timing import Selection
from warmfront.rewrite.trim.transcript import Transcript
from warmfront.rules import Rules

# Other models, such as DeepSeek's and Kimi's, refuse a tool call that comes back without its thinking.
_FAMILIES_THAT_NEED_NO_OLD_THINKING = ("claude", "gpt")


def droppable_before(history: History, transcript: Transcript, rules: Rules) -> int:
    """The message ahead of which old thinking may be left out, and that would save something."""
    if rules.family not in _FAMILIES_THAT_NEED_NO_OLD_THINKING or rules.drops_old_thinking:
        return 0
    if transcript.tool_calls.needs_thinking_of_turn(transcript.body) and _answers_a_call(transcript):
        return history.last_user_message
    return transcript.settled


def is_in_mid_thought(history: History, transcript: Transcript) -> bool:
    """Whether the request answers a call whose thinking must come back, so that none may be invalidated."""
    if transcript.settled < len(transcript.segments) and not _answers_a_call(transcript):
        return False
    replies = history.replies[-1:]
    if transcript.tool_calls.needs_thinking_of_turn(transcript.body):
        replies = [reply for reply in history.replies if reply.start > history.last_user_message]
    return any(reply.thinking for reply in replies)


def with_bound_thinking(selection: Selection, history: History) -> Selection:
    """Bound thinking is invalid after an edit, so all of it goes from the first change on."""
    first = selection.first_message
    invalid = [r for r in history.replies if r.thinking and r.may_lose_thinking and r.end > first]
    return selection._replace(thinking=invalid)


def _answers_a_call(transcript: Transcript) -> bool:
    return not transcript.user_speaks_at(transcript.settled)
