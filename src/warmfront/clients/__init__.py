"""Puts the engine inside the vendors' own clients."""

from warmfront.clients.warming import prewarm
from warmfront.clients.wrapping import interceptor_of, stats, wrap
from warmfront.runtime.counters import RouteStats, Stats
from warmfront.runtime.interceptor import Interceptor
from warmfront.runtime.labels import ROUTE_HEADER, route

__all__ = [
    "ROUTE_HEADER",
    "Interceptor",
    "RouteStats",
    "Stats",
    "interceptor_of",
    "prewarm",
    "route",
    "stats",
    "wrap",
]
