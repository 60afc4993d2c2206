"""Puts the four parts of the journal together, on one connection."""

import sqlite3
from collections.abc import Callable

from actors.journal.sqlite.accounting import SqliteAccounting
from actors.journal.sqlite.database import Database
from actors.journal.sqlite.disk import Disk
from actors.journal.sqlite.history import SqliteHistory, fold_case
from actors.journal.sqlite.maintenance import SqliteMaintenance
from actors.journal.sqlite.reserve import Reserve
from actors.journal.sqlite.state import SqliteState


class SqliteJournal:
    """The `Journal` in one SQLite database, which its errors call `name`.

    `on_new_job` is told the highest job id after every commit that stores the cluster's record.
    """

    def __init__(
        self,
        connection: sqlite3.Connection,
        name: str,
        on_new_job: Callable[[int], None] | None = None,
        reserve: Reserve | None = None,
    ) -> None:
        self.connection = connection
        connection.create_function("fold_case", 1, fold_case, deterministic=True)
        database = Database(connection, name)
        disk = Disk(database, reserve)
        self.state = SqliteState(database, disk, on_new_job)
        self.history = SqliteHistory(database)
        self.accounting = SqliteAccounting(database)
        self.maintenance = SqliteMaintenance(database, disk, self.history)
