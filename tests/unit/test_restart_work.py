"""The work of a start follows what is live, and not what is over."""

import sqlite3

import pytest

from actors.journal.interface import JournalUnusable
from actors.journal.sqlite import files
from benchmarks.scale_rig import rig_in


def make_history(folder, jobs, tasks):
    with rig_in(folder) as rig:
        rig.submit(jobs, tasks)
        rig.join(cpus=100)
        assert sum(iter(rig.end_tasks, 0)) == jobs * tasks
        rig.leave()
        rig.journal.maintenance.purge(0, 0)  # returns the free pages, as a start would otherwise


def test_a_start_reads_no_history(tmp_path, monkeypatch):
    def instructions(jobs, tasks):
        folder, steps, connect = tmp_path / f"{jobs}-{tasks}", [], sqlite3.connect
        make_history(folder, jobs, tasks)

        def counting(*args, **how):
            db = connect(*args, **how)
            db.set_progress_handler(lambda: steps.append(1), 1)
            return db

        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", counting)
            patch.setattr(files, "_CHECKED_FIRST_BYTES", 0)
            with rig_in(folder) as rig:
                assert rig.ask([{"type": "list_jobs"}])[0]["jobs"] == []
        return len(steps)

    least = instructions(1, 2)
    assert instructions(1, 300) < 1.1 * least
    assert instructions(100, 1) < 1.1 * least


def test_a_large_journals_damage_is_found_after_the_start(tmp_path, monkeypatch):
    make_history(tmp_path, 1, 300)
    path = tmp_path / files.DATABASE
    whole = path.read_bytes()
    page = whole.rindex(b'"task":"1_150"') // 4096 * 4096
    path.write_bytes(whole[:page] + b"\xff" * 4096 + whole[page + 4096 :])
    with pytest.raises(JournalUnusable, match="damaged"), files.open_journal(tmp_path):
        pass
    monkeypatch.setattr(files, "_CHECKED_FIRST_BYTES", len(whole) - 1)
    with files.open_journal(tmp_path), pytest.raises(JournalUnusable, match="damaged"):
        files.verify(tmp_path)
