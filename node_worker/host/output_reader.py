"""Reads attempts' output for `hopq logs`."""

import asyncio
import errno
import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from broker.protocol import limits
from broker.protocol.attempts import StreamName
from broker.protocol.node_messages import SendOutput
from broker.protocol.requests import Output
from broker.protocol.text import from_wire, printable
from node_worker.host import threads
from node_worker.keeper import layout, output, system
from node_worker.keeper.protocol import ReadRequest, WantedAccount
from node_worker.machine import accounts
from node_worker.settings import CurrentSettings

if sys.platform != "win32":
    from node_worker.keeper.linux.local_paths import LocalPaths

_POLL_SECONDS = 0.02
_SLOWEST_POLL = 0.3
_READ_AS = os.path.join(os.path.dirname(layout.__file__), "read_as.py")
_READ_TIMEOUT = 3.0  # a client that waits 3.5 s for an answer says that the node is silent
_READERS_PER_USER = 4
_FAILED = 3  # the exit status with which read_as.py says that it could not read


class OutputReader:
    """Reads output from the spool or from users' files, without blocking the event loop.

    Each job's files are read one at a time. So a job on a dead mount ties up one thread, however
    often it is asked for, and holds up no other job.
    """

    def __init__(self, outputs: str, settings: CurrentSettings) -> None:
        self._outputs = outputs
        self._settings = settings
        if sys.platform != "win32":
            self._local_paths = LocalPaths()
        self._reads = threads.OneAtATime()
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_READERS_PER_USER)
        )

    def close(self) -> None:
        if sys.platform != "win32":
            self._local_paths.close()

    async def read_output(self, order: SendOutput, is_running: Callable[[], bool]) -> Output:
        """Returns the next chunk of each stream. If the attempt runs, it waits a little for one."""
        deadline = system.clock() + min(order.wait, 2)
        while True:
            running = is_running()  # asked first, so that a reply of "ended" misses no output
            began = system.clock()
            try:
                data = {name: await self._read(order, name) for name in order.parts}
            except OSError as error:
                why = printable(error.strerror or "")
                return Output(id=order.request, data={}, running=running, error=why)
            if any(data.values()) or not running or system.clock() >= deadline:
                return Output(id=order.request, data=data, running=running)
            cost = system.clock() - began  # reading as another user takes a process each time
            await asyncio.sleep(min(max(_POLL_SECONDS, 10 * cost), _SLOWEST_POLL))

    async def _read(self, order: SendOutput, name: StreamName) -> bytes:
        part, wanted = order.parts[name], limits.OUTPUT_CHUNK_BYTES
        stream, owner = part.stream, order.owner or ""
        if stream.size is not None:
            wanted = min(wanted, stream.size - part.offset)
        if wanted <= 0:
            return b""
        in_spool = layout.output(self._outputs, order.job, order.task, order.attempt, name)
        path, offset = from_wire(stream.path or "") or in_spool, stream.start + part.offset
        try:
            async with asyncio.timeout(_READ_TIMEOUT):
                account = accounts.to_assume(owner, self._settings().node)
                if stream.path and (account or self._may_hang_for_good(path)):
                    read = partial(_read_as, account, path, offset, wanted)
                    await self._reads.wait_for_turn(order.job)
                    async with self._turns[owner]:
                        return await self._reads.run(order.job, read)
                read = partial(output.read_part, path, offset, wanted)
                return await self._reads.run(order.job, read)
        except (TimeoutError, subprocess.TimeoutExpired):
            why = f"reading {path!r} takes too long; is it on a dead mount?"
            raise OSError(errno.EIO, why) from None
        except FileNotFoundError as error:
            if stream.path:
                raise OSError(error.errno, f"{path!r} is no longer there") from error
            if stream.size:
                raise OSError(error.errno, "the spool no longer keeps it") from error
            return b""  # a silent attempt has no file

    def _may_hang_for_good(self, path: str) -> bool:
        """Returns whether a read could become unkillable, and so keep the worker from exiting."""
        return sys.platform != "win32" and not self._local_paths.are_local(path)


def _read_as(account: WantedAccount | None, path: str, offset: int, size: int) -> bytes:
    """Reads a file as its user, in a process that is killed if the file system hangs."""
    request = ReadRequest(account=account, path=path, offset=offset, size=size, failure=_FAILED)
    reader = subprocess.run(
        [sys.executable, "-I", "-S", "-X", "utf8", _READ_AS],
        input=json.dumps(request).encode(),
        stdout=subprocess.PIPE,
        cwd="/",
        start_new_session=True,
        timeout=_READ_TIMEOUT,
        check=False,
    )
    if reader.returncode == _FAILED:
        number, reason = json.loads(reader.stdout)
        who = account["name"] if account else "the worker"
        raise OSError(number, f"{who} cannot read {path!r}: {reason}")
    if reader.returncode:
        raise OSError(errno.EIO, f"reading {path!r} failed; see the worker's log")
    return reader.stdout
