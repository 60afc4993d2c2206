"""A broker's URL, and the transport that it calls for."""

from dataclasses import dataclass, field
from typing import Literal, Self
from urllib.parse import quote, unquote, urlsplit

from broker.topology import Mailbox
from broker.transport import ClientLink, Transport


@dataclass(frozen=True, slots=True)
class Endpoint:
    """`amqp://user:password@host:port/vhost`, or `unix:///path` for the embedded broker."""

    kind: Literal["rabbitmq", "embedded"]
    path: str  # the virtual host, or the socket
    host: str = ""
    port: int = 0
    user: str = ""
    password: str = field(default="", repr=False)

    @classmethod
    def parse(cls, url: str) -> Self:
        # No error here may repeat the URL, which holds a password.
        try:
            parts = urlsplit(url.strip())
            port = parts.port
        except ValueError:
            raise ValueError(
                "the broker's URL has a bad host or port; write any / ? # or @ in a password as "
                "%2F %3F %23 or %40"
            ) from None
        if parts.scheme == "unix" and parts.path:
            return cls("embedded", unquote(parts.path, errors="surrogateescape"))
        if parts.scheme != "amqp" or not (parts.hostname and parts.username and parts.password):
            raise ValueError("a broker's URL is amqp://USER:PASSWORD@HOST:PORT/VHOST")
        if parts.query or parts.fragment:
            raise ValueError("a broker's URL takes no options after ? or #")
        return cls(
            "rabbitmq",
            unquote(parts.path[1:]) or "/",
            parts.hostname,
            port or 5672,
            unquote(parts.username),
            unquote(parts.password),
        )

    def url(self, *, with_password: bool = False) -> str:
        if self.kind == "embedded":
            return "unix://" + quote(self.path, errors="surrogateescape")
        account = quote(self.user, safe="")
        if with_password:
            account += ":" + quote(self.password, safe="")
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"amqp://{account}@{host}:{self.port}/{quote(self.path, safe='')}"

    def __str__(self) -> str:
        return self.url()


# The imports below wait until they are needed: pika and kombu each take a tenth of a second.


def open_transport(endpoint: Endpoint, mailbox: Mailbox) -> Transport:
    if endpoint.kind == "embedded":
        from broker.embedded.daemon import EmbeddedTransport

        return EmbeddedTransport(endpoint.path, mailbox)
    from broker.rabbitmq.daemon import RabbitTransport

    return RabbitTransport(endpoint, mailbox)


def open_link(endpoint: Endpoint, timeout: float) -> ClientLink:
    if endpoint.kind == "embedded":
        from broker.embedded.client import EmbeddedLink

        return EmbeddedLink(endpoint.path, timeout)
    from broker.rabbitmq.client import RabbitLink

    return RabbitLink(endpoint, timeout)
