"""`wrap` for boto3's `bedrock-runtime` client, through botocore's events: requests change before signing."""

import copy
import io
from collections.abc import Iterator
from functools import partial
from typing import Any

from botocore.awsrequest import AWSRequest
from botocore.response import StreamingBody

from warmfront.engine.faults import report_fault
from warmfront.runtime.attempt import Attempt, HostAnswer
from warmfront.runtime.call import OpenCall
from warmfront.runtime.interceptor import Interceptor
from warmfront.runtime.labels import is_own_header
from warmfront.wire import Json

_SERVICE = "bedrock-runtime"
_CALL, _RESEND = "warmfront_call", "warmfront_resend"  # keys in botocore's context for one API call
_NO_ANSWER = HostAnswer(0, None)


def attach(client: Any, interceptor: Interceptor) -> Any:
    """A twin that shares the client's connections and events, and differs only in a mark on its config."""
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
    hooks = {
        "before-sign": _plan,
        "needs-retry": _attempted,
        "after-call": _answered,
        "after-call-error": _lost,
    }
    for event, handler in hooks.items():
        twin.meta.events.register_first(f"{event}.{_SERVICE}", handler, unique_id=f"warmfront-{event}")
    return twin


def _plan(
    request: AWSRequest, request_signer: Any, signature_version: object, operation_name: str, **_: Any
) -> None:
    """Runs once for each attempt, and for the unwrapped client as well, whose calls it leaves alone."""
    context = request.context
    attached = getattr(context.get("client_config"), "warmfront", None)
    if attached is None or not isinstance(request.data, bytes):
        return
    interceptor, client = attached
    call = context.pop(_RESEND, None)
    if call is None:
        try:
            credential = _credential(request_signer, signature_version)
        except Exception as error:
            report_fault(error, "sent a request as it came")
            return
        headers = dict(request.headers.items())
        sent_on = {name: value for name, value in headers.items() if not is_own_header(name)}
        call = interceptor.begin(
            request.url,
            request.data,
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


def _attempted(response: Any, request_dict: Json, **_: Any) -> float | None:
    """The seconds after which to send the call once more, or None to leave that to botocore."""
    context, http = request_dict["context"], response and response[0]
    if (http and http.status_code < 300) or (call := context.pop(_CALL, None)) is None:
        return None
    if not call.settle(HostAnswer(http.status_code, http.content) if http else _NO_ANSWER):
        return None
    context[_RESEND] = call
    return 0


def _lost(context: Json, **_: Any) -> None:
    if call := context.pop(_CALL, None):
        call.settle(_NO_ANSWER)


def _answered(http_response: Any, parsed: Json, model: Any, context: Json, **_: Any) -> None:
    if (call := context.pop(_CALL, None)) is None:
        return
    if model.has_event_stream_output:
        events = parsed.get("stream") or parsed["body"]
        call.settle(HostAnswer(http_response.status_code, None, is_stream=True))
        events._raw_stream = _EventStreamTee(events._raw_stream, call)
    elif model.has_streaming_output:
        try:
            content = parsed["body"].read()
        except Exception:
            call.settle(_NO_ANSWER)
            raise
        parsed["body"] = _ReadBody(io.BytesIO(content), len(content))
        call.settle(HostAnswer(http_response.status_code, content))
    else:
        call.settle(HostAnswer(http_response.status_code, http_response.content))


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

    def __init__(self, raw: Any, call: OpenCall) -> None:
        self._raw, self._call = raw, call

    def stream(self, *arguments: Any, **options: Any) -> Iterator[bytes]:
        try:
            for chunk in self._raw.stream(*arguments, **options):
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
