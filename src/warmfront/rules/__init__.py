"""What each provider and model allows, what it charges, and when caching pays."""

from warmfront.rules.arithmetic import break_even, break_even_reuses
from warmfront.rules.model import Lifetime, Rules
from warmfront.rules.names import canonical, without_gateway
from warmfront.rules.overrides import RulesError, check_provider
from warmfront.rules.prices import Cost, Prices
from warmfront.rules.rulebook import Rulebook

__all__ = [
    "Cost",
    "Lifetime",
    "Prices",
    "Rulebook",
    "Rules",
    "RulesError",
    "break_even",
    "break_even_reuses",
    "canonical",
    "check_provider",
    "without_gateway",
]
