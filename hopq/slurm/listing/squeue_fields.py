"""What squeue can print of a job."""

import time
from collections.abc import Callable
from datetime import datetime

from hopq.slurm.listing.columns import FormatFields, OutputField
from hopq.slurm.listing.records import SlurmRecord
from hopq.slurm.mapping.job_states import CANCELLED, CODES, COMPLETED, COMPLETING, RUNNING
from hopq.slurm.notation import hostlist
from hopq.slurm.notation.display import MIB, NULL, moment, short_duration, size, unix_ids

_NONE = "N/A"
_NEVER = float("inf")


def _always(title: str, text: object) -> OutputField[SlurmRecord]:
    return OutputField(title, lambda _: text)


def _time(title: str, read: Callable[[SlurmRecord], datetime | None]) -> OutputField[SlurmRecord]:
    def sort_key(record: SlurmRecord) -> float:
        return at.timestamp() if (at := read(record)) else _NEVER

    return OutputField(title, lambda record: moment(read(record), _NONE), sort_key=sort_key)


def _span(title: str, read: Callable[[SlurmRecord], int | None]) -> OutputField[SlurmRecord]:
    def sort_key(record: SlurmRecord) -> float:
        return _NEVER if (seconds := read(record)) is None else seconds

    return OutputField(
        title, lambda record: short_duration(read(record)), sort_key=sort_key, is_whole=True
    )


def _nodes_or_reason(record: SlurmRecord) -> str:
    is_plain = record.state in (RUNNING, COMPLETING, COMPLETED, CANCELLED)
    return record.node if is_plain else f"({record.reason})"


def _end(record: SlurmRecord) -> str:
    return moment(record.expected_end, "NONE" if record.started else _NONE)


def _waited(record: SlurmRecord) -> int:
    until = record.started or record.ended
    return int((until.timestamp() if until else time.time()) - record.job.submitted.timestamp())


def memory(record: SlurmRecord) -> str:
    """Returns the requested memory: for each CPU if --mem-per-cpu was given, or else in all."""
    return size((record.mebibytes_per_cpu or 0) * MIB or record.asked_memory)


def sharing(record: SlurmRecord) -> str:
    return "NO" if record.is_exclusive else "OK"


def dependency(record: SlurmRecord) -> str:
    fate = "failed" if record.reason == "DependencyNeverSatisfied" else "unfulfilled"
    return ",".join(f"{each}({fate})" for each in record.dependency.split(",") if each) or NULL


def tres(record: SlurmRecord) -> str:
    amounts = record.tres(granted=bool(record.started))
    return ",".join(f"{name}={amount}" for name, amount in amounts.items())


ID = OutputField[SlurmRecord]("JOBID", lambda r: r.id, sort_key=lambda r: r.sort_key)
NUMBER = OutputField[SlurmRecord]("JOBID", lambda r: r.number)
INDEX = OutputField[SlurmRecord](
    "ARRAY_TASK_ID", lambda r: r.index_text or _NONE, sort_key=lambda r: r.sort_key[2]
)
START = _time("START_TIME", lambda r: r.expected_start)
END = OutputField[SlurmRecord]("END_TIME", _end, sort_key=lambda r: r.expected_end or _NEVER)
STDIN = OutputField[SlurmRecord]("STDIN", lambda r: r.streams()[0])
STDOUT = OutputField[SlurmRecord]("STDOUT", lambda r: r.streams()[1] or NULL)
STDERR = OutputField[SlurmRecord]("STDERR", lambda r: r.streams()[2] or NULL)

