"""Meters a stream whose words a repair needs, to know the reply again when it returns as history."""

from contextlib import suppress

from msgspec import MsgspecError
from msgspec.json import Decoder

from warmfront.engine.repair import Said
from warmfront.wire import Format, Json, StreamMeter

_decode = Decoder(Json).decode


class HearingMeter(StreamMeter):
    """Decodes every event, where metering alone passes over the text."""

    def __init__(self, format: Format) -> None:
        super().__init__(format)
        self._said = Said()

    def add(self, event: Json) -> None:
        super().add(event)
        self._said.add_event(event)

    def response(self) -> Json:
        response = {name: value for name, value in super().response().items() if name != "output"}
        return {**response, "content": self._said.as_content()} if self.saw_output else response

    def _read_lines(self, data: bytes) -> None:
        for line in data.splitlines():
            if line.startswith(b"data:"):
                self.complete = self.complete or line[5:].strip() == b"[DONE]"
                with suppress(
                    MsgspecError, ValueError, AttributeError, LookupError, TypeError, RecursionError
                ):
                    self.add(_decode(line[5:]))
