"""`scontrol update` of a job, and how a job's request is shown."""

import pytest

from hopq.slurm.notation import ids
from tests.slurm.direct import Direct

SLEEP = ["sleep", "600"]
M = 2**20


@pytest.fixture
def ask(slurm):
    return Direct(slurm)


def keys(ask, job, *names):
    (line,) = ask(f"scontrol -o show job {job}")
    found = dict(word.partition("=")[::2] for word in line.split())
    return [found.get(name) for name in names]


def test_a_waiting_job_runs_as_it_was_updated(slurm, ask):
    command = "echo $SLURM_CPUS_ON_NODE $SLURM_MEM_PER_NODE ${SLURM_MEM_PER_CPU-no}"
    flags = "--begin=now+2days", "-J", "old", "--mem-per-cpu=100", "-o", "%x.out"
    job = slurm.sbatch(*flags, "--wrap", command)
    ask(f"scontrol update JobId={job} NumCPUs=3 JobName=new Nice=5 Comment='a note'")
    assert ask(f"squeue -h -j {job} -o '%j|%C|%m|%y|%k'") == ["new|3|100M|5|a note"]
    assert slurm.client.job(job).steps[0].memory == 300 * M
    assert keys(ask, job, "StdOut") == [str(slurm.work / "old.out")]

    ask(f"scontrol update job {job} MinMemoryNode=1G StartTime=2040-01-02T03:04")
    assert keys(ask, job, "MinMemoryNode", "MinMemoryCPU") == ["1G", None]
    assert keys(ask, job, "EligibleTime", "StartTime") == ["2040-01-02T03:04:00"] * 2
    ask("scontrol update JobName=new StartTime=now")
    assert slurm.cluster.wait(job).state == "finished"
    assert slurm.cluster.lines("old.out") == ["3 1024 no"]
    assert "already finished" in ask.refusal(f"scontrol update JobId={job} Nice=1")


@pytest.mark.parametrize(
    ("flag", "before", "after"),
    [("--mem=100", "100/", "600/"), ("--mem-per-cpu=100", "/100", "/300")],
)
def test_a_job_is_told_its_present_memory_and_time_limit(slurm, ask, flag, before, after):
    left = "$((SLURM_JOB_END_TIME - SLURM_JOB_START_TIME))"
    command = f"echo $SLURM_MEM_PER_NODE/$SLURM_MEM_PER_CPU {left}; false"
    job = slurm.sbatch("--hold", "-t5", "-c2", flag, "-o", "out", "--wrap", command)
    ask(f"scontrol update JobId={job} TimeLimit=+5")
    ask(f"scontrol release {job}")
    slurm.cluster.wait(job)
    slurm.client.requeue(job, memory="600M", time_limit="1h")
    slurm.cluster.wait(job)
    assert slurm.cluster.lines("out") == [f"{before} 600", f"{after} 3600"]


def test_a_time_limit_is_set_added_to_taken_from_and_lifted(slurm, ask):
    job = slurm.cluster.submit(SLEEP, time_limit="10m")
    slurm.cluster.until_counts(job, running=1)
    for words, shown in {
        "=+5": "15:00",
        "-=3": "12:00",
        "=1-2": "1-02:00:00",
        "=UNLIMITED": "UNLIMITED",
    }.items():
        ask(f"scontrol update jobid={job} TimeLimit{words}")
        assert ask("squeue -h -o %l") == [shown]
    assert "no time limit to add to" in ask.refusal(f"scontrol update jobid={job} TimeLimit=+5")


def test_each_task_of_an_array_adds_to_its_own_limit_and_the_throttle_changes(slurm, ask):
    job = slurm.cluster.submit(SLEEP, array="1-4%1", time_limit="10m")
    slurm.cluster.until_counts(job, running=1)
    ask(f"scontrol update jobid={ids.number_of(job, 1)} TimeLimit=20")
    ask(f"scontrol update jobid={job} TimeLimit=+5 ArrayTaskThrottle=3")
    slurm.cluster.until_counts(job, running=3, queued=1)
    assert ask("squeue -hr -S i -o %l") == ["25:00", "15:00", "15:00", "15:00"]
    assert "only the time limit" in ask.refusal(f"scontrol update jobid={job}_4 NumCPUs=2")


def test_a_bad_update_names_its_cause_and_changes_nothing(slurm, ask):
    waiting = slurm.cluster.submit(SLEEP, name="kept", time_limit="10m", hold=True)
    running = slurm.cluster.submit(SLEEP, name="kept")
    slurm.cluster.until_counts(running, running=1)
    for job, words, cause in (
        (waiting, "NumCPUs=0", "Invalid NumCPUs value '0'"),
        (waiting, "NumCPUs=5", "CPU count specification invalid"),
        (waiting, "MinMemoryNode=1.5G", "Invalid MinMemoryNode value"),
        (waiting, "MinMemoryNode=1 MinMemoryCPU=1", "mutually exclusive"),
        (waiting, "StartTime=soon", "Invalid StartTime value"),
        (waiting, "TimeLimit=-10", "decrement larger than current time limit"),
        (waiting, "Nice+=1", "only TimeLimit takes +="),
        (waiting, "Partition=gpu", "Invalid partition name specified for job"),
        (waiting, "ArrayTaskThrottle=2", "array"),
        (running, "NumCPUs=2", "no longer pending"),
    ):
        assert cause in ask.refusal(f"scontrol update JobId={job} JobName=lost {words}")
    assert ask("squeue -h -o %j") == ["kept", "kept"]


def test_an_exclusive_job_shows_its_request_until_it_has_its_grant(slurm, ask):
    job = slurm.sbatch("-H", "--exclusive", "-c2", "--mem=0", "--wrap", "sleep 600")
    names = "NumCPUs", "CPUs/Task", "MinMemoryNode", "OverSubscribe"
    assert keys(ask, job, *names) == ["2", "2", "0", "NO"]
    ask(f"scontrol release {job}")
    slurm.cluster.until_counts(job, running=1)
    assert keys(ask, job, *names) == ["4", "2", "0", "NO"]
    assert ask(f"sacct -XnP -j {job} -o reqcpus,alloccpus") == ["2|4"]
