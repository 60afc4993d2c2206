"""Writes a small program for each of Slurm's commands into a folder."""

import os
import shlex
import sys
from pathlib import Path

from hopq.errors import InvalidInput, Refused
from hopq.slurm.commands import unavailable
from hopq.slurm.entry import PROGRAMS

_MARK = "# Written by `hopq slurm install`."
# Release 0.1.0 had no stand-ins for these, so a site may have its own.
_REPLACEABLE = ("salloc", "sreport", "seff", "sstat")
_LONGEST_FIRST_LINE = 127  # older kernels cut a #! line here


def install(folder: str | os.PathLike[str]) -> list[Path]:
    """Writes the programs, and returns their paths.

    It replaces only files that it wrote earlier, so a real Slurm's programs are safe. A site's own
    `salloc`, `seff`, `sreport` or `sstat` is left in place, as is its version of a command that has
    no stand-in.
    """
    if sys.platform != "linux":
        raise Refused("Slurm's commands need Linux")
    paths = [Path(folder).absolute() / name for name in PROGRAMS if name not in _REPLACEABLE]
    try:
        for path in paths:
            if os.path.lexists(path) and not _is_ours(path):
                raise Refused(f"{path} exists, and is not hopq's; choose another folder")
        others = (paths[0].with_name(name) for name in (*_REPLACEABLE, *unavailable.INSTEAD))
        paths += [path for path in others if not os.path.lexists(path) or _is_ours(path)]
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        for path in paths:
            _write(path, _program(path.name))
    except OSError as error:
        raise InvalidInput(f"cannot install in {folder}: {error.strerror}") from None
    return paths


def _program(name: str) -> str:
    # -EP keeps a job's PYTHONPATH, PYTHONHOME and working folder from affecting hopq's Python.
    start = f"#!{sys.executable} -EP"
    if len(os.fsencode(start)) > _LONGEST_FIRST_LINE or len(start.split()) > 2:
        start = f"#!/bin/sh\n'''exec' {shlex.quote(sys.executable)} -EP \"$0\" \"$@\"\n'''"
    return f"{start}\n{_MARK}\nfrom hopq.slurm.entry import run\n\nrun({name!r})\n"


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return _MARK.encode() in file.read(8192)


def _write(path: Path, text: str) -> None:
    """Replaces the file atomically, because a job may be starting the old program."""
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o777)) as file:
            file.write(os.fsencode(text))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
