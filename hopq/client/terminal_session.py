"""Joins this process's terminal to a terminal on a node, for `attach` and for `exec --pty`."""

import contextlib
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any

from broker.protocol.views import TaskInfo
from broker.streams.stream import Channel, Stream, StreamEnded
from hopq.client.connection import SchedulerConnection
from hopq.client.streams import Ticket
from hopq.client.tty.escapes import Escape, EscapeFilter
from hopq.client.tty.local import LocalTerminal
from hopq.specs.submitter import terminal_size
from node_worker.keeper.screen_modes import without_questions

_LOOK_EVERY = 0.1  # at the terminal's size, and at whether the session is over
_END_OF_FILE = b"\x04"
_END_OF_FILE_EVERY = 0.5
_HELP = "at the start of a line, ~. leaves the session, ~? shows this, and ~~ types a ~"


class TerminalSession:
    """Shows a remote terminal's output on the caller's thread, while a thread sends the keys."""

    def __init__(self) -> None:
        self.has_begun = False  # whether the node has accepted the stream
        self.has_escaped = False  # whether the user has left with `~.`
        self._terminal = LocalTerminal()
        self._owns_input = False  # whether the end of stdin is to end the command's input
        self._needs_redraw = False
        self._is_over = threading.Event()

    def run(
        self, connection: SchedulerConnection, task: TaskInfo, request: Mapping[str, object]
    ) -> dict[str, Any]:
        """Opens a stream with `request`, and returns the fields of its EXIT record.

        Raises StreamEnded if there is none, and whatever `Ticket` raises.
        """
        with Ticket(connection, task, self._report_trouble) as ticket, self._terminal:
            size = terminal_size()
            stream = ticket.open({**request, **_as_fields(size)})
            stream.report_reading_promptly()
            keyboard = threading.Thread(target=self._send_keys, args=(stream, size), daemon=True)
            keyboard.start()
            try:
                return self._show_output(stream)
            finally:
                self._is_over.set()
                keyboard.join(3 * _LOOK_EVERY)  # it must not take a key of the next program's

    def _show_output(self, stream: Stream) -> dict[str, Any]:
        while True:
            record = stream.receive(timeout=1)  # Windows delivers no signal during a wait
            if self.has_escaped:
                raise StreamEnded("you left the session")
            if record is None:
                continue
            if record.channel == Channel.DATA:
                self._terminal.show(record.data)
            elif record.channel == Channel.READY:
                self._take_ready(record.fields())
            elif record.channel == Channel.EXIT:
                return record.fields()

    def _take_ready(self, fields: dict[str, Any]) -> None:
        self.has_begun = True
        self._owns_input |= bool(fields.get("is_first"))
        if fields.get("has_skipped"):
            self._terminal.leave_modes()
            self._terminal.say("some output was skipped while this client was away")
            self._needs_redraw = True

    def _report_trouble(self, trouble: str | None) -> None:
        if self._is_over.is_set():
            return
        if trouble:
            way_out = " (Enter ~ . leaves it)" * self._terminal.has_keyboard
            self._terminal.say(f"{trouble}; the session will resume{way_out}")
        else:
            self._terminal.say("the session has resumed")
            self._needs_redraw = True

    def _send_keys(self, stream: Stream, size: tuple[int, int] | None) -> None:
        escapes = EscapeFilter() if self._terminal.has_keyboard else None
        with contextlib.suppress(StreamEnded):
            while not self._is_over.is_set() and (keys := self._terminal.read(_LOOK_EVERY)) != b"":
                size = self._send_size(stream, size)
                if keys and escapes:
                    keys, found = escapes.split(keys)
                    self._obey(found, stream, keys)
                if keys:
                    stream.send(Channel.DATA, keys)
            # A terminal has no lasting end of input, and a shell that is starting may drop Ctrl-D.
            # A keyboard's input ends only when its window is closed, which must not end a shell.
            while not (escapes or self._is_over.wait(_END_OF_FILE_EVERY)):
                size = self._send_size(stream, size)
                if self._owns_input:
                    stream.send(Channel.DATA, _END_OF_FILE)

    def _send_size(self, stream: Stream, known: tuple[int, int] | None) -> tuple[int, int] | None:
        """Sends the terminal's size if that has changed, and returns it."""
        size, redraw = terminal_size(), self._needs_redraw
        if size and (size != known or redraw):
            self._needs_redraw = False
            stream.send_now(Channel.SIZE, {**_as_fields(size), "redraw": redraw})
        return size

    def _obey(self, escapes: list[Escape], stream: Stream, keys: bytes) -> None:
        if Escape.HELP in escapes:
            self._terminal.say(_HELP)
        if Escape.LEAVE in escapes:
            stream.send_now(Channel.DATA, keys)
            # The keys that came just before need this time, if the node can be reached.
            time.sleep(_LOOK_EVERY)
            self.has_escaped = True
            stream.abort("its client has left")


def show_recording(output: Iterable[bytes]) -> None:
    """Shows what a terminal on a node showed earlier, and leaves none of its modes on."""
    with LocalTerminal() as terminal:
        for data in output:
            terminal.show(without_questions(data))


def _as_fields(size: tuple[int, int] | None) -> dict[str, int]:
    return {"rows": size[0], "columns": size[1]} if size else {}
