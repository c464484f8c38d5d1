"""Four small real calls that show whether caching works through one gateway and model."""

import secrets
import time
from collections.abc import Iterator
from random import Random
from typing import Literal

import httpx2
import msgspec
from msgspec import Struct

from warmfront.engine import Engine, Plan
from warmfront.rules import Rulebook, Rules
from warmfront.wire import FORMATS, Json, StreamMeter, Usage

Api = Literal["anthropic", "chat", "responses"]
Verdict = Literal["works", "partly", "broken", "unknown"]

FIRST, NEXT_TURN, NEW_QUESTION, CONTROL = STEPS = (
    "first call",
    "next turn",
    "new question, streamed",
    "first line changed",
)
_PATHS: dict[Api, str] = {"anthropic": "/v1/messages", "chat": "/chat/completions", "responses": "/responses"}
# With its space, each word is four bytes, and one token in most vocabularies.
_WORDS = "cat dog sun sea red map key box cup day car egg ice oil pen hat"
_TOKENS_PER_WORD = 2  # an upper bound
_OVERHEAD_TOKENS = 200
_HIT = 0.5  # the share of its prompt that a call must read


class CheckFailed(Exception):
    """A call got no usable answer."""


class Probe(Struct, frozen=True, kw_only=True):
    step: str
    usage: Usage | None
    seconds: float
    usd: float | None
    refusal: str = ""  # what the host said of warmfront's additions, where it took the call without them

    @property
    def hit(self) -> bool | None:
        """None where the reply does not say."""
        rate = self.usage.hit_rate if self.usage else None
        return None if rate is None else rate >= _HIT


class Conclusion(Struct, frozen=True):
    verdict: Verdict
    summary: str
    notes: tuple[str, ...] = ()


def endpoint(base: str, api: Api) -> str:
    """Takes a base URL as the vendors' SDKs do, or the endpoint itself."""
    try:
        url = httpx2.URL(base)
    except httpx2.InvalidURL as error:
        raise ValueError(f"not a URL: {error}") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("the URL must start with http:// or https:// and name a host")
    path = url.path.rstrip("/").removesuffix(_PATHS[api])
    path = path.removesuffix("/v1") if api == "anthropic" else path or "/v1"
    return str(url.copy_with(path=path + _PATHS[api]))


