"""An error of warmfront's own is logged, and never reaches the call in which it happened."""

import logging
import traceback

logger = logging.getLogger("warmfront")


def report_fault(error: Exception, consequence: str) -> None:
    """Logs where it happened, and not the error's text, which can quote a prompt."""
    place = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    logger.warning("warmfront met a %s, and %s.\n%s", type(error).__name__, consequence, place)
