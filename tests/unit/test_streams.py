"""The ends of a stream, joined by a carrier that loses, repeats and reorders their messages."""

import heapq
import itertools
import random

import pytest

from broker.streams import frames
from broker.streams.end import KEEP_ALIVE, WIDE_WINDOW, WINDOW, StreamEnd
from broker.streams.frames import DATA, Segment
from broker.streams.group import MAX_STREAMS, StreamGroup
from broker.streams.stream import SHORT_BACKLOG, Channel, Record, StreamEnded

SMALL_WINDOW = 400
TICKET = "ab" * frames.TICKET_BYTES


class Carrier:
    """Delivers each message after a random delay, if at all, and perhaps twice."""

    def __init__(self, rng):
        self.rng, self.waiting, self.order = rng, [], itertools.count()
        self.loss, self.repeats = rng.choice([0, 0.05, 0.4]), rng.choice([0, 0.3])
        self.jitter = rng.choice([0, 0.02, 2])
        self.down_until = 0

    def send(self, message, now):
        if self.rng.random() < 0.002:
            self.down_until = now + self.rng.uniform(0, 30)
        for _ in range(1 + (self.rng.random() < self.repeats)):
            if now >= self.down_until and self.rng.random() >= self.loss:
                due = now + 0.001 + self.rng.random() * self.jitter
                heapq.heappush(self.waiting, (due, next(self.order), message))

    def arrived(self, now):
        while self.waiting and self.waiting[0][0] <= now:
            yield heapq.heappop(self.waiting)[2]


def segments(end, now):
    return list(iter(lambda: end.next_segment(now), None))


def small_ends():
    return [StreamEnd(0, SMALL_WINDOW, data_bytes=60) for _ in range(2)]


@pytest.mark.parametrize("seed", range(60))
def test_every_byte_arrives_once_and_in_order_in_bounded_memory(seed):
    rng, ends, now = random.Random(seed), small_ends(), 0.0
    carriers = [Carrier(rng), Carrier(rng)]
    wanted = [rng.randbytes(rng.choice([1, 500, 5000])) for _ in ends]
    written, got = [0, 0], [b"", b""]
    while got != wanted[::-1] or not all(end.is_flushed for end in ends):
        now += rng.choice([0.001, 0.05, 0.5])
        assert now < 20_000, "the stream is stuck"
        for side, end in enumerate(ends):
            data = wanted[side][written[side] :][: min(end.room, rng.randrange(300))]
            end.write(data)
            written[side] += len(data)
            for segment in carriers[1 - side].arrived(now):
                end.take(segment, now)
            assert len(end.unread) <= SMALL_WINDOW
            got[side] += end.unread.take(rng.choice([0, 7, 1000]))
            assert wanted[1 - side].startswith(got[side])
            assert written[1 - side] - len(got[side]) <= SMALL_WINDOW
            for segment in segments(end, now):
                carriers[side].send(segment, now)


def test_a_silent_peer_is_sent_one_window_and_then_only_empty_probes():
    sender, receiver = small_ends()
    sender.write(bytes(3 * SMALL_WINDOW))
    sent = [each for tenth in range(6000) for each in segments(sender, tenth / 10)]
    assert sum(len(each.data) for each in sent) == SMALL_WINDOW
    assert len(sent) < 600 / KEEP_ALIVE + 20

    sender.reconnected(600)  # all of that was lost, and one round trip shows it
    for _ in range(2):
        for segment in segments(sender, 600):
            receiver.take(segment, 600)
        for segment in segments(receiver, 600):
            sender.take(segment, 600)
    assert len(receiver.unread) == SMALL_WINDOW


def test_nothing_is_sent_twice_to_a_reader_that_is_only_slow():
    (sender, receiver), sent, got = small_ends(), 0, 0
    sender.write(bytes(5000))
    for second in range(600):
        for segment in segments(sender, second):
            sent += len(segment.data)
            receiver.take(segment, second)
        got += len(receiver.unread.take(10))
        for segment in segments(receiver, second):
            sender.take(segment, second)
    assert sent == got == 5000


@pytest.mark.parametrize(("round_trip", "is_fast"), [(0.01, True), (0.5, False)])
def test_segments_are_large_only_while_the_stream_is_fast(round_trip, is_fast):
    sender, receiver, are_large = StreamEnd(0), StreamEnd(0), []
    for now in [turn * round_trip for turn in range(6)] + [60]:
        sender.write(bytes(WINDOW))
        sent = segments(sender, now)
        are_large.append(any(len(each.data) > 2**17 for each in sent))
        for segment in sent:
            receiver.take(segment, now)
        receiver.unread.drop(WINDOW)
        for segment in segments(receiver, now):
            sender.take(segment, now + round_trip)
    assert are_large == [False] * 4 + [is_fast] * 2 + [False]


def test_a_peer_that_ignores_the_window_or_acknowledges_too_much_gains_nothing():
    end, _ = small_ends()
    end.write(b"kept")
    end.take(Segment(DATA, serial=1, ack=5), 0)
    assert not end.is_flushed
    end.take(Segment(DATA, serial=2, data=bytes(10 * SMALL_WINDOW)), 0)
    assert len(end.unread) == SMALL_WINDOW


