"""Jobs of `sbatch` run whichever release submitted them, and whichever runs them."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from hopq.slurm.install import install
from tests.slurm.direct import Direct
from tests.support.cluster import wait_for_file
from tests.support.releases import TODAY
from tests.support.waiting import PATIENCE, until

SCRIPT = 'echo "$0"; srun printenv SLURM_STEP_ID; srun printenv SLURM_STEP_ID'


def sbatch(cluster, release, *words):
    """Submits with the code of `release`. The job's `srun` is today's, as after an upgrade."""
    programs = cluster.work / "bin"
    install(programs)
    env = cluster.env | {"PATH": f"{programs}:{cluster.env['PATH']}"} | release.env
    # The program's own #! line would make Python ignore the release's PYTHONPATH.
    argv = [sys.executable, "-P", programs / "sbatch", "--parsable", "-o", "out", *words]
    return int(subprocess.check_output(argv, env=env, cwd=cluster.work, timeout=PATIENCE))


def assert_runs_its_steps(cluster, job, script_name):
    assert cluster.wait(job).state == "finished"
    path, *steps = cluster.lines("out")
    assert (Path(path).name, steps) == (script_name, ["0", "1"])
    until(lambda: not Path(path).parent.exists())


def test_todays_commands_need_no_partitions_or_projects_of_the_scheduler(released, cluster, rabbit):
    rabbit.clear()
    cluster.hopq("up", "--broker", rabbit.url(), "--nodes", 0, env=released.env)
    cluster.start_worker("n1", "--label", "partition=gpu", env=released.env)
    say = "echo $SLURM_JOB_PARTITION $SLURM_JOB_ACCOUNT"
    job = sbatch(cluster, TODAY, "-p", "gpu", "-A", "Lab", "--wrap", say)
    assert cluster.wait(job).state == "finished"
    assert cluster.lines("out") == ["gpu Lab"]
    ask = Direct(SimpleNamespace(cluster=cluster))
    assert ask(f"sacct -nXP -o partition,account -j {job}") == ["gpu|Lab"]
    assert ask("sinfo -h -o %P") == ["main*", "gpu"]
    assert not ask("sacctmgr -n show assoc") + ask("sshare -Uno Account")

    srun = [cluster.work / "bin" / "srun", "cat"]  # this cluster has no interactive tasks
    where = {"env": cluster.env, "cwd": cluster.work, "timeout": PATIENCE}
    assert subprocess.check_output(srun, input=b"typed", **where) == b"typed"


def test_batch_jobs_across_the_upgrade_of_a_worker(released, cluster, rabbit):
    cluster.up(nodes=0)
    old_worker = cluster.start_worker("n1", env=released.env)
    assert_runs_its_steps(cluster, sbatch(cluster, TODAY, "--wrap", SCRIPT), "slurm_script")

    queued = sbatch(cluster, released, "--hold", "--wrap", SCRIPT)
    running = sbatch(cluster, released, "--wrap", f"echo >started; {wait_for_file('go')}; {SCRIPT}")
    cluster.until_lines("started")
    old_worker.kill()
    old_worker.wait()
    cluster.start_worker("n1")
    cluster.write("go", "")
    assert_runs_its_steps(cluster, running, "7")
    assert cluster.client.task(running).attempt == 1
    cluster.client.release(queued)
    assert_runs_its_steps(cluster, queued, "7")
