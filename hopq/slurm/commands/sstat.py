"""sstat: prints what the steps of running jobs use."""

import sys
from collections.abc import Callable, Iterator, Sequence

from hopq.client.client import Client
from hopq.errors import Unreachable
from hopq.slurm.errors import SlurmError, quoted
from hopq.slurm.listing import step_records
from hopq.slurm.listing.columns import AccountingTable, OutputField
from hopq.slurm.listing.records import SlurmRecord
from hopq.slurm.listing.sacct_fields import UNMEASURED
from hopq.slurm.listing.search import JobSearch, selector_of
from hopq.slurm.listing.step_records import BATCH, StepRecord
from hopq.slurm.mapping.job_states import LIVE
from hopq.slurm.notation.display import duration, size
from hopq.slurm.options.arguments import CommandSyntax, split_ids

SYNTAX = CommandSyntax(
    "sstat [OPTIONS] -j JOB[.STEP][,...]",
    """allsteps,a format,fields,o= help,h helpformat,e jobs,j= noconvert noheader,n parsable,p
    parsable2,P""",
    refused={"pidformat,i": "`hopq exec ID -- printenv HOPQ_PIDS` lists a job's processes"},
)
_TRES = ("Ave", "Max", "MaxNode", "MaxTask", "Min", "MinNode", "MinTask", "Tot")
# Slurm's default format.
_USUAL = (
    "JobID,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,"
    "MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,"
    "AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ConsumedEnergy,MaxDiskRead,"
    "MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,"
    "AveDiskWrite,"
) + ",".join(f"TRESUsage{way}{kind}" for way in ("In", "Out") for kind in _TRES)


def main(words: Sequence[str]) -> int:
    if (args := SYNTAX.read(words)) is None:
        return 0
    settings, fields = args.load_site(), _fields(convert="noconvert" not in args)
    if "helpformat" in args:
        for at in range(0, len(fields), 4):
            print("".join(f"{field.title:20}" for field in fields[at : at + 4]))
        return 0
    table = AccountingTable(fields, args.items("format") or _USUAL.split(","), *args.delimiters())
    named = []
    for word in args.ids("jobs") + split_ids(args.words):
        if (found := selector_of(word)) is None:
            raise SlurmError(f"Bad job/step specified: {quoted(word)}")
        named.append((word, *found))
    if not named:
        raise SlurmError("You didn't give me any jobs to stat.")
    with Client() as client:
        client.now()  # before the heading, so that an outage does not look like an empty list
        sys.stdout.writelines(() if "noheader" in args else table.heading())
        for word, selector, number in named:
            records = JobSearch([selector], LIVE).run(client, settings)
            is_found = False
            for record in (each for each in records if each.started):
                for step in _chosen(client, record, number, "allsteps" in args):
                    sys.stdout.write(table.line(step))
                    is_found = True
            if not is_found:  # as in Slurm, this does not change the exit status
                print(f"sstat: error: no steps running for job {word}", file=sys.stderr)
    return 0


def _chosen(
    client: Client, record: SlurmRecord, number: str | None, every: bool
) -> Iterator[StepRecord]:
    """Yields the step that is named, or all that run, or else the first call of `srun` that runs.

    A job with no such call gives its batch step, where Slurm would print nothing.
    """
    try:
        sruns = step_records.sruns_so_far(client, record)
    except Unreachable as error:
        if error.part != "node":
            raise
        print(f"sstat: error: problem getting the steps of {record.id}: {error}", file=sys.stderr)
        return
    steps = step_records.steps_of(record, sruns)
    running = [step for step in steps if step.ended is None]
    if number is not None:
        yield from (step for step in running if step.number == number)
    elif every:
        yield from running
    else:  # an allocation of salloc has no batch step
        sruns_first = sorted(running, key=lambda step: step.number == BATCH)
        yield from sruns_first[:1]


def _fields(convert: bool) -> list[OutputField[StepRecord]]:
    def amount(total: int | None, parts: int = 1) -> str:
        return size((total or 0) // parts, "K", None if convert else "K")

    def cpu(step: StepRecord, parts: int = 1) -> str:
        return duration((step.cpu_time or 0) / parts)

    def tres(step: StepRecord, parts: int = 1) -> str:
        return f"cpu={cpu(step, parts)},mem={amount(step.memory, parts)}"

    def measured(read: Callable[[StepRecord], str]) -> Callable[[StepRecord], str]:
        """Leaves a field empty while the step has no current figures."""
        return lambda step: read(step) if step.of.task.usage and step.memory is not None else ""

    def if_alone(read: Callable[[StepRecord], str]) -> Callable[[StepRecord], str]:
        """Gives a field about one rank, which is known only if the step has no other."""
        return measured(lambda step: read(step) if step.ranks == 1 else "")

    known: dict[str, Callable[[StepRecord], object]] = {
        "AveCPU": measured(lambda s: cpu(s, max(s.ranks, 1))),
        "AveRSS": measured(lambda s: amount(s.memory, max(s.ranks, 1))),
        "JobID": lambda s: s.id,
        "MaxRSS": measured(lambda s: amount(s.peak_memory)),
        "MaxRSSNode": measured(lambda s: s.of.node),
        "MaxRSSTask": if_alone(lambda _: "0"),
        "MinCPU": if_alone(cpu),
        "MinCPUNode": if_alone(lambda s: s.of.node),
        "MinCPUTask": if_alone(lambda _: "0"),
        "Nodelist": lambda s: s.of.node,
        "NTasks": lambda s: s.ranks,
        "TRESUsageInAve": measured(lambda s: tres(s, max(s.ranks, 1))),
        "TRESUsageInMax": if_alone(lambda s: f"cpu={cpu(s)},mem={amount(s.peak_memory)}"),
        "TRESUsageInTot": measured(tres),
    }
    widths = UNMEASURED | {"JobID": -12, "Nodelist": 20, "NTasks": 8}
    widths |= {"AveDiskRead": 12, "AveDiskWrite": 12}
    titles = sorted({*_USUAL.split(","), *known, "ConsumedEnergyRaw", "ReqCPUFreq"}, key=str.lower)
    return [
        OutputField(title, known.get(title, lambda _: ""), widths.get(title, max(len(title), 10)))
        for title in titles
    ]
