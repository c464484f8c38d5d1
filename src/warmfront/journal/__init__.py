"""warmfront's own log: one line per call, with fingerprints in place of text."""

from typing import TYPE_CHECKING

from warmfront.lazy import loader

if TYPE_CHECKING:
    from warmfront.journal.decoder import BadRecord, Decoder, is_record
    from warmfront.journal.files import default_log_path, log_files
    from warmfront.journal.records import VERSION
    from warmfront.journal.writer import Journal

__all__ = [
    "VERSION",
    "BadRecord",
    "Decoder",
    "Journal",
    "default_log_path",
    "is_record",
    "log_files",
]

# Names load on first use, since a process mostly either writes the log or reads it.
_HOMES = {
    "VERSION": "records",
    "BadRecord": "decoder",
    "Decoder": "decoder",
    "Journal": "writer",
    "default_log_path": "files",
    "is_record": "decoder",
    "log_files": "files",
}

if not TYPE_CHECKING:
    __getattr__ = loader(__name__, _HOMES)
