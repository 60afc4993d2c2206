"""srun: runs a step of a job, from inside or outside it. Given no job, it submits a new one."""

import os
from collections.abc import Mapping

from hopq.slurm.errors import SlurmError, quoted
from hopq.slurm.mapping import variables
from hopq.slurm.notation import values
from hopq.slurm.options import input_variables
from hopq.slurm.options.getopt import GivenOption, print_help_or_version
from hopq.slurm.options.job_arguments import JobArguments, JobSyntax, unsupported
from hopq.slurm.options.layout import ONE_NODE
from hopq.slurm.steps import relay
from hopq.slurm.steps.caller import Caller
from hopq.slurm.steps.ranks import complain

_IN_THE_COMMAND = "run it from the command itself"
SYNTAX = JobSyntax(
    "srun [OPTIONS...] PROGRAM [ARGUMENTS...]",
    "cpu-bind,cpu_bind= exact jobid= kill-on-bad-exit,K? label,l mpi= overlap preserve-env,E "
    "pty? unbuffered,u wait,W=",
    "accel-bind= bcast? bcast-exclude= compress? disable-status,X "
    "msg-timeout= quit-on-interrupt resv-ports? send-libs? slurmd-debug= threads,T= whole",
    {
        "x11?": "there is no forwarding of X11",
        "immediate,I?": "a job waits until it can run",
        "multi-prog": "have one script choose by SLURM_PROCID",
        "no-allocate,Z": "all work is scheduled",
        "relative,r=": ONE_NODE,
        "het-group=": ONE_NODE,
        **dict.fromkeys(("prolog=", "epilog=", "task-prolog=", "task-epilog="), _IN_THE_COMMAND),
    },
)
_GPU_COUNTS = {"gpus", "gpus-per-node", "gpus-per-task", "gres", "ntasks-per-gpu", "tres-per-task"}


def main(words: list[str]) -> int:
    typed, command = SYNTAX.options.parse(words, mixed=False)
    if print_help_or_version(typed, SYNTAX.help):
        return 0
    if not command:
        raise SlurmError("No command given to execute.")
    if ":" in command[:-1] and command[command.index(":") + 1].startswith("-"):
        raise unsupported("a heterogeneous step", ONE_NODE)
    if caller := Caller.received(os.environ):  # another srun has sent this one to the job's node
        args = _arguments(typed, caller.variables, has_a_job=True)
        return _run_step(args, command, caller.enter_job())
    own_job = os.environ.get("SLURM_JOB_ID") or os.environ.get("HOPQ_JOB_ID")
    named = {each.name: each.value for each in typed}.get("jobid")
    if _is_inside_a_job() and (not named or named == own_job):
        args = _arguments(typed, os.environ, has_a_job=True)
        return _run_step(args, command, variables.as_started())
    if job := named or _allocation():
        from hopq.slurm.commands.srun_remote import run_in_job

        return run_in_job(job, _arguments(typed, os.environ, has_a_job=True), typed, command)
    from hopq.slurm.commands.srun_job import submit_and_stream

    return submit_and_stream(_arguments(typed, os.environ, has_a_job=False), command)


def _run_step(args: JobArguments, command: list[str], environment: Mapping[str, str]) -> int:
    from hopq.slurm.steps.step import SrunStep

    return SrunStep(args, command, environment).run()


def _arguments(
    typed: list[GivenOption], environment: Mapping[str, str], has_a_job: bool
) -> JobArguments:
    """Merges the typed options with those of variables, and makes the checks that need no job."""
    inherited = _inherited(typed, environment, has_a_job)
    args = JobArguments(SYNTAX, [GivenOption("nodes", "1")] * has_a_job, inherited, typed)
    ranks = (args.read(name, values.count) or 1 for name in ("ntasks", "ntasks-per-node"))
    if args.text("mpi") not in ("", "none") and max(ranks) > 1:
        raise unsupported(args.written("mpi"), "srun has no PMI; start the ranks with mpirun")
    args.read("wait", values.amount)  # refuses a bad value before a job is submitted
    if args.text("pty"):
        raise unsupported(args.written("pty"), "the terminal is always that of srun's stdin")
    if "pty" in args and not relay.is_in_foreground(0):
        args.discard("pty")
        complain("Not using a pseudo-terminal, disregarding --pty option")
    return args


def _inherited(
    typed: list[GivenOption], environment: Mapping[str, str], has_a_job: bool
) -> list[GivenOption]:
    """Returns the options that variables give, less those that the typed options supersede."""
    names = input_variables.SRUN_IN_A_JOB if has_a_job else input_variables.SRUN_FOR_A_NEW_JOB
    options, given = SYNTAX.from_variables(environment, names), {each.name for each in typed}
    superseded = set()
    if given >= {"nodes", "ntasks-per-node"}:  # together they give the number of ranks
        superseded.add("ntasks")
    if given & _GPU_COUNTS:
        superseded |= {"gpus", "gpus-per-node", "gres"}
    # A job sets these to all of its GPUs. Its steps would take turns if each reserved them all.
    for each in options:
        if has_a_job and each.name in ("gpus", "gpus-per-node"):
            count = (each.value or "").rpartition(":")[2]
            superseded |= {each.name} if count == environment.get("SLURM_GPUS_ON_NODE") else set()
    return [each for each in options if each.name not in superseded]


def _allocation() -> str | None:
    """Returns the job that SLURM_JOB_ID names, as it does in the shell of `salloc`."""
    job, cluster = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_CLUSTER_NAME")
    if job and cluster:
        from hopq.slurm.mapping import site

        if cluster != site.load().cluster_name:  # such as a real Slurm's, whose ids are not hopq's
            raise SlurmError(
                f"SLURM_JOB_ID names a job of the cluster {quoted(cluster)}; "
                "unset it to submit a new job to this one"
            )
    return job


def _is_inside_a_job() -> bool:
    """Whether this runs in a job.

    As on Slurm, a batch script opts out by unsetting SLURM_JOB_ID.
    """
    has = os.environ.keys()
    if not has >= {"HOPQ_JOB_ID", "HOPQ_NODE"}:
        return False
    return "SLURM_JOB_ID" in has or "HOPQ_SLURM_JOB_STEPS" not in has