class Check:
    """Making one sends nothing; `run` does."""

    def __init__(
        self, url: str, api: Api, model: str, *, provider: str | None = None, tokens: int | None = None
    ) -> None:
        self.url, self.api, self.model = url, api, model
        self._rulebook = Rulebook.from_environment()
        self.rules = rules = self._rulebook.resolve(url, api, model, provider)
        # OpenAI's reasoning models refuse the old name of the output limit, and can fail on a tiny one.
        self._is_openai = rules.provider in ("openai", "azure")
        self._output = 64 if self._is_openai else 16
        # Enough that rounding down to the provider's step still leaves most of the prompt.
        self.tokens = tokens or rules.minimum + 2 * rules.step + 400
        rng, words = Random(0), _WORDS.split()
        filler = "\n".join(" ".join(rng.choices(words, k=20)) for _ in range(-(-self.tokens // 20)))
        # A fresh first line makes the first call cold, also when the check has just been run.
        self._system, self._other_system = (
            f"{secrets.token_hex(8)} is a test. Ignore this list of words.\n{filler}" for _ in range(2)
        )
        self._engine = Engine(
            stable=[self._system, self._other_system], provider=provider, rules=self._rulebook
        )

    def ceiling_usd(self) -> float | None:
        """What the calls cost if every one is a write. None where the price is unknown."""
        tokens = self.tokens * _TOKENS_PER_WORD + _OVERHEAD_TOKENS
        prices = self._rulebook.prices(self.rules, tokens)
        if prices is None:
            return None
        return len(STEPS) * (tokens * max(prices.input, prices.write()) + self._output * prices.output)

    def run(self, http: httpx2.Client, pause: float = 0) -> Iterator[Probe]:
        """`http` carries the credentials. Raises CheckFailed at the first call that fails."""
        bodies = {
            FIRST: self._body(self._system, "Say one."),
            NEXT_TURN: self._body(self._system, "Say one.", "One.", "Say two."),
            NEW_QUESTION: self._body(self._system, "Name a colour.", stream=True),
            CONTROL: self._body(self._other_system, "Say one."),
        }
        for step, body in bodies.items():
            if step in (NEXT_TURN, NEW_QUESTION):
                time.sleep(pause)
            yield self._probe(http, step, self._engine.plan(self.url, body, route="check"))

    def _body(self, system: str, *turns: str, stream: bool = False) -> Json:
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]
        body: Json = {"model": self.model, **({"stream": True} if stream else {})}
        if self.api == "anthropic":
            return body | {"max_tokens": self._output, "system": system, "messages": messages}
        messages.insert(0, {"role": "system", "content": system})
        if self.api == "responses":
            # llama.cpp refuses an assistant's message without its type.
            items = [{"type": "message", **message} for message in messages]
            return body | {"max_output_tokens": self._output, "input": items, "store": False}
        if stream:
            body["stream_options"] = {"include_usage": True}
        limit = "max_completion_tokens" if self._is_openai else "max_tokens"
        return body | {limit: self._output, "messages": messages}

    def _probe(self, http: httpx2.Client, step: str, plan: Plan, refusal: str = "") -> Probe:
        start = time.perf_counter()
        try:
            reply = http.post(self.url, json=plan.body, headers=plan.headers)
        except httpx2.HTTPError as error:
            raise CheckFailed(f"{step}: no answer ({type(error).__name__}: {error})") from None
        seconds = time.perf_counter() - start
        if not reply.is_success:
            said = f"HTTP {reply.status_code}: {reply.text}"
            if not refusal and (again := self._engine.failed(plan, reply.status_code, reply.text)):
                return self._probe(http, step, again, said)
            raise CheckFailed(f"{step}: {said}")
        usage = self._engine.observe(plan, self._decode(step, reply))
        cost = self._rulebook.cost(self.rules, usage) if usage else None
        usd = cost.input_usd + cost.output_usd if cost else None
        return Probe(step=step, usage=usage, seconds=seconds, usd=usd, refusal=refusal)

    def _decode(self, step: str, reply: httpx2.Response) -> Json:
        if reply.headers.get("content-type", "").startswith("text/event-stream"):
            meter = StreamMeter(FORMATS[self.api])
            meter.feed(reply.content)
            return meter.response()
        try:
            return msgspec.json.decode(reply.content, type=Json)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise CheckFailed(f"{step}: the reply is not the API's JSON: {reply.text}") from None


def conclude(rules: Rules, probes: list[Probe]) -> Conclusion:
    by_step = {probe.step: probe for probe in probes}
    reuses = [probe for probe in (by_step[NEXT_TURN], by_step[NEW_QUESTION]) if probe.hit is not None]
    missed = [probe.step for probe in reuses if not probe.hit]
    if any(probe.refusal for probe in probes) and len(missed) == len(reuses):
        return Conclusion("broken", "The host refuses cache markers, and nothing was read without them.")
    if not reuses:
        advice = f"Start the server with {rules.counts_flag}." if rules.counts_flag else _WHY_NO_COUNTS
        return Conclusion("unknown", "The replies hold no cache counts.", (advice,))
    if by_step[FIRST].hit or by_step[CONTROL].hit:
        return Conclusion("unknown", "A prompt that was never sent before is reported as read.", (_WHY_ODD,))
    if len(missed) == len(reuses):
        return Conclusion("broken", "Nothing was read from the cache.", (_why_not(rules, by_step[FIRST]),))
    notes = [f'The reply to "{step}" held no cache counts, so such calls cannot be metered.'
             for step in (NEXT_TURN, NEW_QUESTION) if by_step[step].hit is None]  # fmt: skip
    if any(probe.refusal for probe in probes):
        notes.append("The host refuses warmfront's additions, and caches without them.")
    if missed and not (rules.best_effort or rules.whole_units):
        return Conclusion("partly", f'"{missed[0]}" missed a warm prefix.', (_WHY_SPLIT, *notes))
    if missed:
        notes.append(f'"{missed[0]}" missed. This provider does not promise a hit on every warm prefix.')
    best = max(probe.usage.hit_rate or 0 for probe in reuses if probe.usage)
    return Conclusion(
        "works", f"A repeated prefix was read from the cache: {best:.1%} of the prompt.", tuple(notes)
    )


_WHY_NO_COUNTS = "A gateway may drop them. vLLM and SGLang need a flag: name them with --provider to see it."
_WHY_ODD = (
    "Either the counts are not the provider's, or the host puts a long cached prompt of its own in front."
)
_WHY_SPLIT = "A gateway that spreads calls over several keys, regions or machines splits the cache."


def _why_not(rules: Rules, first: Probe) -> str:
    if rules.style == "none":
        return "This model is not known to cache through this API. Try its vendor's own with --api."
    if first.usage and first.usage.prompt_tokens < rules.minimum:
        return f"The prompt was under this model's minimum of {rules.minimum:,} tokens. Raise --tokens."
    if first.usage and first.usage.write:
        return f"The prefix was written and not found again. {_WHY_SPLIT} So does one that edits the prompt."
    if rules.style in ("markers", "breakpoints"):
        return "Markers were sent and nothing was written: a gateway drops them, or --tokens is too low."
    return f"The cache may be off, need a longer prompt (--tokens) or fill slowly (--pause). {_WHY_SPLIT}"
