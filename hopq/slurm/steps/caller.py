"""Carries the surroundings of an `srun` outside its job to the `srun` that it starts on the node.

As in Slurm, a step has its caller's folder and variables, and the variables that describe its job.
They travel in the environment, because other users of the node can read a command line.
"""

import json
import os
import time
from collections.abc import Mapping
from typing import NamedTuple

from hopq.slurm.mapping import variables
from hopq.slurm.steps.ranks import complain
from node_worker.machine import threads

_PIECE = 100_000  # characters in each variable; Linux allows a variable 128 KiB
_PREFIX = "HOPQ_SLURM_CALLER_"
_LAUNCHED_WITHIN = 60.0  # a launcher may have to load a login's environment
_POLL = 0.02


class Caller(NamedTuple):
    """The folder and the variables of an `srun` that was called outside its job."""

    folder: str
    variables: dict[str, str]

    def packed(self) -> dict[str, str]:
        """Returns the variables from which `received` reads this on the node."""
        text = json.dumps(self)
        starts = range(0, len(text), _PIECE)
        return {f"{_PREFIX}{n}": text[at : at + _PIECE] for n, at in enumerate(starts)}

    @classmethod
    def received(cls, environment: Mapping[str, str]) -> "Caller | None":
        pieces: list[str] = []
        while piece := environment.get(f"{_PREFIX}{len(pieces)}"):
            pieces.append(piece)
        return cls(*json.loads("".join(pieces))) if pieces else None

    def enter_job(self) -> dict[str, str]:
        """Gives this process the caller's folder and PATH, and returns the step's environment."""
        own = {k: v for k, v in variables.as_started().items() if not k.startswith(_PREFIX)}
        env = variables.without_job(self.variables)
        threads.fit(env, 0)  # drops the defaults of the caller's own job
        job = _environment_of_job(own)
        env |= variables.of_the_job(job) | {"HOPQ_EXEC": own["HOPQ_EXEC"]}
        threads.fit(env, int(job.get("HOPQ_CPUS") or 1))
        try:
            os.chdir(self.folder)
        except OSError as error:
            env["PWD"] = os.getcwd()
            complain(f"couldn't chdir to {self.folder!r}: {error.strerror}: staying in the job's")
        os.environ["PATH"] = env.get("PATH", os.defpath)
        return env


def _environment_of_job(own: dict[str, str]) -> dict[str, str]:
    """Returns the environment of the job's first process, once the launcher has completed it.

    `own` is the environment as submitted. That is all there is for a job from `hopq submit`.
    """
    deadline = time.monotonic() + _LAUNCHED_WITHIN
    for pid in own.get("HOPQ_PIDS", "").split() if variables.LAUNCHER in own else ():
        try:
            found = variables.as_started(pid)
            while _is_launching(pid, found) and time.monotonic() < deadline:
                time.sleep(_POLL)
                found = variables.as_started(pid)
        except OSError:
            continue
        if "SLURM_JOB_ID" in found and "SLURM_STEP_ID" not in found:
            return found
    return own


def _is_launching(pid: str, environment: Mapping[str, str]) -> bool:
    """A process shows no variables in the middle of an exec, but nor does one from `env -i`."""
    if environment:
        return variables.LAUNCHER in environment
    time.sleep(_POLL)
    return bool(variables.as_started(pid))
