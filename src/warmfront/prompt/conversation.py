"""A conversation whose every request extends the one before."""

import time
from collections.abc import Iterable
from typing import Any, NoReturn, Self

from msgspec.structs import replace

from warmfront.engine import Engine
from warmfront.prompt import failover, history, inputs, turns
from warmfront.prompt.budget import token_count
from warmfront.prompt.history import ConversationState, Notice
from warmfront.prompt.layers import Prompt
from warmfront.prompt.material import as_text
from warmfront.prompt.rendering import messages_of, offered_tools
from warmfront.prompt.requester import Requester, Summarize
from warmfront.prompt.serializer import copied, from_sdk
from warmfront.prompt.target import find_target
from warmfront.prompt.tools import in_order
from warmfront.rewrite.trim.options import DEFAULT_KEEP_CALLS, trim_options
from warmfront.rules import Rulebook
from warmfront.wire import Json
from warmfront.wire.content import ToolUse, texts_of


class Conversation:
    """An append-only history under a frozen system prompt. It sends nothing itself. Not thread-safe.

    budget:       tokens of prompt at which the history is compacted; by default 70% of the model's window.
    summarize:    takes the request for a summary, and returns the response or its text. May be async.
    format:       "anthropic", "chat", "responses", "converse" or "gemini"; by default the model's own.
    url:          the client's base URL or endpoint, where the host matters; `provider` overrides it.
    result_limit: tokens at which a tool result is capped; by default a quarter of the budget, to 20,000.
    trim:         replace old tool results by notes, before any compaction. Its options are as on `wrap`.
    engine:       one that learns from many conversations, in place of this one's own last calls.
    options:      fields of every request, such as `max_tokens` or `thinking`.
    """

    def __init__(
        self,
        prompt: Prompt,
        model: str,
        budget: float | None = None,
        summarize: Summarize | None = None,
        *,
        format: str | None = None,
        url: object = "",
        provider: str | None = None,
        result_limit: float | None = None,
        trim: bool = False,
        trim_keep_calls: int = DEFAULT_KEEP_CALLS,
        trim_keep_tools: Iterable[str] = (),
        engine: Engine | None = None,
        rules: Rulebook | None = None,
        **options: Any,
    ) -> None:
        _check_prompt(prompt)
        book, system = _rulebook(rules), prompt.render()
        state = ConversationState(
            model=model,
            format=find_target(book, model, format, str(url), provider).dialect.name,
            url=str(url),
            provider=provider,
            budget=token_count("budget", budget),
            options=inputs.read_options(options),
            result_limit=token_count("result_limit", result_limit),
            trim=trim_options(trim, trim_keep_calls, trim_keep_tools),
            system=system,
            told=system,
            tools=prompt.tools,
        )
        self._core = Requester(state, prompt, summarize, engine, book)
        self._core.budget.check(state)

    def user(
        self,
        content: object,
        documents: object = None,
        *,
        notes: object = None,
        instruction: str | None = None,
        prefill: str | None = None,
        keep: bool = True,
        stable: str | Iterable[str] = (),
    ) -> None:
        """Append text or content parts. `stable` declares prefixes of the text that other calls share."""
        core = self._core
        material = inputs.call_entries(core.target, documents, notes, instruction, prefill, keep)
        turns.add_user(core.state, core.target, content, core.budget.result_limit(core.state), stable)
        core.state.entries += material

    def attach(
        self,
        documents: object = None,
        *,
        notes: object = None,
        instruction: str | None = None,
        prefill: str | None = None,
        keep: bool = True,
    ) -> None:
        """Add what belongs to the next call. With `keep=False` it is for that call only."""
        core = self._core
        core.state.entries += inputs.call_entries(core.target, documents, notes, instruction, prefill, keep)

    def notice(self, text: str, *, standing: bool = False) -> None:
        """Tell the model something without touching the system prompt. Compaction keeps a standing one."""
        if not isinstance(text, str) or not text.strip():
            raise ValueError("a notice needs some text")
        notice = Notice(as_text(text), "always" if standing else "history")
        if not (standing and notice in self._core.state.entries):
            self._core.state.entries.append(notice)

    def add(self, response: object) -> None:
        """Append the provider's response, as an SDK object or a dict. Also takes messages, or a list."""
        try:
            given = from_sdk(response)
        except TypeError as error:
            raise TypeError(
                f"add() takes a whole response, but {error}. Of a stream give the final message, "
                "and of a raw response its parse()"
            ) from None
        self._core.add(given)

    def result(self, call: ToolUse | str, content: object, *, error: bool = False) -> None:
        """Answer a tool call with text, content parts or any data. A long result is capped now."""
        core = self._core
        result = inputs.read_result(getattr(call, "id", str(call)), content, error, core.target)
        turns.add_results(core.state, [result], core.budget.result_limit(core.state))

    def full_result(self, call: ToolUse | str) -> Any:
        """A tool result as it was before it was capped or trimmed."""
        parts = history.full_result(self._core.state, call)
        return parts[0] if len(parts) == 1 and isinstance(parts[0], str) else copied(parts)

    def change_tools(self, add: Iterable[object] = (), remove: str | Iterable[str] = ()) -> bool:
        """Offer or withdraw tools. False if the API has no append-only form for it, which costs one miss."""
        names = sorted({remove} if isinstance(remove, str) else set(remove))
        return turns.change_tools(self._core.state, self._core.target, in_order(add), names)

    def request(self, *, now: float | None = None, **options: Any) -> Json:
        """The next request, as keyword arguments of the vendor's SDK. Compacts first if that is due."""
        self._core.compact(_time(now))
        return self._core.arguments(self._core.plan(_time(now), options))

    async def arequest(self, *, now: float | None = None, **options: Any) -> Json:
        """`request`, for an async `summarize`."""
        await self._core.acompact(_time(now))
        return self._core.arguments(self._core.plan(_time(now), options))

    def http_request(self, *, now: float | None = None, **options: Any) -> tuple[str, dict[str, str], Json]:
        """`request` without an SDK: the URL, the headers to add and the JSON body."""
        self._core.compact(_time(now))
        plan = self._core.plan(_time(now), options)
        return plan.url, self._core.headers(plan), copied(plan.body)

    def compact(self, *, now: float | None = None) -> bool:
        """Shorten the history now. False if nothing can go. Raises if the summary fails."""
        return self._core.compact(_time(now), forced=True)

    async def acompact(self, *, now: float | None = None) -> bool:
        return await self._core.acompact(_time(now), forced=True)

    def refresh(self) -> None:
        """Render the system prompt again, at the price of a miss if it has changed."""
        core = self._core
        system = core.current_system()
        if system != core.state.system:
            core.state = turns.rebuilt(core.state, core.target, system)

    def fail_over(
        self,
        model: str,
        *,
        format: str | None = None,
        url: object = "",
        provider: str | None = None,
        summarize: Summarize | None = None,
        **options: Any,
    ) -> list[str]:
        """Go on with another model or provider, by its rules. Returns what could not be carried over."""
        core = self._core
        target = find_target(core.book, model, format, str(url), provider)
        state, lost = failover.carry_over(core.state, core.target, target, model)
        state = replace(
            state, url=str(url), provider=provider, options=state.options | inputs.read_options(options)
        )
        if summarize is None and target.dialect is core.target.dialect:
            summarize = core.summarize
        elif summarize is None and core.summarize:
            lost.append("the summarizer, which was for the other API")
        self._core = Requester(state, core.prompt, summarize, core.engine, core.book)
        return lost

    @property
    def text(self) -> str:
        """The text of the last reply."""
        messages, dialect = history.last_reply(self._core.state.entries).messages, self._core.target.dialect
        return "".join(texts_of([piece for message in messages for piece in dialect.pieces(message)]))

    @property
    def tool_calls(self) -> list[ToolUse]:
        """The calls of the last reply that still wait for a result."""
        return [replace(c, input=copied(c.input)) for c in history.unanswered(self._core.state.entries)]

    @property
    def messages(self) -> list[Json]:
        """A copy of the history, with no markers and no splits."""
        return list(copied(messages_of(self._core.state.entries, self._core.state, self._core.target)))

    @property
    def cut(self) -> list[Json]:
        """The messages that compaction has removed, oldest first. Saved until the list is cleared."""
        return self._core.state.cut

    @property
    def tools(self) -> list[Json]:
        state, target = self._core.state, self._core.target
        return list(copied([target.tool(tool) for tool in offered_tools(state.tools, state.entries)]))

    @property
    def model(self) -> str:
        return self._core.state.model

    @property
    def tokens(self) -> int:
        """An estimate of the prompt's size as it stands."""
        return self._core.budget.tokens(self._core.state)

    @property
    def budget(self) -> int:
        return self._core.budget.limit(self._core.state)

    @property
    def compactions(self) -> int:
        return self._core.state.compactions

    def __repr__(self) -> str:
        return f"<Conversation with {self.model}: about {self.tokens:,} of {self.budget:,} tokens>"

    def __deepcopy__(self, memo: object = None) -> Self:
        """A fork, which shares the prompt, the summarizer and the engine."""
        core = self._core
        return self.from_json(
            self.to_json(), core.prompt, core.summarize, engine=core.engine, rules=core.book
        )

    __copy__ = __deepcopy__

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Conversation is not pickled: save it with to_json()")

    def to_json(self) -> str:
        """All that the next request depends on. Functions are not saved: give them to `from_json` again."""
        return history.dump(self._core.state)

    @classmethod
    def from_json(
        cls,
        saved: str | bytes,
        prompt: Prompt | None = None,
        summarize: Summarize | None = None,
        *,
        engine: Engine | None = None,
        rules: Rulebook | None = None,
    ) -> Self:
        """The system prompt stays as it was frozen. Where `prompt` now differs, the model gets a notice."""
        if prompt is not None:
            _check_prompt(prompt)
        chat = cls.__new__(cls)
        chat._core = Requester(history.load(saved), prompt, summarize, engine, _rulebook(rules))
        return chat

    @classmethod
    def from_request(cls, body: Json, *, stable: Iterable[str] = (), **settings: Any) -> Self:
        """Take over a request that was built elsewhere. Its markers and its splits at `stable` are undone."""
        prefixes = [stable] if isinstance(stable, str) else list(stable)
        found = failover.take_apart(from_sdk(body), prefixes, settings)
        chat = cls(
            Prompt(stable=found.system[:1], context=found.system[1:], tools=found.tools), **found.settings
        )
        core = chat._core
        core.state.options = found.options | core.state.options
        failover.add_history(
            core.state, core.target, found.messages, core.budget.result_limit(core.state), prefixes
        )
        return chat


def _check_prompt(prompt: object) -> None:
    if not isinstance(prompt, Prompt):
        raise TypeError(
            f"prompt must be a Prompt, such as Prompt(stable=[text]), not {type(prompt).__name__}"
        )


def _rulebook(rules: Rulebook | None) -> Rulebook:
    if not isinstance(rules, Rulebook | None):
        raise TypeError("rules must be a Rulebook, such as Rulebook.from_file(path)")
    return rules or Rulebook.from_environment()


def _time(now: float | None) -> float:
    return time.time() if now is None else now
