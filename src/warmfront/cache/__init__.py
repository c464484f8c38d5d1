"""Prefix fingerprints, the prefix index and the model of a provider's cache."""

from warmfront.cache.index import Match, PrefixIndex
from warmfront.cache.model import CacheModel
from warmfront.cache.outcome import Entry, Outcome
from warmfront.cache.prefix import OwnMarker, Placement, Prefix
from warmfront.cache.refusals import refusal

__all__ = [
    "CacheModel",
    "Entry",
    "Match",
    "Outcome",
    "OwnMarker",
    "Placement",
    "Prefix",
    "PrefixIndex",
    "refusal",
]
