"""Takes each query through its waits, and sends its answer.

A query may wait for three things.

- Its turn. Users take turns, one query each, and the rest is left for later once a slice of time
  has gone by. So many queries from one user hold up neither the other users nor the nodes.
- The background, where history is read and large jobs are loaded. Each user has one read at a time,
  which leaves threads for the others.
- News. `GetProgress` and `GetEvents` can be *long polls*: their `wait` lets the scheduler delay a
  reply that would tell the client nothing new. The client then hears of a change almost at once,
  without asking many times a second.

Waiting queries are only in memory, since a client that gets no reply asks again.
"""

import logging
import math
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from actors.access.envelope import BUG_REASON, Envelope
from actors.background import Background
from actors.events.feed import EventFeed
from actors.journal.interface import JournalReader, JournalUnusable, NotRead
from actors.live_actors import LiveActors
from actors.model.effects import Publish
from actors.model.messages import Now
from actors.model.records import Caller
from actors.queries.answers import Answers, MakePong
from actors.queries.reading import Read, Reading
from broker.protocol import codec, limits, sendable
from broker.protocol import requests as rq
from broker.protocol.addresses import Address
from broker.protocol.base import Message
from broker.transport import Outlet

log = logging.getLogger("hopq.scheduler")

# After a new event, a held `GetEvents` waits this many seconds for more. So a client that follows a
# busy scheduler's events gets them in batches, rather than a reply for each commit.
_GATHER_EVENTS = 0.05
_SLICE_SECONDS = 0.02
# The memory that one user's unanswered queries may take, and the least that a query counts as.
_USER_BYTES = 4 * limits.MESSAGE_BYTES
_QUERY_BYTES = 2**11
_TOO_MANY = "too many of your queries are waiting for an answer; send fewer at a time"


@dataclass(eq=False, slots=True)
class _Pending:
    """A query that has not been answered."""

    envelope: Envelope
    query: rq.Query
    caller: Caller
    client: Address
    deadline: float  # until when a long poll may be held, on the steady clock
    only_news: bool  # an answer that tells the client nothing new is withheld
    answering: Reading[Publish] | None = None  # None until the work on an answer has begun
    result: Future[Any] | None = None  # of the read that `answering` has yielded last

    @property
    def bytes(self) -> int:
        return max(len(self.envelope.delivery.body), _QUERY_BYTES)


