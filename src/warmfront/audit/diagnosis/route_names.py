"""Names routes after the opening words of their system prompts, where the log has the text."""

import re
from collections.abc import Mapping

from warmfront.accounts.record import Source
from warmfront.audit.diagnosis.call import Bodies
from warmfront.audit.diagnosis.quotes import text_of
from warmfront.audit.diagnosis.significance import RouteVolume
from warmfront.audit.diagnosis.texts import visible
from warmfront.wire import FORMATS, Json
from warmfront.wire.outline import SYSTEM

_NAMED_ROUTES = 100  # the dearest; naming one means reading a request again
_WIDTH = 36  # characters
_SEARCHED = 2_000
# A line with a digit in it may hold a time or an id, and one with a tag or very few words says little.
_TELLING_LINE = re.compile(r"^[#\s]*(?:You are |You're )?([^\d<\n]{12,}?)(?:[.:!]\s|[.:!]?$)", re.MULTILINE)


def readable_names(volumes: Mapping[str, RouteVolume], bodies: Bodies) -> dict[str, str]:
    """A new name for each route that the audit has named by its shape. It keeps the old one's last part."""
    examples = {route: volume.example for route, volume in volumes.items() if volume.example}
    dearest = sorted(examples, key=lambda route: -sum(volumes[route].units))[:_NAMED_ROUTES]
    texts: Mapping[Source, Json] = bodies([examples[route].source for route in dearest])
    names: dict[str, str] = {}
    for route in dearest:
        source, format, head = examples[route]
        if source not in texts:
            continue
        system = text_of([FORMATS[format].parts(texts[source], index) for index in range(SYSTEM, head)])
        if line := _TELLING_LINE.search(system[:_SEARCHED]):
            name = f"{visible(_shortened(line[1]))} ({route.rpartition('-')[2]})"
            if name not in names.values() and name not in volumes:
                names[route] = name
    return names


def _shortened(words: str) -> str:
    if len(words) <= _WIDTH:
        return words
    return (words[:_WIDTH].rpartition(" ")[0] or words[:_WIDTH]) + "…"
