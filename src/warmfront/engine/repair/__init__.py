"""Repairs: a body-to-body step that mends an unstable prefix before markers are planned."""

from warmfront.engine.repair.repairer import Repaired, Repairer
from warmfront.engine.repair.replies import Said
from warmfront.engine.repair.store import MemoryStore, StateStore
from warmfront.engine.repair.thinking import without_thinking

__all__ = ["MemoryStore", "Repaired", "Repairer", "Said", "StateStore", "without_thinking"]