# In the order of `%all`.
_TABLE: dict[str, OutputField[SlurmRecord]] = {
    "%a account": OutputField("ACCOUNT", lambda r: r.common.account or NULL),
    "%b tres-per-node gres": OutputField("TRES_PER_NODE", lambda r: r.gres or _NONE),
    "%c mincpus": OutputField("MIN_CPUS", lambda r: r.cpus_per_rank),
    "%d mintmpdisk": _always("MIN_TMP_DISK", 0),
    "%e endtime": END,
    "%f feature": OutputField("FEATURES", lambda r: r.attributes.constraint or NULL),
    "%g groupname": OutputField("GROUP", lambda r: unix_ids(r.job.owner).group),
    "%h oversubscribe": OutputField("OVER_SUBSCRIBE", sharing),
    "%i jobarrayid": ID,
    "%j name": OutputField("NAME", lambda r: r.job.name),
    "%k comment": OutputField("COMMENT", lambda r: r.attributes.comment or NULL),
    "%l timelimit": _span("TIME_LIMIT", lambda r: r.limit),
    "%m minmemory": OutputField("MIN_MEMORY", memory, sort_key=lambda r: r.step.memory or 0),
    "%n reqnodes": OutputField("REQ_NODES", lambda r: hostlist.compress(r.step.on_node or ())),
    "%o command": OutputField("COMMAND", lambda r: r.common.files.script or NULL),
    "%p priority": OutputField("PRIORITY", lambda r: f"{r.priority / (2**32 - 1):.14f}"),
    "%q qos": OutputField("QOS", lambda r: r.common.qos),
    "%r reason": OutputField("REASON", lambda r: r.reason),
    "%t statecompact": OutputField("ST", lambda r: CODES[r.state]),
    "%u username": OutputField("USER", lambda r: r.job.owner),
    "%v reservation": OutputField("RESERVATION", lambda r: r.step.reservation or NULL),
    "%w wckey": OutputField("WCKEY", lambda r: r.attributes.wckey or NULL),
    "%x excnodes": OutputField("EXC_NODES", lambda r: hostlist.compress(r.step.not_on_node or ())),
    "%y nice": OutputField("NICE", lambda r: -(r.step.priority or 0)),
    "%z sct": _always("S:C:T", "*:*:*"),
    "%A jobid": NUMBER,
    "%B batchhost": OutputField("EXEC_HOST", lambda r: r.node or "n/a"),
    "%C numcpus": OutputField("CPUS", lambda r: r.shown_cpus),
    "%D numnodes": _always("NODES", 1),
    "%E dependency": OutputField("DEPENDENCY", dependency),
    "%F arrayjobid": OutputField("ARRAY_JOB_ID", lambda r: r.job.id),
    "%G groupid": OutputField("GROUP", lambda r: unix_ids(r.job.owner).gid),
    "%H sockets": _always("SOCKETS_PER_NODE", "*"),
    "%I cores": _always("CORES_PER_SOCKET", "*"),
    "%J threads": _always("THREADS_PER_CORE", "*"),
    "%K arraytaskid": INDEX,
    "%L timeleft": _span("TIME_LEFT", lambda r: r.limit and r.limit - r.elapsed),
    "%M timeused": _span("TIME", lambda r: r.elapsed),
    "%N nodelist": OutputField("NODELIST", lambda r: r.node),
    "%O contiguous": _always("CONTIGUOUS", 0),
    "%P partition": OutputField("PARTITION", lambda r: r.common.partition),
    "%Q prioritylong": OutputField("PRIORITY", lambda r: r.priority),
    "%R reasonlist": OutputField("NODELIST(REASON)", _nodes_or_reason),
    "%S starttime": START,
    "%T state": OutputField("STATE", lambda r: r.state),
    "%U userid": OutputField("UID", lambda r: unix_ids(r.job.owner).uid),
    "%V submittime": _time("SUBMIT_TIME", lambda r: r.job.submitted),
    "%W licenses": OutputField("LICENSES", lambda r: r.attributes.licenses or NULL),
    "%X corespec": _always("CORE_SPEC", _NONE),
    "%Y schednodes": _always("SCHEDNODES", NULL),
    "%Z workdir": OutputField("WORK_DIR", lambda r: r.step.cwd or NULL),
    "allocnodes": OutputField("ALLOC_NODES", lambda r: r.attributes.submit_host or NULL),
    "batchflag": OutputField("BATCH_FLAG", lambda r: int(r.attributes.is_batch)),
    "cluster": OutputField("CLUSTER", lambda r: r.common.site.cluster_name),
    "cpus-per-task": OutputField("CPUS_PER_TASK", lambda r: r.cpus_per_rank),
    "deadline": _always("DEADLINE", _NONE),
    "exit_code": OutputField("EXIT_CODE", lambda r: r.exit[0] << 8 | r.exit[1]),
    "maxcpus": OutputField("MAX_CPUS", lambda r: r.shown_cpus),
    "maxnodes": _always("MAX_NODES", 1),
    "numtasks": OutputField("TASKS", lambda r: r.ranks),
    "pendingtime": OutputField("PENDING_TIME", _waited),
    "requeue": OutputField("REQUEUE", lambda r: int(r.attributes.is_batch and not r.step.no_rerun)),
    "restartcnt": OutputField("RESTART_COUNT", lambda r: r.restarts),
    "stderr": STDERR,
    "stdin": STDIN,
    "stdout": STDOUT,
    "tres-alloc tres": OutputField("TRES_ALLOC", tres),
    "tres-per-job": _always("TRES_PER_JOB", _NONE),
}
FIELDS = FormatFields("job", _TABLE)
