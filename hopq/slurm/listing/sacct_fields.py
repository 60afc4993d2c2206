"""What sacct can print of a job, and of the step that stands for its script."""

from collections.abc import Callable

from hopq.slurm.listing.columns import OutputField
from hopq.slurm.listing.records import SlurmRecord
from hopq.slurm.mapping.job_states import CANCELLED, COMPLETED, LIVE, PENDING, REQUEUED
from hopq.slurm.notation.display import cpu_time, duration, moment, size, unix_ids

Read = Callable[[SlurmRecord], object]

USUAL = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
BRIEF = "JobID,State,ExitCode"

_STOPPED = (CANCELLED, "TIMEOUT", "PREEMPTED", REQUEUED)
# hopq does not measure these. They are empty, as under a Slurm that gathers no such figures.
_UNMEASURED = {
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


def step_of(record: SlurmRecord) -> str:
    return "0" if record.attributes.command == "srun" else "batch"


def _raw_id(record: SlurmRecord) -> str:
    """Returns JobIDRaw. Snakemake expects `12_3` or `12` here, and not a task's own number."""
    return record.id if len(record.indices) == 1 else str(record.job.id)


def _job_exit(record: SlurmRecord) -> str:
    """Returns ExitCode. As in Slurm, the signal that stopped a job shows only in the step."""
    code, signal = record.exit
    return f"{code}:{0 if record.state in _STOPPED else signal}"


def _step_state(record: SlurmRecord) -> str:
    if record.state in (COMPLETED, "OUT_OF_MEMORY", *LIVE):
        return record.state
    code, signal = record.exit
    return CANCELLED if signal or not code else "FAILED"


def _start(record: SlurmRecord) -> str:
    return moment(record.started, "Unknown" if record.state in LIVE else "None")


def _waited(record: SlurmRecord) -> str:
    return duration(
        (record.started - record.job.submitted).total_seconds() if record.started else 0
    )


def _tres(record: SlurmRecord, granted: bool = False) -> str:
    amounts = sorted(record.tres(granted=granted).items())
    return ",".join(f"{name}={amount}" for name, amount in amounts)


def _nothing(_: SlurmRecord) -> str:
    return ""


def fields(
    unit: str | None, convert: bool
) -> tuple[list[OutputField[SlurmRecord]], list[OutputField[SlurmRecord]]]:
    """Returns the fields of a job and those of its step, in the order for matching prefixes."""

    def amount(total: int | None, least: str) -> str:
        return size(total, least, unit or (None if convert else least)) if total else ""

    def both(width: int, read: Read) -> tuple[int, Read, Read]:
        return width, read, read

    def job(width: int, read: Read) -> tuple[int, Read, Read]:
        return width, read, _nothing

    table: dict[str, tuple[int, Read, Read]] = {
        "Account": both(10, lambda r: r.common.account),
        "AllocCPUS": both(10, lambda r: r.shown_cpus),
        "AllocNodes": both(10, lambda r: int(bool(r.node))),
        "AllocTRES": both(10, lambda r: _tres(r, granted=True) if r.node else ""),
        "Cluster": both(10, lambda r: r.common.site.cluster_name),
        "Comment": job(14, lambda r: r.attributes.comment),
        "Constraints": job(19, lambda r: r.attributes.constraint),
        "CPUTime": both(10, lambda r: duration(r.elapsed * r.cpus)),
        "CPUTimeRAW": both(10, lambda r: r.elapsed * r.cpus),
        "DerivedExitCode": job(15, lambda _: "0:0"),
        "Elapsed": both(10, lambda r: duration(r.elapsed)),
        "ElapsedRaw": both(10, lambda r: r.elapsed),
        "Eligible": (19, lambda r: moment(r.eligible), _start),
        "End": both(19, lambda r: moment(r.ended)),
        "ExitCode": (8, _job_exit, lambda r: "{}:{}".format(*r.exit)),
        "GID": job(6, lambda r: unix_ids(r.job.owner).gid),
        "Group": job(9, lambda r: unix_ids(r.job.owner).group),
        "JobID": (-12, lambda r: r.id, lambda r: f"{r.id}.{step_of(r)}"),
        "JobIDRaw": (-12, _raw_id, lambda r: f"{_raw_id(r)}.{step_of(r)}"),
        "JobName": (
            10,
            lambda r: r.job.name,
            lambda r: "batch" if step_of(r) != "0" else r.job.name,
        ),
        "MaxRSS": (10, _nothing, lambda r: amount(r.task.peak_memory, "K")),
        "MaxRSSNode": (10, _nothing, lambda r: r.node if r.task.peak_memory else ""),
        "NCPUS": both(10, lambda r: r.shown_cpus),
        "NNodes": both(8, lambda _: 1),
        "NodeList": both(15, lambda r: r.node or "None assigned"),
        "NTasks": (8, _nothing, lambda r: r.ranks if step_of(r) == "0" else 1),
        "Partition": job(10, lambda r: r.common.partition),
        "Planned": job(10, _waited),
        "Priority": job(10, lambda r: r.priority),
        "QOS": job(10, lambda r: r.common.qos),
        "Reason": job(22, lambda r: r.reason if r.state == PENDING else "None"),
        "ReqCPUS": (8, lambda r: r.asked_cpus, lambda r: r.cpus),
        "ReqMem": job(10, lambda r: amount(r.asked_memory or r.step.memory, "M") or "0"),
        "ReqNodes": both(8, lambda _: 1),
        "ReqTRES": job(10, _tres),
        "Reservation": job(20, lambda r: r.step.reservation or ""),
        "Reserved": job(10, _waited),
        "Restarts": job(8, lambda r: r.restarts),
        "Start": both(19, _start),
        "State": (10, lambda r: r.state, _step_state),
        "StdErr": job(20, lambda r: r.streams()[2]),
        "StdIn": job(20, lambda r: r.streams()[0]),
        "StdOut": job(20, lambda r: r.streams()[1]),
        "Submit": (19, lambda r: moment(r.job.submitted), _start),
        "Suspended": both(10, lambda _: duration(0)),
        "SystemComment": job(15, lambda r: r.trouble),
        "Timelimit": job(10, lambda r: duration(r.limit)),
        "TimelimitRaw": job(10, lambda r: r.limit // 60 if r.limit else "UNLIMITED"),
        "TotalCPU": both(10, lambda r: cpu_time(r.task.cpu_time)),
        "UID": job(6, lambda r: unix_ids(r.job.owner).uid),
        "User": job(9, lambda r: r.job.owner),
        "WCKey": job(10, lambda r: r.attributes.wckey),
        "WorkDir": job(20, lambda r: r.step.cwd or ""),
    }
    table |= {title: both(width, _nothing) for title, width in _UNMEASURED.items()}
    rows = sorted(table.items(), key=lambda row: row[0].lower())
    return (
        [OutputField(title, of_job, width) for title, (width, of_job, _) in rows],
        [OutputField(title, of_step, width) for title, (width, _, of_step) in rows],
    )
