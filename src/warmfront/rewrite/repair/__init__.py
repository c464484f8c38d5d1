"""Repairs: a body-to-body step that mends an unstable prefix before markers are planned."""

from warmfront.rewrite.repair.repairer import Repaired, Repairer
from warmfront.rewrite.repair.replies import Said
from warmfront.rewrite.repair.thinking import without_thinking

__all__ = ["Repaired", "Repairer", "Said", "without_thinking"]
