"""`wrap` for boto3's `bedrock-runtime` client, through botocore's events: requests change before signing."""

import copy
import io
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from botocore.awsrequest import AWSRequest
from botocore.response import StreamingBody

from warmfront.engine.faults import report_fault
from warmfront.runtime.attempt import Attempt, HostAnswer
from warmfront.runtime.call import OpenCall
from warmfront.runtime.interceptor import Interceptor
from warmfront.runtime.labels import is_own_header
from warmfront.runtime.openings import read_opening
from warmfront.wire import Json

_SERVICE = "bedrock-runtime"
# Keys in botocore's context for one API call.
_CALL, _RESEND, _RESENDS = "warmfront_call", "warmfront_resend", "warmfront_resends"


def attach(client: Any, interceptor: Interceptor) -> Any:
    """A twin that shares the client's connections and events, and has a mark on its config."""
    if (service := client.meta.service_model.service_name) != _SERVICE:
        raise TypeError(f'wrap() takes boto3.client("{_SERVICE}"), and this client is for "{service}".')
    if hasattr(client, "__aenter__"):
        raise TypeError("wrap() takes boto3's own client, and not an asynchronous one from aiobotocore.")
    twin = object.__new__(type(client))
    vars(twin).update(vars(client))
    twin.meta = copy.copy(client.meta)
    twin.meta._client_config = config = copy.copy(client.meta.config)
    twin._warmfront = interceptor
    config.warmfront = (interceptor, client)
    # A handler of the event `needs-retry` could ask for a resend, but only at the cost of a caller's retry.
    twin._endpoint = copy.copy(client._endpoint)
    twin._endpoint._needs_retry = partial(_needs_retry, client._endpoint)
    for event, handler in {"before-sign": _plan, "after-call-error": _lost}.items():
        twin.meta.events.register_first(f"{event}.{_SERVICE}", handler, unique_id=f"warmfront-{event}")
    return twin


def _plan(
    request: AWSRequest, request_signer: Any, signature_version: object, operation_name: str, **_: Any
) -> None:
    """Runs once for each attempt, and for the unwrapped client as well, whose calls it leaves alone."""
    context = request.context
    attached = getattr(context.get("client_config"), "warmfront", None)
    if attached is None:
        return
    interceptor, client = attached
    call = context.pop(_RESEND, None)
    if call is None:
        try:
            content, credential = _content(request.data), _credential(request_signer, signature_version)
        except Exception as error:
            report_fault(error, "sent a request as it came")
            return
        headers = dict(request.headers.items())
        sent_on = {name: value for name, value in headers.items() if not is_own_header(name)}
        call = interceptor.begin(
            request.url,
            content,
            headers,
            credential=credential,
            timeout=client.meta.config.read_timeout,
            send=partial(_ping, client, operation_name, sent_on, context),
        )
    for name in [name for name in request.headers if is_own_header(name)]:
        del request.headers[name]
    if call is not None:
        context[_CALL] = call
        call.hold()
        _apply(call.attempt(), request)


def _content(body: Any) -> bytes:
    """A file is left where it stood, for botocore to send if the call is not planned, or to try again."""
    if not hasattr(body, "read"):
        return bytes(body or b"")
    start = body.tell()
    content = body.read()
    body.seek(start)
    return bytes(content)


def _apply(attempt: Attempt, request: AWSRequest) -> None:
    request.data = attempt.content
    for name in attempt.stale_headers:
        del request.headers[name]
    for name, value in attempt.added_headers.items():
        request.headers[name] = value


def _credential(signer: Any, signature_version: object) -> str | None:
    if signature_version == "bearer" and (token := signer._auth_token):
        return str((token.get_frozen_token() if hasattr(token, "get_frozen_token") else token).token)
    if isinstance(signature_version, str) and signer._credentials:
        keys = signer._credentials.get_frozen_credentials()
        return f"{keys.access_key}\0{keys.secret_key}"
    return None


def _needs_retry(
    endpoint: Any, attempts: int, operation: Any, request: Json, response: Any = None, error: Any = None
) -> bool:
    """Whether to send once more. botocore's own rules never hear of an attempt that the host refused."""
    context = request["context"]
    resends = context.get(_RESENDS, 0)
    if response is None:
        _lost(context, error)
    elif call := context.get(_CALL):
        wants_resend = _settle(call, operation, *response)
        del context[_CALL]  # not sooner: if the reply cannot be read, `_lost` ends the call
        if wants_resend:
            context[_RESEND], context[_RESENDS] = call, resends + 1
            return True
    # By its class, since the endpoint may be an earlier twin's.
    return bool(
        type(endpoint)._needs_retry(endpoint, attempts - resends, operation, request, response, error)
    )


def _lost(context: Json, exception: Exception, **_: Any) -> None:
    if call := context.pop(_CALL, None):
        call.broke_off(exception)


def _settle(call: OpenCall, operation: Any, http: Any, parsed: Json) -> bool:
    """As `OpenCall.settle`. What is read of the reply is put back into `parsed`, for the caller."""
    if http.status_code < 300 and operation.has_event_stream_output:
        return _settle_stream(call, http.status_code, parsed.get("stream") or parsed["body"])
    if http.status_code < 300 and operation.has_streaming_output:
        content = parsed["body"].read()
        parsed["body"] = _ReadBody(io.BytesIO(content), len(content))
    else:
        content = http.content
    return call.settle(HostAnswer(http.status_code, content))


def _settle_stream(call: OpenCall, status: int, events: Any) -> bool:
    """Bedrock can refuse a request in a stream's first event, which botocore would not wait for."""
    raw, answer = events._raw_stream, HostAnswer(status, None, is_stream=True)
    chunks = raw.stream()
    if call.may_be_refused:
        with suppress(Exception):  # the caller expects it while reading the stream
            read_opening(chunks, answer)
    if answer.error:
        chunks = _raising(answer.error)
    if call.settle(answer):
        raw.close()
        return True
    events._raw_stream = _EventStreamTee(raw, chain([answer.opening], chunks), call)
    return False


def _raising(error: Exception) -> Iterator[bytes]:
    yield from ()
    raise error


def _ping(
    client: Any, operation: str, headers: dict[str, str], context: Json, attempt: Attempt
) -> HostAnswer:
    """Signed like any request, but sent once: botocore's retries would make it late."""
    request = AWSRequest("POST", attempt.url, headers)
    _apply(attempt, request)
    request.context = {key: value for key, value in context.items() if key not in ("retries", _CALL)}
    request.context["client_config"] = unmarked = copy.copy(client.meta.config)
    unmarked.warmfront = None
    client.meta.events.emit(
        f"request-created.{_SERVICE}.{operation}", request=request, operation_name=operation
    )
    response = client._endpoint.http_session.send(request.prepare())
    return HostAnswer(response.status_code, response.content)


class _ReadBody(StreamingBody):  # type: ignore[misc]
    def set_socket_timeout(self, timeout: float) -> None:
        """Nothing is left to wait for."""


class _EventStreamTee:
    """Hands on each chunk of a binary stream as it comes, and shows it to the meter."""

    def __init__(self, raw: Any, chunks: Iterator[bytes], call: OpenCall) -> None:
        self._raw, self._chunks, self._call = raw, chunks, call

    def stream(self) -> Iterator[bytes]:
        try:
            for chunk in self._chunks:
                if self._call.feed(chunk):
                    self._call.finish()
                yield chunk
            self._call.finish()
        finally:
            self._call.abandon()

    def close(self) -> None:
        self._call.abandon()
        self._raw.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._raw, name)

    def __del__(self) -> None:
        self._call.abandon()
