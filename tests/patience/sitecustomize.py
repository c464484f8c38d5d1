"""warmfront stops waiting for a slow log, state or worker, and on a busy machine a healthy one can be slow.

So tests lengthen those waits. Python runs this file at the start of any process that has its folder in
PYTHONPATH, which reaches a proxy's workers too.
"""

from importlib import import_module

SECONDS = 60
WAITS = [
    ("warmfront.runtime.books", "LOG_PATIENCE"),
    ("warmfront.runtime.books", "_CLOSING_SECONDS"),
    ("warmfront.runtime.call", "LOG_PATIENCE"),
    ("warmfront.runtime.workers", "_LATE_SECONDS"),
    ("warmfront.state.shared", "_CLOSING_SECONDS"),
    ("warmfront.state.sqlite", "_BUSY_SECONDS"),
    ("warmfront.proxy.workers", "_MISSED_TO_PASS_OVER"),  # a beat is one second
]


def lengthen_waits(set_attribute=setattr):
    for module, name in WAITS:
        set_attribute(import_module(module), name, SECONDS)


if __name__ == "sitecustomize":
    lengthen_waits()
