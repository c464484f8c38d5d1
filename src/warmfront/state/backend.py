"""What a file or a server must do to hold the state: apply some writes and read some keys, in one trip."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, Protocol

from warmfront.state.store import Stored


class StateWrite(NamedTuple):
    """One change to one key. The kinds are the store's methods; a claim is a `put_if_absent`."""

    kind: Literal["put", "claim", "append", "swap"]
    key: bytes
    value: bytes
    expiry: float
    old: bytes = b""  # what a swap replaces

    def applied_to(self, held: Stored | None) -> Stored | None:
        """What the key holds afterwards: `held` itself where nothing changes."""
        if self.kind == "swap":
            if held is None or not held.value.startswith(self.old):
                return held
            return Stored(self.value + held.value[len(self.old) :], self.expiry)
        if held is None or self.kind == "put":
            return Stored(self.value, self.expiry)
        return held if self.kind == "claim" else Stored(held.value + self.value, self.expiry)


class Backend(Protocol):
    """Storage that may fail, with one of `errors`."""

    name: str  # for warnings: no password in it
    is_remote: bool  # a trip crosses a network, so no call should wait for a write
    errors: tuple[type[Exception], ...]

    def trip(self, writes: Sequence[StateWrite], keys: Collection[bytes], now: float) -> dict[bytes, Stored]:
        """Apply the writes, atomically, and then give what the keys hold."""

    def close(self) -> None: ...
