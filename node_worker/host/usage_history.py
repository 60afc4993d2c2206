"""Fetches the history of a running attempt from its keeper, for a client.

The keeper holds the history, so it outlasts a restart of the worker, and costs the scheduler
nothing.
"""

import asyncio
import contextlib

from broker.protocol.attempts import SrunStepFacts
from broker.protocol.node_messages import SendUsageHistory
from broker.protocol.requests import UsageHistoryReply
from broker.protocol.samples import UsagePoint
from broker.protocol.views import SrunStepInfo, UsageHistory
from node_worker.keeper import lines, system
from node_worker.keeper.protocol import UsageHistoryLine
from node_worker.pool.keeper_link import KeeperLink

_PATIENCE = 2.0
_LONGEST_LINE = 2**20


async def answer(
    order: SendUsageHistory, keeper: tuple[int, KeeperLink] | None
) -> UsageHistoryReply:
    """Returns the reply to the client. `keeper` has the attempt's `seq` and link, if it runs."""
    if keeper is None:
        return UsageHistoryReply(id=order.request, error=f"{order.task} is not running")
    line = await _ask(keeper[0], keeper[1].socket_path)
    if line is None:
        reason = f"the keeper of {order.task} gives no history; it is busy, or of an older release"
        return UsageHistoryReply(id=order.request, error=reason)
    steps = map(SrunStepFacts.model_validate, line["srun_steps"] if order.with_steps else ())
    history = UsageHistory(
        id=order.task,
        attempt=order.attempt,
        points=tuple(UsagePoint(elapsed=at, cpus=n, memory=size) for at, n, size in line["points"]),
        srun_steps=tuple(map(SrunStepInfo.of, steps)),
    )
    return UsageHistoryReply(id=order.request, history=history)


async def _ask(seq: int, socket_path: str) -> UsageHistoryLine | None:
    with contextlib.suppress(OSError):  # which includes a timeout
        async with asyncio.timeout(_PATIENCE):
            sock = system.connect(socket_path)
            reader, writer = await asyncio.open_connection(sock=sock, limit=_LONGEST_LINE)
            with contextlib.closing(writer):
                writer.write(lines.pack({"op": "get_usage_history", "seq": seq}))
                writer.write_eof()  # a keeper of release 0.1.0 then hangs up, and is not waited for
                found = lines.LineReader[UsageHistoryLine]().feed(await reader.readline())
                return found[0] if found else None
    return None
