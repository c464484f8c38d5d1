"""Puts the engine inside the vendors' own clients."""

from warmfront.clients.interceptor import interceptor_of, stats
from warmfront.clients.warming import prewarm
from warmfront.clients.wrapping import wrap
from warmfront.runtime.interceptor import Interceptor
from warmfront.runtime.labels import ROUTE_HEADER, route, tags

__all__ = [
    "ROUTE_HEADER",
    "Interceptor",
    "interceptor_of",
    "prewarm",
    "route",
    "stats",
    "tags",
    "wrap",
]
