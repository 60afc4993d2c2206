"""Keeps a daemon connected, whichever transport it uses."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable

from broker.transport import LOCK_PATIENCE, AccessDenied, BrokerAway, MailboxTaken, backoff

log = logging.getLogger("hopq.broker")


async def stay_connected(
    place: str, session: Callable[[Callable[[], None]], Awaitable[None]]
) -> None:
    """Runs `session` again each time it fails. It calls its argument once it is connected."""
    delays = backoff()
    has_run = False
    taken_since: float | None = None
    complaint = ""

    def connected() -> None:
        nonlocal delays, has_run, complaint
        delays, has_run, complaint = backoff(), True, ""
        log.info("connected to the broker at %s", place)

    while True:
        try:
            await session(connected)
        except (BrokerAway, AccessDenied, MailboxTaken) as error:
            if not has_run and isinstance(error, AccessDenied):
                raise
            if not has_run and isinstance(error, MailboxTaken):
                taken_since = taken_since or time.monotonic()
                if time.monotonic() - taken_since > LOCK_PATIENCE:
                    raise
            if str(error) != complaint:
                complaint = str(error)
                log.warning("no connection to the broker at %s, trying again: %s", place, error)
        # The jitter keeps a thousand workers from coming back in step.
        await asyncio.sleep(next(delays) * random.uniform(0.5, 1))
