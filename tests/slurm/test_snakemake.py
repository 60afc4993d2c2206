"""Snakemake's Slurm executor, unmodified."""

import csv
import subprocess
import sys

import pytest

from hopq.slurm.mapping.attributes import SlurmAttributes

SNAKEFILE = """
rule total:
    localrule: True
    input: "first.count", "second.count", "ranks"
    output: "total"
    shell: "cat {input} > {output}"

rule count:
    input: "{text}.txt"
    output: "{text}.count"
    shell: "echo $(wc -w < {input}) words in $SLURM_ARRAY_JOB_ID > {output}"

rule ranks:
    output: "ranks"
    threads: 2
    resources: mem_mb=1500, runtime=5, slurm_partition="gpu", slurm_account="lab"
    shell: "echo step $SLURM_STEP_ID on $HOPQ_NODE with $HOPQ_CPUS CPUs > {output}"

rule doomed:
    output: "never"
    shell: "exit 3"
"""


@pytest.mark.parametrize("watching", ["sacct", "squeue"])
def test_a_workflow_with_an_array_a_step_and_a_failure(slurm, watching):
    slurm.cluster.write("Snakefile", SNAKEFILE)
    slurm.cluster.write("first.txt", "one two three")
    slurm.cluster.write("second.txt", "four five")
    earlier = len(slurm.client.jobs(all=True))
    options = f"""total never --keep-going --executor slurm --jobs 4 --scheduler greedy
        --slurm-array-jobs count --slurm-status-command {watching} --default-resources mem_mb=1000
        --slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1
        --slurm-efficiency-report --slurm-efficiency-report-path reports"""
    done = subprocess.run(
        [sys.executable, "-m", "snakemake", *options.split()],
        cwd=slurm.work,
        env=slurm.cluster.env | {"XDG_CACHE_HOME": str(slurm.work / "cache")},
        capture_output=True,
        text=True,
        timeout=200,
    )
    print(done.stderr)
    jobs = slurm.client.jobs(all=True)[earlier:]
    (array,) = (job for job in jobs if sum(job.counts.values()) == 2)
    assert slurm.cluster.lines("total") == [
        f"3 words in {array.id}",
        f"2 words in {array.id}",
        "step 0 on g1 with 2 CPUs",
    ]
    (failed,) = (job for job in jobs if job.state == "failed")
    assert done.returncode == 1
    assert f"SLURM-job '{failed.id}' failed, SLURM status is: 'FAILED'" in done.stderr
    (step,) = (SlurmAttributes.of(job.annotations) for job in jobs if job not in (array, failed))
    assert (step.account, step.minutes, step.memory) == ("lab", "5", "1500")
    (report,) = (slurm.work / "reports").iterdir()
    rows = list(csv.DictReader(report.read_text().splitlines()))
    assert len(rows) == 3  # the plugin runs the first task of an array without srun
    (row,) = (row for row in rows if row["RuleName"] == "rule_ranks")
    assert (row["JobID"].partition(".")[2], row["NCPUS"]) == ("0", "2")
    assert float(row["RequestedMem_MB"]) == 1500
    assert float(row["CPU Efficiency (%)"]) > 0
    assert 0 < float(row["Memory Usage (%)"]) < 100
