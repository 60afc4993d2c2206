"""sacct: lists jobs, those that have ended too, with what they used."""

import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from broker.protocol.ids import Selector
from hopq.client.client import Client
from hopq.slurm.errors import SlurmError, quoted
from hopq.slurm.listing import sacct_fields
from hopq.slurm.listing.columns import AccountingTable
from hopq.slurm.listing.records import SlurmRecord
from hopq.slurm.listing.search import JobSearch, selector_of
from hopq.slurm.listing.step_records import StepFinder
from hopq.slurm.mapping import job_states
from hopq.slurm.mapping.job_states import LIVE, PENDING, RUNNING
from hopq.slurm.notation import past_times
from hopq.slurm.options.arguments import Arguments, CommandSyntax

_OTHER_FILTERS = """group,gid,g= constraints,C= ncpus,I= nnodes,i= reason,R= flags,F=
    associations,x= timelimit-min,k= timelimit-max,K="""
SYNTAX = CommandSyntax(
    "sacct [OPTIONS]",
    """accounts,A= allocations,X allusers,a brief,b clusters,cluster,M= delimiter= duplicates,D
    endtime,E= format,fields,o= helpformat,help-fields,e jobs,j= long,l name= noconvert nodelist,N=
    noheader,n parsable,p parsable2,P partition,r= qos,q= starttime,S= state,s= units=
    user,uid,u= wckeys,W=""",
    ignored="allclusters,L federation local",
    refused={
        "truncate,T": "times are printed whole",
        "batch-script,B": "a job's script is not given back",
        "completion,c": "there is only hopq's journal",
        "file,f=": "there is only hopq's journal",
        "json?": "use `hopq tasks --json`",
        "yaml?": "use `hopq tasks --json`",
        **dict.fromkeys(_OTHER_FILTERS.split(), "print the field, and filter the lines"),
    },
    variables={"SACCT_FORMAT": "default format"},
)
_NEVER = float("inf")
_MOST_ASKED = 16  # the running jobs whose steps are fetched from their nodes, if ids are given


@dataclass
class _Window:
    """The period and the states that sacct lists. The search drops what ended before `start`."""

    start: float | None
    end: float
    states: Collection[str]
    is_past: bool  # match the states that a job had in the period, not its current state

    def holds(self, record: SlurmRecord) -> bool:
        submitted = int(record.job.submitted.timestamp())
        if not self.states:
            return submitted <= self.end
        if not self.is_past:
            return record.state in self.states
        started = record.started.timestamp() if record.started else _NEVER
        ended = record.ended.timestamp() if record.ended else _NEVER
        spans = {PENDING: (submitted, min(started, ended)), RUNNING: (started, ended)}
        if record.state not in spans:
            spans[record.state] = (started, ended) if record.state in LIVE else (ended, ended)
        return any(
            first < _NEVER and first // 1 <= self.end and last >= (self.start or 0)
            for state, (first, last) in spans.items()
            if state in self.states
        )


def main(words: Sequence[str]) -> int:
    if (args := SYNTAX.read(words)) is None:
        return 0
    if args.words:
        raise SlurmError(f"Unknown arguments: {' '.join(map(quoted, args.words))}")
    settings = args.load_site()
    unit = args.value("units")
    if unit is not None and unit.upper() not in set("KMGTP"):
        raise SlurmError(f"--units takes one of K, M, G, T and P, not {quoted(unit)}")
    of_jobs, of_steps = sacct_fields.fields(unit and unit.upper(), "noconvert" not in args)
    if "helpformat" in args:
        for at in range(0, len(of_jobs), 4):
            print("".join(f"{field.title:20}" for field in of_jobs[at : at + 4]))
        return 0
    jobs = AccountingTable(of_jobs, _format(args), *args.delimiters())
    steps = AccountingTable(of_steps, _format(args), *args.delimiters())
    named, window = _named(args), _window(args)
    search = _search(args, [selector for selector, _ in named], window)
    whole = {selector.job for selector, step in named if step is None}
    only_steps = {(selector.job, step) for selector, step in named if step is not None}
    with Client() as client:
        if not (search.users or named or "allusers" in args or client.is_admin):
            search.users = [client.user]
        records = search.run(client, settings)
        finder = StepFinder(client, _MOST_ASKED if named else 0)
        # Before the heading, so that an outage does not look like an empty list.
        record = next(records, None)
        sys.stdout.writelines(() if "noheader" in args else jobs.heading())
        while record:
            if window.holds(record):
                is_whole = not named or record.job.id in whole
                if is_whole or "allocations" in args:
                    sys.stdout.write(jobs.line(record))
                has_steps = record.started and "allocations" not in args
                for step in finder.of(record) if has_steps else ():
                    if is_whole or (record.job.id, step.number) in only_steps:
                        sys.stdout.write(steps.line(step))
            record = next(records, None)
    return 0


def _format(args: Arguments) -> list[str]:
    layouts = {"brief": sacct_fields.BRIEF, "long": sacct_fields.LONG}
    chosen = [field for name, text in layouts.items() if name in args for field in text.split(",")]
    given = chosen + args.items("format")
    return given or args.items("default format") or sacct_fields.USUAL.split(",")


def _named(args: Arguments) -> list[tuple[Selector, str | None]]:
    """Returns each id of --jobs, with the Slurm step that it names, if any."""
    named = []
    for word in args.ids("jobs"):
        if (found := selector_of(word)) is None:
            raise SlurmError(f"Bad job/step specified: {quoted(word)}")
        named.append(found)
    if "jobs" in args and not named:
        raise SlurmError("Bad job/step specified: the list is empty")
    return named


def _window(args: Arguments) -> _Window:
    """Returns the window that the options ask for.

    By default it starts at midnight. With ids it has no start, and with only states it is the
    present moment.
    """
    now, states = datetime.now(), job_states.parse(args.items("state"))
    first, last = args.value("starttime"), args.value("endtime")
    is_past = first is not None or last is not None
    if first is None and "jobs" not in args:
        first = (last or "now") if states else "midnight"
    start = None if first is None else past_times.parse(first, now)
    # This machine's clock may be behind the scheduler's, and must not hide the latest jobs.
    end = _NEVER if (last or "now").lower() == "now" else past_times.parse(last or "", now)
    if start is not None and start > end:
        raise SlurmError("the start time is after the end time")
    return _Window(start, end, states, is_past)


def _search(args: Arguments, selectors: list[Selector], window: _Window) -> JobSearch:
    # A job that was pending or running within the window may be in any state by now.
    states = () if window.is_past and LIVE.intersection(window.states) else window.states
    search = JobSearch.from_arguments(args, selectors, states)
    search.since, search.with_earlier = window.start, "duplicates" in args
    if "allusers" in args:
        search.users = ()
    return search
