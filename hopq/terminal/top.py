"""What `hopq top` prints: once, or again and again on a terminal."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, TextIO

import click

from broker.protocol.ids import Selector
from broker.protocol.states import NodeState
from broker.protocol.text import printable
from broker.protocol.units import counted, format_size
from broker.protocol.views import RunningTask
from hopq.errors import Unreachable
from hopq.terminal import describe, printing
from hopq.terminal.process import interrupt_on_termination

Tasks = list[RunningTask]

_COLUMNS = ("ID", "OWNER", "NODE", "CPUS", "MEMORY", "PEAK", "CPU TIME", "TIME", "NAME")
_EMPTY = "no running tasks match"
_REFRESH = 2.0
_REST_PER_FETCH = 10  # a long listing is fetched less often, to spare the scheduler
_HOME, _ERASE_TO_LINE_END, _ERASE_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"
# The second screen, with no cursor, on which a long line is cut and does not wrap; and back.
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"

# A task with no figures comes after all that have some.
_SORT_KEYS: dict[str, Callable[[RunningTask], Any]] = {
    "cpu": lambda task: (0, -task.usage.cpus) if task.usage else (1, 0),
    "memory": lambda task: (0, -task.usage.memory) if task.usage else (1, 0),
    "idle": lambda task: (0, task.usage.cpus - task.cpus) if task.usage else (1, 0),
    "time": lambda task: task.started,
    "id": lambda task: 0,
    "user": lambda task: task.owner,
    "node": lambda task: task.node,
}


def in_order(tasks: Tasks, order: str) -> Tasks:
    """Sorts tasks by one of the command's keys, and equal ones by id."""
    return sorted(tasks, key=lambda task: (_SORT_KEYS[order](task), _place(task.id)))


def _place(task: str) -> tuple[int, str, int]:
    selector = Selector.parse(task)
    return selector.job, selector.step or "", selector.indices.at(0) if selector.indices else 0


def can_redraw(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def print_once(tasks: Tasks) -> None:
    printing.table(_COLUMNS, map(_row, tasks), _EMPTY)


def keep_refreshing(fetch: Callable[[], Tasks]) -> None:
    """Draws the tasks that fit on the screen until Ctrl-C. An outage shows in their place."""
    began, tasks = time.monotonic(), fetch()  # a mistake in the filters ends the command here
    lines = list(_screen(tasks))
    interrupt_on_termination()
    try:
        click.echo(_ENTER, nl=False)
        while True:
            text = f"{_ERASE_TO_LINE_END}\n".join(map(printable, lines))
            click.echo(printing.encodable(sys.stdout, _HOME + text + _ERASE_BELOW), nl=False)
            time.sleep(max(_REFRESH, _REST_PER_FETCH * (time.monotonic() - began) * bool(tasks)))
            began = time.monotonic()
            try:
                lines = list(_screen(tasks := fetch()))
            except Unreachable as error:
                lines, tasks = str(error).splitlines(), []
    except KeyboardInterrupt:
        return
    finally:
        click.echo(_LEAVE, nl=False)


def _screen(tasks: Tasks) -> Iterator[str]:
    """Yields a summary, and as many rows as the terminal has room for."""
    room = max(shutil.get_terminal_size().lines - 3, 1)
    yield f"{datetime.now():%H:%M:%S}  {_summary(tasks, room)}"
    if tasks:
        rows = [list(_COLUMNS), *([printing.cell(c) for c in _row(task)] for task in tasks[:room])]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield ""
        yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _summary(tasks: Tasks, room: int) -> str:
    if not tasks:
        return _EMPTY
    used = [task.usage for task in tasks if task.usage]
    cpus = f"{sum(each.cpus for each in used):,.1f} of {counted(sum(t.cpus for t in tasks), 'CPU')}"
    memory = format_size(sum(each.memory for each in used))
    text = f"{counted(len(tasks), 'running task')}, using {cpus} and {memory}"
    text += f"; no figures for {len(tasks) - len(used):,}" * (len(used) < len(tasks))
    return text + f"; --once lists the other {len(tasks) - room:,}" * (len(tasks) > room)


def _row(task: RunningTask) -> list[object]:
    usage, name = task.usage, describe.shortened(task.name, 40)
    if usage:
        figures = [
            describe.cpus_in_use(usage, task.cpus),
            describe.memory_in_use(usage, task.memory),
            format_size(usage.peak_memory),
            describe.duration(usage.cpu_time),
        ]
    else:
        memory = f"-/{format_size(task.memory)}" if task.memory else None
        figures = [f"-/{task.cpus}", memory, None, None]
    if task.node_state is not NodeState.UP:
        name = f"{name}  (its node is {task.node_state})"
    elif task.frozen:
        name = f"{name}  (frozen)"
    elapsed = describe.duration(max((datetime.now(UTC) - task.started).total_seconds(), 0))
    return [task.id, task.owner, task.node, *figures, elapsed, name]
