"""Connects an interactive task's input and output to the stream of its client.

The keeper's main thread reads the task's output, as it does for any task, and gives it both to the
spool and to the stream. It stops reading while the stream is full, which holds the task back. A
thread for each client writes the input, since that may block.

The keeper sends READY, then the output, and in the end EXIT with the attempt's result. If it sends
a client away while the task goes on, the EXIT record has only `dismissed`, with the reason.
"""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from broker.streams.end import KEEP_ALIVE
from broker.streams.frames import TASK_ENDED
from broker.streams.stream import Channel, Stream, StreamEnded
from node_worker.keeper import system, terminal_input
from node_worker.keeper.account import SystemAccount
from node_worker.keeper.errors import LaunchError
from node_worker.keeper.output import SpooledStream
from node_worker.keeper.protocol import EndFacts, PlanLine, StreamName
from node_worker.keeper.screen_modes import ScreenModes, without_questions

_NEVER = float("inf")
_DETACHED_AFTER = 2 * KEEP_ALIVE + 1  # of silence
_FIRST_CLIENT_WITHIN = 15.0  # until then a terminal waits for a client rather than drop output
_RECENT_BYTES = 2**17
# The shortest and the longest time between two looks at whether a full stream has room again.
_SOONEST_LOOK, _LATEST_LOOK = 0.002, 0.25

Spools = Mapping[StreamName, SpooledStream]
CallSoon = Callable[[Callable[[], None]], None]  # has the keeper's main thread make a call


class Attachment(ABC):
    """The keeper's ends of an interactive attempt's three streams, and its present client."""

    is_terminal = False

    def __init__(self, loop: system.Loop) -> None:
        self.has_had_client = False
        self._loop = loop
        self._stream: Stream | None = None
        self._outputs: list[int] = []  # the task's ends, by which the loop knows its pipes
        self._paused_since: float | None = None

    @property
    def is_detached(self) -> bool:
        """Whether the attempt has no client, or one that has fallen silent."""
        stream = self._stream
        return stream is None or stream.ended is not None or stream.silence > _DETACHED_AFTER

    @abstractmethod
    def open(self, spools: Spools, account: SystemAccount) -> dict[str, int]:
        """Returns the task's ends by name, for its stdin and for each stream in `spools`."""

    @abstractmethod
    def attach(self, stream: Stream, request: dict[str, Any]) -> None:
        """Makes a new stream the client's. Raises LaunchError."""

    @abstractmethod
    def _must_wait(self, now: float) -> bool:
        """Returns whether there is nowhere to put more output."""

    def advance(self, now: float) -> float:
        """Stops or resumes reading the output. Returns when to call this again at the latest."""
        must_wait = self._must_wait(now)
        if must_wait != (self._paused_since is not None):
            self._paused_since = now if must_wait else None
            for end in self._outputs:
                self._loop.pause_pipe(end, must_wait)
        if self._paused_since is None:
            return _NEVER
        return now + min(max((now - self._paused_since) / 4, _SOONEST_LOOK), _LATEST_LOOK)

    def finish(self, result: EndFacts) -> None:
        """Sends the attempt's result. Call this when the loop has drained and closed its pipes."""
        if self._stream and self.is_detached and result.get("cause") == "canceled":
            self._stream.abort(TASK_ENDED)  # so that the keeper does not wait for it
        elif self._stream:
            _end(self._stream, result)

    def _begin(self, stream: Stream, feed: Callable[[int], None], descriptor: int) -> None:
        """Takes a client on, with a thread that calls `feed` with its own copy of `descriptor`."""
        import threading  # most keepers never need it, and a node has a keeper for each CPU

        def feed_and_close(own: int) -> None:
            with contextlib.suppress(OSError, StreamEnded):
                feed(own)
            os.close(own)

        try:
            with contextlib.ExitStack() as undo:
                undo.callback(os.close, own := os.dup(descriptor))
                threading.Thread(target=feed_and_close, args=(own,), daemon=True).start()
                undo.pop_all()
        except (OSError, RuntimeError) as error:
            raise LaunchError("the node cannot start another thread") from error
        if self._stream:
            dismiss(self._stream, "another client has attached")
        self._stream, stream.patience = stream, _NEVER  # the scheduler decides when time is up
        self._send(Channel.READY, {"is_first": not self.has_had_client})
        self.has_had_client = True

    @property
    def _is_full(self) -> bool:
        return self._stream is not None and self._stream.is_full

    def _send(self, channel: Channel, data: bytes | Mapping[str, object]) -> None:
        if self._stream:
            with contextlib.suppress(StreamEnded):
                self._stream.send_now(channel, data)


