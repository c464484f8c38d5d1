"""Puts the engine inside the vendors' own clients."""

from warmfront.accounts.totals import Totals
from warmfront.clients.interceptor import interceptor_of, stats
from warmfront.clients.warming import prewarm
from warmfront.clients.wrapping import wrap
from warmfront.runtime.completed import Completed
from warmfront.runtime.counters import Stats
from warmfront.runtime.interceptor import Interceptor
from warmfront.runtime.labels import ROUTE_HEADER, route, tags

__all__ = [
    "ROUTE_HEADER",
    "Completed",
    "Interceptor",
    "Stats",
    "Totals",
    "interceptor_of",
    "prewarm",
    "route",
    "stats",
    "tags",
    "wrap",
]
