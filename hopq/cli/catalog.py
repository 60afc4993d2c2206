"""The commands by name. Only the module of the one that is run gets imported."""

from collections.abc import Iterator, Mapping
from importlib import import_module

import click

# In the order of --help.
_BY_MODULE = {
    "cluster": "up down status broker scheduler worker completion embedded-broker janitor",
    "reload": "reload",
    "submit": "submit run shell",
    "watch": "wait logs",
    "queries": "jobs tasks show why history shares",
    "top": "top",
    "reports": "usage efficiency",
    "events": "events",
    "control": "cancel finish requeue hold release signal update adopt",
    "exec": "attach exec",
    "forward": "forward",
    "nodes": "nodes node",
    "policy": "partitions projects reservation",
    "accounts": "init user",
    "backups": "backup restore",
    "console": "console",
    "monitoring": "monitoring",
    "services": "service",
    "slurm": "slurm",
    "doctor": "doctor",
    "chaos": "chaos",
}
_MODULE_OF = {name: module for module, names in _BY_MODULE.items() for name in names.split()}


class Catalog(Mapping[str, click.Command]):
    """Maps a command's name to the command, importing its module on first use."""

    def __getitem__(self, name: str) -> click.Command:
        module = import_module(f"hopq.cli.{_MODULE_OF[name]}")
        commands = (each for each in vars(module).values() if isinstance(each, click.Command))
        return next(each for each in commands if each.name == name)

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULE_OF)

    def __len__(self) -> int:
        return len(_MODULE_OF)
