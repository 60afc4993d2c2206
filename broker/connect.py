"""Opens the transport that an endpoint calls for.

Each transport is imported only when it is used. A process needs few of them, and the
others would slow the start of every command.
"""

from functools import partial
from pathlib import Path

from broker.endpoint import Endpoint, on_any_host
from broker.protocol.addresses import Address
from broker.topology import Mailbox
from broker.transport import ClientLink, StreamLink, Transport


def open_transport(endpoint: Endpoint, mailbox: Mailbox, folder: Path | None = None) -> Transport:
    """Returns a daemon's transport, which connects when its `run` is awaited.

    `folder` is the daemon's own. The transport may leave a note there for the daemon's next run.
    """
    if endpoint.kind == "embedded":
        from broker.embedded.daemon import EmbeddedTransport

        return EmbeddedTransport(endpoint.path, mailbox)
    from broker.rabbitmq.daemon import RabbitTransport

    return RabbitTransport(endpoint, mailbox, folder)


def open_link(endpoint: Endpoint, timeout: float, first: int = 0) -> ClientLink:
    """Connects a client. If the broker has several hosts, the one at `first` is tried first."""
    if endpoint.kind == "embedded":
        from broker.embedded.client import EmbeddedLink

        return EmbeddedLink(endpoint.path, timeout)
    from broker.rabbitmq.client import RabbitLink

    return on_any_host(endpoint, timeout, RabbitLink, first)


def open_stream_link(
    endpoint: Endpoint, address: Address, timeout: float, first: int = 0
) -> StreamLink:
    """Connects for streams, and receives the frames for `address`. It may raise NoStreams."""
    if endpoint.kind == "embedded":
        from broker.embedded.stream_link import EmbeddedStreamLink

        return EmbeddedStreamLink(endpoint.path, timeout, address)
    from broker.rabbitmq.stream_link import RabbitStreamLink

    return on_any_host(endpoint, timeout, partial(RabbitStreamLink, address=address), first)
