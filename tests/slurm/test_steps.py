"""The rows for steps in sacct, and sstat."""

import sys

from tests.support.waiting import until

MIB = 2**20
# Holds some memory, uses 0.3 s of CPU time, and then waits for a file.
WORK = """
import os, sys, time
held = b"x" * (int(sys.argv[1]) << 20)
while time.process_time() < 0.3:
    pass
while not os.path.exists(sys.argv[2]):
    time.sleep(0.02)
"""
SCRIPT = f"""#!/bin/sh
srun -n1 -J first {sys.executable} work.py 80 work.py
srun -n1 sh -c 'exit 3'
srun -n1 sh -c 'kill -USR1 $$'
srun -n2 -J last {sys.executable} work.py 30 never
"""


def rows(slurm, program, *words):
    return [line.split("|") for line in slurm.run(program, "-nP", *words).stdout.splitlines()]


def mebibytes(size):
    return float(size[:-1]) / {"K": 1024, "M": 1}[size[-1]]


def seconds(text):
    return sum(float(part) * 60**at for at, part in enumerate(reversed(text.split(":"))))


def test_each_step_has_its_own_row_while_the_job_runs_and_afterwards(slurm):
    slurm.cluster.write("work.py", WORK)
    slurm.cluster.write("job.sh", SCRIPT)
    job = slurm.sbatch("-n2", "-J", "whole", "job.sh")

    def has_settled():
        if not slurm.client.task(job).usage:
            return False
        steps = slurm.client.usage_history(job).srun_steps
        return len(steps) == 4 and (steps[3].memory or 0) > 62 * MIB and steps[3].cpu_time > 0.5

    until(has_settled)
    ((step, ranks, peak, mean, total),) = rows(
        slurm, "sstat", "-j", job, "-o", "JobID,NTasks,MaxRSS,AveRSS,TRESUsageInTot"
    )
    assert (step, ranks) == (f"{job}.3", "2")
    assert 30 < mebibytes(mean) <= mebibytes(peak) < 60 < mebibytes(total.partition("mem=")[2])
    batch, last = rows(slurm, "sstat", "-a", "--format=JobID,MaxRSS", job)
    assert (batch[0], last[0]) == (f"{job}.batch", f"{job}.3")
    assert mebibytes(batch[1]) > 80
    assert slurm.run("sstat", "-j", job).stdout.split()[:2] == ["JobID", "MaxVMSize"]

    shape = ("-j", job, "-o", "JobID,JobName,State,ExitCode,NCPUS,NTasks")
    ended = [
        [f"{job}.0", "first", "COMPLETED", "0:0", "1", "1"],
        [f"{job}.1", "sh", "FAILED", "3:0", "1", "1"],
        [f"{job}.2", "sh", "CANCELLED", "0:10", "1", "1"],
    ]
    assert rows(slurm, "sacct", *shape)[2:] == [
        *ended,
        [f"{job}.3", "last", "RUNNING", "0:0", "2", "2"],
    ]

    slurm.client.cancel(job, force=True)
    slurm.cluster.wait(job)
    assert rows(slurm, "sacct", *shape)[2:] == [
        *ended,
        [f"{job}.3", "last", "CANCELLED", "0:9", "2", "2"],
    ]
    assert [row[0] for row in rows(slurm, "sacct", "-X", *shape)] == [str(job)]
    assert rows(slurm, "sacct", "-j", f"{job}.1", "-o", "JobID") == [[f"{job}.1"]]
    whole, *steps = rows(slurm, "sacct", "-j", job, "-o", "TotalCPU,MaxRSS,Start,End")
    _, first, failed, _, last = steps
    assert mebibytes(first[1]) > 80 > 60 > mebibytes(last[1]) > 30
    assert seconds(first[0]) >= 0.3 > seconds(failed[0])
    assert whole[2] <= first[2] <= first[3] <= last[2] <= last[3] <= whole[3]
    gone = slurm.run("sstat", "-n", "-j", job, status=None)
    assert (gone.returncode, gone.stdout) == (0, "")
    assert gone.stderr == f"sstat: error: no steps running for job {job}\n"


def test_sstat_says_what_is_wrong_with_its_arguments(slurm):
    assert "any jobs" in slurm.run("sstat", status=1).stderr
    assert "Bad job/step" in slurm.run("sstat", "-j", "x!", status=1).stderr
    assert "Invalid field" in slurm.run("sstat", "-j", "1", "-o", "State", status=1).stderr
