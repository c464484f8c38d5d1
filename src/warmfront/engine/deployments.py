"""Learns which model stands behind an Azure deployment, whose name need not say."""

from warmfront.engine.plan import Plan
from warmfront.rules import Rulebook, Rules
from warmfront.wire import Usage

_MAX_DEPLOYMENTS = 2_000


class Deployments:
    """Call `learn` under a lock."""

    def __init__(self, rulebook: Rulebook) -> None:
        self._rulebook = rulebook
        self._behind: dict[tuple[str, str, str], Rules | None] = {}  # None: a router, whose model varies

    def rules_for(self, plan: Plan, rules: Rules) -> Rules:
        return rules if rules.known else self._behind.get(_key(plan)) or rules

    def learn(self, plan: Plan, usage: Usage | None) -> None:
        rules = plan.rules
        if not (rules and rules.provider == "azure" and usage and usage.model):
            return
        key = _key(plan)
        if rules.known and key not in self._behind:
            return
        named = self._rulebook.named(rules, usage.model)
        earlier = self._behind.get(key, named)
        self._behind[key] = named if earlier and earlier.model == named.model else None
        if len(self._behind) > _MAX_DEPLOYMENTS:
            del self._behind[next(iter(self._behind))]


def _key(plan: Plan) -> tuple[str, str, str]:
    return plan.scope, plan.url, plan.outline.model if plan.outline else ""
