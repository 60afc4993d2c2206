"""Output: fetched through the broker, exact to the byte, and within the spool's limits."""

import hashlib
import os
import random
import subprocess
import sys

import psutil
import pytest

import hopq
from tests.support.cluster import QUICK_LIVENESS, wait_for_file
from tests.support.hardware import small_disk
from tests.support.waiting import until


def peak_memory(process):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def spool_size(cluster, job):
    return sum(file.stat().st_size for file in cluster.home.glob(f"nodes/*/output/{job}/*std*"))


@pytest.mark.parametrize("broker", [None, "embedded"])
def test_binary_output_is_exact_on_both_streams(cluster, broker):
    cluster.up(nodes=1, broker=broker)
    data = bytes(range(256)) + os.urandom(3 * 2**20 + 17)
    (cluster.work / "data").write_bytes(data)
    job = cluster.submit("cat data; head -c 1000 data >&2")
    cluster.wait(job)
    assert cluster.hopq("logs", job, text=False).stdout == data
    assert cluster.hopq("logs", job, "--stderr", text=False).stdout == data[:1000]


def test_a_gigabyte_is_exact_and_takes_bounded_memory(cluster):
    cluster.up(nodes=1)
    block, expected, received = (
        random.Random(1).randbytes(2**20 - 4),
        hashlib.sha256(),
        hashlib.sha256(),
    )
    for number in range(1024):
        expected.update(b"%04d" % number + block)
    (cluster.work / "block").write_bytes(block)
    write = (
        "import sys; b = open('block', 'rb').read()\n"
        "for n in range(1024): sys.stdout.buffer.write(b'%04d' % n + b)"
    )
    cluster.wait(job := cluster.submit([sys.executable, "-c", write]))
    logs, size = cluster.spawn("logs", job, stdout=subprocess.PIPE), 0
    while chunk := logs.stdout.read(2**20):
        received.update(chunk)
        size += len(chunk)
        if size == 1000 * 2**20:
            worker = cluster.process("n1")
            watched = [logs, cluster.process("scheduler"), worker, *worker.children(recursive=True)]
            assert max(map(peak_memory, watched)) < 2**30 / 4  # nobody holds the file
    assert (logs.wait(), size, received.digest()) == (0, 2**30, expected.digest())
    next(cluster.home.glob("nodes/n1/output/1/*.stdout")).unlink()


def test_following_starts_before_the_task_and_ends_with_it(cluster):
    cluster.up(nodes=1)
    job = cluster.submit(f"echo first; {wait_for_file('go')}; printf last", hold=True)
    assert "has not started" in cluster.hopq("logs", job).stderr
    logs = cluster.spawn("logs", "-f", job, stdout=subprocess.PIPE)
    cluster.client.release(job)
    assert logs.stdout.readline() == b"first\n"
    assert cluster.output(job) == b"first\n"
    cluster.write("go", "")
    assert (logs.stdout.read(), logs.wait()) == (b"last", 0)


@pytest.mark.parametrize("output", [None, "own.txt"])
def test_each_attempt_keeps_its_own_output(cluster, output):
    cluster.up(nodes=1)
    path = output and cluster.write(output, "from another day\n")
    job = cluster.submit("echo attempt $HOPQ_ATTEMPT; [ $HOPQ_ATTEMPT = 2 ]", output=path)
    cluster.wait(job)
    cluster.client.requeue(job)
    assert cluster.wait(job).state == "finished"
    assert cluster.hopq("logs", job).stdout == "attempt 2\n"
    assert cluster.hopq("logs", job, "--attempt", 1).stdout == "attempt 1\n"
    assert "no attempt 3" in cluster.hopq("logs", job, "--attempt", 3, status=1).stderr
    assert not path or path.read_text() == "attempt 1\nattempt 2\n"


