"""Turns a request into a plan: it runs the rewrite stages, then the planner."""

from warmfront.engine.engine import Engine
from warmfront.engine.plan import Plan
from warmfront.rewrite.declared import strip

__all__ = ["Engine", "Plan", "strip"]
