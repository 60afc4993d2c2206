"""The worker's part of streams: checks each frame, and passes it between the broker and a keeper.

The relay holds no state of any stream, and may drop any frame. It has a thread and a connection to
the broker of its own, so no amount of traffic stands in line with a heartbeat or a cancel. A node
on which nobody has opened a stream has neither.

A ticket has a connection to its keeper only while the broker takes messages. That is how a keeper
tells a client that has gone from one that cannot be heard.
"""

import contextlib
import logging
import queue
import selectors
import threading
from collections.abc import Callable
from dataclasses import dataclass

from broker.connect import open_stream_link
from broker.endpoint import Endpoint
from broker.protocol import addresses
from broker.protocol.addresses import Address
from broker.protocol.node_messages import GrantTicket
from broker.protocol.requests import TicketReply
from broker.streams import frames
from broker.streams.frame_socket import FrameSocket
from broker.streams.frames import TASK_ENDED
from broker.streams.heap import keep_freed_memory
from broker.streams.waker import Waker
from broker.transport import AccessDenied, BrokerAway, NoStreams, StreamLink, backoff
from node_worker.keeper import layout, lines, system
from node_worker.keeper.errors import is_exhausted
from node_worker.pool.keeper_link import KeeperLink
from node_worker.spool.tickets import Ticket, TicketFiles

log = logging.getLogger("hopq.worker")

_MAX_TICKETS = 400
_MAX_FOR_ONE_USER = 200
_MAX_UNSENT = 4 * 2**20  # for one ticket; further frames are dropped until its keeper reads
_CONNECT_TIMEOUT = 5.0
_RETRY_KEEPER = 0.5
_KEEP_LINK = 60.0  # after the last ticket has ended


@dataclass(eq=False)
class _Route:
    """A ticket, and the connection to its keeper."""

    ticket: Ticket
    keeper: FrameSocket | None = None
    retry_at: float = 0.0
    is_accepted: bool = False  # the keeper has read the first line, so frames may follow