class QueryHandler:
    """The runtime's entry point for queries. Its methods must be called between commits.

    `stopwatch` measures the slices. If it stands still, every query is answered at once.
    """

    def __init__(
        self,
        journal: JournalReader,
        actors: LiveActors,
        feed: EventFeed,
        outlet: Outlet,
        pong: MakePong,
        background: Background,
        stopwatch: Callable[[], float],
    ) -> None:
        self._answers = Answers(journal, actors, feed, pong)
        self._actors = actors
        self._outlet = outlet
        self._background = background
        self._stopwatch = stopwatch
        self._unanswered: set[tuple[Address, str]] = set()  # by client and id
        self._bytes = Counter[str]()  # of the unanswered queries, by user
        # Every unanswered query is in exactly one of these four, and no deque is empty.
        self._ready: dict[str, deque[_Pending]] = {}  # by user, in the order of their turns
        self._reads: dict[str, deque[tuple[_Pending, Read]]] = {}  # each user's first has begun
        self._awaiting_job: list[_Pending] = []
        self._held: dict[_Pending, None] = {}

    @property
    def next_due(self) -> float:
        """The time on the steady clock by which `answer_waiting` must be called."""
        return 0 if self._ready else min((each.deadline for each in self._held), default=math.inf)

    def handle(self, envelope: Envelope, caller: Caller, now: Now) -> None:
        """Takes a query, which `answer_waiting` answers. A repeat of one that waits is dropped."""
        query, client = envelope.message, envelope.reply_to
        assert isinstance(query, rq.Query)
        if client is None or (client, query.id) in self._unanswered:
            return
        wait = query.wait if isinstance(query, rq.GetProgress | rq.GetEvents) else 0
        pending = _Pending(envelope, query, caller, client, now.steady + wait, only_news=wait > 0)
        self._unanswered.add((client, query.id))
        self._bytes[caller.user] += pending.bytes
        if self._bytes[caller.user] > _USER_BYTES:
            self._refuse(pending, rq.Refuse("refused", _TOO_MANY))
        elif isinstance(query, rq.Ping):  # it is answered whatever else waits or has failed
            self._advance(pending, now)
        else:
            self._make_ready(pending)

    def events_committed(self, now: Now) -> None:
        """Brings forward the deadlines of the queries that wait for events."""
        for pending in self._held:
            if isinstance(pending.query, rq.GetEvents):
                pending.deadline = min(pending.deadline, now.steady + _GATHER_EVENTS)

    def answer_waiting(self, now: Now) -> None:
        """Works for one slice on the queries that need wait no longer."""
        self._release_held(now)
        awaiting, self._awaiting_job = self._awaiting_job, []
        for pending in awaiting:
            self._make_ready(pending)
        for user in list(self._reads):
            self._collect_reads(user)
        until = self._stopwatch() + _SLICE_SECONDS
        while self._ready and self._stopwatch() < until:
            user = next(iter(self._ready))
            queue = self._ready.pop(user)
            pending = queue.popleft()
            if queue:
                self._ready[user] = queue
            self._advance(pending, now)

    def _make_ready(self, pending: _Pending) -> None:
        self._ready.setdefault(pending.caller.user, deque()).append(pending)

    def _release_held(self, now: Now) -> None:
        """Takes up again each long poll whose deadline has come, or whose job has ended."""
        for pending in list(self._held):
            query, due = pending.query, now.steady >= pending.deadline
            ended = isinstance(query, rq.GetProgress) and not self._actors.is_live(query.of.job)
            if due or ended:
                del self._held[pending]
                pending.only_news = not due
                self._make_ready(pending)

    def _collect_reads(self, user: str) -> None:
        """Makes the user's queries ready whose reads are done, and begins the next read."""
        reads = self._reads[user]
        while reads:
            pending, read = reads[0]
            pending.result = pending.result or self._background.run(read)
            if not pending.result.done():
                return
            reads.popleft()
            self._make_ready(pending)
        del self._reads[user]

    def _advance(self, pending: _Pending, now: Now) -> None:
        """Works on a query until it must wait or has been answered.

        A bug in one query is answered with a refusal, and does not stop the scheduler. So is a
        failed read, but a poll then gets no answer. Its client asks again, so `hopq wait` goes on.
        """
        query, user = pending.query, pending.caller.user
        if pending.answering is None:
            caller, login = pending.caller, pending.envelope.delivery.login or user
            pending.answering = self._answers.answer(query, caller, login, pending.client, now)
        result, pending.result = pending.result, None
        try:
            read = pending.answering.send(result.result() if result else None)
        except StopIteration as done:
            self._send_or_hold(pending, done.value)
        except rq.Refuse as refusal:
            self._refuse(pending, refusal)
        except JournalUnusable:
            raise
        except NotRead as error:
            log.error("%s", error)
            self._actors.health.read_failed(error, now)
            if isinstance(query, rq.GetProgress | rq.GetEvents):
                self._forget(pending)
            else:
                self._refuse(pending, rq.Refuse("not_read", f"{error}. Try again"))
        except Exception as error:
            log.exception("a '%s' query tripped a bug", query.type)
            pending.envelope.dead_letter_reason = f"it tripped a bug: {error!r}"
            self._refuse(pending, rq.Refuse("internal", BUG_REASON))
        else:
            if read is None:
                self._awaiting_job.append(pending)
            else:
                self._reads.setdefault(user, deque()).append((pending, read))
                self._collect_reads(user)

    def _send_or_hold(self, pending: _Pending, answer: Publish) -> None:
        if pending.only_news and not _is_news(answer.message):
            pending.answering = None
            self._held[pending] = None
            return
        try:
            body = sendable.encode(answer.message)
        except rq.Refuse as refusal:
            self._refuse(pending, refusal)
        else:
            self._forget(pending)
            self._outlet.publish(answer.to, body)

    def _refuse(self, pending: _Pending, refusal: rq.Refuse) -> None:
        self._forget(pending)
        self._outlet.publish(pending.client, codec.encode(refusal.reply(pending.query.id)))

    def _forget(self, pending: _Pending) -> None:
        self._unanswered.remove((pending.client, pending.query.id))
        self._bytes[pending.caller.user] -= pending.bytes


def _is_news(reply: Message) -> bool:
    """Says whether a long poll should get this reply at once. A refusal counts as news."""
    if isinstance(reply, rq.ProgressReply):
        return reply.progress.done
    return not isinstance(reply, rq.EventBatch) or reply.latest != reply.after
