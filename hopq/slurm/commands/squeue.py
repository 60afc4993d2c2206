"""squeue: lists the jobs that are waiting or running."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence

from broker.protocol.ids import Selector, task_id
from hopq.client.client import Client
from hopq.errors import NotFound
from hopq.slurm.errors import SlurmError, quoted
from hopq.slurm.listing import squeue_fields as fields
from hopq.slurm.listing.columns import Column, heading, line
from hopq.slurm.listing.records import SlurmRecord
from hopq.slurm.listing.search import MIN_JOB_AGE, JobSearch, selector_of
from hopq.slurm.mapping import job_states
from hopq.slurm.options.arguments import Arguments, CommandSyntax, split_ids

SYNTAX = CommandSyntax(
    "squeue [OPTIONS]",
    """account,accounts,A= array,r clusters,cluster,M= format,o= Format,O= iterate,i= jobs,job,j?
    long,l me name,names,n= nodelist,nodes,node,w= noheader,h only-job-state
    partition,partitions,p= qos,q= reservation,R= sort,S= start states,state,t=
    user,users,u=""",
    ignored="all,a array-unique federation hide local priority,P sibling",
    refused={
        "steps,s?": "hopq keeps no record of the steps that srun starts",
        "licenses,L=": "print them with -o %W",
        "noconvert": "sizes are printed in the largest unit that fits",
        "json?": "use `hopq jobs --json`",
        "yaml?": "use `hopq jobs --json`",
    },
    variables={
        "SLURM_CLUSTERS": "clusters",
        "SQUEUE_ACCOUNT": "account",
        "SQUEUE_ARRAY": "array",
        "SQUEUE_LICENSES": "licenses",
        "SQUEUE_NAMES": "name",
        "SQUEUE_PARTITION": "partition",
        "SQUEUE_QOS": "qos",
        "SQUEUE_SORT": "sort",
        "SQUEUE_STATES": "states",
        "SQUEUE_USERS": "user",
        "SQUEUE_FORMAT": "default format",
        "SQUEUE_FORMAT2": "default Format",
    },
)
UNKNOWN_JOB = SlurmError("slurm_load_jobs error: Invalid job id specified", bare=True)

_USUAL = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LAYOUTS = {
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "only-job-state": "%.18i %.2t",
}


def main(words: Sequence[str]) -> int:
    if (args := SYNTAX.read(words)) is None:
        return 0
    settings = args.load_site()
    columns, search, pause = _columns(args), _search(args), _pause(args)
    search.brief = "array" not in args
    search.forecast = "start" in args or any(c.field in (fields.START, fields.END) for c in columns)
    sort = fields.FIELDS.order(args.value("sort") or ("S" if "start" in args else "P,t,-p"))
    with Client() as client:
        if "me" in args:
            search.users = [client.user]
        _check_nodes(client, search)
        while True:
            search.since = time.time() - MIN_JOB_AGE
            records = sorted(search.run(client, settings), key=lambda record: record.sort_key)
            if len(search.selectors) == 1 and not records:
                _check_job(client, search.selectors[0])
            sort(records)
            if "noheader" not in args:
                sys.stdout.write(f"{time.ctime()}\n" if "long" in args or pause else "")
                sys.stdout.write(f"CLUSTER: {settings.cluster_name}\n" * ("clusters" in args))
                sys.stdout.write(heading(columns))
            for record in records:
                if "array" in args and len(record.indices) > 1:
                    sys.stdout.writelines(_task_by_task(columns, record))
                else:
                    sys.stdout.write(line(columns, record))
            _note_unlisted(records)
            if not pause:
                return 0
            print(flush=True)
            time.sleep(pause)


def _columns(args: Arguments) -> list[Column[SlurmRecord]]:
    given = [f"--{name}" for name in ("format", "Format", "long") if name in args]
    if len(given) > 1:
        raise SlurmError(f"{' and '.join(given)} exclude one another")
    layout = next((form for name, form in _LAYOUTS.items() if name in args), None)
    if (named := args.value("Format")) is not None:
        return fields.FIELDS.named(named)
    if (lettered := args.value("format")) is not None:
        return fields.FIELDS.lettered(lettered)
    lettered = layout or args.value("default format")
    if not lettered and (named := args.value("default Format")):
        return fields.FIELDS.named(named)
    return fields.FIELDS.lettered(lettered or _USUAL)


def _search(args: Arguments) -> JobSearch:
    # The value of -j is optional, so after a space it is a word of its own.
    if stray := args.words[args.count("jobs") :]:
        raise SlurmError(f"Unrecognized option: {quoted(stray[0])}")
    selectors = []
    for word in [*args.ids("jobs"), *split_ids(args.words)]:
        if (found := selector_of(word)) is None:
            raise SlurmError(f"Invalid job id: {quoted(word)}")
        selectors.append(found[0])
    usual = {job_states.PENDING} if "start" in args else job_states.LIVE
    return JobSearch.from_arguments(
        args, selectors, job_states.parse(args.items("states")) or usual
    )


def _pause(args: Arguments) -> int:
    text = args.value("iterate")
    if text is not None and not (text.isdecimal() and len(text) < 8 and int(text)):
        raise SlurmError(f"--iterate takes a number of seconds, not {quoted(text)}")
    return int(text or 0)


def _check_nodes(client: Client, search: JobSearch) -> None:
    if search.nodes and (unknown := set(search.nodes) - {node.name for node in client.nodes()}):
        raise SlurmError(f"Invalid node name {quoted(min(unknown))}")


def _check_job(client: Client, selector: Selector) -> None:
    """Raises Slurm's error for a job that it has forgotten. Scripts poll until they see it."""
    try:
        ended = client.job(selector.job, steps=False).ended
    except NotFound:
        raise UNKNOWN_JOB from None
    if ended and ended.timestamp() < time.time() - MIN_JOB_AGE:
        raise UNKNOWN_JOB


def _note_unlisted(records: Sequence[SlurmRecord]) -> None:
    """Says on stderr which arrays have more pending tasks than their rows show."""
    pending = (record for record in records if record.state == job_states.PENDING)
    unlisted = {(r.job.id, r.step.name): r.step.unlisted for r in pending if r.step.unlisted}
    for (job, step), count in unlisted.items():
        print(
            f"squeue: {task_id(job, step, None)} is a scattered array, so {count:,} of its pending "
            f"tasks are left out; `squeue -j {job}` lists them all",
            file=sys.stderr,
        )


def _task_by_task(columns: Sequence[Column[SlurmRecord]], record: SlurmRecord) -> Iterator[str]:
    """Yields a line for each task. There may be millions, so shared cells are formatted once."""
    start = task_id(record.job.id, record.step.name, None)
    quick: dict[object, Callable[[int], object]] = {
        fields.ID: lambda index: f"{start}_{index}",
        fields.NUMBER: record.number_at,
        fields.INDEX: str,
    }
    if any(column.field in (fields.STDIN, fields.STDOUT, fields.STDERR) for column in columns):
        yield from (line(columns, record.at(index)) for index in record.indices)
        return
    cells = [column.cell(column.field.read(record)) for column in columns] + ["\n"]
    varying = [(at, c.cell, quick[c.field]) for at, c in enumerate(columns) if c.field in quick]
    for index in record.indices:
        for at, cell, read in varying:
            cells[at] = cell(read(index))
        yield "".join(cells)
