"""Anthropic's Message Batches, and OpenAI's Batch API with the files that it needs.

A batch ends as soon as it is made. Its requests run a few at a time, in order, so the first few all
miss a cold cache. Real providers promise neither an order nor a hit.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from email import message_from_bytes, policy
from itertools import count
from typing import TypeVar, cast
from urllib.parse import urljoin, urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from warmfront.bounded import BoundedMap
from warmfront.testing.answer import Answer
from warmfront.testing.dialects.anthropic import FakeMessages
from warmfront.testing.dialects.chat import FakeChat
from warmfront.testing.ledger import Call
from warmfront.testing.replies import Refused
from warmfront.wire import Json

AT_ONCE = 4
_STORED = 1000
_DAY = 86_400
_PATH = re.compile(r"/v1/(messages/batches|batches|files)(/[^/]+(?:/results|/content)?)?$")
_CUSTOM_ID = re.compile(r"[\w-]{1,64}", re.ASCII)
Shape = TypeVar("Shape")


class _BatchedRequest(Struct):
    custom_id: str
    params: Json = {}  # Anthropic's name for the body
    body: Json = {}
    url: str = "/v1/messages"


class _MessageBatch(Struct):
    requests: list[_BatchedRequest]


class _FileBatch(Struct):
    input_file_id: str
    endpoint: str
    completion_window: str


class FakeBatches:
    """The batch endpoints. `run` serves some requests at one moment, and enters them in the ledger."""

    def __init__(self, run: Callable[[list[Call]], list[Answer]]) -> None:
        self._run = run
        self._numbers = count(1)
        # By scope and by path after /v1/: what a GET gives.
        self._stored: BoundedMap[tuple[str, str], Json | bytes] = BoundedMap(_STORED)

    def answer(self, call: Call, method: str, content: bytes) -> Answer | None:
        """None where the URL is not a batch endpoint."""
        found = _PATH.search(urlsplit(call.url).path)
        if found is None:
            return None
        collection, name = found.groups()
        makers = {"messages/batches": self._message_batch, "batches": self._file_batch, "files": self._upload}
        try:
            if method == "POST" and not name:
                return Answer.whole(makers[collection](call, content), call.time)
            stored = self._get(call, collection + name if name and method == "GET" else "")
        except Refused as refused:
            api = FakeMessages() if collection == "messages/batches" else FakeChat()
            return api.refusal(refused, call.time)
        if isinstance(stored, bytes):
            return Answer(200, {"content-type": "application/binary"}, {}, [stored], call.time)
        return Answer.whole(stored, call.time)

    def _message_batch(self, call: Call, content: bytes) -> Json:
        requests = _decoded(content, _MessageBatch).requests
        if not all(_CUSTOM_ID.fullmatch(request.custom_id) for request in requests):
            raise Refused("custom_id: String should match pattern '^[a-zA-Z0-9_-]{1,64}$'")
        results: list[Json] = [
            {"type": "succeeded", "message": answer.body}
            if answer.status == 200
            else {"type": "errored", "error": answer.body}
            for answer in self._serve(call, requests)
        ]
        name = self._new_id("msgbatch_")
        path = f"messages/batches/{name}"
        lines: list[Json] = [
            {"custom_id": r.custom_id, "result": result} for r, result in zip(requests, results, strict=True)
        ]
        succeeded = sum(result["type"] == "succeeded" for result in results)
        counts = {"succeeded": succeeded, "errored": len(results) - succeeded}
        batch = {
            "id": name,
            "type": "message_batch",
            "processing_status": "ended",
            "request_counts": counts | {"processing": 0, "canceled": 0, "expired": 0},
            "created_at": _iso(call.time),
            "ended_at": _iso(call.time),
            "expires_at": _iso(call.time + _DAY),
            "results_url": urljoin(call.url, f"batches/{name}/results"),
        }
        self._stored[call.scope, path] = batch
        self._stored[call.scope, f"{path}/results"] = _as_lines(lines)
        return batch

    def _file_batch(self, call: Call, content: bytes) -> Json:
        asked = _decoded(content, _FileBatch)
        lines = cast(bytes, self._get(call, f"files/{asked.input_file_id}/content")).splitlines()
        requests = [_decoded(line, _BatchedRequest) for line in lines if line.strip()]
        if any(request.url != asked.endpoint for request in requests):
            raise Refused("The URL of each request must be the batch's endpoint.")
        outputs: list[Json] = []
        errors: list[Json] = []
        for request, answer in zip(requests, self._serve(call, requests), strict=True):
            response = {"status_code": answer.status, "body": answer.body}
            line = {"id": self._new_id("batch_req_"), "custom_id": request.custom_id, "response": response}
            (outputs if answer.status == 200 else errors).append(line | {"error": None})
        batch = msgspec.structs.asdict(asked) | {
            "id": self._new_id("batch_"),
            "object": "batch",
            "status": "completed",
            "created_at": int(call.time),
            "output_file_id": self._store_file(call, _as_lines(outputs)) if outputs else None,
            "error_file_id": self._store_file(call, _as_lines(errors)) if errors else None,
            "request_counts": {"total": len(requests), "completed": len(outputs), "failed": len(errors)},
        }
        self._stored[call.scope, f"batches/{batch['id']}"] = batch
        return batch

    def _upload(self, call: Call, content: bytes) -> Json:
        header = f"content-type: {call.headers.get('content-type')}\r\n\r\n".encode()
        for part in message_from_bytes(header + content, policy=policy.HTTP).walk():
            data = part.get_payload(decode=True)
            if part.get_param("name", header="content-disposition") == "file" and isinstance(data, bytes):
                return {
                    "id": self._store_file(call, data),
                    "object": "file",
                    "bytes": len(data),
                    "created_at": int(call.time),
                    "filename": part.get_filename(),
                    "purpose": "batch",
                    "status": "processed",
                }
        raise Refused("'file' is a required property")

    def _serve(self, call: Call, requests: list[_BatchedRequest]) -> list[Answer]:
        if not requests or len({request.custom_id for request in requests}) < len(requests):
            raise Refused("A batch needs at least one request, and each needs a custom_id of its own.")
        calls = [replace(call, url=urljoin(call.url, r.url), body=r.params or r.body) for r in requests]
        answers = []
        for start in range(0, len(calls), AT_ONCE):
            answers += self._run(calls[start : start + AT_ONCE])
        return answers

    def _get(self, call: Call, path: str) -> Json | bytes:
        if (call.scope, path) not in self._stored:
            raise Refused("No such batch or file. The fake provider only makes and retrieves them.", 404)
        return self._stored[call.scope, path]

    def _store_file(self, call: Call, data: bytes) -> str:
        name = self._new_id("file-")
        self._stored[call.scope, f"files/{name}/content"] = data
        return name

    def _new_id(self, kind: str) -> str:
        return f"{kind}fake{next(self._numbers):08}"


def _decoded(content: bytes, shape: type[Shape]) -> Shape:
    try:
        return msgspec.json.decode(content, type=shape)
    except (ValueError, RecursionError) as error:
        raise Refused(f"Input does not match the expected shape: {error}") from error


def _as_lines(items: list[Json]) -> bytes:
    return msgspec.json.Encoder().encode_lines(items)


def _iso(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat()
