"""What a test can tell the fake provider to answer."""

from msgspec import Struct

from warmfront.wire.outline import Json


class ToolCall(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    input: Json = {}


class Reply(Struct, frozen=True, forbid_unknown_fields=True):
    text: str = ""
    tool_calls: list[ToolCall] = []
    thinking: str = ""


class Failure(Struct, frozen=True, forbid_unknown_fields=True):
    """An error in place of a reply. The cache is left as it was, and nothing is billed."""

    status: int
    message: str = "The fake provider was told to fail."
    headers: dict[str, str] = {}

    def __post_init__(self) -> None:
        if not 400 <= self.status <= 599:
            raise ValueError(f"A failure's status is from 400 to 599, not {self.status}.")


class Refused(Exception):
    """The provider answers this request with an error."""

    def __init__(self, message: str, status: int = 400, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.headers = headers or {}
