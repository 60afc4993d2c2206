"""Serves administrators' requests about accounts, outside the actors, since they wait on I/O."""

import asyncio
import contextlib
import logging
from collections.abc import Collection, Sequence
from typing import Protocol

from cachetools import LRUCache

from actors.access.envelope import BUG_REASON, refusal_for
from broker.protocol import addresses, codec
from broker.protocol.accounts import NO_ACCOUNTS, Account, AccountRequest, ListAccounts
from broker.protocol.addresses import Address
from broker.protocol.requests import Refuse, Reply
from broker.transport import Delivery, Outlet

log = logging.getLogger("hopq.scheduler")

_MAX_QUEUED = 256
_REPLIES_KEPT = 256
_MAX_ADDRESS = 200  # characters, within the broker's limit on a routing key


class AccountBook(Protocol):
    """The cluster's accounts, as they are kept on disk and at the broker."""

    def accounts(self) -> Sequence[Account]:
        """Returns the accounts quickly, and as the same object until they change."""

    def answer(self, request: AccountRequest) -> Reply:
        """Carries out a request, or raises Refuse. It blocks."""

    def restore(self) -> bool:
        """Recreates any accounts that the broker has lost, and says whether it did. It blocks."""

    def update_permissions(self) -> str | None:
        """Gives accounts that an earlier release made the permissions that this one needs.

        Returns what there is to tell the administrator, if anything. It blocks, and raises Refuse
        if it should be tried again.
        """


class AccountRequestHandler:
    """Queues account requests, and carries them out one at a time in a thread.

    `book` is None on a cluster that has no accounts of its own, and every request is then refused.
    """

    def __init__(self, book: AccountBook | None, outlet: Outlet, admins: Collection[str]) -> None:
        self._book = book
        self._outlet = outlet
        self._admins = admins
        self._requests: asyncio.Queue[tuple[str, AccountRequest]] = asyncio.Queue(_MAX_QUEUED)
        # The latest replies, by user and request id, so that a repeat is not carried out again.
        self._replies: LRUCache[tuple[str, str], Reply] = LRUCache(_REPLIES_KEPT)

    def handle(self, user: str, delivery: Delivery) -> str | None:
        """Queues or refuses a request. Returns the reason if the delivery must be dead-lettered.

        A request that finds the queue full is dropped, and its client sends it again.
        """
        try:
            request = codec.decode(delivery.body, AccountRequest)
        except codec.BadMessage as error:
            self.refuse(user, delivery, "invalid", str(error))
            return str(error)
        if user not in self._admins:
            reason = "only an administrator can manage users and nodes"
            self.refuse(user, delivery, "forbidden", reason)
        else:
            with contextlib.suppress(asyncio.QueueFull):
                self._requests.put_nowait((user, request))
        return None

    def refuse(self, user: str, delivery: Delivery, code: str, reason: str) -> None:
        """Tells the sender of any request that it is refused, if its reply address can be read."""
        if refusal := refusal_for(user, delivery.body, code, reason):
            self._send(*refusal)

    async def run(self) -> None:
        """Serves the queue until canceled."""
        while True:
            user, request = await self._requests.get()
            key = (user, request.id)
            if key not in self._replies:
                self._replies[key] = await self._answer(user, request)
            if request.reply_to:
                self._send(addresses.client(user, request.reply_to), self._replies[key])

    async def _answer(self, user: str, request: AccountRequest) -> Reply:
        if self._book is None:
            return Refuse("refused", NO_ACCOUNTS).reply(request.id)
        try:
            reply = await asyncio.to_thread(self._book.answer, request)
        except Refuse as refusal:
            return refusal.reply(request.id)
        except Exception:
            log.exception("a '%s' request tripped a bug", request.type)
            bug = Refuse("internal", BUG_REASON)
            return bug.reply(request.id)
        if not isinstance(request, ListAccounts):
            log.info("%s: the %s %s, by %s", reply.type, request.role, request.name, user)
        return reply

    def _send(self, to: Address, reply: Reply) -> None:
        if len(to) <= _MAX_ADDRESS:  # an account that hopq did not make can have a longer name
            self._outlet.publish(to, codec.encode(reply))
