"""The fake provider's clock."""

import math
import threading
import time


class FakeClock:
    """Epoch seconds when called. With a start it stands still; without one it follows the real time."""

    def __init__(self, start: float | None = None) -> None:
        self._frozen = start is not None
        self._offset = start or 0.0
        self._lock = threading.Lock()

    def __call__(self) -> float:
        return self._offset if self._frozen else time.time() + self._offset

    def advance(self, seconds: float) -> None:
        if not 0 <= seconds < math.inf:
            raise ValueError(f"The clock only moves forward, by a finite time; got {seconds} seconds.")
        with self._lock:
            self._offset += seconds

    def reach(self, moment: float) -> None:
        """Move on to `moment`, unless that has passed. Overlapping waits thus count once."""
        with self._lock:
            if self._frozen:
                self._offset = max(self._offset, moment)
            else:
                self._offset += max(0.0, moment - self())
