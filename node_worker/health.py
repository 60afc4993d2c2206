"""Checks that a node is fit for work: its spool, its disk, and the site's own check."""

import asyncio
import shutil
from pathlib import Path

from broker.protocol.units import format_size
from node_worker import site_commands
from node_worker.settings import WorkerSettings


async def find_problem(spool: str, node: str, settings: WorkerSettings) -> str | None:
    timeout = settings.node.health_check_timeout
    try:
        async with asyncio.timeout(timeout):
            problem = await asyncio.to_thread(_check_spool, Path(spool), settings.spool.min_free)
    except TimeoutError:
        return f"the spool {spool} does not answer"
    if problem or settings.node.health_check is None:
        return problem
    failure = await site_commands.run(settings.node.health_check, timeout, node)
    return failure and f"the health check failed: {failure}"


def _check_spool(spool: Path, min_free: int) -> str | None:
    try:
        free = shutil.disk_usage(spool).free
        if free < min_free:
            return (
                f"the spool's disk has {format_size(free)} free, less than {format_size(min_free)}"
            )
        probe = spool / "probe"
        probe.write_bytes(b"hopq")
        probe.unlink()
    except OSError as error:
        return f"the spool cannot be written: {error.strerror}"
    return None
