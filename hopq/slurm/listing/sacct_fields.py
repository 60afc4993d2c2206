"""What sacct can print of a job, and of each of its steps."""

from collections.abc import Callable

from hopq.slurm.listing.columns import OutputField
from hopq.slurm.listing.records import SlurmRecord
from hopq.slurm.listing.step_records import StepRecord
from hopq.slurm.mapping.job_states import CANCELLED, LIVE, PENDING, REQUEUED
from hopq.slurm.notation.display import cpu_time, duration, moment, size, unix_ids

Read = Callable[[SlurmRecord], object]
ReadStep = Callable[[StepRecord], object]

USUAL = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
BRIEF = "JobID,State,ExitCode"

_STOPPED = (CANCELLED, "TIMEOUT", "PREEMPTED", REQUEUED)
# hopq does not measure these. They are empty, as under a Slurm that gathers no such figures.
UNMEASURED = {
    "AdminComment": 14, "AveCPU": 10, "AveCPUFreq": 10, "AveDiskRead": 14, "AveDiskWrite": 14,
    "AvePages": 10, "AveRSS": 10, "AveVMSize": 10, "ConsumedEnergy": 14, "ConsumedEnergyRaw": 17,
    "MaxDiskRead": 12, "MaxDiskReadNode": 15, "MaxDiskReadTask": 15, "MaxDiskWrite": 12,
    "MaxDiskWriteNode": 16, "MaxDiskWriteTask": 16, "MaxPages": 8, "MaxPagesNode": 12,
    "MaxPagesTask": 14, "MaxRSSTask": 10, "MaxVMSize": 10, "MaxVMSizeNode": 14,
    "MaxVMSizeTask": 14, "MinCPU": 10, "MinCPUNode": 10, "MinCPUTask": 10, "ReqCPUFreq": 10,
    "ReqCPUFreqGov": 13, "ReqCPUFreqMax": 13, "ReqCPUFreqMin": 13,
    "SystemCPU": 10, "TRESUsageInAve": 14, "TRESUsageInMax": 14, "TRESUsageInMaxNode": 18,
    "TRESUsageInMaxTask": 18, "TRESUsageInMin": 14, "TRESUsageInMinNode": 18,
    "TRESUsageInMinTask": 18, "TRESUsageInTot": 14, "TRESUsageOutAve": 15, "TRESUsageOutMax": 15,
    "TRESUsageOutMaxNode": 19, "TRESUsageOutMaxTask": 19, "TRESUsageOutTot": 15, "UserCPU": 10,
}  # fmt: skip
LONG = (
    "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,"
    "MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,"
    "MinCPUTask,AveCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,"
    "ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,"
    "MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,"
    "ReqTRES,AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,"
    "TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,"
    "TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,TRESUsageOutTot"
)


def _raw_id(record: SlurmRecord) -> str:
    """Returns JobIDRaw. Snakemake expects `12_3` or `12` here, and not a task's own number."""
    return record.id if len(record.indices) == 1 else str(record.job.id)


def _job_exit(record: SlurmRecord) -> str:
    """Returns ExitCode. As in Slurm, the signal that stopped a job shows only in the step."""
    code, signal = record.exit
    return f"{code}:{0 if record.state in _STOPPED else signal}"


def _start(record: SlurmRecord) -> str:
    return moment(record.started, "Unknown" if record.state in LIVE else "None")


def _waited(record: SlurmRecord) -> str:
    return duration(
        (record.started - record.job.submitted).total_seconds() if record.started else 0
    )


def _tres(record: SlurmRecord, granted: bool = False) -> str:
    amounts = sorted(record.tres(granted=granted).items())
    return ",".join(f"{name}={amount}" for name, amount in amounts)


def _step_tres(step: StepRecord) -> str:
    amounts = step.of.tres(granted=True) | {"cpu": step.cpus, "billing": step.cpus}
    return ",".join(f"{name}={amount}" for name, amount in sorted(amounts.items()))


def _held(row: SlurmRecord | StepRecord) -> str:
    return duration(row.elapsed * row.cpus)


def _step_cpu_time(step: StepRecord) -> str:
    """Returns TotalCPU. As in Slurm, a step has it once it has ended, and `sstat` until then."""
    return cpu_time(step.cpu_time if step.ended else 0)


def _step_start(step: StepRecord) -> str:
    return moment(step.started)


def _nothing(_: object) -> str:
    return ""


