"""How large a request may grow before the model's context window is too small for it."""

from math import inf

from warmfront.rules import Rulebook, Rules
from warmfront.wire.outline import BYTES_PER_TOKEN

# Token counts are estimates that can be 40% short, so a request past this share of the window may not fit.
_SAFE_SHARE = 0.7


def window_size(rulebook: Rulebook, rules: Rules) -> float:
    """In bytes of request. Infinite for a model whose window is not known."""
    return (rulebook.context_window(rules) or inf) * BYTES_PER_TOKEN


def safe_size(rulebook: Rulebook, rules: Rules) -> float:
    """The size in bytes up to which a request is sure to fit."""
    return window_size(rulebook, rules) * _SAFE_SHARE