class Pair:
    """A client's group and a keeper's, on a clock that the test moves."""

    def __init__(self):
        self.now, self.opened = 0.0, []
        self.client = StreamGroup(TICKET, self.clock, lambda: None)
        self.keeper = StreamGroup(
            TICKET, self.clock, lambda: None, accept=lambda *both: self.opened.append(both)
        )
        self.keeper.set_reachable(True)
        self.log = []  # every frame that the client has sent

    def clock(self):
        return self.now

    def exchange(self, rounds=10, pause=0.1):
        for _ in range(rounds):
            self.now += pause
            for frame in self.client.poll()[0]:
                self.log.append(frame)
                self.keeper.take(frame)
            for frame in self.keeper.poll()[0]:
                self.client.take(frame)

    def open(self):
        near = self.client.open({"kind": "test"})
        self.exchange()
        return near, self.opened[-1][0]


def test_records_keep_their_order_across_channels_and_a_close_comes_last():
    pair = Pair()
    near, far = pair.open()
    records = [Record(Channel.DATA, bytes(300_000)), Record(Channel.STDERR, b"e"), Record(99, b"")]
    for record in records:
        far.send_now(*record)
    far.close("done")
    pair.exchange()
    assert not pair.keeper.streams and not pair.client.streams
    assert [next(near) for _ in records] == records
    with pytest.raises(StreamEnded, match="done"):
        near.receive()


def test_frames_that_are_repeated_after_a_stream_has_ended_open_nothing_again():
    pair = Pair()
    for _ in range(3):
        pair.open()[0].close()
    pair.exchange()
    for frame in pair.log * 2:
        pair.keeper.take(frame)
    assert [request for _, request in pair.opened] == [{"kind": "test"}] * 3
    assert not pair.keeper.streams


def test_an_abort_that_overtakes_the_open_leaves_nothing_started():
    pair = Pair()
    stream = pair.client.open({"kind": "test"})
    first = pair.client.poll()[0]
    stream.abort("interrupted")
    for frame in pair.client.poll()[0] + first:
        pair.keeper.take(frame)
    assert not pair.opened


def test_a_stream_whose_reader_has_stopped_holds_up_no_other():
    pair = Pair()
    (stuck, _), (near, far) = pair.open(), pair.open()
    sent = 0
    while stuck.send(Channel.DATA, bytes(2**16), timeout=0):
        sent += 2**16
        pair.exchange(1)
    assert WINDOW - 2**16 < sent <= WINDOW + 2**16
    near.send(Channel.DATA, b"through")
    pair.exchange()
    assert far.receive(0).data == b"through"


@pytest.mark.parametrize("was_fast", [False, True])
def test_a_reader_lags_until_it_reads_or_falls_silent(was_fast):
    pair = Pair()
    near, far = pair.open()
    near.report_reading_promptly()
    if was_fast:
        near.end.widen()
        far.end.widen()
    far.send_now(Channel.DATA, bytes(SHORT_BACKLOG))
    pair.exchange(100)
    assert far.is_lagging and not far.is_full
    near.receive()
    pair.exchange(1)
    assert not far.is_lagging
    far.send_now(Channel.DATA, bytes(SHORT_BACKLOG))
    assert far.is_lagging
    pair.now += 2 * KEEP_ALIVE
    assert not far.is_lagging


def test_one_fast_stream_at_a_time_has_the_wide_window():
    pair, piece = Pair(), bytes(2**18)

    def backlog_after_a_fast_transfer():
        near, far = pair.open()
        for _ in range(80):
            assert near.send(Channel.DATA, piece, timeout=0)
            pair.exchange(2, pause=0.001)
            assert far.receive(0).data == piece
        pair.exchange()
        sent = 0
        while near.send(Channel.DATA, piece, timeout=0):
            sent += len(piece)
            pair.exchange(2)
        pair.log.clear()
        return near, pytest.approx(sent, abs=WINDOW // 2)

    first, backlog = backlog_after_a_fast_transfer()
    assert backlog == WIDE_WINDOW
    assert backlog_after_a_fast_transfer()[1] == WINDOW
    first.abort("done")
    assert backlog_after_a_fast_transfer()[1] == WIDE_WINDOW


def test_patience_counts_only_the_time_in_which_the_client_could_have_been_heard():
    pair = Pair()
    _, far = pair.open()
    far.patience, ended = 15, []
    far.when_ended(lambda: ended.append(far.ended))
    pair.exchange(1000)  # the keep-alives are enough
    pair.keeper.set_reachable(False)
    pair.now += 1000
    pair.keeper.poll()
    pair.keeper.set_reachable(True)
    pair.now += 14
    pair.keeper.poll()
    assert not ended
    pair.now += 1
    pair.keeper.poll()
    assert ended == ["its client went away"]


def test_streams_beyond_the_limit_are_refused_with_the_reason():
    pair = Pair()
    *_, last = [pair.client.open({}) for _ in range(MAX_STREAMS + 1)]
    pair.exchange()
    assert len(pair.opened) == MAX_STREAMS
    with pytest.raises(StreamEnded, match=f"{MAX_STREAMS} streams at once"):
        last.receive()


@pytest.mark.parametrize("seed", range(10))
def test_damaged_frames_raise_nothing(seed):
    rng, pair = random.Random(seed), Pair()
    near, _ = pair.open()
    near.send(Channel.DATA, b"data")
    pair.exchange()
    for _ in range(500):
        frame = bytearray(rng.choice(pair.log))
        frame[rng.randrange(len(frame))] = rng.randrange(256)
        pair.keeper.take(bytes(frame[: rng.choice([None, None, rng.randrange(len(frame))])]))
        pair.keeper.poll()
    assert len(pair.keeper.streams) <= MAX_STREAMS
