"""scontrol: shows and changes jobs, nodes and reservations."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence

from broker.protocol.text import printable
from hopq.client.client import Client
from hopq.errors import Unreachable
from hopq.slurm.commands import scontrol_jobs, scontrol_reservations, scontrol_update
from hopq.slurm.errors import IN_THE_SETTINGS, SlurmError, quoted, unreachable
from hopq.slurm.listing import node_records, reservations, scontrol_show
from hopq.slurm.listing.search import MIN_JOB_AGE, JobSearch, selector_of
from hopq.slurm.mapping import partitions, site
from hopq.slurm.mapping.policy import Policy
from hopq.slurm.notation import hostlist
from hopq.slurm.options.arguments import CommandSyntax, split_ids
from hopq.slurm.version import VERSION


def _listed(keys: Sequence[str]) -> str:
    """Returns keys for the help, six to a line."""
    return ",\n    ".join(", ".join(keys[at : at + 6]) for at in range(0, len(keys), 6))


SYNTAX = CommandSyntax(
    f"""scontrol [OPTIONS] COMMAND
  show job|node|partition|reservation [NAME], show config
  show hostnames|hostlist|hostlistsorted LIST
  hold|uhold|release|requeue|requeuehold JOB...
  update NodeName=LIST State=DRAIN|DOWN|RESUME [Reason=TEXT]
  update JobId=JOB KEY=VALUE..., with the keys
    {_listed(scontrol_update.KEYS)}
  create reservation KEY=VALUE..., with the keys
    {_listed(scontrol_reservations.KEYS)}
  delete ReservationName=NAME
  ping, version""",
    "clusters,cluster,M= oneliner,o",
    ignored="all,a details,d federation future,F hide local quiet,Q sibling h",
    refused={
        "uid,u=": "requests are made as the user whose credentials these are",
        "json?": "use `hopq show --json`",
        "yaml?": "use `hopq show --json`",
    },
    variables={"SLURM_CLUSTERS": "clusters"},
)
_JOB_ACTIONS: dict[str, scontrol_jobs.Action] = {
    "hold": scontrol_jobs.hold,
    "uhold": scontrol_jobs.uhold,
    "release": scontrol_jobs.release,
    "requeue": scontrol_jobs.requeue,
    "requeuehold": scontrol_jobs.requeuehold,
}
_COMMANDS = (*_JOB_ACTIONS, "show", "update", "create", "delete", "ping", "version", "reconfigure")
_ENTITIES = (
    "jobs", "jobid", "nodes", "nodename", "partitions", "partitionname", "reservations",
    "reservationname", "config",
)  # fmt: skip
_OF_A_NODE = ("nodename", "state", "reason")
_HOST_LISTS = ("hostnames", "hostlist", "hostlistsorted")


def main(words: Sequence[str]) -> int:
    if (args := SYNTAX.read(words)) is None:
        return 0
    settings = args.load_site()
    if not args.words:
        raise SlurmError(f"give one of {', '.join(_COMMANDS)}; there is no interactive mode")
    command, rest = _keyword(args.words[0], _COMMANDS), args.words[1:]
    if command == "version":
        print(VERSION)
    elif command == "ping":
        return _ping(settings)
    elif command == "reconfigure":
        raise SlurmError("reconfigure is not supported: `hopq reload` applies changed settings")
    elif not rest:
        raise SlurmError(f"too few arguments for keyword:{command}", bare=True)
    elif command == "show":
        return _show(rest, settings, "oneliner" in args)
    elif command == "update":
        return _update(rest, settings)
    elif command == "create":
        _create(rest, settings)
    elif command == "delete":
        _delete(rest)
    else:
        return _act(_JOB_ACTIONS[command], rest)
    return 0


def _keyword(word: str, known: Sequence[str]) -> str:
    """Returns the known keyword that `word` spells, in any case, or abbreviates."""
    start = word.lower()
    found = [each for each in known if len(start) >= 3 and each.startswith(start)]
    if start not in known and not found:
        raise SlurmError(
            f"invalid keyword: {quoted(word)} is not supported; hopq has {', '.join(known)}",
            bare=True,
        )
    return start if start in known else found[0]


def _ping(settings: site.SiteSettings) -> int:
    try:
        with Client() as client:
            client.nodes()
    except Unreachable as error:
        print(f"Slurmctld(primary) at {settings.cluster_name} is DOWN")
        raise SlurmError(unreachable(error)) from None
    print(f"Slurmctld(primary) at {settings.cluster_name} is UP")
    return 0


def _show(words: Sequence[str], settings: site.SiteSettings, on_one_line: bool) -> int:
    word, equals, value = words[0].partition("=")
    entity, names = _keyword(word, _ENTITIES + _HOST_LISTS), [value] * bool(equals) + [*words[1:]]
    if len(names) > (entity != "config"):
        raise SlurmError("too many arguments for keyword:show", bare=True)
    name = names[0] if names else None
    if entity in _HOST_LISTS:
        return _show_hosts(entity, name)
    if entity == "config":
        sys.stdout.write(scontrol_show.configuration(settings))
        return 0

    def write(lines: scontrol_show.Lines) -> None:
        sys.stdout.write(scontrol_show.paragraph(lines, on_one_line))

    show = {"j": _show_jobs, "n": _show_nodes, "p": _show_partitions, "r": _show_reservations}
    with Client() as client:
        return show[entity[0]](client, settings, name, write)


Write = Callable[[scontrol_show.Lines], None]


def _show_jobs(client: Client, settings: site.SiteSettings, name: str | None, write: Write) -> int:
    unknown = SlurmError("slurm_load_jobs error: Invalid job id specified", bare=True)
    found = [selector_of(word) for word in split_ids([name or ""])]
    if name is not None and not (found and all(found)):
        raise unknown
    since = None if found else time.time() - MIN_JOB_AGE
    is_empty = True
    search = JobSearch([each[0] for each in found if each], since=since, forecast=True)
    for record in search.run(client, settings):
        is_empty = False
        write(scontrol_show.job(record))
    if is_empty and found:
        raise unknown
    sys.stdout.write("No jobs in the system\n" * is_empty)
    return 0


def _show_nodes(client: Client, settings: site.SiteSettings, name: str | None, write: Write) -> int:
    policy = Policy(client)
    every = node_records.with_reservations(client.nodes(), policy.reservations)
    nodes = {node.name: node for node in node_records.in_order(every)}
    known, status = partitions.every(settings, every, policy.partitions).values(), 0
    for each in hostlist.expand(name) if name else nodes:
        if each in nodes:
            write(scontrol_show.node(nodes[each], known))
        else:
            print(f"Node {printable(each)} not found")
            status = 1
    return status


def _show_partitions(
    client: Client, settings: site.SiteSettings, name: str | None, write: Write
) -> int:
    nodes = client.nodes()
    known = partitions.every(settings, nodes, Policy(client).partitions)
    if name and name not in known:
        print(f"Partition {printable(name)} not found")
        return 1
    for partition in [known[name]] if name else known.values():
        write(scontrol_show.partition(partition, nodes))
    return 0


def _show_reservations(client: Client, _: site.SiteSettings, name: str | None, write: Write) -> int:
    chosen = [each for each in Policy(client).reservations if name in (None, each.name)]
    if not chosen:
        sys.stdout.write(
            f"Reservation {printable(name)} not found\n" if name else reservations.NONE
        )
        return int(bool(name))
    nodes = client.nodes()
    for each in chosen:
        write(reservations.paragraph(each, nodes))
    return 0


def _show_hosts(form: str, text: str | None) -> int:
    if text is None and form == "hostnames":
        text = os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST")
    if text and text.startswith("/") and form != "hostnames":
        with open(text, errors="surrogateescape") as file:
            text = file.read()
    if not (names := hostlist.expand(text or "")):
        raise SlurmError("host list is empty")
    if form == "hostlistsorted":
        names.sort(key=node_records.name_sort_key)
    for line in names if form == "hostnames" else [hostlist.compress(names)]:
        print(printable(line))
    return 0


def _act(action: scontrol_jobs.Action, words: Sequence[str]) -> int:
    with Client() as client:
        return _complain(scontrol_jobs.carry_out(client, action, words))


def _complain(problems: Iterable[str]) -> int:
    status = 0
    for problem in problems:
        print(printable(problem), file=sys.stderr)
        status = 1
    return status


def _create(words: Sequence[str], settings: site.SiteSettings) -> None:
    if not any(_names(word, "reservationname") for word in words):
        raise SlurmError(f"only a reservation can be created; {IN_THE_SETTINGS}")
    keys = (*map(str.lower, scontrol_reservations.KEYS), "name")
    given = {}
    for word in words:
        key, equals, value = word.partition("=")
        if equals:
            key = _keyword(key, keys)
            given["reservationname" if key == "name" else key] = value
        elif not _names(word, "reservationname"):
            raise SlurmError(f"Invalid input: {quoted(word)} is not KEY=VALUE")
    with Client() as client:
        scontrol_reservations.create(client, settings, given)


def _delete(words: Sequence[str]) -> None:
    key, _, name = "=".join(words).partition("=")
    if not _names(key, "reservationname"):
        raise SlurmError(f"only a reservation can be deleted; {IN_THE_SETTINGS}")
    if not name or len(words) > 2 - ("=" in words[0]):
        raise SlurmError("delete takes ReservationName=NAME")
    with Client() as client:
        scontrol_reservations.delete(client, name)


def _names(word: str, key: str) -> bool:
    """Whether a word, with or without a value, spells or abbreviates the key."""
    start = word.partition("=")[0].lower()
    return len(start) >= 3 and key.startswith(start)


def _update(words: Sequence[str], settings: site.SiteSettings) -> int:
    if not any(_names(word, key) for word in words for key in ("jobid", "jobname", "name")):
        if _names(words[0], "partitionname"):
            raise SlurmError(f"a partition cannot be updated here; {IN_THE_SETTINGS}")
        if _names(words[0], "reservationname"):
            raise SlurmError("a reservation cannot be updated; delete it, and create it again")
    given = _assignments(words)
    if given.keys() - {"reason"} == {"nodename", "state"}:
        return _update_nodes(given["nodename"], given["state"], given.get("reason", "").strip('"'))
    if given.keys() & {*_OF_A_NODE} or not given.keys() & {"jobid", "jobname"}:
        raise SlurmError("update takes NodeName with State and Reason, or JobId with a job's keys")
    # Without a JobId, JobName chooses the jobs.
    jobs = given.pop("jobid") if "jobid" in given else f"JobName={given.pop('jobname')}"
    return _act(scontrol_update.JobUpdate(given, settings), [jobs])


def _assignments(words: Sequence[str]) -> dict[str, str]:
    """Parses KEY=VALUE words. Slurm also takes `job 12`, `TimeLimit+=5` and a bare `Nice`."""
    keys = ("jobid", *map(str.lower, scontrol_update.KEYS), *scontrol_update.ALIASES, *_OF_A_NODE)
    if len(words) > 1 and words[0].lower() in ("job", "jobid"):
        words = [f"jobid={words[1]}", *words[2:]]
    given = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals and key.lower() != "nice":
            raise SlurmError(f"Invalid input: {quoted(word)} is not KEY=VALUE")
        sign = key[-1] if key.endswith(("+", "-")) else ""
        key = _keyword(key.removesuffix(sign), keys)
        if sign and key != "timelimit":
            raise SlurmError(f"Invalid input: {quoted(word)}; only TimeLimit takes {sign}=")
        given[scontrol_update.ALIASES.get(key, key)] = sign + value
    return given


def _update_nodes(text: str, word: str, reason: str) -> int:
    state = _keyword(word, ("drain", "down", "resume", "undrain", "idle"))
    if state in ("drain", "down") and not reason.strip():
        raise SlurmError(
            "You must specify a reason when DOWNING or DRAINING a node. Request denied", bare=True
        )
    with Client() as client:
        nodes = {node.name: node for node in client.nodes()}
        names = list(nodes) if text.upper() == "ALL" else hostlist.expand(text)
        if not names or not nodes.keys() >= set(names):
            raise SlurmError("slurm_update error: Invalid node name specified", bare=True)
        for name in names:
            if state in ("drain", "down"):
                client.drain(name, printable(reason), requeue=state == "down")
            elif nodes[name].drained:
                client.resume(name)
    if state == "resume" and not all(nodes[name].drained for name in names):
        raise SlurmError("slurm_update error: Invalid node state specified", bare=True)
    return 0
