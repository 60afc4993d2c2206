"""Makes a TCP connection as a task's user, for a keeper that is root.

A firewall's rules on owners, an ident server and /proc/net/tcp all go by whoever made the socket.
So a child gives up root for good, connects, and hands the socket to the keeper.
"""

import errno
import os
import socket
import struct
import sys
from collections.abc import Callable
from functools import partial

from node_worker.keeper import loopback
from node_worker.keeper.account import SystemAccount
from node_worker.keeper.linux.launcher import fork_child

assert sys.platform != "win32"

_INT = struct.Struct("i")


def start(port: int, account: SystemAccount) -> tuple[int, Callable[[], socket.socket]]:
    """Starts the child. Returns its pid, and a call that waits for the socket or raises OSError."""
    ours, theirs = socket.socketpair()
    with theirs:
        try:
            pid = fork_child([theirs.fileno()], partial(_connect, port, account, theirs))
        except OSError:
            ours.close()
            raise
    return pid, partial(_take_socket, ours)


def _connect(port: int, account: SystemAccount, keeper: socket.socket) -> None:
    """Runs in the child. It sends an error number, or else 0 with the socket."""
    with account.assumed():
        try:
            os.setresuid(os.getuid(), os.getuid(), os.getuid())
            os.setresgid(os.getgid(), os.getgid(), os.getgid())
            sock = loopback.connect(port)
            rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, _INT.pack(sock.fileno())
            keeper.sendmsg([_INT.pack(0)], [rights])
        except OSError as error:
            keeper.send(_INT.pack(error.errno or errno.EIO))
        finally:
            os._exit(0)


def _take_socket(child: socket.socket) -> socket.socket:
    with child:
        child.settimeout(2 * loopback.TIMEOUT + 1)
        data, rights, _, _ = child.recvmsg(
            _INT.size, socket.CMSG_LEN(_INT.size), socket.MSG_CMSG_CLOEXEC
        )
    if rights:
        return socket.socket(fileno=_INT.unpack(rights[0][2])[0])
    number = (_INT.unpack(data)[0] if len(data) == _INT.size else 0) or errno.ECONNABORTED
    raise OSError(number, os.strerror(number))
