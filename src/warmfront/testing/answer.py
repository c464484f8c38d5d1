"""An HTTP response of the fake provider, and the pace at which it arrives."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator

from msgspec import Struct
from msgspec.json import encode

from warmfront.testing.clock import FakeClock
from warmfront.wire import Json


class Answer(Struct):
    """What the fake provider sends back, for a transport or a server to deliver."""

    status: int
    headers: dict[str, str]
    body: Json  # the whole reply or error, also where `chunks` stream it
    chunks: list[bytes]
    time: float  # of the request, on the provider's clock
    wait: float = 0.0  # seconds until the headers
    gap: float = 0.0  # seconds between chunks
    error: str = ""  # the message in `body`, where the status is not 200

    @classmethod
    def whole(cls, body: Json, time: float, wait: float = 0.0) -> "Answer":
        return cls(200, {"content-type": "application/json"}, body, [encode(body)], time, wait)

    def start(self, clock: FakeClock) -> Iterator[bytes]:
        """Block until the response starts. The chunks then come at their pace."""
        self._sleep(clock, 0)
        return self._paced(clock)

    async def start_async(self, clock: FakeClock) -> AsyncIterator[bytes]:
        await self._sleep_async(clock, 0)
        return self._paced_async(clock)

    def _paced(self, clock: FakeClock) -> Iterator[bytes]:
        for index, chunk in enumerate(self.chunks):
            if index:
                self._sleep(clock, index)
            yield chunk

    async def _paced_async(self, clock: FakeClock) -> AsyncIterator[bytes]:
        for index, chunk in enumerate(self.chunks):
            if index:
                await self._sleep_async(clock, index)
            yield chunk

    def _sleep(self, clock: FakeClock, index: int) -> None:
        if seconds := self.gap if index else self.wait:
            time.sleep(seconds)
            clock.reach(self._arrival(index))

    async def _sleep_async(self, clock: FakeClock, index: int) -> None:
        if seconds := self.gap if index else self.wait:
            await asyncio.sleep(seconds)
            clock.reach(self._arrival(index))

    def _arrival(self, index: int) -> float:
        # The microsecond keeps rounding from leaving a frozen clock just short of a cache entry's start.
        return self.time + self.wait + index * self.gap + 1e-6
