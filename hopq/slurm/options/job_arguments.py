"""The options of sbatch, srun and salloc: what is honoured, ignored or refused, and what wins."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from hopq.slurm.errors import SlurmError, quoted
from hopq.slurm.notation import values
from hopq.slurm.options import input_variables
from hopq.slurm.options.getopt import GivenOption, OptionParser

T = TypeVar("T")

REJECTED = "Batch job submission failed: "
USAGE_ERROR = 255  # Slurm's exit status for an option that it cannot read

_HONOURED = """
    account,A= begin,b= chdir,workdir,D= clusters,cluster,M= comment= constraint,C= cpus-per-gpu=
    cpus-per-task,c= dependency,d= error,e= exclude,x= exclusive? export= gpus,G= gpus-per-node=
    gpus-per-task= gres= help,h hold,H input,i= job-name,J= licenses,L= mail-type= mem=
    mem-per-cpu= mem-per-gpu= mincpus= nice? nodefile,F= nodelist,w= nodes,N= ntasks,n=
    ntasks-per-gpu= ntasks-per-node,tasks-per-node= open-mode= output,o= overcommit,O partition,p=
    priority= propagate? qos,q= quiet,Q reservation= signal= test-only time,t= tres-per-task=
    usage version,V wckey=
"""
_HOPQS_OWN = "no-pin scratch"  # Slurm has no such options, but lets a site's plugins add some
_IGNORED = """
    acctg-freq= cluster-constraint= contiguous core-spec,S= cores-per-socket= cpu-freq= delay-boot=
    distribution,m= extra= extra-node-info,B= gpu-bind= gpu-freq= gres-flags= hint= mail-user=
    mcs-label= mem-bind= network= no-kill,k? ntasks-per-core= oom-kill-step? oversubscribe,s power=
    prefer= profile= segment= sockets-per-node= spread-job switches= thread-spec= threads-per-core=
    time-min= tmp= ntasks-per-socket= tres-bind= use-min-nodes verbose,v
"""
_BURST = "there are no burst buffers"
_AS_OWNER = "a job runs as its owner"
_CONTAINERS = "start the container from the job's own command"
_REFUSED = {
    "bb=": _BURST,
    "bbf=": _BURST,
    "container=": _CONTAINERS,
    "container-id=": _CONTAINERS,
    "container-image=": _CONTAINERS,
    "container-type=": _CONTAINERS,
    "deadline=": "a job waits until it can run; --time limits how long it runs",
    "gid=": _AS_OWNER,
    "uid=": _AS_OWNER,
    "gpus-per-socket=": "sockets are not counted; use --gpus",
    "reboot": "only `hopq node reboot` restarts a node",
}
_MEMORY = {"mem", "mem-per-cpu", "mem-per-gpu"}
# The options in each group exclude one another, so a later one replaces an earlier one.
_RIVALS = (_MEMORY, {"cpus-per-task", "cpus-per-gpu"}, {"requeue", "no-requeue"})


class JobSyntax:
    """The options of one command, in `OptionParser`'s notation, added to the shared ones."""

    def __init__(
        self, synopsis: str, honoured: str, ignored: str, refused: Mapping[str, str]
    ) -> None:
        self._synopsis = synopsis
        refused = {**_REFUSED, **refused}
        self.options = OptionParser(
            " ".join([_HONOURED, _HOPQS_OWN, honoured, _IGNORED, ignored, *refused]), USAGE_ERROR
        )
        self.ignored = OptionParser(f"{_IGNORED} {ignored}").names()
        self.refused = {
            name: why for word, why in refused.items() for name in OptionParser(word).names()
        }
        self.honoured = OptionParser(f"{_HONOURED} {honoured}").names() - self.refused.keys()

    def from_variables(
        self, environment: Mapping[str, str], names: Mapping[str, str]
    ) -> list[GivenOption]:
        """Returns the options that the environment sets. `names` maps variables to options."""
        for variable, why in input_variables.REFUSED.items():
            if environment.get(variable):
                raise unsupported(variable, why)
        found = []
        for variable, name in names.items():
            if (value := environment.get(variable)) is None:
                continue
            if self.options.needs_value(name):
                found += [GivenOption(name, value, variable)] * bool(value)
            elif re.fullmatch("|yes|0*[1-9][0-9]*", value.lower()):  # Slurm's rule for a flag
                found.append(GivenOption(name, None, variable))
            elif not self.options.is_flag(name) and value.lower() not in ("0", "no"):
                found.append(GivenOption(name, value, variable))
        return found

    def help(self) -> str:
        import textwrap

        kinds = {
            "As in Slurm": self.honoured,
            "As in `hopq submit`": _HOPQS_OWN.split(),
            "Accepted, and listed as ignored by `hopq show`": self.ignored,
            "Refused": self.refused,
        }
        lists = (
            f"{title}:\n"
            + textwrap.fill(
                " ".join(f"--{name}" for name in sorted(names)),
                100,
                initial_indent="  ",
                subsequent_indent="  ",
                break_on_hyphens=False,
            )
            for title, names in kinds.items()
        )
        return "\n\n".join(
            [f"Usage: {self._synopsis}", "The job runs on hopq, on one node.", *lists]
        )


