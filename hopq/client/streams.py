"""The client's end of streams: gets a ticket for an attempt, and keeps its frames flowing."""

import contextlib
import secrets
import selectors
import threading
import time
from collections.abc import Callable, Mapping
from typing import Self

from broker.connect import open_stream_link
from broker.protocol import addresses, features
from broker.protocol import requests as rq
from broker.protocol.text import printable
from broker.protocol.views import TaskInfo
from broker.streams import frames
from broker.streams.end import KEEP_ALIVE
from broker.streams.group import StreamGroup
from broker.streams.stream import Stream
from broker.streams.waker import Waker
from broker.transport import AccessDenied, BrokerAway, NoStreams, StreamLink, backoff
from hopq.client.connection import SchedulerConnection
from hopq.errors import Forbidden, HopqError, NotFound, Refused, Unreachable, Unsupported

_CONNECT_TIMEOUT = 5.0
_SILENCE = 2.5 * KEEP_ALIVE  # after this the node counts as away, and the scheduler is asked why
_CLOSE_TIMEOUT = 2.0


class Ticket:
    """The right to open streams to one attempt of a task, and the thread that carries them.

    Making one asks the scheduler, once. That raises Unsupported if some part of the cluster cannot
    carry streams, and then nothing has been started. The ticket ends with its last stream, so open
    the first at once, and keep one open for as long as more may follow.

    The streams survive any outage. `on_trouble` is called on another thread, with the reason when
    they stop flowing, and with None when they flow again. If the trouble lasts for `give_up_after`
    seconds, they are aborted, and `failure` is set.
    """

    def __init__(
        self,
        connection: SchedulerConnection,
        task: TaskInfo,
        on_trouble: Callable[[str | None], None] | None = None,
        give_up_after: float = float("inf"),
    ) -> None:
        if connection.whoami().level < features.SCHEDULER_FROM:
            raise Unsupported("the scheduler is too old for streams; upgrade it first")
        self.failure: HopqError | None = None
        self._endpoint, self._task = connection.endpoint, task
        self._on_trouble, self._give_up_after = on_trouble, give_up_after
        self._id = secrets.token_hex(frames.TICKET_BYTES)
        self._address = addresses.client(connection.whoami().user, self._id)
        self._turn = 0  # which of the broker's hosts to try first
        self._heard = time.monotonic()
        self._trouble: Unreachable | None = None
        self._trouble_since = 0.0
        self._checker: threading.Thread | None = None
        self._is_closed = threading.Event()
        link = self._first_link(connection.timeout)
        try:
            reply = self._ask(connection, is_check=False)
            if reply.error is not None:
                raise (Unsupported if reply.unsupported else Refused)(printable(reply.error))
        except BaseException:
            link.close()
            raise
        self._account = reply.account
        self._waker = Waker()
        self._group = StreamGroup(self._id, time.monotonic, self._waker.wake)
        self._pump = threading.Thread(target=self._run, args=(link,), daemon=True)
        self._pump.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def open(self, request: Mapping[str, object]) -> Stream:
        """Opens a stream to the endpoint that `request` describes. It does not wait for the node.

        If the node refuses, the stream's `receive` raises StreamEnded with the reason.
        """
        return self._group.open(request)

    def close(self, *, abort: bool = True) -> None:
        """Ends the ticket here, and tells the node to abort its streams.

        Without `abort` the node is told nothing, as if this process had been killed.
        """
        if not abort:
            self._is_closed.set()
        self._group.end("its client has closed it")
        self._pump.join(_CLOSE_TIMEOUT)
        self._is_closed.set()

    def _first_link(self, timeout: float) -> StreamLink:
        try:
            return self._connect(timeout)
        except NoStreams as error:
            raise Unsupported(str(error)) from None
        except AccessDenied as error:
            raise Forbidden(f"the broker at {self._endpoint}: {error}") from None
        except BrokerAway as error:
            raise self._broker_away(error) from None

    def _connect(self, timeout: float) -> StreamLink:
        self._turn += 1
        return open_stream_link(self._endpoint, self._address, timeout, self._turn - 1)

    def _broker_away(self, why: object) -> Unreachable:
        return Unreachable("broker", f"the broker at {self._endpoint} is away: {why}")

    def _ask(self, connection: SchedulerConnection, is_check: bool) -> rq.TicketReply:
        """Asks for the ticket, or checks that it still holds."""
        task = self._task
        return connection.ask(
            rq.GetTicket,
            rq.TicketReply,
            of=task.id,
            attempt=task.attempt,
            ticket=self._id,
            is_check=is_check,
        )

    # The pump's thread.

    def _run(self, link: StreamLink | None) -> None:
        delays = backoff()
        try:
            while True:
                try:
                    link = link or self._connect(_CONNECT_TIMEOUT)
                    delays = backoff()
                    self._carry(link)
                    return
                except (BrokerAway, AccessDenied, NoStreams) as error:
                    # Even a refusal may pass: a broker that lost its data gets its accounts back.
                    self._group.set_reachable(False)
                    self._note(self._broker_away(error))
                finally:
                    if link:
                        link.close()
                    link = None
                self._group.poll()
                if self._group.ended is not None or self._is_closed.wait(next(delays)):
                    return
        finally:
            self._group.end("its client has failed")
            self._group.poll()
            self._waker.close()

    def _carry(self, link: StreamLink) -> None:
        """Exchanges frames until the ticket ends. Raises BrokerAway."""
        group, node = self._group, addresses.stream(self._task.node or "")
        group.set_reachable(True)
        connected = time.monotonic()
        with selectors.DefaultSelector() as selector:
            selector.register(link.socket, selectors.EVENT_READ)
            selector.register(self._waker.socket, selectors.EVENT_READ)
            while True:
                is_last = group.ended is not None
                due, pause = group.poll()
                if self._is_closed.is_set():
                    return
                for frame in due:
                    link.send(node, frame)
                if is_last:
                    link.flush()
                    return
                ready = [key.fileobj for key, _ in selector.select(pause)]
                if self._waker.socket in ready:
                    self._waker.clear()
                if ready != [self._waker.socket]:
                    self._take(link.receive())
                if time.monotonic() > max(self._heard, connected) + _SILENCE:
                    self._look_into_silence(link)

    def _take(self, arrived: list[tuple[str | None, bytes]]) -> None:
        for sender, frame in arrived:
            if sender == self._account or self._endpoint.kind == "embedded":
                self._heard = time.monotonic()
                self._group.take(frame)
                self._note(None)

    def _look_into_silence(self, link: StreamLink) -> None:
        if link.is_blocked:
            self._note(self._broker_away("it takes no messages because of an alarm"))
            return
        self._note(Unreachable("node", f"{self._task.node} does not answer"))
        if self._checker is None or not self._checker.is_alive():
            self._checker = threading.Thread(target=self._check, daemon=True)
            self._checker.start()

    def _check(self) -> None:
        """Ends the ticket if the cluster says that it is over. That news may have been lost."""
        with contextlib.closing(SchedulerConnection(self._endpoint, _CONNECT_TIMEOUT)) as own:
            try:
                reason = self._ask(own, is_check=True).error
            except NotFound:  # its job has been purged
                reason = frames.TASK_ENDED
            except HopqError:
                reason = None
        if reason is not None:
            self._group.end(printable(reason))
        self._is_closed.wait(_SILENCE)

    def _note(self, trouble: Unreachable | None) -> None:
        before, self._trouble, now = self._trouble, trouble, time.monotonic()
        if before is None:
            self._trouble_since = now
        if self._on_trouble and (before and before.part) != (trouble and trouble.part):
            self._on_trouble(str(trouble) if trouble else None)
        if trouble and now - self._trouble_since >= self._give_up_after:
            self.failure = trouble
            self._group.end(str(trouble))
