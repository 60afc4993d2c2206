"""`partitions`, `projects` and `reservation`, and what a preemption looks like to its victim."""

import re
import subprocess

import pytest

from tests.support import processes
from tests.support.cluster import Cluster
from tests.support.waiting import PATIENCE, until

SETTINGS = """
[scheduling]
preempt_after = 0

[partitions.main]
default = true
labels = {}
per_user = { max_memory = "8G" }

[partitions.debug]
labels = {}
max_time = "30m"
projects = ["vision"]

[projects.vision]
max_cpus = 4
cpu_hours = 20000
"""


@pytest.fixture(scope="module")
def module_cluster(tmp_path_factory, rabbit):
    """One node of two CPUs, for `running`."""
    own = Cluster(tmp_path_factory.mktemp("cluster"), rabbit)
    try:
        yield own.up(nodes=1, cpus=2, settings=SETTINGS)
    finally:
        own.close()
        processes.fail_if_any_is_left(spared=rabbit.own_processes)


def rows(done):
    """Returns the rows of a table by their first word, each as a dict by column."""
    header, *lines = (re.split(" {2,}", line) for line in done.stdout.splitlines())
    return {cells[0].split()[0]: dict(zip(header, cells, strict=False)) for cells in lines}


def test_a_jobs_partition_and_project_show_wherever_it_does(running):
    command = "echo $HOPQ_PARTITION ${HOPQ_PROJECT-none} >>seen; exec sleep 600"
    job = running.submit(command, partition="debug", project="vision")
    running.until_lines("seen")
    inside_a_task = {"HOPQ_PARTITION": "debug", "HOPQ_PROJECT": "vision"}
    other = running.hopq("submit", "--shell", command, env=inside_a_task).stdout.strip()
    assert running.until_lines("seen", 2) == ["debug vision", "main none"]

    listed = rows(running.hopq("jobs"))
    assert [(row["PARTITION"], row["PROJECT"]) for row in listed.values()] == [
        ("debug", "vision"),
        ("main", "-"),
    ]
    assert list(rows(running.hopq("jobs", "--partition", "main"))) == [other]
    assert [each["id"] for each in running.json("jobs", "--project", "vision")] == [job]
    assert re.search("partition +debug\nproject +vision\n", running.hopq("show", job).stdout)

    partitions = rows(running.hopq("partitions"))
    assert partitions["main"]["RULES"] == "per_user.max_memory=8G"
    debug = [partitions["debug"][name] for name in ("CPUS", "OPEN TO", "RULES")]
    assert debug == ["1/2", "project vision", "max_time=30m"]
    assert re.search("nodes +n1\n", running.hopq("partitions", "debug").stdout)
    assert [each["max_time"] for each in running.json("partitions", "debug")] == [1800]
    vision = rows(running.hopq("projects"))["vision"]
    assert (vision["CPUS"], vision["CPU HOURS"][-7:]) == ("1/4", "/20,000")
    assert "there is no project speech" in running.hopq("projects", "speech", status=1).stderr

    for option, names in (("--partition", ["main", "debug"]), ("--project", ["vision"])):
        asking = {"_HOPQ_COMPLETE": "bash_complete", "COMP_WORDS": f"hopq run {option} "}
        offered = until(
            lambda env=asking: running.hopq(env=env | {"COMP_CWORD": "3"}).stdout.split()
        )
        assert offered == [f"plain,{name}" for name in names]


def test_a_workflow_shows_each_steps_partition_and_an_update_warns_of_a_dead_end(running):
    steps = '[[step]]\nname = "a"\n[[step]]\nname = "b"\npartition = "debug"\n'
    text = f'command = "true"\nproject = "vision"\ngpus = 1\n{steps}'
    job = running.hopq("submit", "--file", "-", input=text, stdin=None).stdout.strip()
    shown = running.hopq("show", job).stdout
    assert re.search("STEP +PARTITION +TASKS.*\na +main .*\nb +debug ", shown)

    warned = running.hopq("update", job, "--gpus", 2).stderr
    assert warned.startswith(f"hopq: warning: job {job} will wait, because ")
    assert not running.hopq("update", job, "--gpus", 0).stderr


def test_a_window_lists_what_will_overlap_it_and_why_gives_a_forecast(running):
    endless, short = running.submit("sleep 600"), running.submit("sleep 600", time_limit="10m")
    for job in (endless, short):
        running.until_task(job, state="running")
    add = ["reservation", "add", "--begin", "1h", "--for", "2h"]
    said = running.hopq(*add, "disks", "--nodes", "all", "--note", "new\x1b[31m").stdout
    assert "reservation disks keeps all nodes for maintenance" in said
    assert re.search(f"1 task may run into it.*\n.*\n{endless}_0 .* n1 +no time limit\n$", said)
    later = ["--begin", "1d", "--nodes", "n[1]", "--project", "vision"]
    made = running.json(*add, "course", *later)
    assert (made["nodes"], made["projects"], made["maintenance"]) == (["n1"], ["vision"], False)
    assert [each["task"] for each in made["overlapping"]] == [f"{endless}_0"]
    listed = rows(running.hopq("reservation", "list"))
    assert [row["FOR"] for row in listed.values()] == ["maintenance", "project vision"]
    assert "\x1b" not in listed["disks"]["NOTE"]

    waiting = running.submit("true", time_limit="1m")
    assert "forecast: it should start at about" in running.hopq("why", waiting).stdout

    wrong = running.hopq(*add, "x", "--nodes", "all", "--for", "soon", status=2).stderr
    assert wrong.startswith("hopq: --for: 'soon' is not a duration")
    assert running.hopq("reservation", "remove", "disks").stdout == "reservation disks removed\n"
    assert running.json("reservation", "remove", "course")["changed"]
    assert running.json("reservation", "list") == []


def test_run_carries_on_across_a_preemption_and_the_attempt_says_for_whom(running):
    script = (
        "echo attempt $HOPQ_ATTEMPT; test -e saved && exit; "
        "trap ': >saved; echo saved; exit 0' USR1; echo >ready; sleep 600 & wait"
    )
    options = ["--preemptible", "--cpus", 2, "--warn-signal", "USR1@10m"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    run = running.spawn("run", *options, "--shell", script, **pipes)
    running.until_lines("ready")
    (victim,) = running.client.jobs()
    urgent = running.submit("true")
    printed, notes = run.communicate(timeout=PATIENCE)
    assert (run.returncode, printed) == (0, "attempt 1\nsaved\nattempt 2\n")
    assert notes == f"hopq: {victim.id}_0 runs again, as attempt 2 on n1\n"

    purpose = f"to make room for job {urgent} of {running.client.user}"
    assert running.hopq("history", victim.id).stdout.count(f"preempted: {purpose}") == 2
    shown = running.hopq("show", victim.id, "--attempt", 1).stdout
    assert re.search(f"cause +preempted\n.*stop +preempted at .*, {purpose}\n", shown, re.DOTALL)
    assert re.search("preemptible +yes\n", shown)
    assert running.json("show", victim.id, "--attempt", 1)["cause"] == "preempted"
    events = running.json("events", "--job", victim.id)
    assert [each["cause"] for each in events].count("preempted") == 2