class JobArguments:
    """The options given for a job, merged from `sources`, of which a later one wins.

    `ignored` lists what was given and has no effect. Other modules add to it, and it is stored with
    the job.
    """

    def __init__(self, syntax: JobSyntax, *sources: Sequence[GivenOption]) -> None:
        self._given: dict[str, GivenOption] = {}
        for source in sources:
            if len(sizes := {each.name: each for each in source if each.name in _MEMORY}) > 1:
                names = " and ".join(each.variable for each in sizes.values() if each.variable)
                names = names or "--mem, --mem-per-cpu, and --mem-per-gpu"
                raise SlurmError(f"{names} are mutually exclusive.")
            for option in (part for each in source for part in _parts(each)):
                for rival in (each for group in _RIVALS if option.name in group for each in group):
                    self._given.pop(rival, None)
                self._given[option.name] = option
        for name, why in syntax.refused.items():
            if name in self and self._given[name].value != "":
                raise unsupported(_origin(self._given[name]), why)
        self.ignored = [self.written(name) for name in self._given if name in syntax.ignored]

    def __contains__(self, name: str) -> bool:
        return name in self._given

    def __getitem__(self, name: str) -> GivenOption:
        return self._given[name]

    def discard(self, name: str) -> None:
        self._given.pop(name, None)

    def text(self, name: str) -> str:
        return (self._given[name].value or "") if name in self else ""

    def read(self, name: str, form: Callable[[str], T]) -> T | None:
        """Parses an option's value with `form`, or returns None if it has no value."""
        return _parsed(self._given[name], form) if name in self else None

    def written(self, name: str) -> str:
        """Returns the option for a message, with the variable that gave it if there is one."""
        option = self._given[name]
        return f"{option} (from {option.variable})" if option.variable else str(option)


def _origin(option: GivenOption) -> str:
    return f"{option.variable} (--{option.name})" if option.variable else f"--{option.name}"


def _parsed(option: GivenOption, form: Callable[[str], T]) -> T | None:
    try:
        return None if option.value is None else form(option.value)
    except ValueError as error:
        status = 1 if form is values.count else USAGE_ERROR  # as Slurm has it
        given = quoted(option.value or "") + f" in {option.variable}" * bool(option.variable)
        raise SlurmError(
            f"Invalid --{option.name} specification {given}: {error}", status
        ) from None


def _parts(option: GivenOption) -> Iterator[GivenOption]:
    """Yields the option, or for --tres-per-task the older options that say the same."""
    if option.name != "tres-per-task":
        yield option
        return
    for kind, amount in (_parsed(option, values.tres) or {}).items():
        yield GivenOption(f"{kind}s-per-task", amount, option.variable)


def unsupported(what: str, why: str) -> SlurmError:
    return SlurmError(f"{what} is not supported on hopq: {why}")


def rejected(why: str) -> SlurmError:
    """Returns the error for a job that Slurm's controller would refuse. Tools match its prefix."""
    return SlurmError(REJECTED + why)