def test_with_its_node_away_logs_prints_what_was_kept_and_names_the_node(cluster):
    cluster.up(nodes=1, settings=QUICK_LIVENESS)
    failed, finished = cluster.submit("seq 1000; echo why >&2; exit 1"), cluster.submit("echo fine")
    cluster.wait(failed), cluster.wait(finished)
    last_lines = "".join(f"{n}\n" for n in range(981, 1001))
    cluster.kill("n1")
    for _ in ("before it is known to be away", "after"):
        done = cluster.hopq("logs", failed, status=3)
        assert done.stdout == last_lines
        assert "node n1" in done.stderr and "only the last lines" in done.stderr
        cluster.until_node("n1", state="down")
    assert cluster.hopq("logs", failed, "--stderr", status=3).stdout == "why\n"
    assert "node n1, which is down" in cluster.hopq("logs", finished, status=3).stderr
    assert cluster.json("show", f"{failed}_0")["stdout_tail"] == last_lines
    cluster.hopq("up")
    assert cluster.output(finished) == b"fine\n"


def test_output_past_the_caps_is_dropped_and_the_task_runs_on(cluster):
    cluster.up(nodes=1, settings='[spool]\nmax_stream = "1M"\nmax_job = "3M"')
    job = cluster.submit("head -c 5000000 /dev/zero; echo; echo the end", array="1-6%1")
    assert cluster.wait(job).state == "finished"
    assert spool_size(cluster, job) == 3 * 2**20
    done = cluster.hopq("logs", f"{job}_1", text=False)
    assert done.stdout == bytes(2**20)
    assert b"did not fit" in done.stderr
    assert cluster.client.task(f"{job}_6").stdout_tail.endswith("the end\n")
    cluster.wait(other := cluster.submit("echo room for me"))
    assert cluster.output(other) == b"room for me\n"


def test_a_noisy_job_takes_at_most_half_of_a_small_disk(cluster):
    cluster.up(nodes=0, settings='[spool]\nmin_free = "1M"')
    prefix, disk = small_disk(cluster.work / "disk", "32m")
    worker = cluster.start_worker("extra", "--spool", disk / "spool", prefix=prefix)
    assert (
        cluster.wait(cluster.submit("head -c 100000000 /dev/zero", array="1-4")).state == "finished"
    )
    usage = psutil.disk_usage(f"/proc/{worker.pid}/root{disk}")
    assert 0.3 < usage.used / usage.total <= 0.5
    cluster.wait(other := cluster.submit("echo room for me"))
    assert cluster.output(other) == b"room for me\n"
    cluster.stop_worker(worker)


def test_the_spool_keeps_to_its_retention_but_spares_running_jobs(cluster):
    cluster.up(nodes=1, settings='[spool]\nkeep = "0.5s"')
    running = cluster.submit("echo still here; sleep 600")
    until(lambda: spool_size(cluster, running))
    cluster.wait(ended := cluster.submit("echo old news; exit 1"))
    until(lambda: not spool_size(cluster, ended))
    done = cluster.hopq("logs", ended, status=1)
    assert (done.stdout, "no longer keeps it" in done.stderr) == ("old news\n", True)
    assert cluster.output(running) == b"still here\n"


def test_a_site_can_keep_output_in_a_folder_of_its_own(cluster):
    cluster.up(nodes=1, settings=f"[node]\nlog_dir = '{cluster.work}/logs'")
    cluster.wait(job := cluster.submit("echo here"))
    assert (
        cluster.output(job) == (cluster.work / "logs/n1/1/1_0.1.stdout").read_bytes() == b"here\n"
    )


def test_only_the_owner_or_an_administrator_reads_or_stops_a_job(cluster):
    cluster.up(nodes=1)
    alice, bob = cluster.client_of("alice"), cluster.client_of("bob")
    cluster.wait(job := cluster.submit("echo secret; exit 1", client=alice, env={"K": "secret"}))
    assert b"".join(alice.logs(job)) == cluster.output(job) == b"secret\n"
    with pytest.raises(hopq.Forbidden, match="alice"):
        list(bob.logs(job))
    with pytest.raises(hopq.Refused, match="alice"):
        bob.requeue(job)
    assert "secret" not in bob.job(job).model_dump_json() + bob.task(job).model_dump_json()


@pytest.mark.parametrize("name", ["/dev/stderr", "/dev/fd/2", "/proc/self/fd/2"])
def test_output_cannot_be_sent_to_a_descriptor_which_would_be_the_keepers(running, name):
    job = running.submit("echo mine", output=name)
    task = until(lambda: (task := running.client.task(job)).state in ("held", "finished") and task)
    assert task.hold and "name a file" in task.hold.message
