"""Serves administrators' requests to reload the settings, which have to wait for a file."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from cachetools import LRUCache

from actors.access.envelope import BUG_REASON, Envelope
from broker.protocol import codec
from broker.protocol.reloads import ReloadReport
from broker.protocol.requests import Refuse, Reload, Reloaded, Reply, Working
from broker.transport import Outlet

log = logging.getLogger("hopq.scheduler")

# Reloads the settings for a user, or only checks them if the flag is set. Raises Refuse.
Reloader = Callable[[str, bool], Awaitable[ReloadReport]]

_MAX_QUEUED = 16
_REPLIES_KEPT = 4 * _MAX_QUEUED


class ReloadRequestHandler:
    """Queues requests to reload, and carries them out one at a time."""

    def __init__(self, reload: Reloader, outlet: Outlet) -> None:
        self._reload = reload
        self._outlet = outlet
        self._requests: asyncio.Queue[Envelope] = asyncio.Queue(_MAX_QUEUED)
        # What a repeat of each recent request is told: `Working`, and later the reply.
        self._replies: LRUCache[tuple[str, str], Reply] = LRUCache(_REPLIES_KEPT)

    def handle(self, envelope: Envelope) -> None:
        """Queues a request. If the queue is full it is dropped, and its client sends it again."""
        key = envelope.idempotency_key
        if key in self._replies:
            self._send(envelope)
            return
        with contextlib.suppress(asyncio.QueueFull):
            self._requests.put_nowait(envelope)
            self._replies[key] = Working(id=key[1])

    async def run(self) -> None:
        """Serves the queue until canceled."""
        while True:
            envelope = await self._requests.get()
            assert isinstance(envelope.message, Reload)
            reply = await self._answer(envelope.user, envelope.message)
            self._replies[envelope.idempotency_key] = reply
            self._send(envelope)

    async def _answer(self, user: str, request: Reload) -> Reply:
        try:
            return Reloaded(id=request.id, report=await self._reload(user, request.check))
        except Refuse as refusal:
            return refusal.reply(request.id)
        except Exception:
            log.exception("a reload tripped a bug")
            return Refuse("internal", BUG_REASON).reply(request.id)

    def _send(self, envelope: Envelope) -> None:
        if envelope.reply_to:
            reply = self._replies[envelope.idempotency_key]
            self._outlet.publish(envelope.reply_to, codec.encode(reply))
