"""warmfront's own log: one line per call, with fingerprints in place of text."""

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
