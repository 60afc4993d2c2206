"""A busy cluster is upgraded in place: first its files, then its scheduler, then its workers."""

import pytest

import hopq
from tests.support.cluster import wait_for_file
from tests.support.processes import alive_beneath, is_running
from tests.support.releases import TODAY
from tests.support.waiting import until

# Each task notes its start and its pid, and runs until the test lets it go.
LONG_TASK = (
    "echo $HOPQ_INDEX >> starts; echo $$ > pid$HOPQ_INDEX; echo before; "
    f"{wait_for_file('go$HOPQ_INDEX')}; echo after"
)


class Work:
    """Jobs in every state that can outlast an upgrade, submitted with the released command."""

    def __init__(self, cluster):
        def submit(command, *flags):
            return int(cluster.hopq("submit", *flags, "--shell", command).stdout)

        self.ended = submit("echo long ago; exit 3")
        self.running = submit(LONG_TASK, "--array", "1-5")
        self.dependent = submit("true", "--after-any", self.running)
        self.held = submit("true", "--hold")
        self.queued = submit(wait_for_file("go"), "--array", "1-3%1")
        self.deferred = submit("false", "--retries", 1, "--retry-delay", "1h")
        self.retrying = submit(
            f"[ $HOPQ_ATTEMPT = 1 ] || {wait_for_file('go')}; false",
            *("--retries", 2, "--retry-delay", 0),
        )
        self.stopping = submit(
            f"trap 'echo TERM >> stops' TERM; echo $$ > stubborn; {wait_for_file('go')}",
            *("--grace", "1h"),
        )
        self.processes = {n: cluster.processes_in(f"pid{n}")[0] for n in range(1, 6)}
        (self.stubborn,) = cluster.processes_in("stubborn")
        cluster.client.cancel(self.stopping)
        cluster.until_lines("stops")
        cluster.wait(self.ended)
        cluster.until_counts(self.running, running=5)
        cluster.until_counts(self.queued, running=1, queued=2)
        cluster.until_task(f"{self.deferred}_0", state="queued", failures=1)
        cluster.until_task(f"{self.retrying}_0", state="running", attempt=2)


def stop(cluster, *parts):
    daemons = [cluster.process(part) for part in parts]
    for daemon in daemons:
        daemon.terminate()
    until(lambda: not any(map(is_running, daemons)))


def worker_versions(cluster):
    return {node.release for node in cluster.client.nodes()}


def read_exec_and_cancel(cluster, work, index, too_old):
    task = f"{work.running}_{index}"
    assert cluster.output(task) == b"before\n"
    assert cluster.client.exec(task, "echo $HOPQ_INDEX").stdout == b"%d\n" % index
    with pytest.raises(hopq.Unsupported, match=too_old):
        cluster.client.forward(task, 80, local_port=0)
    cluster.client.cancel(task)
    assert cluster.ended_task(task).cause == "canceled"
    assert not is_running(work.processes[index])


def run_new_tasks(cluster):
    """Fills the free CPUs with tasks, steers them to their end, and returns their keepers."""
    count = sum(node.cpus - node.cpus_allocated for node in cluster.client.nodes())
    job = cluster.submit(
        f"echo $HOPQ_INDEX; echo $PPID >> keepers-$HOPQ_JOB_ID; {wait_for_file('go-$HOPQ_JOB_ID')}",
        array=range(count),
        memory="64M",
    )
    keepers = cluster.processes_in(f"keepers-{job}", count)
    cluster.until_counts(job, running=count)
    assert cluster.client.exec(f"{job}_1", "echo beside").stdout == b"beside\n"
    cluster.client.cancel(f"{job}_0")
    cluster.write(f"go-{job}", "")
    cluster.wait(job)
    assert cluster.states(job) == [("failed", "canceled")] + [("finished", None)] * (count - 1)
    assert cluster.output(f"{job}_1") == b"1\n"
    return keepers


def test_the_same_attempts_go_on(released, cluster, rabbit, tmp_path):
    installed = released.install_in(tmp_path / "site-packages")
    cluster.env |= installed.env
    rabbit.clear()
    cluster.hopq("up", "--broker", rabbit.url(), "--nodes", 2, "--cpus", 6, "--memory", "2G")
    work = Work(cluster)
    keepers = [process.parent() for process in work.processes.values()]
    assert all(str(installed.folder) in " ".join(keeper.cmdline()) for keeper in keepers)

    # The released daemons and keepers run on, with today's files beneath them.
    TODAY.install_in(installed.folder)
    of_the_release = alive_beneath()
    read_exec_and_cancel(cluster, work, 1, too_old="the scheduler is too old")
    assert set(run_new_tasks(cluster)) - set(of_the_release), "no keeper of today's was started"

    before = released.run("describe_cluster.py", cluster)
    assert f"task {work.stopping}_0.state = 'stopping'" in before
    stop(cluster, "scheduler")
    cluster.hopq("up")
    assert worker_versions(cluster) == {released.version}
    assert sorted(before - TODAY.run("describe_cluster.py", cluster)) == []
    read_exec_and_cancel(cluster, work, 2, too_old="the worker of n. is too old")

    # One task ends while it has no worker, so only its keeper's record has the result.
    stop(cluster, "n1", "n2")
    cluster.write("go3", "")
    until(lambda: not is_running(work.processes[3]))
    cluster.hopq("up")
    assert worker_versions(cluster) == {TODAY.version}
    assert cluster.ended_task(f"{work.running}_3").state == "finished"
    read_exec_and_cancel(cluster, work, 4, too_old="started before the node was upgraded")
    run_new_tasks(cluster)

    assert is_running(work.stubborn) and cluster.lines("stops") == ["TERM"]
    assert cluster.client.task(f"{work.stopping}_0").state == "stopping"
    cluster.client.cancel(work.stopping, force=True)
    assert cluster.wait(work.stopping).state == "canceled"
    waiting = [cluster.client.job(job) for job in (work.dependent, work.held, work.deferred)]
    assert [job.waiting.reason for job in waiting] == ["dependency", "held", "backoff"]

    cluster.client.release(work.held)
    cluster.write("go", "")
    cluster.write("go5", "")
    for job in (work.dependent, work.held, work.queued):
        assert cluster.wait(job).state == "finished"
    retried = cluster.ended_task(f"{work.retrying}_0")
    assert (retried.state, retried.attempt) == ("failed", 3)
    assert [task.attempt for task in cluster.client.tasks(work.running)] == [1] * 5
    assert sorted(cluster.lines("starts")) == list("12345")
    for index in (3, 5):
        assert cluster.output(f"{work.running}_{index}") == b"before\nafter\n"
    assert cluster.output(f"{work.ended}_0") == b"long ago\n"
    until(lambda: not any(map(is_running, keepers)))
