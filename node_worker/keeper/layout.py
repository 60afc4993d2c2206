"""Where things lie in a node's spool."""

import os

BLOCK = 4096


def keepers(spool: str) -> str:
    return os.path.join(spool, "keepers")


def record(spool: str, keeper: str) -> str:
    """A keeper's own account: each start before it is made, and each result."""
    return os.path.join(keepers(spool), keeper + ".record")


def door(spool: str, keeper: str) -> str:
    """Where a keeper listens. Its tasks find this in HOPQ_KEEPER."""
    return os.path.join(keepers(spool), keeper + ".door")


def output(outputs: str, job: int, task: str, attempt: int, stream: str) -> str:
    return os.path.join(outputs, str(job), f"{task}.{attempt}.{stream}")


def ledger(job_folder: str) -> str:
    """Grows by a byte for each BLOCK of the job's output, so keepers can count without a lock."""
    return os.path.join(job_folder, "blocks")
