"""scancel: cancels jobs, or sends them a signal."""

import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from broker.protocol.ids import Selector
from broker.protocol.states import State
from broker.protocol.text import printable
from hopq.client.client import Client
from hopq.errors import Refused
from hopq.slurm.errors import SlurmError, quoted
from hopq.slurm.listing.records import SlurmRecord
from hopq.slurm.listing.search import JobSearch, selector_of
from hopq.slurm.mapping import job_states, signals
from hopq.slurm.mapping.job_states import LIVE, PENDING
from hopq.slurm.mapping.refusals import in_slurms_words
from hopq.slurm.notation import values
from hopq.slurm.options.arguments import Arguments, CommandSyntax, split_ids

_WITH_A_VARIABLE = "account batch full interactive name partition qos state user wckey"
SYNTAX = CommandSyntax(
    "scancel [OPTIONS] [JOB[_INDEX]...]",
    """account,A= batch,b clusters,cluster,M= full,f interactive,i me name,jobname,n= nodelist,w=
    partition,p= qos,q= quiet,Q signal,s= state,t= user,u= wckey=""",
    ignored="ctld hurry,H",
    refused={
        "reservation,R=": "hopq has no named reservations",
        "sibling=": "hopq has no federations",
    },
    variables={
        "SLURM_CLUSTERS": "clusters",
        **{f"SCANCEL_{name.upper()}": name for name in _WITH_A_VARIABLE.split()},
    },
)
_FILTERS = ("account", "me", "name", "nodelist", "partition", "qos", "state", "user", "wckey")
_UNKNOWN = "Invalid job id specified"

Problem = tuple[object, str]  # an id, and what went wrong with it


def main(words: Sequence[str]) -> int:
    if (args := SYNTAX.read(words)) is None:
        return 0
    settings = args.load_site()
    number, search = _signal(args.value("signal")), _search(args)
    is_filtered = any(name in args for name in _FILTERS)
    with Client() as client:
        if "me" in args or not (search.selectors or search.users or client.is_admin):
            search.users = [client.user]
        problems: list[Problem] = []
        if number is not None or is_filtered:
            problems += _unknown(client, search.selectors)
        records = list(search.run(client, settings))
        if "interactive" in args:
            records = list(_confirmed(records, "Cancel" if number is None else "Signal"))
        if number is None or (number == signal.SIGKILL and "batch" not in args):
            problems += _cancel(client, records, search, at_once=number is not None)
        else:
            problems += _send(client, records, number, args, is_named=not is_filtered)
    for target, why in problems:
        if why != _UNKNOWN or "quiet" not in args:
            line = f"scancel: error: Kill job error on job id {target}: {why}"
            print(printable(line), file=sys.stderr)
    return int(bool(problems))


def _signal(text: str | None) -> int | None:
    try:
        return None if text is None else values.signal_number(text)
    except ValueError as error:
        raise SlurmError(f"Unknown job signal: {quoted(text or '')}; {error}") from None


def _search(args: Arguments) -> JobSearch:
    selectors = []
    for word in split_ids(args.words):
        if (found := selector_of(word)) is None:
            raise SlurmError(f"Invalid job id {quoted(word)}")
        if found[1] is not None:
            raise SlurmError(f"{word} is a step, and only whole jobs can be named; try --batch")
        selectors.append(found[0])
    # An empty variable in `scancel -u "$WHO"` must not come to mean everyone.
    for name in _FILTERS:
        if name != "me" and name in args and not args.items(name):
            raise SlurmError(f"--{name} is empty")
    if not selectors and not any(name in args for name in _FILTERS):
        raise SlurmError("No job identification provided")
    states = job_states.parse(args.items("state")) or LIVE
    search = JobSearch.from_arguments(args, selectors, states)
    if "nodelist" in args and not search.nodes:
        raise SlurmError("--nodelist is empty")
    return search


def _unknown(client: Client, selectors: Sequence[Selector]) -> list[Problem]:
    """Returns a problem for each named job that has ended or does not exist."""
    live = [state for state in State if not state.ended]
    found = client.overview(*{each.job for each in selectors}, state=live) if selectors else ()
    known = {each.job.id for each in found}
    return [(each, _UNKNOWN) for each in selectors if each.job not in known]


def _confirmed(records: Iterable[SlurmRecord], verb: str) -> Iterator[SlurmRecord]:
    """Asks about each job once, and yields its records if the answer is yes."""
    for _, found in groupby(records, lambda record: record.job.id):
        every = list(found)
        ids, first = ",".join(record.id for record in every), every[0]
        job = f"job_id={ids} name={first.job.name} partition={first.common.partition}"
        answer = "?"
        while answer not in ("y", "n", ""):  # it is empty at the end of the input
            print(printable(f"{verb} {job} [y/n]? "), end="", flush=True)
            answer = sys.stdin.readline()[:1].lower()
        if answer == "y":
            yield from every


def _cancel(
    client: Client, records: Iterable[SlurmRecord], search: JobSearch, at_once: bool
) -> Iterator[Problem]:
    """Cancels the records, and yields the problems.

    If they cover every task of a job, the job is canceled as a whole, so that `afterok` on it
    fails.
    """
    takes_any = not search.nodes and LIVE.issubset(search.states)
    named: dict[int, list[str]] = {}
    for each in search.selectors:
        named.setdefault(each.job, []).append(str(each))
    outright: list[str] = []
    if_waiting: list[str] = []  # only those of their tasks that have still not started
    for job, found in groupby(records, lambda record: record.job.id):
        if not (live := [record for record in found if record.state in LIVE]):
            continue
        if sum(len(record.indices) for record in live) == sum(live[0].job.counts.values()):
            outright.append(str(job))
        elif takes_any:
            outright += named.get(job, [str(job)])
        else:
            outright += (record.target for record in live if record.state != PENDING)
            if any(record.state == PENDING for record in live):
                if_waiting += named.get(job, [str(job)])
    for targets, state in ((if_waiting, [State.QUEUED, State.HELD]), (outright, [])):
        outcomes = (
            client.cancel(*targets, force=at_once, state=state, check=False) if targets else []
        )
        for outcome in outcomes:
            if outcome.error and not outcome.error.startswith("there is no"):
                yield outcome.id, in_slurms_words(outcome.error)


def _send(
    client: Client, records: Iterable[SlurmRecord], number: int, args: Arguments, is_named: bool
) -> Iterator[Problem]:
    for _, found in groupby(records, lambda record: record.job.id):
        every = list(found)
        running = [record for record in every if record.state in LIVE and record.started]
        if is_named and not running:
            yield every[0].id, "Job is pending execution"
        for record in running:
            try:
                if "full" in args or not record.attributes.command:
                    client.signal(number, record.target)
                else:
                    whom: signals.Whom = "batch" if "batch" in args else "steps"
                    signals.deliver(client, record.task.id, number, whom)
            except (Refused, SlurmError) as error:
                yield record.id, in_slurms_words(str(error))