def fields(
    unit: str | None, convert: bool
) -> tuple[list[OutputField[SlurmRecord]], list[OutputField[StepRecord]]]:
    """Returns the fields of a job and those of a step, in the order for matching prefixes."""

    def amount(total: int | None, least: str) -> str:
        return size(total, least, unit or (None if convert else least)) if total else ""

    def both(width: int, read: Read) -> tuple[int, Read, ReadStep]:
        return width, read, lambda step: read(step.of)

    def job(width: int, read: Read) -> tuple[int, Read, ReadStep]:
        return width, read, _nothing

    table: dict[str, tuple[int, Read, ReadStep]] = {
        "Account": both(10, lambda r: r.common.account),
        "AllocCPUS": (10, lambda r: r.shown_cpus, lambda s: s.cpus),
        "AllocNodes": both(10, lambda r: int(bool(r.node))),
        "AllocTRES": (10, lambda r: _tres(r, granted=True) if r.node else "", _step_tres),
        "Cluster": both(10, lambda r: r.common.site.cluster_name),
        "Comment": job(14, lambda r: r.attributes.comment),
        "Constraints": job(19, lambda r: r.attributes.constraint),
        "CPUTime": (10, _held, _held),
        "CPUTimeRAW": (10, lambda r: r.elapsed * r.cpus, lambda s: s.elapsed * s.cpus),
        "DerivedExitCode": job(15, lambda _: "0:0"),
        "Elapsed": (10, lambda r: duration(r.elapsed), lambda s: duration(s.elapsed)),
        "ElapsedRaw": (10, lambda r: r.elapsed, lambda s: s.elapsed),
        "Eligible": (19, lambda r: moment(r.eligible), _step_start),
        "End": (19, lambda r: moment(r.ended), lambda s: moment(s.ended)),
        "ExitCode": (8, _job_exit, lambda s: "{}:{}".format(*s.exit)),
        "GID": job(6, lambda r: unix_ids(r.job.owner).gid),
        "Group": job(9, lambda r: unix_ids(r.job.owner).group),
        "JobID": (-12, lambda r: r.id, lambda s: s.id),
        "JobIDRaw": (-12, _raw_id, lambda s: f"{_raw_id(s.of)}.{s.number}"),
        "JobName": (10, lambda r: r.job.name, lambda s: s.name),
        "MaxRSS": (10, _nothing, lambda s: amount(s.peak_memory if s.ended else 0, "K")),
        "MaxRSSNode": (10, _nothing, lambda s: s.of.node if s.ended and s.peak_memory else ""),
        "NCPUS": (10, lambda r: r.shown_cpus, lambda s: s.cpus),
        "NNodes": both(8, lambda _: 1),
        "NodeList": both(15, lambda r: r.node or "None assigned"),
        "NTasks": (8, _nothing, lambda s: s.ranks),
        "Partition": job(10, lambda r: r.common.partition),
        "Planned": job(10, _waited),
        "Priority": job(10, lambda r: r.priority),
        "QOS": job(10, lambda r: r.common.qos),
        "Reason": job(22, lambda r: r.reason if r.state == PENDING else "None"),
        "ReqCPUS": (8, lambda r: r.asked_cpus, lambda s: s.cpus),
        "ReqMem": job(10, lambda r: amount(r.asked_memory or r.step.memory, "M") or "0"),
        "ReqNodes": both(8, lambda _: 1),
        "ReqTRES": job(10, _tres),
        "Reservation": job(20, lambda r: r.step.reservation or ""),
        "Reserved": job(10, _waited),
        "Restarts": job(8, lambda r: r.restarts),
        "Start": (19, _start, _step_start),
        "State": (10, lambda r: r.state, lambda s: s.state),
        "StdErr": job(20, lambda r: r.streams()[2]),
        "StdIn": job(20, lambda r: r.streams()[0]),
        "StdOut": job(20, lambda r: r.streams()[1]),
        "Submit": (19, lambda r: moment(r.job.submitted), _step_start),
        "Suspended": both(10, lambda _: duration(0)),
        "SystemComment": job(15, lambda r: r.trouble),
        "Timelimit": job(10, lambda r: duration(r.limit)),
        "TimelimitRaw": job(10, lambda r: r.limit // 60 if r.limit else "UNLIMITED"),
        "TotalCPU": (10, lambda r: cpu_time(r.task.cpu_time), _step_cpu_time),
        "UID": job(6, lambda r: unix_ids(r.job.owner).uid),
        "User": job(9, lambda r: r.job.owner),
        "WCKey": job(10, lambda r: r.attributes.wckey),
        "WorkDir": job(20, lambda r: r.step.cwd or ""),
    }
    table |= {title: both(width, _nothing) for title, width in UNMEASURED.items()}
    rows = sorted(table.items(), key=lambda row: row[0].lower())
    return (
        [OutputField(title, of_job, width) for title, (width, of_job, _) in rows],
        [OutputField(title, of_step, width) for title, (width, _, of_step) in rows],
    )
