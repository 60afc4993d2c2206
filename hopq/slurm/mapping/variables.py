"""The variables that describe a job, and those of its submitter that `--export` passes on."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from hopq import startup
from hopq.slurm.errors import SlurmError, quoted
from hopq.slurm.notation import values

LAUNCHER = "HOPQ_SLURM_JOB_START"  # holds the launcher's code, until that has started the script
# Every variable that sbatch and srun set for a job. A job that it submits must not inherit them.
OF_A_JOB = (
    "SLURM_JOB* SLURM_ARRAY_* SLURM_STEP* SLURM_NTASKS* SLURM_NPROCS SLURM_NNODES SLURM_NODE* "
    "SLURM_CPUS_* SLURM_MEM_PER_* SLURM_GPUS* SLURM_TASK* SLURM_SUBMIT_* SLURM_PROCID "
    "SLURM_LOCALID SLURM_GTIDS SLURM_RESTART_COUNT SLURM_OPEN_MODE SLURM_EXPORT_ENV "
    "SLURM_CLUSTER_NAME SLURM_PRIO_PROCESS SLURM_OVERCOMMIT SLURM_THREADS_PER_CORE SLURM_TRES_* "
    "SLURM_TOPOLOGY_* SLURM_GET_USER_ENV SLURMD_NODENAME HOPQ_SLURM_STD* "
    "HOPQ_SLURM_SCRIPT HOPQ_SLURM_NAME HOPQ_SLURM_JOB_* HOPQ_BATCH_* CUDA_VISIBLE_DEVICES"
)
# Without these, Slurm's commands would not work in the job, or a rank would use another job's GPUs.
_ALWAYS = (
    *("SLURM_", "SLURMD_", "HOPQ_", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"),
    *("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"),
)


class Export(NamedTuple):
    """A parsed `--export`: the variables that the job gets."""

    variables: dict[str, str]
    is_all: bool
    with_login: bool  # the variables are added to the user's login environment
    assigned: list[str]  # the names to which the option itself gave a value


def without_job(environment: Mapping[str, str]) -> dict[str, str]:
    """Removes the variables of an enclosing job, even if that is a job of a real Slurm."""
    patterns = OF_A_JOB.split()
    return {
        name: value
        for name, value in environment.items()
        if "SLURM" not in name or not any(fnmatchcase(name, each) for each in patterns)
    }


def of_the_job(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables that a step takes from its job, and not from the caller of `srun`."""
    return {
        name: value
        for name, value in environment.items()
        if name.startswith(_ALWAYS) or name in ("HOSTNAME", "TMPDIR")
    }


def export(text: str, environment: Mapping[str, str]) -> Export:
    """Applies the value of `--export` to an environment."""
    items = _items(text) or ["ALL"]
    modes = {item.upper() for item in items} & {"ALL", "NONE", "NIL"}
    if len(modes) > 1:
        raise SlurmError(f"Invalid --export specification {quoted(text)}: choose ALL, NONE or NIL")
    is_all = "ALL" in modes
    found = {k: v for k, v in environment.items() if is_all or k.startswith(_ALWAYS)}
    for item in items:
        name, equals, value = item.partition("=")
        if not name:
            raise SlurmError(f"Invalid --export specification {quoted(text)}: a name is missing")
        if equals:
            found[name] = value
        elif name in environment and name.upper() not in modes:
            found[name] = environment[name]
    assigned = [item.partition("=")[0] for item in items if "=" in item]
    return Export(found, is_all, not is_all and "NIL" not in modes, assigned)


def umask(environment: Mapping[str, str]) -> int | None:
    """Returns the umask that SLURM_UMASK asks for, or None if it is not set."""
    text = environment.get("SLURM_UMASK")
    try:
        return values.umask(text) if text else None
    except ValueError as error:
        raise SlurmError(f"Invalid SLURM_UMASK {quoted(text or '')}: {error}") from None


def as_started(pid: str = "self") -> dict[str, str]:
    """Returns the environment that this process, or another, started with.

    `os.environ` can differ, because Python sets LC_CTYPE in the C locale.
    """
    with open(f"/proc/{pid}/environ", "rb") as file:
        return startup.parse_environment(file.read())


def _items(text: str) -> list[str]:
    """Splits at commas outside quotes. As in Slurm, the quotes stay in the value."""
    items, quote = [""], ""
    for character in text:
        if character == "," and not quote:
            items.append("")
            continue
        if character == quote or (not quote and character in "'\""):
            quote = "" if quote else character
        items[-1] += character
    return [item for item in items if item]
