from types import SimpleNamespace

import pytest

from tests.readers import samples
from warmfront.audit.readers import open_logs


@pytest.fixture
def calls():
    return list(samples.conversation())


@pytest.fixture
def read(tmp_path):
    """Reads paths, or writes rows or bytes to a file and reads that."""

    def read(log, name="log.jsonl", **options):
        if not isinstance(log, str | tuple) and not hasattr(log, "exists"):
            path = tmp_path / name
            path.write_bytes(log if isinstance(log, bytes) else samples.jsonl(log))
            log = path
        with open_logs(log, **options) as logs:
            found = list(logs.exchanges())
            bodies = logs.bodies([call.source for call in found])
        counts = [(u.read, u.write, u.fresh, u.output) for call in found if (u := call.usage)]
        skips = [
            (s.kind, s.reason, [place.rpartition("/")[2] for place in s.places]) for s in logs.intake.skips
        ]
        return SimpleNamespace(
            calls=found, counts=counts, skips=skips, bodies=bodies, intake=logs.intake, chunks=logs.chunks
        )

    return read
