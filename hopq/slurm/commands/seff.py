"""seff: compares the CPU time and the memory that a job used with what it held."""

from collections.abc import Iterator, Sequence

from broker.protocol.text import printable
from hopq.client.client import Client
from hopq.slurm.errors import SlurmError
from hopq.slurm.listing.records import SlurmRecord
from hopq.slurm.listing.search import JobSearch, selector_of
from hopq.slurm.mapping.job_states import LIVE
from hopq.slurm.notation.display import duration, unix_ids
from hopq.slurm.options.arguments import CommandSyntax

SYNTAX = CommandSyntax("seff JOBID", "help,h", ignored="debug,d")
_NOT_FOUND = SlurmError("Job not found.", 2, bare=True)


def main(words: Sequence[str]) -> int:
    if (args := SYNTAX.read(words)) is None:
        return 0
    if len(args.words) != 1:
        raise SlurmError("give one id, such as 12 for a job or 12_7 for a task of an array")
    if (found := selector_of(args.words[0])) is None:
        raise _NOT_FOUND
    settings, reports = args.load_site(), 0
    with Client() as client:
        for record in JobSearch([found[0]]).run(client, settings):
            print("\n" * bool(reports) + "\n".join(map(printable, report(record))))
            reports += 1
    if not reports:
        raise _NOT_FOUND
    return 0


def report(record: SlurmRecord) -> Iterator[str]:
    """Yields the lines about one job, or one task of an array."""
    owner, is_live = record.job.owner, record.state in LIVE
    yield f"Job ID: {record.id if record.step.name else record.number}"
    if record.step.is_array:
        yield f"Array Job ID: {record.id}"
    yield f"Cluster: {record.common.site.cluster_name}"
    yield f"User/Group: {owner}/{unix_ids(owner).group}"
    yield f"State: {record.state}" + f" (exit code {record.exit[0]})" * (not is_live)
    yield from ("Nodes: 1", f"Cores per node: {record.cpus}") if record.cpus > 1 else ["Cores: 1"]
    if is_live:
        yield f"Efficiency not available for jobs in the {record.state} state."
    elif record.task.cpu_time is None:
        yield "Efficiency not available: the job never ran, or its node was lost."
    else:
        yield from _efficiency(record, record.task.cpu_time)


def _efficiency(record: SlurmRecord, cpu_time: float) -> Iterator[str]:
    run_time = record.task.run_time or record.elapsed
    held, peak, memory = run_time * record.cpus, record.task.peak_memory or 0, record.step.memory
    yield f"CPU Utilized: {duration(round(cpu_time))}"
    yield f"CPU Efficiency: {cpu_time / (held or 1):.2%} of {duration(round(held))} core-walltime"
    yield f"Job Wall-clock time: {duration(round(run_time))}"
    yield f"Memory Utilized: {_size(peak)}"
    if memory:
        yield f"Memory Efficiency: {peak / memory:.2%} of {_size(memory)}"
    else:
        yield "Memory Efficiency: not available, since the job asked for no memory"


def _size(amount: int) -> str:
    """Formats bytes as seff does, such as `1.50 GB`, in powers of 1,024."""
    power = min(max((amount.bit_length() - 1) // 10, 2), 4)
    return f"{amount / 1024**power:.2f} {'MGT'[power - 2]}B"
