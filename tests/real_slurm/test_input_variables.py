"""Both read the same variables, and hopq accounts for every one in Slurm's manual pages."""

import gzip
import re
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path

import pytest

from hopq.slurm.entry import PROGRAMS
from hopq.slurm.options import input_variables

MANUAL = (Path(__file__).parents[2] / "docs" / "slurm.md").read_text()
PAGES = Path("/usr/share/man/man1")
READ_BY = {
    "sbatch": input_variables.SBATCH,
    "salloc": input_variables.SALLOC,
    "srun": input_variables.SRUN_IN_A_JOB | input_variables.SRUN_FOR_A_NEW_JOB,
}


@pytest.mark.parametrize("program", sorted({*PROGRAMS} - {"seff"}))  # seff has no page
def test_each_variable_of_the_manual_page_stands_for_an_option_or_is_described(program):
    page = gzip.decompress((PAGES / f"{program}.1.gz").read_bytes()).decode()
    section = re.search(r'(?s)\.SH "(INPUT )?ENVIRONMENT VARIABLES"(.+?)\n\.SH', page)[2]
    names = set(re.findall(r"\\fB([A-Z]+_[A-Z0-9_]+)", section))
    assert "SLURM_CONF" in names
    syntax = import_module(f"hopq.slurm.commands.{program}").SYNTAX
    names -= (READ_BY.get(program) or syntax.variables).keys()
    described = re.findall("`(.+?)`", re.search(r"(?s)\n## Input variables(.+?)\n## ", MANUAL)[1])
    assert not {name for name in names if not any(fnmatchcase(name, each) for each in described)}


def test_of_srun(both):
    script = """
        dump() { srun -Q "$@" sh -c 'squeue -h -j $SLURM_JOB_ID -o "%m %j"'; }
        SLURM_MEM_PER_NODE=300 SLURM_JOB_NAME=named dump
        SLURM_MEM_PER_NODE=300 dump --mem 200
        SLURM_NTASKS=2 SLURM_LABELIO=1 srun -Q echo x | sort
        SLURM_NTASKS=2 srun -Q -n1 echo once
        SLURM_STDOUTMODE=file srun -Q echo filed; cat file
        SLURM_GPUS=1 try srun true; SLURM_MEM_PER_NODE=2G try srun true
        SLURM_JOB_NUM_NODES=2 try srun true; SLURM_GPUS=1 SLURM_EXIT_ERROR=42 try srun true
        submit first -H --wrap 'echo first >order'
        SLURM_DEPENDENCY=afterok:$first srun -Q -J second sh -c 'echo second >>order' 2>/dev/null &
        await Dependency squeue -h -o %r -n second; scontrol release $first; wait; cat order
    """
    assert both.agree(script).endswith("first\nsecond\n")


def test_of_scancel(both):
    script = """
        submit a -H -J a --wrap true; submit b -H -J b --wrap true
        states() { echo; squeue -h -t all -S i -o %t -j $a,$b | xargs; }
        echo n | SCANCEL_INTERACTIVE=true scancel $a; states
        SCANCEL_NAME=b scancel --me; states
        printf 'what\\ny\\n' | SCANCEL_INTERACTIVE=true scancel $a; states
    """
    assert both.agree(script).endswith("CA CA\n")
