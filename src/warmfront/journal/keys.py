"""Keys the fingerprints that reach a log, so that its reader cannot test a guess at a text."""

import os
import secrets
import tempfile
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from warmfront.journal.files import data_folder
from warmfront.wire.lines import ATOM, EMPTY_LINE

KEY_VARIABLE = "WARMFRONT_LOG_KEY"
_KEY_FILE = "log-key-v1"


class Keying:
    """Maps the fingerprints of one scope to others, alike in every process that has the secret."""

    def __init__(self, secret: bytes, scope: str) -> None:
        key = blake2b(secret + scope.encode(), digest_size=32).digest()
        self._hash = blake2b(key=key, digest_size=ATOM)
        self.scope = blake2b(b"scope", key=key, digest_size=6).hexdigest()

    def __call__(self, atoms: bytes) -> bytes:
        """Keys each of the fingerprints that `atoms` is made of."""
        if len(atoms) <= ATOM:
            return atoms and self._keyed(atoms)
        return b"".join([self._keyed(atoms[start : start + ATOM]) for start in range(0, len(atoms), ATOM)])

    def of_text(self, text: str) -> str:
        """A short name for a secret, which shows only whether two are the same."""
        return self._keyed(text.encode()).hex()[:8]

    def _keyed(self, data: bytes) -> bytes:
        if data == EMPTY_LINE.prints:
            return data  # its size gives it away, and a replay must know it for the empty lines that it adds
        state = self._hash.copy()
        state.update(data)
        return state.digest()


def local_secret() -> bytes:
    """Stands in for a credential that is absent or short enough to be guessed."""
    if given := os.environ.get(KEY_VARIABLE):
        return os.fsencode(given)
    fresh = secrets.token_hex(32).encode()
    path = data_folder() / _KEY_FILE
    # Without a place to keep it, fingerprints stay private and compare within this process only.
    with suppress(OSError):
        if not path.exists():
            _create(path, fresh)
        return path.read_bytes() or fresh
    return fresh


def _create(path: Path, content: bytes) -> None:
    """A link is atomic and never replaces, so processes that start together agree on one key."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft, suppress(FileExistsError):
        draft.write(content)
        draft.flush()
        os.link(draft.name, path)
