"""The keeper's part of `hopq forward`: a TCP connection to the node's loopback for each stream."""

import contextlib
import socket
from collections.abc import Callable
from functools import partial

from broker.streams import tcp
from broker.streams.frames import TASK_ENDED
from broker.streams.stream import Channel, Stream, StreamEnded
from node_worker.keeper import system
from node_worker.keeper.account import SystemAccount
from node_worker.keeper.errors import LaunchError

_PATIENCE = 3600.0  # so that connections outlast a laptop's sleep
_MAX_CONNECTIONS = 256


class Forwards:
    """A keeper's forwarded connections. Only its main thread calls it."""

    def __init__(self, tree: system.Tree) -> None:
        self._tree = tree
        self._watchers: set[Stream] = set()
        self._connected: set[Stream] = set()  # until their threads end, which remove them

    def watch(self, stream: Stream) -> None:
        """Holds a stream that carries nothing, and ends with the attempt.

        It keeps a client's ticket while the client has no connection.
        """
        stream.patience = _PATIENCE
        self._watchers.add(stream)
        stream.when_ended(partial(self._watchers.discard, stream))
        with contextlib.suppress(StreamEnded):
            stream.send_now(Channel.READY)

    def connect(self, stream: Stream, port: object, account: SystemAccount) -> None:
        """Joins a stream to a port, which is whatever its client has sent. Raises LaunchError."""
        import threading  # most keepers never need it, and a node has a keeper for each CPU

        if type(port) is not int or not 0 < port < 2**16:
            raise LaunchError("that is not a port")
        if len(self._connected) >= _MAX_CONNECTIONS:
            raise LaunchError(f"a task takes {_MAX_CONNECTIONS} connections at once")
        stream.patience = _PATIENCE
        self._connected.add(stream)
        try:
            wait = self._tree.connect(port, account)
            threading.Thread(target=self._serve, args=(stream, wait), daemon=True).start()
        except (OSError, RuntimeError) as error:
            self._connected.remove(stream)
            raise LaunchError("the node has no processes, threads or sockets left") from error

    def attempt_ended(self) -> None:
        for stream in self._watchers:
            stream.close(TASK_ENDED)

    def _serve(self, stream: Stream, wait: Callable[[], socket.socket]) -> None:
        try:
            sock = wait()
        except ConnectionRefusedError:
            stream.close("nothing listens there")
        except OSError as error:
            stream.close(error.strerror or str(error))
        else:
            with contextlib.suppress(StreamEnded):
                stream.send_now(Channel.READY)
            tcp.carry(sock, stream)
        finally:
            self._connected.remove(stream)