class StreamRelay:
    """Relays all of a node's streams. The worker's thread calls the public methods.

    `reply` is called on either thread, with the order that is answered and the answer.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        node: str,
        spool: str,
        reply: Callable[[GrantTicket, TicketReply], None],
    ) -> None:
        self._endpoint, self._node, self._spool, self._reply = endpoint, node, spool, reply
        self._files = TicketFiles(spool)
        self._orders: queue.SimpleQueue[tuple[GrantTicket, Ticket | TicketReply]]
        self._orders = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._waker = Waker()
        self._is_stopping = False
        # The rest belongs to the relay's thread.
        self._routes = {each.id: _Route(each) for each in self._files.load()}
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._waker.socket, selectors.EVENT_READ)
        self._link: StreamLink | None = None
        self._turn = 0  # which of the broker's hosts to try first

    def resume(self) -> None:
        """Takes up the tickets that an earlier worker left in the spool."""
        if self._routes:
            self._start()

    def grant(self, order: GrantTicket, running: tuple[int, KeeperLink] | None) -> None:
        """Answers an order soon. `running` is the attempt's `seq` and keeper, unless it is over."""
        outcome: Ticket | TicketReply
        if running is None or order.is_check:
            outcome = TicketReply(id=order.request, error=TASK_ENDED)
        elif "streams" not in running[1].features:
            why = "its task was started before the node was upgraded, and takes no streams"
            outcome = TicketReply(id=order.request, error=why, unsupported=True)
        else:
            outcome = Ticket(
                id=order.ticket,
                user=order.user,
                account=order.account,
                address=order.address,
                task=order.task,
                attempt=order.attempt,
                seq=running[0],
                keeper=running[1].name,
            )
        if self._start():
            self._orders.put((order, outcome))
            self._waker.wake()
        else:
            why = "its node cannot start another thread"
            self._reply(order, TicketReply(id=order.request, error=why, unsupported=True))

    def close(self) -> None:
        self._is_stopping = True
        if self._thread:
            self._waker.wake()
            self._thread.join(1.0)
        else:
            self._release()

    def _start(self) -> bool:
        if self._thread is None:
            with contextlib.suppress(RuntimeError):
                thread = threading.Thread(target=self._run, name="streams", daemon=True)
                thread.start()
                self._thread = thread
        return self._thread is not None

    def _release(self) -> None:
        self._selector.close()
        self._waker.close()

    # The relay's thread.

    def _run(self) -> None:
        keep_freed_memory()
        delays, last_trouble = backoff(), ""
        while not self._is_stopping:
            if not self._routes and self._orders.empty():
                self._wait(None)
                continue
            try:
                self._turn += 1
                address = addresses.stream(self._node)
                self._link = open_stream_link(self._endpoint, address, _CONNECT_TIMEOUT, self._turn)
                delays, last_trouble = backoff(), ""
                self._relay(self._link)
                continue
            except (BrokerAway, AccessDenied, NoStreams) as error:
                trouble: Exception = error
                if str(error) != last_trouble:
                    log.warning("streams cannot use the broker: %s", error)
                last_trouble = str(error)
            except Exception as error:
                trouble = error
                log.exception("the relay of streams tripped a bug")
            finally:
                self._drop_link()
            self._turn_down_orders(trouble)
            self._wait(next(delays))
        self._release()

    def _wait(self, timeout: float | None) -> None:
        self._selector.select(timeout)
        self._waker.clear()

    def _turn_down_orders(self, trouble: Exception) -> None:
        """Refuses the waiting orders, or drops them if their clients should just ask again."""
        while not self._orders.empty():
            order, _ = self._orders.get()
            if isinstance(trouble, NoStreams) and order.ticket not in self._routes:
                self._reply(
                    order, TicketReply(id=order.request, error=str(trouble), unsupported=True)
                )

    def _relay(self, link: StreamLink) -> None:
        """Relays until the worker stops, or no ticket has needed the link for a while."""
        self._selector.register(link.socket, selectors.EVENT_READ)
        needed_at, tend_at = system.clock(), 0.0
        while not self._is_stopping and (now := system.clock()) < needed_at + _KEEP_LINK:
            while not self._orders.empty():
                order, outcome = self._orders.get()
                self._reply(order, self._answer(order, outcome))
                tend_at = 0.0
            if now >= tend_at:
                self._tend_routes(link, now)
                tend_at, needed_at = now + _RETRY_KEEPER, now if self._routes else needed_at
            self._pass_to_keepers(link.receive())
            for key, events in self._selector.select(_RETRY_KEEPER):
                if key.fileobj is self._waker.socket:
                    self._waker.clear()
                elif key.data and events & selectors.EVENT_READ:
                    self._read_keeper(key.data, link)
                if key.data and events & selectors.EVENT_WRITE:
                    self._write_keeper(key.data)
        link.flush()

    def _drop_link(self) -> None:
        for route in self._routes.values():
            self._hang_up(route)
        if link := self._link:
            self._link = None
            for key in list(self._selector.get_map().values()):
                if key.fileobj is link.socket:
                    self._selector.unregister(key.fd)
            link.close()

    def _answer(self, order: GrantTicket, outcome: Ticket | TicketReply) -> TicketReply:
        """Stores a new ticket. A repeated order finds its ticket, even after the attempt's end."""
        error = None
        if route := self._routes.get(order.ticket):
            known = route.ticket.account, route.ticket.task, route.ticket.attempt
            if known != (order.account, order.task, order.attempt):
                error = "another client has a ticket with this id"
        elif isinstance(outcome, TicketReply):
            return outcome
        elif self._is_full_for(order.user):
            error = "its node has too many streams; try again in a moment"
        else:
            try:
                self._files.store(outcome)
            except OSError as failure:
                why = f"its node's spool cannot be written: {failure.strerror}"
                return TicketReply(id=order.request, error=why, unsupported=True)
            self._routes[outcome.id] = _Route(outcome)
        return TicketReply(id=order.request, account=self._endpoint.user, error=error)

    def _is_full_for(self, user: str) -> bool:
        own = sum(route.ticket.user == user for route in self._routes.values())
        return own >= _MAX_FOR_ONE_USER or len(self._routes) >= _MAX_TICKETS

    def _tend_routes(self, link: StreamLink, now: float) -> None:
        for route in list(self._routes.values()):
            if link.is_blocked:
                self._hang_up(route)
            elif route.keeper is None and now >= route.retry_at:
                route.retry_at = now + _RETRY_KEEPER
                self._connect(route, link)

    def _connect(self, route: _Route, link: StreamLink) -> None:
        ticket = route.ticket
        try:
            sock = system.connect(layout.control_socket(self._spool, ticket.keeper))
        except OSError as error:
            if not (isinstance(error, TimeoutError) or is_exhausted(error)):  # the keeper has gone
                self._end(route)
                last = frames.reset(ticket.id, frames.EVERY_STREAM, TASK_ENDED)
                link.send(Address(ticket.address), last)
            return
        with contextlib.suppress(OSError):  # the first read will show it
            sock.sendall(lines.pack({"op": "ticket", "seq": ticket.seq, "id": ticket.id}))
        route.keeper = FrameSocket(sock)
        self._selector.register(sock, selectors.EVENT_READ, route)

    def _pass_to_keepers(self, arrived: list[tuple[str | None, bytes]]) -> None:
        is_shared = self._endpoint.kind == "embedded"  # only its owner can reach that broker
        for sender, frame in arrived:
            route = self._routes.get((frames.name_of(frame) or ("",))[0])
            if route is None or not (sender == route.ticket.account or is_shared):
                continue
            if route.keeper and len(route.keeper.unsent) < _MAX_UNSENT:
                route.keeper.queue(frame)
                self._write_keeper(route)

    def _write_keeper(self, route: _Route) -> None:
        if (keeper := route.keeper) and route.is_accepted:
            keeper.flush()
            writing = selectors.EVENT_WRITE if keeper.unsent else 0
            self._selector.modify(keeper.socket, selectors.EVENT_READ | writing, route)

    def _read_keeper(self, route: _Route, link: StreamLink) -> None:
        if (keeper := route.keeper) is None:
            return
        for frame in keeper.receive():
            if not frame:
                route.is_accepted = True
                self._write_keeper(route)
                continue
            if frames.name_of(frame) == (route.ticket.id, frames.EVERY_STREAM):
                self._end(route)
            link.send(Address(route.ticket.address), frame)
        if keeper.has_ended:
            self._hang_up(route)

    def _hang_up(self, route: _Route) -> None:
        if route.keeper:
            self._selector.unregister(route.keeper.socket)
            route.keeper.socket.close()
        route.keeper, route.is_accepted = None, False

    def _end(self, route: _Route) -> None:
        self._hang_up(route)
        del self._routes[route.ticket.id]
        self._files.remove(route.ticket.id)