class PipeAttachment(Attachment):
    """The pipes of a task with `--stdin`. No byte is lost, so the task has only ever one client.

    The task sees the end of its input only if the client says so. A client that is killed must not
    make half of the input look like the whole.
    """

    def __init__(self, loop: system.Loop, call_soon: CallSoon) -> None:
        super().__init__(loop)
        self._call_soon = call_soon
        self._stdin: dict[str, int] = {}  # the pipe's "reader" and "writer", while each is open
        self._early: list[tuple[Channel, bytes]] = []  # output from before the client came

    def open(self, spools: Spools, account: SystemAccount) -> dict[str, int]:
        self._stdin["reader"], self._stdin["writer"] = os.pipe()
        ends = {"stdin": self._stdin["reader"]}
        for name, spool in spools.items():
            channel = Channel.DATA if name == "stdout" else Channel.STDERR
            ends[name] = self._loop.pipe(partial(self._pass_on, spool, channel))
            self._outputs.append(ends[name])
        for end in ends.values():
            account.give_pipe(end)
        return ends

    def attach(self, stream: Stream, request: dict[str, Any]) -> None:
        if self.has_had_client:
            dismiss(stream, "its stdin has had a client, and only a terminal can change hands")
            return
        self._begin(stream, partial(self._feed, stream), self._stdin["writer"])
        for record in self._early:
            self._send(*record)
        self._early.clear()

    def finish(self, result: EndFacts) -> None:
        super().finish(result)
        for end in list(self._stdin):
            self._close(end)

    def _must_wait(self, now: float) -> bool:
        return bool(self._early) or self._is_full

    def _pass_on(self, spool: SpooledStream, channel: Channel, data: bytes) -> None:
        if self.has_had_client:
            self._send(channel, data)
        else:
            self._early.append((channel, data))
        spool.write(data)

    def _feed(self, stream: Stream, writer: int) -> None:
        with open(writer, "wb", closefd=False) as sink:
            while (record := next(stream)).channel != Channel.END_OF_DATA:
                if record.channel == Channel.DATA:
                    sink.write(record.data)
                    sink.flush()
        self._call_soon(partial(self._close, "writer"))

    def _close(self, end: str) -> None:
        if end in self._stdin:
            os.close(self._stdin.pop(end))


class TerminalAttachment(Attachment):
    """The terminal of a task with `--pty`. A new client replaces the present one.

    A task does not wait for a client that has gone. It writes on, and the next client is given the
    most recent output. So is a silent client that returns after its stream has filled up.
    """

    is_terminal = True
    _master: int

    def __init__(self, loop: system.Loop, size: Sequence[int]) -> None:
        super().__init__(loop)
        self._size = size
        self._awaits_client_until = 0.0
        self._recent = bytearray()
        self._modes = ScreenModes()  # as they were where `_recent` begins
        self._is_skipping = False  # whether the present client has missed output

    def open(self, spools: Spools, account: SystemAccount) -> dict[str, int]:
        self._master, slave = system.open_terminal(self._size, account)
        self._loop.add_pipe(self._master, slave, partial(self._pass_on, spools["stdout"]))
        self._outputs.append(slave)
        self._awaits_client_until = system.clock() + _FIRST_CLIENT_WITHIN
        return dict.fromkeys(("stdin", "stdout", "stderr"), slave)

    def attach(self, stream: Stream, request: dict[str, Any]) -> None:
        # The program still waits for the answers to its questions only if it has just begun.
        is_prompt = system.clock() < self._awaits_client_until
        size = terminal_input.size_in(request)
        feed = partial(terminal_input.feed, stream, size, not is_prompt)
        self._begin(stream, feed, self._master)
        self._awaits_client_until = 0.0
        if is_prompt:
            self._send(Channel.DATA, bytes(self._recent))
        else:
            self._replay()

    def finish(self, result: EndFacts) -> None:
        self._catch_up()
        super().finish(result)

    def _must_wait(self, now: float) -> bool:
        if now < self._awaits_client_until:
            return len(self._recent) >= _RECENT_BYTES
        if not self._is_full:
            self._catch_up()
        elif self.is_detached:
            self._is_skipping = True
        is_lagging = self._stream is not None and self._stream.is_lagging
        return (self._is_full or is_lagging) and not self._is_skipping

    def _pass_on(self, spool: SpooledStream, data: bytes) -> None:
        if not self._is_skipping:
            self._send(Channel.DATA, data)
        spool.write(data)
        self._recent += data
        if len(self._recent) > 2 * _RECENT_BYTES:
            start = len(self._recent) - _RECENT_BYTES
            start = self._recent.find(b"\n", start, start + _RECENT_BYTES // 2) + 1 or start
            self._modes.follow(bytes(self._recent[:start]))
            del self._recent[:start]

    def _catch_up(self) -> None:
        if self._is_skipping:
            self._send(Channel.READY, {"has_skipped": True})
            self._replay()

    def _replay(self) -> None:
        self._is_skipping = False
        recent = without_questions(bytes(self._recent))
        self._send(Channel.DATA, self._modes.codes_to_enter() + recent)


def attachment_for(plan: PlanLine, loop: system.Loop, call_soon: CallSoon) -> Attachment | None:
    """Returns the attachment for a new attempt, or None if its step is not interactive."""
    if "terminal" in plan:
        return TerminalAttachment(loop, plan["terminal"] or terminal_input.DEFAULT_SIZE)
    return PipeAttachment(loop, call_soon) if "stdin" in plan else None


def dismiss(stream: Stream, why: str) -> None:
    stream.patience = _DETACHED_AFTER
    _end(stream, {"dismissed": why})


def _end(stream: Stream, fields: Mapping[str, object]) -> None:
    with contextlib.suppress(StreamEnded):
        stream.send_now(Channel.EXIT, fields)
        stream.close()
