"""Runs the site's notify command for each notice in the journal."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Mapping

from actors.events import task_lines
from actors.journal.interface import History, JournalReader, NotRead, NotStored
from actors.model.effects import DropNotice, Write
from actors.model.records import EventRecord, Notice
from broker.protocol.text import printable

log = logging.getLogger("hopq.scheduler")

# Runs the command with these variables and this input, and returns why it failed, if it did.
Sender = Callable[[Mapping[str, str], bytes], Awaitable[str | None]]

_POLL_SECONDS = 0.25
_MAX_RUNNING = 8  # notices that are being sent at one time
_PAUSES = (1.0, 10.0)  # seconds before the second try and before the third


async def serve(
    journal: JournalReader,
    send: Sender,
    commit: Callable[[list[Write]], None],
    stderr_lines: Callable[[], int],
) -> None:
    """Sends the journal's notices until canceled.

    A notice is dropped from the journal only when the command has succeeded, or has failed every
    try. A failure is recorded in the job's history.
    """
    # The jobs that have a notice being sent. A job sends one at a time, to keep them in order.
    busy: set[int] = set()
    done = asyncio.Event()

    async def deliver(number: int, notice: Notice) -> None:
        writes: list[Write] = [DropNotice(number)]
        if error := await _try_to_send(send, *message_of(notice, journal.history, stderr_lines())):
            message = f"the notify command failed for '{notice.occasion}': {error}"
            log.warning("job %d: %s", notice.job, printable(message))
            job = notice.job
            writes.append(
                EventRecord("job.notify_failed", str(job), time.time(), job, message=message)
            )
        while True:  # the job stays busy until this commit, or the notice would be sent again
            with contextlib.suppress(NotStored):
                commit(writes)
                break
            await asyncio.sleep(_PAUSES[-1])
        busy.remove(notice.job)
        done.set()

    async with asyncio.TaskGroup() as tasks:
        while True:
            notices = []
            with contextlib.suppress(NotRead):
                notices = journal.state.notices(4 * _MAX_RUNNING)
            for number, notice in notices:
                if notice.job not in busy and len(busy) < _MAX_RUNNING:
                    busy.add(notice.job)
                    tasks.create_task(deliver(number, notice))
            done.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await done.wait()


def message_of(notice: Notice, history: History, stderr_lines: int) -> tuple[dict[str, str], bytes]:
    """Returns the variables and the input for the command.

    Text that users wrote reaches the command only in these, never in its command line. Control
    characters are escaped, so that no value can add a line. A task's output is only in the input.
    """
    reports = [task_lines.report(history, task, stderr_lines) for task in notice.tasks]
    about_tasks = (line for report in reports for line in report.lines)
    lines = [printable(line) for line in (*notice.lines[:-1], *about_tasks, notice.lines[-1])]
    variables = {
        "HOPQ_EVENT": notice.occasion,
        "HOPQ_JOB_ID": str(notice.job),
        "HOPQ_JOB_NAME": printable(notice.name),
        "HOPQ_OWNER": printable(notice.owner),
        "HOPQ_STATE": notice.state.value,
        "HOPQ_SUBJECT": lines[0],
        **(reports[0].variables if reports else task_lines.NO_TASK),
    }
    return variables, "".join(f"{line}\n" for line in lines).encode()


async def _try_to_send(send: Sender, variables: Mapping[str, str], text: bytes) -> str | None:
    """Runs the command until it succeeds or has had every try. Returns the last failure, if any."""
    for pause in _PAUSES:
        if await send(variables, text) is None:
            return None
        await asyncio.sleep(pause)
    return await send(variables, text)
