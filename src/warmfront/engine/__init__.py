"""Decides markers, lifetimes, repairs and pings, and learns from what comes back."""

from warmfront.engine.boundaries import Hints
from warmfront.engine.decision import Decision
from warmfront.engine.declared import strip
from warmfront.engine.engine import Engine
from warmfront.engine.plan import Plan
from warmfront.engine.planner import Planner
from warmfront.engine.routes import Routes

__all__ = ["Decision", "Engine", "Hints", "Plan", "Planner", "Routes", "strip"]
