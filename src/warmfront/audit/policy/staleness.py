"""Tells when the prompts have moved on from a policy."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from warmfront.audit.policy.calls import MarkableCall
from warmfront.planner.policy import Policy
from warmfront.rewrite.policy import POLICY_MISSED, PolicyRules

_STALE_SHARE = 0.15  # of a route's calls; a rule is written for routes of which a tenth lack its texts
_ROUTES_NAMED = 3


class PolicyFit:
    """Counts, route by route, the calls that matched no rule of a policy."""

    def __init__(self) -> None:
        self._calls: Counter[str] = Counter()
        self._missed: Counter[str] = Counter()

    def add(self, route: str, figures: dict[str, float]) -> None:
        """`figures` are what the stages reported of one call."""
        self._calls[route] += 1
        if POLICY_MISSED in figures:
            self._missed[route] += 1

    def merge(self, other: "PolicyFit") -> None:
        self._calls += other._calls
        self._missed += other._missed

    def notes(self) -> list[str]:
        """A sentence for the report, or none."""
        stale = Counter(
            {route: n for route, n in self._missed.items() if n > _STALE_SHARE * self._calls[route]}
        )
        if not stale:
            return []
        names = ", ".join(route for route, _ in stale.most_common(_ROUTES_NAMED))
        more = f" and {len(stale) - _ROUTES_NAMED:,} more" if len(stale) > _ROUTES_NAMED else ""
        return [
            f"The policy is stale: no rule matches {stale.total():,} of the calls on {names}{more}, "
            "so the defaults apply to those. Write it again with --write-policy."
        ]


def check_policy(policy: Policy, calls: Iterable[MarkableCall]) -> list[str]:
    """The note on a log that was made without this policy."""
    # Fingerprints in warmfront's own log are keyed, so there only layouts can be compared.
    for_keyed, for_text = PolicyRules(_by_layout(policy)), PolicyRules(policy)
    fit = PolicyFit()
    for record, request in calls:
        stage = for_keyed if record.kind == "warmfront" else for_text
        fit.add(request.route, stage.rewrite(request).figures)
    return fit.notes() or ["The policy's rules match the prompts of this log."]


def _by_layout(policy: Policy) -> Policy:
    routes = [
        replace(route, split=tuple(replace(split, fingerprint=None) for split in route.split))
        for route in policy.route
    ]
    return replace(policy, route=tuple(routes))
