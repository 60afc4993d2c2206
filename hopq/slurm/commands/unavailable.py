"""Slurm's commands that have no stand-in.

Each is installed all the same, as a program that says what to use instead. Otherwise a real Slurm
further down PATH would answer, about another cluster's jobs with the same ids.
"""

from hopq.slurm.errors import SlurmError

INSTEAD = {
    "sattach": "`hopq logs --follow ID` follows a job's output, and `hopq attach ID` its terminal",
    "sbcast": "a job runs on one node, so use cp",
    "scrontab": "call sbatch from cron, or have the job submit itself again with --begin",
    "scrun": "start the container from the job's own command",
    "sdiag": "use `hopq status` and `hopq doctor`",
    "sgather": "a job runs on one node, so use cp",
    "sh5util": "jobs are not profiled; `hopq show ID` gives what a job used",
    "sjobexitmod": "exit codes are final; `scontrol update JobId=ID Comment=TEXT` adds a note",
    "sjstat": "use squeue and sinfo",
    "smap": "use `hopq console`",
    "sprio": "`hopq why ID` says why a job waits, and sshare gives each user's share",
    "strigger": "use --mail-type or --dependency, or follow `hopq events`",
    "sview": "use `hopq console`",
}


def error(program: str) -> SlurmError:
    return SlurmError(f"this cluster runs hopq, which has no {program}: {INSTEAD[program]}")
