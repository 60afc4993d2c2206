"""What a terminal in the keeper does with its output while the client is slow, silent or new."""

import os
from unittest import mock

import pytest

from broker.streams.end import WINDOW
from broker.streams.group import StreamGroup
from broker.streams.stream import Channel
from node_worker.keeper.account import OWN
from node_worker.keeper.attachments import TerminalAttachment

LINES = b"a line of output\r\n" * 200
ALTERNATE_SCREEN = b"\x1b[?1049h"


class Session:
    """An attachment and its client's stream. The test is the keeper's loop, and the network."""

    def __init__(self):
        self.now, self.is_paused, self.ends = 0.0, False, []
        self.attachment = TerminalAttachment(self, (24, 80))
        self.attachment.open({"stdout": mock.Mock()}, OWN)
        self.near = StreamGroup("00" * 12, lambda: self.now, lambda: None)
        self.far = StreamGroup(
            "00" * 12, lambda: self.now, lambda: None, accept=self.attachment.attach
        )
        self.far.set_reachable(True)

    def add_pipe(self, reader, writer, on_data):
        self.ends, self.write = [reader, writer], on_data

    def pause_pipe(self, writer, is_paused):
        self.is_paused = is_paused

    def prints(self, times):
        """Returns how many times the task could write before it was held back."""
        for done in range(times):
            self.attachment.advance(self.now)
            if self.is_paused:
                return done
            self.write(LINES)
        return times

    def read(self, stream):
        records = []
        for _ in range(100):
            self.now += 0.1
            for source, sink in ((self.near, self.far), (self.far, self.near)):
                for frame in source.poll()[0]:
                    sink.take(frame)
            self.attachment.advance(self.now)
            records += iter(lambda: stream.receive(0), None)
        return records


@pytest.fixture
def session():
    with mock.patch("node_worker.keeper.system.clock", lambda: 0):
        yield (own := Session())
    own.far.end("the test is over")
    for end in own.ends:
        os.close(end)


def test_a_slow_client_holds_the_task_back_and_a_silent_one_is_given_the_latest_output(session):
    stream = session.near.open({})
    session.read(stream)
    assert session.prints(10_000) * len(LINES) < WINDOW + len(LINES)
    assert not session.attachment.is_detached

    session.now += 60
    assert session.attachment.is_detached
    session.write(ALTERNATE_SCREEN)
    assert session.prints(1000) == 1000
    session.write(b"the end\x1b[6n")
    *_, notice, latest = session.read(stream)
    assert (notice.channel, notice.fields()) == (Channel.READY, {"has_skipped": True})
    assert latest.data.startswith(ALTERNATE_SCREEN + LINES) and latest.data.endswith(b"the end")
    assert 2**17 <= len(latest.data) < 2**18 + 100


def test_a_new_terminal_waits_a_while_for_its_first_client_and_then_goes_on_alone(session):
    assert session.prints(1000) < 100
    session.now += 60
    assert session.prints(1000) == 1000
