"""Takes one request from its bytes to a planned call."""

from dataclasses import dataclass

from warmfront.bulk import mark_batch
from warmfront.engine import Plan
from warmfront.engine.drafting import CallHints
from warmfront.engine.faults import report_fault
from warmfront.runtime.budget import Reservation
from warmfront.runtime.call import OpenCall, RequestBytes
from warmfront.runtime.compression import decompress
from warmfront.runtime.identity import public_url
from warmfront.runtime.origin import AFFINITY_HEADER, Origin, affinity_key
from warmfront.runtime.replies import UNDECODABLE
from warmfront.runtime.services import Services
from warmfront.wire import Format, decode_body, detect_format
from warmfront.wire.batches import BATCH_FIELD


@dataclass(slots=True, kw_only=True)
class IncomingRequest:
    """Reading a request never waits for the state, and shows whether planning it will.

    So an event loop can `read` it, and then decide whether `open` needs a thread. Neither raises.
    """

    services: Services
    origin: Origin
    source: RequestBytes
    headers: dict[str, str]  # with lower-case names
    memory: Reservation
    route: str | None
    timeout: float | None
    is_prewarm: bool
    plan: Plan | None = None

    def read(self) -> bool:
        """True: `open` may have to wait for the state."""
        try:
            self.plan = self._read()
            return self.plan is not None and (self.is_prewarm or self.services.engine.needs_state(self.plan))
        except Exception as error:
            report_fault(error, "sent a request as it came")
            return False

    def open(self) -> OpenCall | None:
        """None: forward it as it came."""
        try:
            if self.plan and (plan := self._completed(self.plan)):
                self._add_headers(plan)
                hold_limit = self.services.holds.limit(plan, self.headers, self.timeout)
                return OpenCall(self.services, plan, self.origin, self.source, self.memory, hold_limit)
        except Exception as error:
            report_fault(error, "sent a request as it came")
        self.memory.release()
        return None

    def read_and_open(self) -> OpenCall | None:
        self.read()
        return self.open()

    def _read(self) -> Plan | None:
        services, source, url = self.services, self.source, public_url(self.origin.url)
        if self.origin.encoding:
            limit = services.budget.largest_unpacked(len(source.wire))
            plain = decompress(source.wire, self.origin.encoding, limit)
            services.unreadable += plain is None
            if plain is None or not self.memory.fit_request(len(plain)):
                return None
            source.plain = plain
        format = detect_format(url)
        return self._read_call(url, format) if format else self._plan_batch(url)

    def _read_call(self, url: str, format: Format) -> Plan | None:
        services, content = self.services, self.source.plain
        if not services.budget.can_plan(content, len(self.source.wire)):
            return None
        try:
            body = decode_body(content) if services.keeps_requests else format.decode(content)
        except UNDECODABLE:
            services.unreadable += 1
            return None
        plan = services.engine.read(url, body, services.clock(), self.origin.identity.scope, self.route)
        plan.is_one_of_many = services.crowd.is_large()
        services.unreadable += plan.asked is None
        return plan

    def _plan_batch(self, url: str) -> Plan | None:
        services = self.services
        if services.engine.observe_only or self.origin.identity.signed or self.is_prewarm:
            return None
        try:
            body = decode_body(self.source.plain, BATCH_FIELD)
            marked = mark_batch(url, body, services.engine, services.budget.can_plan)
        except UNDECODABLE:
            services.unreadable += 1
            return None
        return Plan(url, marked, body, services.clock(), self.origin.identity.scope)

    def _completed(self, plan: Plan) -> Plan | None:
        engine, identity = self.services.engine, self.origin.identity
        self.services.leftovers.finish()  # so that the engine has learned from every earlier call
        if not self.is_prewarm:
            hints = CallHints(may_ping=engine.keep_alive and self.origin.send is not None)
            return engine.complete(plan, hints, observe_only=identity.signed)
        if identity.signed or identity.subscription:
            return None
        return engine.prewarm(plan.url, plan.body, plan.time, plan.scope, self.route)

    def _add_headers(self, plan: Plan) -> None:
        """The caller's own value of a header stays."""
        plan.attachment = self.origin
        if plan.decision and (key := affinity_key(plan)):
            plan.headers = {AFFINITY_HEADER: key, **plan.headers}
        if plan.headers:
            callers = self.headers
            plan.headers = {
                name: value for name, value in plan.headers.items() if name.lower() not in callers
            }
