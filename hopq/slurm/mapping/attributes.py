"""What Slurm records about a job and hopq does not. Both kinds are stored with the job."""

import os
from collections.abc import Mapping
from typing import NamedTuple, Self

from broker.protocol import limits
from broker.protocol.text import printable

DEFAULT_QOS = "normal"
ROOT_ACCOUNT = "root"  # the top of Slurm's tree of accounts, and here also work with no project
COMMENT_CHARS = 1_024

_PREFIX = "slurm."


def stored_name(name: str) -> str:
    """Returns a name from the command line as hopq stores it. A search must use this form too."""
    in_any_locale = os.fsencode(name).decode(errors="surrogateescape")
    return shortened(printable(in_any_locale), limits.NAME_CHARS)


def priority(wanted: int) -> int:
    """Returns the nearest priority that hopq allows."""
    return max(min(wanted, limits.PRIORITY), -limits.PRIORITY)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


class SlurmAttributes(NamedTuple):
    """The public attributes of a job, stored in its annotations as `slurm.FIELD`.

    All are empty for a job that came from hopq's own commands. `partition`, `account`, `cpus`,
    `memory`, `gpus` and `minutes` are as they were submitted. The job's step has their current
    values, except for a partition that is only labels.
    """

    command: str = ""  # sbatch, srun or salloc
    partition: str = ""
    account: str = ""
    qos: str = ""
    comment: str = ""
    wckey: str = ""
    constraint: str = ""
    gres: str = ""
    licenses: str = ""
    dependency: str = ""
    mail_user: str = ""
    mail_type: str = ""
    ntasks: str = ""
    cpus_per_task: str = ""
    cpus: str = ""  # of all of its ranks
    memory: str = ""  # in MiB, of all of its ranks
    asked_cpus: str = ""  # set only with --exclusive, which makes `cpus` those of a whole node
    asked_memory: str = ""  # in MiB, and set only if `memory` is that of a whole node instead
    mem_per_cpu: str = ""  # in MiB
    gpus: str = ""
    minutes: str = ""  # its time limit
    nice: str = ""
    begin: str = ""  # seconds since 1970
    numbering: str = ""  # how an array's tasks are numbered; see `notation/ids.py`
    submit_host: str = ""
    ticket: str = ""  # random, to tell apart two singletons that were submitted together
    ignored: str = ""  # the options that were given and had no effect

    @property
    def is_batch(self) -> bool:
        """Whether the job runs by itself. A job of srun or salloc belongs to that command."""
        return self.command not in ("srun", "salloc")

    @classmethod
    def of(cls, annotations: Mapping[str, str]) -> Self:
        return cls(*(annotations.get(_PREFIX + name, "") for name in cls._fields))

    @staticmethod
    def changes(fields: Mapping[str, str]) -> dict[str, str]:
        """Returns the annotations for an update of these fields. An empty value removes one."""
        return {_PREFIX + name: value for name, value in fields.items()}

    def annotations(self) -> dict[str, str]:
        return {_PREFIX + name: value for name, value in self._asdict().items() if value}


class SlurmPaths(NamedTuple):
    """A job's paths, stored in its step's environment so that other users cannot see them.

    The three streams are absolute paths that may hold Slurm's placeholders. `patterns.fill` turns
    them into one task's paths.
    """

    script: str = ""  # its path and arguments; empty for --wrap and stdin
    name: str = ""  # the job's name when it was submitted, which is what %x stands for
    stdin: str = ""
    stdout: str = ""
    stderr: str = ""

    @classmethod
    def of(cls, env: Mapping[str, str]) -> Self:
        return cls(*(env.get(f"HOPQ_SLURM_{name.upper()}", "") for name in cls._fields))

    def variables(self) -> dict[str, str]:
        return {f"HOPQ_SLURM_{name.upper()}": v for name, v in self._asdict().items() if v}
