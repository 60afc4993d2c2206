"""What a node deletes of its tasks' output, and how much it reads to decide that."""

import errno
import os
import subprocess
import time

import pytest

from node_worker.keeper import layout
from node_worker.settings import SpoolSettings
from node_worker.spool import disk_space
from node_worker.spool.retention import Retention
from tests.support.mounts import MountNamespace

MIB = 2**20


def write(outputs, job, size, files=1, age=0):
    folder = outputs / str(job)
    folder.mkdir(exist_ok=True)
    for number in range(files):
        (folder / f"{job}_{number}.1.stdout").write_bytes(bytes(size // files))
    (folder / "blocks").write_bytes(b"." * (size // layout.BLOCK))
    os.utime(folder / "blocks", (time.time() - age,) * 2)


def kept_after_a_round(retention, outputs, in_use=()):
    retention.note_jobs_in_use(in_use)
    retention.enforce()
    return sorted(int(name) for name in os.listdir(outputs) if name != "filler")


@pytest.fixture
def mounts():
    with MountNamespace() as namespace:
        yield namespace


def test_the_oldest_output_makes_way_on_a_disk_that_is_smaller_than_max_total(mounts, tmp_path):
    outputs = mounts.small_disk(tmp_path, 16 * MIB).reached_at
    retention = Retention(str(outputs), lambda: SpoolSettings(min_free=MIB))
    for job in range(1, 8):
        write(outputs, job, 2 * MIB, age=100 - job)
    assert kept_after_a_round(retention, outputs, in_use=[1]) == [1, 4, 5, 6, 7]
    assert kept_after_a_round(retention, outputs) == [1, 4, 5, 6, 7]


def test_output_is_kept_if_deleting_it_would_not_bring_the_node_back(mounts, tmp_path):
    disk = mounts.small_disk(tmp_path, 16 * MIB)
    write(disk.reached_at, 1, MIB // 2)
    disk.fill()
    retention = Retention(str(disk.reached_at), lambda: SpoolSettings(min_free=MIB))
    assert kept_after_a_round(retention, disk.reached_at) == [1]


def test_the_oldest_output_makes_way_when_inodes_run_out(mounts, tmp_path):
    outputs = mounts.small_disk(tmp_path).reached_at
    subprocess.run([*mounts.prefix, "mount", "-no", "remount,nr_inodes=500", tmp_path], check=True)
    for job in range(1, 6):
        write(outputs, job, 0, files=95, age=100 - job)
    assert "inodes" in disk_space.find_problem(str(outputs), MIB)
    retention = Retention(str(outputs), lambda: SpoolSettings(min_free=MIB))
    assert kept_after_a_round(retention, outputs) == [3, 4, 5]
    assert disk_space.find_problem(str(outputs), MIB) is None


def test_a_quota_that_is_used_up_counts_as_a_full_disk(tmp_path, monkeypatch):
    def refuse(**_):  # a real quota needs a kernel and a file system that were set up for it
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    for job in range(1, 6):
        write(tmp_path, job, MIB, age=100 - job)
    monkeypatch.setattr(disk_space.tempfile, "TemporaryFile", refuse)
    assert "quota" in disk_space.find_problem(str(tmp_path), MIB)
    retention = Retention(str(tmp_path), lambda: SpoolSettings(min_free=MIB))
    assert kept_after_a_round(retention, tmp_path) == [4, 5]


def test_a_file_system_that_does_not_count_free_inodes_never_lacks_them(tmp_path, monkeypatch):
    facts = list(os.statvfs(tmp_path))
    facts[5:8] = 1_000, -1, -1  # the total, free and available inodes, as CephFS gives them
    monkeypatch.setattr(os, "statvfs", lambda _: os.statvfs_result(facts))
    for job in range(1, 4):
        write(tmp_path, job, 0, files=50)
    assert disk_space.find_problem(str(tmp_path), 0) is None
    retention = Retention(str(tmp_path), lambda: SpoolSettings(min_free=0))
    assert kept_after_a_round(retention, tmp_path) == [1, 2, 3]


def test_a_job_that_is_requeued_while_its_output_is_deleted_keeps_it(tmp_path, monkeypatch):
    write(tmp_path, 1, 0, age=100)
    retention, rename = (
        Retention(str(tmp_path), lambda: SpoolSettings(keep=10, min_free=0)),
        os.rename,
    )

    def rename_slowly(old, new):
        monkeypatch.undo()
        retention.note_attempt(1)
        (tmp_path / "1/1_0.2.stdout").write_text("new")
        rename(old, new)

    monkeypatch.setattr(os, "rename", rename_slowly)
    assert kept_after_a_round(retention, tmp_path) == [1]
    assert (tmp_path / "1/1_0.2.stdout").read_text() == "new"


def test_later_rounds_read_few_folders_and_miss_no_short_job(tmp_path, monkeypatch):
    for job in range(1, 1_001):
        write(tmp_path, job, layout.BLOCK, age=2_000 - job)
    (tmp_path / "7.123.deleted").mkdir()
    settings = SpoolSettings(max_total=1_000 * layout.BLOCK, min_free=0)
    retention = Retention(str(tmp_path), lambda: settings)
    assert len(kept_after_a_round(retention, tmp_path)) == 1_000
    retention.note_attempt(1)
    write(tmp_path, 1, 2 * layout.BLOCK)
    retention.note_attempt(1_001)
    write(tmp_path, 1_001, layout.BLOCK)
    reads, stat = [], os.stat
    monkeypatch.setattr(os, "stat", lambda *args, **how: reads.append(args) or stat(*args, **how))
    assert kept_after_a_round(retention, tmp_path) == [1, *range(4, 1_002)]
    assert len(reads) < 150


def test_a_clock_in_the_wrong_year_gets_a_day_to_be_put_right(tmp_path, monkeypatch):
    day, wall, steady = 86_400, time.time(), time.monotonic()
    write(tmp_path, 1, 0, age=15 * day)
    write(tmp_path, 2, 0, age=day)
    retention = Retention(str(tmp_path), lambda: SpoolSettings(min_free=0))

    def kept_at(days_on_the_wall, days_passed):
        monkeypatch.setattr(time, "time", lambda: wall + days_on_the_wall * day)
        monkeypatch.setattr(time, "monotonic", lambda: steady + days_passed * day)
        return kept_after_a_round(retention, tmp_path)

    assert kept_at(365, 0) == kept_at(365, 0.9) == [1, 2]
    assert kept_at(1, 1) == kept_at(365, 2) == [2]
    assert kept_at(366, 3.1) == []
