"""What the bills are measured on, and what counts as a win, a tie and a loss."""

CLAUDE = "claude-sonnet-5"
BOUND_CLAUDE = "claude-sonnet-5-6"  # the newest, whose thinking is bound to its prefix
GPT = "gpt-5.6-terra"
UNSEEN = "†"  # marks a shape of traffic that the planner was not tuned on
TIE = 0.02


def is_tie(ours: float, theirs: float) -> bool:
    return abs(ours / theirs - 1) <= TIE


def verdict(ours: float, theirs: float) -> str:
    if is_tie(ours, theirs):
        return "tie"
    return f"{1 - ours / theirs:.0%} less" if ours < theirs else f"**{ours / theirs - 1:.0%} more**"
