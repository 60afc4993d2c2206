"""The tickets that allow streams, each in a file of the spool, so that they outlast the worker."""

import contextlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from node_worker.keeper import layout


class Ticket(NamedTuple):
    """The scheduler's permission for one client to open streams to one attempt."""

    id: str
    user: str
    account: str  # the `user_id` that each of the client's frames must have
    address: str  # where the frames for the client go
    task: str
    attempt: int
    seq: int
    keeper: str  # its name


class TicketFiles:
    """The spool's tickets. They are not synced, since a reboot ends every attempt anyway."""

    def __init__(self, spool: str) -> None:
        self._folder = Path(spool, "tickets")

    def load(self) -> list[Ticket]:
        """Returns the stored tickets, and deletes any file that a crash has torn."""
        found = []
        for path in self._folder.glob("*.json"):
            try:
                fields = json.loads(path.read_bytes())
                found.append(Ticket(*(fields[name] for name in Ticket._fields)))
            except (OSError, ValueError, KeyError, TypeError):
                self.remove(path.stem)
        return found

    def store(self, ticket: Ticket) -> None:
        """Writes a ticket's file. Raises OSError."""
        self._folder.mkdir(layout.PRIVATE_FOLDER, exist_ok=True)
        try:
            self._path(ticket.id).write_text(json.dumps(ticket._asdict()))
        except OSError:
            self.remove(ticket.id)
            raise

    def remove(self, ticket: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._path(ticket))

    def _path(self, ticket: str) -> Path:
        return self._folder / f"{ticket}.json"
