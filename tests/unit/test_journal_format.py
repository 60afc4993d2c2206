"""The journal's schema is versioned, and a migration happens wholly or not at all."""

import sqlite3

import pytest

from actors.journal import files, schema
from actors.journal.interface import JournalUnusable


def query(folder, sql):
    db = sqlite3.connect(folder / files.DATABASE)
    try:
        return db.execute(sql).fetchall()
    finally:
        db.close()


def test_an_older_journal_is_migrated_and_keeps_what_it_holds(tmp_path, monkeypatch):
    with files.open_journal(tmp_path) as journal:
        cluster = journal.cluster()
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "CREATE TABLE novelty (x)"])
    with files.open_journal(tmp_path) as journal:
        assert journal.cluster() == cluster
    assert query(tmp_path, "PRAGMA user_version") == [(len(schema.MIGRATIONS),)]
    assert query(tmp_path, "SELECT * FROM novelty") == []


def test_a_migration_that_fails_changes_nothing(tmp_path, monkeypatch):
    with files.open_journal(tmp_path):
        pass
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "DROP TABLE jobs; nonsense"])
    with pytest.raises(JournalUnusable), files.open_journal(tmp_path):
        pass
    assert query(tmp_path, "SELECT * FROM jobs") == []


def test_every_commit_is_synced(tmp_path):
    with files.open_journal(tmp_path) as journal:
        assert journal._rows("PRAGMA synchronous") + journal._rows("PRAGMA journal_mode") == [
            (2,),
            ("wal",),
        ]
