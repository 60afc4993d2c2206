"""`slurm install`, which writes the programs of `hopq.slurm` into a folder."""

from pathlib import Path

import click

from hopq.cli.command import Group

_EXAMPLE = "hopq slurm install ~/hopq-slurm"


@click.group(cls=Group, example=_EXAMPLE)
def slurm() -> None:
    """Run Slurm's scripts and tools on this cluster."""


@slurm.command(example=_EXAMPLE)
@click.argument("folder", metavar="DIR", type=click.Path(readable=False, path_type=Path))
def install(folder: Path) -> None:
    """Put sbatch, srun, squeue and the other Slurm commands in a folder.

    Put that folder on PATH to use them. A program in it that hopq did not write is never replaced.
    """
    from hopq.slurm.entry import PROGRAMS
    from hopq.slurm.install import install
    from hopq.terminal import printing

    paths = install(folder)
    working = ", ".join(path.name for path in paths if path.name in PROGRAMS)
    printing.out(f"installed {working} in {paths[0].parent}")
    others = ", ".join(path.name for path in paths if path.name not in PROGRAMS)
    printing.out(f"these only say what to use instead: {others}")
