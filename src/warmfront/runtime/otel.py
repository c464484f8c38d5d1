"""OpenTelemetry counters: tokens under its GenAI names, and dollars under warmfront's own."""

from warmfront.runtime.completed import Completed

try:
    from opentelemetry.metrics import MeterProvider, get_meter
except ModuleNotFoundError as error:
    raise ValueError("otel= needs the otel extra: pip install 'warmfront[otel]'") from error

_PREFIX = "gen_ai.client.inference.usage."
_CACHE = {
    "read": ("cache_read.input_tokens", "Input tokens read from the provider's cache."),
    "write": ("cache_write.input_tokens", "Input tokens written to the provider's cache."),
}
_TOTALS = {
    "input": ("input_tokens", "All input tokens, those read from and written to the cache included."),
    "output": ("output_tokens", "Output tokens."),
}
_DOLLARS = {
    "input": "What the input cost at list prices, write premiums and pings included.",
    "output": "What the output cost at list prices.",
    "total": "Input and output together.",
    "uncached": "What the same input would cost with no caching.",
}
# The conventions' names, where they differ from warmfront's.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}
_MAX_ROUTES = 100


class OpenTelemetryMetrics:
    """A listener. It starts no spans, since the SDKs and their instrumentations put usage on their own.

    `cache_only` leaves out the counters of input and output tokens, for a program that already emits them.
    """

    def __init__(self, meter_provider: MeterProvider | None = None, cache_only: bool = False) -> None:
        meter = get_meter("warmfront", meter_provider=meter_provider)
        self._counters = {
            field: meter.create_counter(_PREFIX + name, "{token}", description)
            for field, (name, description) in (_CACHE if cache_only else _CACHE | _TOTALS).items()
        }
        self._dollars = {
            name: meter.create_counter(f"warmfront.cost.{name}", "{USD}", description)
            for name, description in _DOLLARS.items()
        }
        self._routes: set[str] = set()

    def __call__(self, done: Completed) -> None:
        plan, usage = done.plan, done.usage
        if usage is None or plan.rules is None or plan.outline is None:
            return
        if len(self._routes) < _MAX_ROUTES:
            self._routes.add(plan.route)
        attributes: dict[str, str | bool] = {
            "gen_ai.operation.name": "generate_content" if plan.url.endswith("enerateContent") else "chat",
            "gen_ai.provider.name": _PROVIDERS.get(plan.rules.provider, plan.rules.provider),
            "gen_ai.request.model": plan.outline.model,
            "gen_ai.token.modality": "unknown",
            "warmfront.route": plan.route if plan.route in self._routes else "(other)",
            "warmfront.ping": plan.is_ping,
        }
        for field, counter in self._counters.items():
            if usage.cache_reported or field not in _CACHE:
                counter.add(getattr(usage, field), attributes)
        if cost := done.cost:
            self._dollars["input"].add(cost.input_usd, attributes)
            self._dollars["output"].add(cost.output_usd, attributes)
            self._dollars["total"].add(cost.input_usd + cost.output_usd, attributes)
            self._dollars["uncached"].add(0.0 if plan.is_ping else cost.uncached_usd, attributes)
