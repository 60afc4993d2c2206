"""The transport for a cluster on one machine: a small broker in memory, on a private Unix socket.

`server` is the broker, and `daemon`, `client` and `stream_link` are the kinds of connection to it.
They exchange frames (see `frames`), whose header names an operation in `op`:

    own          daemon to broker   take a mailbox; the answer is `ready` or `taken`
    client       client to broker   receive the replies for a token
    publish      to the broker      route a message, and answer with `confirm` if asked to
    listen       to the broker      receive the frames of streams for an address; answered `ready`
    stream       to the broker      pass such a frame on, or drop it
    deliver      from the broker    a message
    ack          daemon to broker   the delivery with this tag has been handled
    dead_letter  daemon to broker   write this to the broker's log

Only the socket's owner can connect, so every message counts as sent by that user.
"""
