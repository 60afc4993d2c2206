"""Asks the scheduler again and again, until work has ended or a node is ready."""

import time
from collections.abc import Callable

from broker.protocol import requests as rq
from broker.protocol.ids import Selector
from broker.protocol.units import format_duration
from broker.protocol.views import NodeInfo, Progress
from hopq.client.connection import LONG_POLL, SchedulerConnection
from hopq.client.timeouts import deadline_after, seconds_of
from hopq.errors import WaitTimeout
from hopq.specs.options import Seconds

_SHORT_POLL = 0.25


def for_tasks(
    connection: SchedulerConnection,
    selector: Selector,
    timeout: Seconds | None,
    on_progress: Callable[[Progress], None] | None,
) -> Progress:
    """Does what `Client.wait` describes."""
    deadline = deadline_after(timeout)
    poll = LONG_POLL if selector.is_job and not on_progress else _SHORT_POLL
    while True:
        wait = max(min(poll, deadline - time.monotonic()), 0)
        reply = connection.ask(rq.GetProgress, rq.ProgressReply, of=selector, wait=wait)
        if on_progress:
            on_progress(reply.progress)
        if reply.progress.done:
            return reply.progress
        if time.monotonic() >= deadline:
            raise WaitTimeout(f"the time ran out, and {selector} is still {reply.progress.state}")


def for_node(look: Callable[[], NodeInfo], timeout: Seconds | None) -> NodeInfo:
    """Does what `Client.wait_for_node` describes. `look` returns the node as it is now."""
    deadline = deadline_after(timeout)
    while (node := look()).rebooting or (node.drained and node.placed):
        if timeout is not None and time.monotonic() >= deadline:
            waited = format_duration(seconds_of(timeout))
            raise WaitTimeout(f"{node.name} is not ready after {waited}")
        time.sleep(_SHORT_POLL)
    return node
