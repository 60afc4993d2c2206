"""Charges equal what real tasks wrote down, and the reports show them."""

import csv
import json
import sys

from pytest import approx

from tests.support.waiting import until

# Works, and writes down its time. Its first attempt then checkpoints and has itself requeued.
TASK = """
import json, os, signal, subprocess, sys, time
began = time.monotonic()

def write_down(*_):
    with open("ledger", "a") as ledger:
        print(json.dumps([time.monotonic() - began, sum(os.times()[:4])]), file=ledger)
    os._exit(0)

signal.signal(signal.SIGTERM, write_down)
while time.process_time() < 0.3:
    pass
if os.environ["HOPQ_ATTEMPT"] == "1":
    open("checkpoint", "w").close()
    time.sleep(600)
write_down()
"""
START_UP = 1.0  # seconds that an attempt may take before its first line, on a busy machine


def test_a_job_that_checkpoints_and_is_requeued_pays_for_both_attempts(running):
    project = "=SUM(A1)"
    job = running.submit([sys.executable, "-c", TASK], cpus=2, memory="512M", project=project)
    until((running.work / "checkpoint").exists)
    running.client.requeue(job)
    assert running.wait(job).state == "finished"
    held, used = map(sum, zip(*map(json.loads, running.lines("ledger")), strict=True))

    flags = ["--since", "2d", "--project", project, "--by", "project"]
    (row,) = running.json("usage", *flags)
    assert list(row)[:2] == ["project", "attempts"]
    assert (row["project"], row["attempts"], row["gpu_seconds"]) == (project, 2, 0)
    assert held <= row["cpu_seconds"] / 2 <= held + 2 * START_UP
    assert row["memory_byte_seconds"] == approx(row["cpu_seconds"] / 2 * 512 * 2**20)
    assert row["cpu_time"] == approx(used, abs=0.2)
    assert 0 < row["utilisation"] <= row["cluster_utilisation"] < 1

    (line,) = csv.DictReader(running.hopq("usage", *flags, "--csv").stdout.splitlines())
    assert (line["project"], list(line)) == (f"'{project}", list(row))
    table = running.hopq("usage", *flags).stdout.splitlines()
    assert table[2].split()[:2] == [project, "2"]
    assert table[4].startswith("The cluster's utilisation: ")

    (step,) = running.json("efficiency", job)
    assert step["wasted_cpu_seconds"] >= row["cpu_seconds"] - row["cpu_time"] - 1e-6 > 0
    assert "--cpus 1 --memory 64M" in running.hopq("efficiency").stdout


def test_processes_that_outlast_their_command_are_charged(running):
    command = "(trap '' TERM; touch ready; sleep 1.3) & until [ -e ready ]; do sleep 0.01; done"
    running.wait(running.submit(command, grace="1m", project="leftovers"))
    (row,) = running.client.usage(since="2d", project="leftovers").rows
    assert row.cpu_seconds >= 1.3
