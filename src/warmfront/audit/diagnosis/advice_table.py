"""For each cause of a miss: what happens, and what to do about it. Nothing here quotes a prompt."""

from typing import NamedTuple

from warmfront.audit.report import Remedy

# The switches that can do a fix, as `wrap` spells them.
DEFAULTS = "defaults"  # no option is needed
REPAIR = "repair=True"
KEEP_ALIVE = "keep_alive=True"
OVERRIDE = "override=True"
STABLE = "stable=[...]"
TRIM = "trim=True"
CACHE_OBJECTS = "cache_objects=True"
SHARED_STATE = 'state="warmfront.db"'


class Advice(NamedTuple):
    summary: str
    fix: str
    switch: str = ""
    has_remedy: bool = True  # False: `fix` only says how to find out more, or how to lose less
    detail: str = ""  # what kind of case it is, where only the advice tells them apart

    @property
    def remedy(self) -> Remedy:
        if self.switch:
            return "switch"
        return "application" if self.has_remedy else "none"


# Under "cause", or under "cause: detail" for a case that needs advice of its own.
ADVICE = {
    "timestamp": Advice(
        "A time or date changes early in the prompt, so all the text after it is paid for again.",
        "Put the time in the newest user message, and keep it there in the history.",
        REPAIR,
    ),
    "timestamp: in-history": Advice(
        "A time in an earlier message is rewritten on every call, so all after it is paid for again.",
        "Leave old messages as they were sent, and put the current time in the newest one only.",
    ),
    "personalization": Advice(
        "Text that differs between conversations comes before text that they share.",
        "Put the shared text first and mark its end. Then add what is particular to the user.",
        REPAIR,
    ),
    "tool-order": Advice(
        "The same tools come in another order.", "Send the tools in one fixed order, such as by name.", REPAIR
    ),
    "tools-changed": Advice(
        "The tool list changes, and it comes first in the prompt.",
        "Send one constant list and refuse unwanted calls when they are made, or add tools with "
        "deferred loading.",
    ),
    "tools-changed: edited": Advice(
        "A tool's definition changes, and tools come first in the prompt.",
        "Keep descriptions and schemas constant, and put run-time state in a message.",
    ),
    "tools-changed: tool-search": Advice(
        "The cache missed just after a tool search, which adds the tools that it finds to the prompt.",
        "Load the tools that a conversation needs at its start, or keep found tools in the deferred list.",
    ),
    "serialization": Advice(
        "The same content comes in another order.",
        "Sort documents, list items and keys before rendering them.",
    ),
    "serialization: key order": Advice(
        "The same JSON comes with its keys in another order.",
        "Keep the key order fixed: sort the keys, or store the text as it was first sent.",
        REPAIR,
    ),
    "serialization: whitespace": Advice(
        "The same text comes with other whitespace or invisible characters.",
        "Render live and stored messages with one function, and resend text exactly as it was sent.",
    ),
    "serialization: tool-results": Advice(
        "The results of parallel tool calls come back in another order than they were first sent in.",
        "Always send tool results in the order of their calls, not in the order that they finished.",
        REPAIR,
    ),
    "documents-in-system": Advice(
        "Passages that change with the question stand in the system prompt.",
        "Keep the system prompt fixed, and send the passages at the end of the newest user message.",
        REPAIR,
    ),
    "system-changed": Advice(
        "The system prompt changes from one call to the next.",
        "Render the system prompt once for each conversation, and send later changes as new messages.",
        REPAIR,
    ),
    "system-changed: attribution": Advice(
        "Claude Code's billing line changes on every call, and this host reads it as part of the prompt.",
        "Set CLAUDE_CODE_ATTRIBUTION_HEADER=0 for this back end.",
    ),
    "history-edited": Advice(
        "An earlier message comes back changed.",
        "Send earlier messages exactly as they were first sent, and only append to the history.",
    ),
    "history-edited: pruned": Advice(
        "Old messages are shortened turn after turn, and each time the rest is paid for again.",
        "Prune rarely, and many messages at a time.",
    ),
    "history-edited: document-name": Advice(
        "A document in the history gets a new name each time it is sent.",
        "Name each document once, for example by a hash of its content, and keep that name.",
    ),
    "history-edited: signed-url": Advice(
        "A URL in the history is signed again each time it is sent.",
        "Keep the URL as it was first signed, or send the file's content or its id instead.",
    ),
    "history-edited: id": Advice(
        "An id in the history is generated again each time it is sent.",
        "Store each id with its message, and send the same one every time.",
    ),
    "history-edited: new-prompt": Advice(
        "Part of the history missed just after the user spoke, when clients take out reminders or thinking.",
        "Send earlier messages again exactly as they were first sent.",
    ),
    "history-edited: latest": Advice(
        "The newest message is sent one way and kept in the history another, so it is never found again.",
        "Store the message as it was sent, or put a marker on the message before it.",
        DEFAULTS,
    ),
    "history-edited: floating-note": Advice(
        "A note is added to the newest turn and removed on the next, so what was cached is never found.",
        "Put the marker just before the note, or leave each note in the history.",
        OVERRIDE,
    ),
    "server-edited": Advice(
        "The provider's context editing clears a little on many calls, and each time the cache breaks.",
        "Set clear_at_least in the context editing, so that it clears rarely and much at once.",
    ),
    "sliding-window": Advice(
        "The oldest messages drop off turn after turn, so the history never starts the same way twice.",
        "Let the history grow, then drop or summarise much of it at once. warmfront.Conversation does that.",
    ),
    "settings-changed": Advice(
        "A parameter changes that the provider counts as part of the prompt.",
        "Hold the parameter constant for the length of a conversation.",
    ),
    "settings-changed: suspect": Advice(
        "A field of the request changes exactly when the cache misses, so it is probably part of the prompt.",
        "Hold the field constant for the length of a conversation.",
    ),
    "model-changed": Advice(
        "The model changes within a conversation, and each model has its own cache.",
        "Switch models only at the start of a conversation, or when its history is compacted.",
    ),
    "cache-key": Advice(
        "The cache key changes between calls that start with the same text.",
        "Use one prompt_cache_key for each conversation or shared prefix, or leave it out and "
        "let warmfront set it.",
    ),
    "upstream-changed": Advice(
        "The gateway sent the conversation to another host, which has a cache of its own.",
        "Pin each conversation to one host. On OpenRouter, set provider.order and turn allow_fallbacks off.",
    ),
    "separate-processes": Advice(
        "The calls come from separate processes, and each has to learn anew where the markers go.",
        "Let the processes share what they learn, or send their calls through one proxy.",
        SHARED_STATE,
    ),
    "separate-processes: repairs": Advice(
        "Separate processes each repair the prompt in their own way, so none reads what another has cached.",
        "Let the processes share what they learn, or send their calls through one proxy.",
        SHARED_STATE,
    ),
    "resumed": Advice(
        "The cache missed just after the session was resumed, which probably rebuilt the prompt.",
        "Keep a session open across short breaks, instead of closing and resuming it.",
    ),
    "client-updated": Advice(
        "The cache missed just after the program was updated, which probably changed its prompt or tools.",
        "Update between tasks, not in the middle of a long session.",
    ),
    "skill-loaded": Advice(
        "The cache missed just after a skill was loaded, which probably changed the tools or the prompt.",
        "Load the skills that a task needs at its start, while the history is short.",
    ),
    "lookback": Advice(
        "A turn adds more blocks than the provider searches back through for what it has cached.",
        "Also put a marker where the previous request ended.",
        DEFAULTS,
    ),
    "lookback: wide-turn": Advice(
        "The cache missed after a turn with very many tool calls: more than the provider searches back.",
        "Also put a marker where the previous request ended, or make fewer tool calls in one turn.",
        DEFAULTS,
    ),
    "parallel-cold-start": Advice(
        "Calls that start with the same text are sent together, before any of them has cached it.",
        "Send one call first, and the others once its reply has begun.",
        DEFAULTS,
    ),
    "unmarked": Advice(
        "The same text is sent again and again, but this provider caches only up to a marker.",
        "Put a cache marker at the end of the system prompt, and one on the last message.",
        DEFAULTS,
    ),
    "unmarked: instructions": Advice(
        "The same `instructions` come with every call, and this model reads them last and never caches them.",
        "Send fixed text as a developer message that opens `input`. Keep `instructions` for what changes.",
    ),
    "misplaced-marker": Advice(
        "The marker comes after text that varies, so the shared text is paid for again with each variant.",
        "Move the marker to the end of the shared part, and make that the end of a block.",
        DEFAULTS,
    ),
    "misplaced-marker: inside a line": Advice(
        "The marker comes after the shared text, which ends in the middle of a line.",
        "Send the shared part as a block of its own and mark it, or declare it as a stable prefix.",
        STABLE,
    ),
    "unread-writes": Advice(
        "Text is written to the cache, which costs extra, and no later call sends it again.",
        "Take the marker off the part that is new in each call.",
        OVERRIDE,
    ),
    "unexplained": Advice(
        "The prompt started the same way and was cached a moment before, and the provider still missed.",
        "If a gateway or balancer spreads calls over accounts or hosts, pin each conversation to one. "
        "Otherwise give the provider the ids of these requests.",
        has_remedy=False,
    ),
    "unexplained: inactive": Advice(
        "The requests have markers, and the provider neither reads from its cache nor writes to it.",
        "Check that no gateway or SDK on the way drops the markers, and that this host caches this model.",
    ),
    "unexplained: untimed": Advice(
        "The cache missed. It may have expired, but the log gives no times for these calls.",
        "Audit a log that has their start times.",
        has_remedy=False,
    ),
    "unexplained: counters": Advice(
        "The cache missed before it had expired. The prompt may have changed, but this log does not hold it.",
        "To see what changed, run the program under `warmfront run --record -- COMMAND` and audit that log.",
        has_remedy=False,
    ),
}
