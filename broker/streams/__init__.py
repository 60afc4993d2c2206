"""Streams: two-way, ordered bytes over a carrier that may lose, repeat or reorder its messages.

`docs/streams.md` describes the whole mechanism. This package is the part that is the same at both
ends of a stream. Keepers import it, so it uses the standard library alone.

    tcp           Joins a TCP connection to a stream
    group         All the streams of one ticket, as the thread that does their I/O sees them
    stream        One stream, as the threads that read and write it see it: records on channels
    frame_socket  Carries frames between a worker and a keeper
    end           The state machine of one end: offsets, windows and repair. No I/O, and no clock.
    frames        What travels through the broker
    byte_queue    The buffers of all these
    waker         Lets one thread wake another that waits for sockets
"""
