"""The variables that give Slurm's commands defaults. tests/real_slurm checks their list."""

import pytest

from hopq.slurm.commands import salloc, sbatch, srun
from hopq.slurm.options import input_variables


@pytest.mark.parametrize(
    ("syntax", "table"),
    [
        (sbatch.SYNTAX, input_variables.SBATCH),
        (salloc.SYNTAX, input_variables.SALLOC),
        (srun.SYNTAX, input_variables.SRUN_IN_A_JOB | input_variables.SRUN_FOR_A_NEW_JOB),
    ],
)
def test_each_variable_stands_for_an_option_of_its_command(syntax, table):
    assert {*table.values()} <= {*syntax.options.names()}


def test_sbatch_honours_ignores_or_refuses_a_variable_as_it_does_the_option(slurm):
    env = {"SBATCH_TRES_PER_TASK": "cpu=2", "SBATCH_MEM_BIND": "local", "SLURM_UMASK": "077"}
    job = slurm.sbatch("--wait", "-n2", "--wrap", "echo $SLURM_CPUS_ON_NODE $(umask)", env=env)
    assert slurm.cluster.output(job) == b"4 0077\n"
    ignored = slurm.client.job(job).annotations["slurm.ignored"]
    assert ignored == "--mem-bind=local (from SBATCH_MEM_BIND)"

    env = {"SBATCH_CONTAINER": "mine", "SLURM_EXIT_ERROR": "42"}
    refusal = slurm.run("sbatch", "--wrap", "true", env=env, status=42).stderr
    assert "SBATCH_CONTAINER (--container) is not supported" in refusal


def test_srun_takes_a_new_jobs_size_and_dependency_from_variables(slurm):
    first = slurm.cluster.submit("true")
    env = {"SLURM_DEPENDENCY": f"afterok:{first}", "SLURM_MEM_PER_NODE": "300", "SLURM_NTASKS": "3"}
    done = slurm.run("srun", "-n1", "printenv", "SLURM_JOB_ID", env=env, status=None)
    job = slurm.client.job(int(done.stdout))
    assert [str(each) for each in job.once] == [f"{first}:succeeded"]
    assert (job.steps[0].memory, job.steps[0].cpus) == (300 * 2**20, 1)
    assert "has 1 GPUs" in slurm.run("srun", "true", env={"SLURM_GPUS": "1"}, status=1).stderr


def test_scancel_asks_about_each_job_if_told_to(slurm):
    spared, doomed, unanswered = (slurm.cluster.submit("true", hold=True) for _ in range(3))
    env = {"SCANCEL_INTERACTIVE": "true"}
    asked = slurm.run("scancel", spared, doomed, unanswered, env=env, input="no\nwhat\nY\n").stdout
    assert asked.count(f"Cancel job_id={doomed} name=true partition=main [y/n]? ") == 2
    assert {job.id for job in slurm.client.jobs()} == {spared, unanswered}
    slurm.run("scancel", spared, env={"SCANCEL_INTERACTIVE": "false"})
    assert {job.id for job in slurm.client.jobs()} == {unanswered}
