"""Puts the engine inside the vendors' own clients."""

from warmfront.clients.counters import RouteStats, Stats
from warmfront.clients.interceptor import Interceptor
from warmfront.clients.labels import ROUTE_HEADER, route
from warmfront.clients.warming import prewarm
from warmfront.clients.wrapping import interceptor_of, stats, wrap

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
