"""Amazon Bedrock's model invocation logs."""

from typing import Any
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.intake import Skip
from warmfront.audit.readers.kinds.http import body_of, merged
from warmfront.audit.readers.reader import Found, Label, Reader, identity, label
from warmfront.audit.readers.rows import embedded
from warmfront.audit.readers.times import Time
from warmfront.wire import Json, Usage, detect_format


class _InvocationInput(Struct, frozen=True, rename="camel"):
    input_body_json: Any = None  # a large body is in S3 instead
    input_token_count: int | None = None
    cache_read_input_token_count: int | None = None
    cache_write_input_token_count: int | None = None


class _InvocationOutput(Struct, frozen=True, rename="camel"):
    output_body_json: Any = None
    output_token_count: int | None = None


class _Invocation(Struct, rename="camel"):
    model_id: str
    operation: str
    timestamp: Time = None
    account_id: Label = None
    region: str = "us-east-1"
    request_id: str | None = None
    error_code: str | None = None
    input: _InvocationInput = _InvocationInput()
    output: _InvocationOutput = _InvocationOutput()


class BedrockReader(Reader[_Invocation]):
    kind = "bedrock"
    shape = _Invocation

    @staticmethod
    def claims(row: Json) -> bool:
        return row.get("schemaType") == "ModelInvocationLog"

    def read(self, row: _Invocation, source: Source) -> Found:
        action = "converse" if row.operation.startswith("Converse") else "invoke"
        host = f"bedrock-runtime.{quote(row.region, safe='')}.amazonaws.com"
        url = f"https://{host}/model/{quote(row.model_id, safe='')}/{action}"
        format = detect_format(url)
        reported = format.usage(merged(format, body_of(row.output.output_body_json))) if format else None
        usage = _with_counters(reported, row)
        if not format and not row.error_code and row.output.output_token_count is None:
            yield Skip("unsupported", f"Bedrock {row.operation} of {row.model_id}", source)
            return
        call = CallRecord(
            source=source,
            kind=self.kind,
            format=format.name if format else "converse",
            model=row.model_id,
            time=self.time(row.timestamp, source),
            url=url,
            scope=f"{label(row.account_id)}/{row.region}",
            status=400 if row.error_code else 200,
            usage=usage,
            identity=identity(row.request_id) if row.request_id else 0,
        )
        if format:
            self.with_prompt(call, embedded(row.input.input_body_json))
        # An application profile's ARN does not name its model, but the reply may.
        if usage and usage.model and "application-inference-profile" in row.model_id:
            call.model = usage.model
        yield call


def _with_counters(reported: Usage | None, row: _Invocation) -> Usage | None:
    """The cache counts are in the reply's body, in the record's own fields, or in both."""
    if reported and reported.cache_reported:
        return reported
    counts = row.input
    if counts.input_token_count is None:
        return reported
    read, write = counts.cache_read_input_token_count, counts.cache_write_input_token_count
    if reported and read is None and write is None:
        return reported
    usage = reported or Usage(fresh=counts.input_token_count, output=row.output.output_token_count or 0)
    return replace(usage, read=read or 0, write=write or 0, cache_reported=(read, write) != (None, None))
