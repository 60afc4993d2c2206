"""Reads attempts' output for `logs`, and keeps the spool within its retention."""

import asyncio
import os
import shutil
import stat
import time
from collections.abc import Callable, Collection
from pathlib import Path

from broker.protocol import limits
from broker.protocol.attempts import StreamName
from broker.protocol.node_messages import OutputPart, SendOutput
from broker.protocol.requests import Output
from broker.protocol.text import from_wire
from node_worker.keeper import layout, system
from node_worker.settings import SpoolSettings

_POLL_SECONDS = 0.02
_DOOMED = ".deleted"


async def read_output(outputs: str, order: SendOutput, is_running: Callable[[], bool]) -> Output:
    """The next chunk of each stream, waiting a little for one if the attempt runs."""
    deadline = system.clock() + min(order.wait, 2)
    while True:
        running = is_running()  # before reading, so that nothing is written after "the end"
        try:
            data = await asyncio.to_thread(_read_parts, outputs, order)
        except OSError as error:
            return Output(id=order.request, data={}, running=running, error=error.strerror)
        if any(data.values()) or not running or system.clock() >= deadline:
            return Output(id=order.request, data=data, running=running)
        await asyncio.sleep(_POLL_SECONDS)


def _read_parts(outputs: str, order: SendOutput) -> dict[StreamName, bytes]:
    return {name: _read(outputs, order, name, part) for name, part in order.parts.items()}


def _read(outputs: str, order: SendOutput, name: StreamName, part: OutputPart) -> bytes:
    stream, wanted = part.stream, limits.OUTPUT_CHUNK_BYTES
    if stream.size is not None:
        wanted = min(wanted, stream.size - part.offset)
    if wanted <= 0:
        return b""
    in_spool = layout.output(outputs, order.job, order.task, order.attempt, name)
    path = from_wire(stream.path) if stream.path else in_spool
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return b""
        with open(path, "rb") as file:
            file.seek(stream.start + part.offset)
            return file.read(wanted)
    except FileNotFoundError as error:
        if stream.path:
            raise OSError(error.errno, f"{path!r} is no longer there") from error
        if stream.size:
            raise OSError(error.errno, "the spool no longer keeps it") from error
        return b""  # a silent attempt has no file


async def enforce_retention(
    outputs: str, settings: SpoolSettings, jobs_in_use: Callable[[], Collection[int]]
) -> None:
    """Deletes whole jobs' output: what is too old, then the oldest until the rest fits."""
    folders = await asyncio.to_thread(_survey, Path(outputs))
    total, in_use = sum(size for _, size, _ in folders), jobs_in_use()
    for written, size, folder in folders:
        expired = written < time.time() - settings.keep
        if (expired or total > settings.max_total) and int(folder.name) not in in_use:
            # Renamed with no await since the check, so that no new attempt is writing in it.
            folder.rename(folder.with_name(f"{folder.name}.{time.time_ns()}{_DOOMED}"))
            total -= size
    for folder in Path(outputs).glob(f"*{_DOOMED}"):
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def _survey(outputs: Path) -> list[tuple[float, int, Path]]:
    found = []
    for folder in outputs.iterdir():
        if folder.name.isdigit():
            ledger = Path(layout.ledger(os.fspath(folder)))
            facts = ledger.stat() if ledger.exists() else None
            written = (facts or folder.stat()).st_mtime
            found.append((written, facts.st_size * layout.BLOCK if facts else 0, folder))
    return sorted(found)
