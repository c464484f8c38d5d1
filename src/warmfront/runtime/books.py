"""Enters each finished call in the log, the totals and the miss warnings, and tells the listeners."""

import asyncio
from collections.abc import Callable
from functools import partial

from warmfront.engine import Engine
from warmfront.engine.faults import logger, report_fault
from warmfront.journal import Journal
from warmfront.runtime.completed import Completed, Listener
from warmfront.runtime.counters import Counters
from warmfront.runtime.gate import Gate, running_loop
from warmfront.runtime.miss_kinds import MissKinds
from warmfront.runtime.misses import MissWatch
from warmfront.runtime.workers import JobQueue

# A call in an event loop waits this long for its line of the log, and not at all behind a stuck disk.
LOG_PATIENCE = 1.0
_CLOSING_SECONDS = 5.0
_GATHER_SECONDS = 0.1  # by which metrics and warnings may lag
_STUCK_SECONDS = 10.0  # after which no more whole requests are kept in memory for the disk


class Books:
    """For a call in an event loop, listeners run in that loop, and all that may be slow in a thread."""

    def __init__(
        self,
        engine: Engine,
        journal: Journal | None,
        listeners: list[Listener],
        recorders: list[Listener],
        warn: bool,
    ) -> None:
        self.counters = Counters(engine.rules)
        self._journal, self._listeners, self._recorders = journal, listeners, recorders
        self._miss_kinds = MissKinds()
        self._misses = MissWatch(engine) if warn else None
        self._log_jobs = JobQueue("warmfront log")
        self._has_warned_of_log = False
        self._other_jobs = JobQueue("warmfront accounts", _GATHER_SECONDS)

    def add(self, done: Completed, secret: bytes, loop: asyncio.AbstractEventLoop | None) -> Gate | None:
        """`secret` keys the log's fingerprints. Where the log is written later, gives a gate to wait at."""
        logged = None
        try:
            logged = self._log(done, secret, in_thread=loop is not None)
            for job in self._count(done):
                if loop:
                    self._other_jobs.post(job)
                else:
                    job()
        except Exception as error:
            report_fault(error, "left a call out of its accounts")
        if self._listeners and loop and loop is not running_loop() and loop.is_running():
            loop.call_soon_threadsafe(_tell, self._listeners, done)
        else:
            _tell(self._listeners, done)
        return logged

    def wait_for_recorders(self) -> None:
        self._other_jobs.finish(_CLOSING_SECONDS)

    def finish(self) -> None:
        self._log_jobs.finish(_CLOSING_SECONDS)
        self.wait_for_recorders()

    def _log(self, done: Completed, secret: bytes, in_thread: bool) -> Gate | None:
        if (journal := self._journal) is None:
            return None
        if not in_thread:
            journal.write(done.record, secret)
            return None
        record, written = done.record, Gate()

        def write() -> None:
            journal.write(record, secret)
            written.open()

        would_pile_up = record.body is not None and self._log_jobs.delay > _STUCK_SECONDS
        if would_pile_up or not self._log_jobs.post(write):
            journal.dropped += 1
            self._warn_of_stuck_log(journal)
        return written if self._log_jobs.delay < LOG_PATIENCE else None

    def _warn_of_stuck_log(self, journal: Journal) -> None:
        if not self._has_warned_of_log:
            self._has_warned_of_log = True
            logger.warning("The log %s cannot keep up. Calls go on unlogged.", journal.path)

    def _count(self, done: Completed) -> list[Callable[[], object]]:
        """Does what is quick, and gives the jobs that may be slow."""
        record = done.record
        jobs: list[Callable[[], object]] = [self.counters.price] if self.counters.add(done) else []
        if self._listeners:
            self._sort_miss(done)
        if self._misses and self._misses.wants(record):
            jobs.append(partial(self._misses.add, record))
        if self._recorders:
            jobs.append(partial(self._record, done))
        return jobs

    def _record(self, done: Completed) -> None:
        if not self._listeners:
            self._sort_miss(done)
        _tell(self._recorders, done)

    def _sort_miss(self, done: Completed) -> None:
        if done.record.usage and done.record.sent:
            done.miss = self._miss_kinds.add(done.plan, done.record.sent, done.record.usage, done.time)


def _tell(listeners: list[Listener], done: Completed) -> None:
    for listener in listeners:
        try:
            listener(done)
        except Exception as error:
            report_fault(error, "went on without a listener")
