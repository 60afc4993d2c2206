"""The variables that give sbatch, srun and salloc defaults, each with the option it stands for.

A variable is honoured, ignored or refused just as its option is. Where two variables stand for one
option, the later one wins. docs/slurm.md lists the variables that stand for no option.
"""


def _named_alike(prefix: str, options: str) -> dict[str, str]:
    return {f"{prefix}_{name.upper().replace('-', '_')}": name for name in options.split()}


SBATCH = {
    "SLURM_CLUSTERS": "clusters",
    "SLURM_HINT": "hint",
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_BURST_BUFFER": "bb",
    "SBATCH_CPU_FREQ_REQ": "cpu-freq",
    "SBATCH_DEBUG": "verbose",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_REQ_SWITCH": "switches",
    "SBATCH_SEGMENT_SIZE": "segment",
    "SBATCH_TIMELIMIT": "time",
    **_named_alike(
        "SBATCH",
        """account acctg-freq batch cluster-constraint clusters constraint container container-id
        container-type core-spec cpus-per-gpu delay-boot distribution error exclusive export
        get-user-env gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres
        gres-flags hint ignore-pbs input job-name mem-bind mem-per-cpu mem-per-gpu network no-kill
        no-requeue open-mode output overcommit partition power profile qos requeue reservation
        signal spread-job thread-spec threads-per-core tres-bind tres-per-task use-min-nodes wait
        wait-all-nodes wckey""",
    ),
}

SALLOC = {
    "SLURM_CLUSTERS": "clusters",
    "SLURM_HINT": "hint",
    "SALLOC_BURST_BUFFER": "bb",
    "SALLOC_DEBUG": "verbose",
    "SALLOC_KILL_CMD": "kill-command",
    "SALLOC_MEM_PER_NODE": "mem",
    "SALLOC_REQ_SWITCH": "switches",
    "SALLOC_TIMELIMIT": "time",
    **_named_alike(
        "SALLOC",
        """account acctg-freq bell clusters constraint container core-spec cpus-per-gpu delay-boot
        exclusive gpu-bind gpu-freq gpus gpus-per-node gpus-per-task gres gres-flags hint immediate
        mem-bind mem-per-cpu mem-per-gpu network no-bell no-kill overcommit partition power profile
        qos reservation signal spread-job thread-spec threads-per-core use-min-nodes wait-all-nodes
        wckey""",
    ),
}

# srun reads these wherever it runs. A job sets some of them for its own steps.
SRUN = {
    "SLURM_NPROCS": "ntasks",
    **_named_alike(
        "SLURM",
        """acctg-freq bcast bcast-exclude compress cpu-bind cpus-per-gpu cpus-per-task
        disable-status distribution epilog exact gpu-bind gpu-freq gpus gpus-per-node
        gpus-per-socket gpus-per-task gres gres-flags hint immediate mem-bind network no-kill ntasks
        ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode overcommit
        overlap profile prolog resv-ports send-libs task-epilog task-prolog threads threads-per-core
        tres-bind tres-per-task wait""",
    ),
    "SLURM_CPU_FREQ_REQ": "cpu-freq",
    "SLURM_DEBUG": "verbose",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_LABELIO": "label",
    "SLURM_MPI_TYPE": "mpi",
    "SLURM_OOMKILLSTEP": "oom-kill-step",
    "SLURM_REMOTE_CWD": "chdir",
    "SLURM_SRUN_MULTI": "multi-prog",
    "SLURM_STDERRMODE": "error",
    "SLURM_STDINMODE": "input",
    "SLURM_STDOUTMODE": "output",
    "SLURM_TIMELIMIT": "time",
    "SLURM_UNBUFFEREDIO": "unbuffered",
    "SLURM_WORKING_DIR": "chdir",
    "SLURMD_DEBUG": "slurmd-debug",
    "SRUN_EXPORT_ENV": "export",
    **_named_alike(
        "SRUN", "container container-id container-type cpus-per-task error input output"
    ),
}

SRUN_IN_A_JOB = SRUN | {"SLURM_STEP_GRES": "gres"}

SRUN_FOR_A_NEW_JOB = {
    "SLURM_BURST_BUFFER": "bb",
    "SLURM_EXPORT_ENV": "export",
    "SLURM_JOB_ID": "jobid",
    "SLURM_MEM_PER_NODE": "mem",
    "SLURM_NNODES": "nodes",
    "SLURM_JOB_NUM_NODES": "nodes",
    "SLURM_REQ_SWITCH": "switches",
    "SRUN_SEGMENT_SIZE": "segment",
    **_named_alike(
        "SLURM",
        """account cluster-constraint clusters constraint core-spec delay-boot dependency exclusive
        job-name mem-per-cpu mem-per-gpu partition power qos reservation signal spread-job
        thread-spec use-min-nodes wckey""",
    ),
} | SRUN

# These stand for no option, and would change where or how a job runs.
REFUSED = {"SLURM_HOSTFILE": "a job runs on one node, which --nodelist can name"}
