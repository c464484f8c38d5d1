"""The CSV files that Anthropic's Console and OpenRouter export."""

import re

from msgspec.structs import replace

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.readers.counts import as_sum, inclusive_usage
from warmfront.audit.readers.reader import Found, Reader, identity, labels
from warmfront.audit.readers.rows import BadRow
from warmfront.audit.readers.tables import COLUMNS, whole_number
from warmfront.wire import FORMATS, Json

_LONG_PROMPTS = re.compile(
    r"(?:>\s*(\d{1,4})k)|(\d{1,4})k\s*[-\u2013+]", re.IGNORECASE
)  # "> 200k", "200k - 1M"
_CONSOLE_INPUTS = ("no_cache", "cache_read", "cache_write_5m")


class _ExportReader(Reader[Json]):
    shape = dict
    stateless = False

    def required(self, row: Json, *columns: str) -> None:
        """A missing column must not pass for zeros, nor a spreadsheet's own row of totals for a call."""
        for column in columns:
            if column not in row[COLUMNS]:
                raise BadRow(f"an export of {self.kind} needs the column `{column}`")
            if column not in row:
                raise BadRow(f"its `{column}` is empty")


class ConsoleReader(_ExportReader):
    kind = "anthropic-console"
    caveat = (
        "Each row of the Console's export adds up many calls, and counts here as one request. "
        "It shows the hit rate and the cost, but not why a call missed."
    )

    @staticmethod
    def claims(row: Json) -> bool:
        return isinstance(columns := row.get(COLUMNS), list) and "usage_input_tokens_no_cache" in columns

    def read(self, row: Json, source: Source) -> Found:
        tokens = "usage_input_tokens"
        self.required(row, "model_version", *(f"{tokens}_{kind}" for kind in _CONSOLE_INPUTS))
        writes = {
            f"ephemeral_{lifetime}_input_tokens": whole_number(row, f"{tokens}_cache_write_{lifetime}") or 0
            for lifetime in ("5m", "1h")
        }
        counts = {
            "input_tokens": whole_number(row, f"{tokens}_no_cache") or 0,
            "cache_read_input_tokens": whole_number(row, f"{tokens}_cache_read") or 0,
            "cache_creation_input_tokens": sum(writes.values()),
            "cache_creation": writes,
            "output_tokens": whole_number(row, "usage_output_tokens") or 0,
            "service_tier": row.get("usage_type", "").lower(),
            "inference_geo": row.get("inference_geo"),
            "speed": row.get("speed"),
        }
        usage = FORMATS["anthropic"].usage({"usage": counts})
        long = _LONG_PROMPTS.match(row.get("context_window", ""))
        time = self.time(row.get("usage_date_utc") or row.get("usage_time_utc"), source)
        tags = labels(workspace=row.get("workspace"), api_key=row.get("api_key"))  # the key's name
        yield CallRecord(
            source=source,
            kind=self.kind,
            format="anthropic",
            model=row["model_version"],
            route="/".join(tags.values()) or self.kind,
            tags=tags,
            time=time,
            usage=usage and as_sum(usage, int(long[1] or long[2]) * 1000 + 1 if long else 1),
            identity=identity(time, row["model_version"], tags, repr(counts)) if time else 0,
        )


class OpenRouterReader(_ExportReader):
    kind = "openrouter"
    caveat = "OpenRouter's export does not count cache writes, so they are priced as plain input."

    @staticmethod
    def claims(row: Json) -> bool:
        return isinstance(columns := row.get(COLUMNS), list) and "tokens_prompt" in columns

    def read(self, row: Json, source: Source) -> Found:
        self.required(row, "model_permaslug")
        prompt, output = whole_number(row, "tokens_prompt"), whole_number(row, "tokens_completion")
        read = whole_number(row, "tokens_cached") or (0 if "tokens_cached" in row[COLUMNS] else None)
        usage = inclusive_usage(prompt, read, None, output)
        if usage and usage.inconsistent:
            # The prompt's count includes what was read. Kept as they are, both still add up as in the export.
            usage = replace(usage, fresh=usage.fresh - usage.read)
            self.context.caveats.setdefault(
                "more read than sent",
                f"Some rows, such as {source}, have more cached tokens than prompt tokens, which cannot be. "
                "They are added up as they stand, so their uncached tokens are negative.",
            )
        first_token, duration = (
            whole_number(row, f"{name}_ms") for name in ("time_to_first_token", "generation_time")
        )
        yield CallRecord(
            source=source,
            kind=self.kind,
            format="chat",
            url="https://openrouter.ai/api/v1/chat/completions",
            model=row["model_permaslug"],
            route=row.get("app_name") or row.get("api_key_name") or self.kind,
            tags=labels(app=row.get("app_name"), api_key=row.get("api_key_name"), user=row.get("user")),
            clues=labels(upstream=row.get("provider_name")),
            time=self.time(row.get("created_at"), source),
            ttft=first_token / 1000 if first_token else None,
            duration=duration / 1000 if duration else None,
            partial=row.get("cancelled", "").lower() == "true",
            usage=usage,
            identity=identity(row["generation_id"]) if "generation_id" in row else 0,
        )
