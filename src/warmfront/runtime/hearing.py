"""Meters a stream whose words a repair needs, to know the reply again when it returns as history."""

from warmfront.rewrite.repair import Said
from warmfront.wire import Format, Json, StreamMeter


class HearingMeter(StreamMeter):
    """Decodes every event, where metering alone passes over the text."""

    def __init__(self, format: Format) -> None:
        super().__init__(format)
        self._said = Said()

    def add(self, event: Json) -> None:
        super().add(event)
        self._said.add_event(event)

    def response(self) -> Json:
        response = super().response()
        return {**response, "content": self._said.as_content()} if self.saw_output else response

    def wants(self, data: bytes) -> bool:
        return True
