"""The worker's sections of the settings."""

from collections.abc import Callable
from pathlib import PureWindowsPath
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from broker.protocol.base import Section
from broker.protocol.specs import Command, Period
from broker.protocol.units import Size

_GIB = 2**30


def _check_absolute(path: str) -> str:
    # Either system's paths pass, since one file may serve a Linux scheduler and Windows nodes.
    if "\0" in path or not (path.startswith("/") or PureWindowsPath(path).is_absolute()):
        raise ValueError("give an absolute path")
    return path


class NodeSettings(Section):
    """The `[node]` section: the site's scripts, and how tasks are run."""

    prolog: Command | None = None
    prolog_timeout: Period = 60.0
    launch_timeout: Period = 120.0
    epilog: Command | None = None
    epilog_timeout: Period = 60.0
    health_check: Command | None = None
    health_check_timeout: Period = 30.0
    health_interval: Period = 30.0
    reboot: Command | None = None
    reboot_on: Literal["node", "scheduler"] = "node"
    reboot_timeout: Period = 60.0
    boot_timeout: Period = 900.0
    log_dir: Annotated[str, AfterValidator(_check_absolute)] | None = None
    reserved_memory: Size | None = None  # None: a default that depends on the node's memory
    cgroups: bool = True
    pin_cpus: bool = True
    allow_root: bool = False
    run_as_self: bool = False
    own_users: tuple[str, ...] = ()  # the broker's accounts that stand for the worker's own


class SpoolSettings(Section):
    """The `[spool]` section: how much of the tasks' output is kept, and for how long."""

    max_stream: Size = 2 * _GIB  # of one attempt's stdout, and of its stderr
    max_job: Size = 16 * _GIB
    max_total: Size = 64 * _GIB
    keep: Period = 14 * 86_400.0
    min_free: Size = 64 * 2**20  # below this the node drains; below twice this, output is dropped


class WorkerSettings(Section):
    """All the sections that a worker reads."""

    node: NodeSettings = Field(default_factory=NodeSettings)
    spool: SpoolSettings = Field(default_factory=SpoolSettings)


# Returns the settings that are in force. A reload replaces them, so whatever lasts keeps this
# function, and not the settings or a value that is taken from them.
CurrentSettings = Callable[[], WorkerSettings]
