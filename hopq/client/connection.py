"""Sends requests to the scheduler and gets their replies, or says which part is unreachable."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from pydantic import ValidationError

from broker.connect import open_link
from broker.endpoint import Endpoint
from broker.protocol import addresses, codec, features, limits, sendable
from broker.protocol import requests as rq
from broker.protocol.specs import JobSpec, StepOptions
from broker.protocol.units import format_duration, format_size
from broker.protocol.views import NodeInfo
from broker.transport import AccessDenied, BrokerAway, ClientLink, backoff
from hopq.errors import Forbidden, HopqError, InvalidInput, NotFound, Refused, Unreachable
from hopq.specs.options import as_invalid_input

R = TypeVar("R", bound=rq.Reply)
Page = TypeVar(
    "Page",
    bound=rq.JobPage | rq.JobReply | rq.TaskPage | rq.RangePage | rq.OverviewPage | rq.EventPage
    | rq.NodeList | rq.Shares | rq.PartitionPage | rq.ProjectPage | rq.ReservationPage
    | rq.UsagePage | rq.AttemptPage | rq.RunningPage,
)  # fmt: skip

RESEND_AFTER = 2.0
LONG_POLL = 1.0  # how long a request lets its receiver wait for news before it answers
# A client that has never connected gives up this soon: the broker is down, and not restarting.
_FIRST_CONTACT = 1.0
# Only the scheduler may send any other reply.
_FROM_NODES = (rq.Output, rq.ExecReply, rq.TicketReply, rq.UsageHistoryReply)
_REFUSALS: dict[str, type[HopqError]] = {
    "invalid": InvalidInput,
    "not_found": NotFound,
    "forbidden": Forbidden,
}


def new_id() -> str:
    return secrets.token_hex(8)


class SchedulerConnection:
    """Carries requests to the scheduler, over a link to the broker that it opens when needed.

    Threads may share a connection: they take turns, one whole request at a time. `advice` is
    appended to the message of an Unreachable error.
    """

    def __init__(self, endpoint: Endpoint, timeout: float, advice: str = "") -> None:
        self.endpoint = endpoint
        self.timeout = timeout
        self._advice = advice
        self._lock = threading.RLock()
        self._link: ClientLink | None = None
        self._links_opened = 0  # each new link tries the next of the broker's hosts first
        # The scheduler's answer to a ping. It is forgotten when a change goes unanswered, so that
        # the next change pings first.
        self._pong: rq.Pong | None = None
        self._pong_came = 0.0  # on the monotonic clock

    def close(self) -> None:
        """Closes the link. The next request opens another."""
        with self._lock:
            link, self._link = self._link, None
            if link:
                link.close()

    def whoami(self) -> rq.Pong:
        """Returns the scheduler's answer to a ping, which names the user. The answer is cached."""
        return self._pong or self._ping()

    def ensure_reachable(self, *, afresh: bool = False) -> None:
        """Pings before a change, unless a ping has been answered already and will do."""
        try:
            if afresh or not self._pong:
                self._ping()
        except Unreachable as error:
            raise Unreachable(error.part, f"{error}\nNothing was sent.") from None

    def scheduler_time(self) -> float:
        """Returns the time on the scheduler's wall clock, counted on from the latest ping."""
        then = self.whoami().time
        return time.time() if then is None else then + time.monotonic() - self._pong_came

    def _ping(self) -> rq.Pong:
        pong = self.ask(rq.Ping, rq.Pong)
        self._pong, self._pong_came = pong, time.monotonic()
        return pong

    def ask(
        self, kind: type[rq.Request], expected: type[R], timeout: float | None = None, **fields: Any
    ) -> R:
        """Sends a request of `kind` with these fields, and returns the reply."""
        return self._call(self._checked(kind, fields), expected, timeout or self.timeout)

    def pages(
        self,
        kind: type[rq.Request],
        expected: type[Page],
        timeout: float | None = None,
        **fields: Any,
    ) -> Iterator[Page]:
        """Yields each page of a listing, and asks for the next only when it is needed."""
        while True:
            page = self.ask(kind, expected, timeout, **fields)
            yield page
            if page.next is None:
                return
            fields["after"] = page.next

    def nodes(self, timeout: float | None = None) -> list[NodeInfo]:
        """Returns every node, from as many pages as that takes."""
        pages = self.pages(rq.ListNodes, rq.NodeList, timeout, after=0)
        return [node for page in pages for node in page.nodes]

    def change(self, kind: type[rq.Request], expected: type[R], in_doubt: str, **fields: Any) -> R:
        """Sends a request that changes something, and returns the reply.

        If no reply comes, the error ends with `in_doubt`, which says how to learn the outcome.
        """
        request = self._checked(kind, fields)
        with self.changing(lambda: in_doubt):
            return self._call(request, expected, self.timeout)

    # The methods below are also for `SubmitPipeline`, which has many requests in flight.

    def check_options(self, options: JobSpec | StepOptions) -> None:
        """Raises Refused if the scheduler is so old that it would ignore one of these options."""
        if flag := features.for_newer_scheduler(options):
            self.ensure_reachable()
            if self.whoami().level < features.SCHEDULER_FROM:
                raise Refused(f"the scheduler is too old to take {flag}; upgrade it first")

    @contextlib.contextmanager
    def changing(self, in_doubt: Callable[[], str]) -> Iterator[None]:
        """Makes an Unreachable error say whether the enclosed changes may have been recorded.

        It pings first, so that a cluster that is already down is known to have been sent nothing.
        """
        self.ensure_reachable()
        try:
            yield
        except Unreachable as error:
            self._pong = None
            doubt = f"The request may or may not have been recorded. {in_doubt()}"
            raise Unreachable(error.part, f"{error}\n{doubt}") from None

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keeps other threads off the link. `exchange` and `if_connected` need this."""
        with self._lock:
            try:
                yield
            except AccessDenied as error:
                self.close()
                raise Forbidden(f"the broker at {self.endpoint}: {error}") from None
            except (KeyboardInterrupt, SystemExit):
                self.close()  # the link may have been interrupted in the middle of a frame
                raise

    def if_connected(self, use: Callable[[ClientLink], R | None]) -> R | None:
        """Returns `use(link)`, or None if no link is open or the link fails. It never retries."""
        try:
            return use(self._link) if self._link else None
        except BrokerAway:
            self.close()
            return None

    def exchange(
        self,
        request: rq.Request,
        expected: type[R],
        timeout: float,
        others: dict[str, rq.Reply] | None = None,
    ) -> rq.Reply:
        """Sends a request until its reply arrives, reconnecting as needed. Raises Unreachable.

        Replies to other requests that arrive meanwhile are put into `others`, by their ids.
        """
        allowance = _allowance_for_size(request)
        timeout += allowance
        resend_after = RESEND_AFTER + getattr(request, "wait", 0) + allowance
        began, delays = time.monotonic(), backoff()
        deadline = began + timeout
        reused_link, trouble = self._link, None
        while (left := deadline - time.monotonic()) > 0:
            try:
                if self._link is None:
                    self._link = open_link(self.endpoint, left, self._links_opened)
                    self._links_opened += 1
                link = self._link
                send_request(link, request, max(deadline - time.monotonic(), 0.1))
                resend = time.monotonic() + resend_after
                # Nothing is sent in the last second. The broker might not confirm it in time, and
                # would then be blamed for the scheduler's silence.
                until = resend if resend + 1 < deadline else deadline
                reply = await_reply(link, request.id, expected, until, others)
                while isinstance(reply, rq.Working):  # the scheduler is there, so be patient
                    deadline, until = max(deadline, resend + timeout), resend
                    reply = await_reply(link, request.id, expected, until, others)
                if reply:
                    return reply
                trouble = link.trouble()
                # A reused link may have died while idle, and another host may be healthy.
                if trouble and (link is reused_link or self.endpoint.others):
                    self.close()
            except BrokerAway as error:
                trouble = str(error)
                self.close()
                if not self._links_opened and time.monotonic() > began + _FIRST_CONTACT:
                    break
                time.sleep(max(min(next(delays), 0.25, deadline - time.monotonic()), 0))
        if trouble:
            raise Unreachable(
                "broker", f"the broker at {self.endpoint} is away: {trouble}{self._advice}"
            )
        raise Unreachable(
            "scheduler",
            f"the scheduler is away: it gave no answer in {format_duration(timeout)}{self._advice}",
        )

    def _checked(self, kind: type[rq.Request], fields: dict[str, Any]) -> rq.Request:
        request = _build(kind, fields)
        if isinstance(request, rq.Submit | rq.CheckJob):
            self.check_options(request.job)
        elif isinstance(request, rq.Update):
            self.check_options(request.changes)
        return request

    def _call(self, request: rq.Request, expected: type[R], timeout: float) -> R:
        with self.exclusive():
            reply = self.exchange(request, expected, timeout)
        return expect(reply, expected)


def send_request(link: ClientLink, request: rq.Request, ttl: float) -> None:
    """Sends a request once. The broker drops it if it is not delivered within `ttl` seconds."""
    body = codec.encode(request.model_copy(update={"reply_to": link.token}))
    if len(body) > limits.MESSAGE_BYTES:
        raise InvalidInput(
            f"the request takes {format_size(len(body))}, "
            f"and the limit is {format_size(limits.MESSAGE_BYTES)}"
        )
    is_about_accounts = request.type not in codec.kinds(rq.AnyRequest)
    link.send(addresses.ACCOUNTS if is_about_accounts else addresses.SCHEDULER, body, ttl=ttl)


def await_reply(
    link: ClientLink,
    request_id: str,
    expected: type[R],
    until: float,
    others: dict[str, rq.Reply] | None,
) -> rq.Reply | None:
    """Returns the reply to a request, or None if the time `until` comes first.

    Replies to other requests are put into `others`, by their ids.
    """

    def may_come_from_node(body: bytes) -> bool:
        try:
            return expected in _FROM_NODES and bool(codec.decode(body, expected))
        except codec.BadMessage:
            return False

    while (body := link.receive(until - time.monotonic(), may_come_from_node)) is not None:
        try:
            reply: rq.Reply = codec.decode(body, rq.AnyReply | expected)
        except codec.BadMessage as error:
            # A scheduler of release 0.1.0 may send such a reply. Its id is near the start.
            if len(body) > limits.MESSAGE_BYTES and f'"id":"{request_id}"'.encode() in body[:200]:
                raise Refused(sendable.reply_too_large(len(body))) from None
            if error.fields.get("id") == request_id:
                raise HopqError(f"cannot read the scheduler's reply: {error}") from None
            continue
        if reply.id == request_id:
            return reply
        if others is not None:
            others[reply.id] = reply
    return None


def expect(reply: rq.Reply, expected: type[R]) -> R:
    """Returns a reply of the expected type, and raises the matching error for a refusal."""
    if isinstance(reply, rq.Refused):
        if reply.code == "node_away":
            raise Unreachable("node", reply.reason)
        raise _REFUSALS.get(reply.code, Refused)(reply.reason)
    if not isinstance(reply, expected):
        raise HopqError(f"the scheduler answered with '{reply.type}', which was not asked for")
    return reply


def _build(kind: type[rq.Request], fields: dict[str, Any]) -> rq.Request:
    try:
        request = kind.model_validate({"id": new_id()} | fields)
    except ValidationError as error:
        raise as_invalid_input(error) from None
    # The size of a submitted job has been checked already, by `specs.workflow`.
    if isinstance(request, rq.Update) and (reason := sendable.oversize(request)):
        raise InvalidInput(reason)
    return request


def _allowance_for_size(request: rq.Request) -> float:
    """Returns the extra seconds that the scheduler gets to read and store a large request.

    Sending such a request again too early would only make the scheduler read it twice.
    """
    if not isinstance(request, rq.Submit | rq.CheckJob | rq.Action):
        return 0
    return 4.0 * (len(codec.encode(request)) // 2**19)
