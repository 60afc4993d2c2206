"""What `scontrol show` prints: lines of Key=Value words for a job, a node or a partition."""

import time
from collections.abc import Iterable, Mapping, Sequence

from broker.protocol.text import printable
from broker.protocol.views import NodeInfo
from hopq.slurm.listing import node_records as nodes
from hopq.slurm.listing import squeue_fields
from hopq.slurm.listing.records import SlurmRecord
from hopq.slurm.listing.search import MIN_JOB_AGE
from hopq.slurm.mapping.partitions import Partition, has_qos
from hopq.slurm.mapping.site import SiteSettings
from hopq.slurm.notation import hostlist, ids
from hopq.slurm.notation.display import NULL, duration, moment, unix_ids
from hopq.slurm.version import VERSION

Lines = list[Mapping[str, object]]  # a key whose value is None is left out


def paragraph(lines: Lines, on_one_line: bool) -> str:
    texts = (
        " ".join(f"{key}={printable(str(v))}" for key, v in each.items() if v is not None)
        for each in lines
    )
    if on_one_line:
        return " ".join(filter(None, texts)) + "\n"
    return "\n   ".join(filter(None, texts)) + "\n\n"


def job(record: SlurmRecord) -> Lines:
    info, step, attributes = record.job, record.step, record.attributes
    owner, (stdin, stdout, stderr) = unix_ids(info.owner), record.streams()
    per = "CPU" if record.mebibytes_per_cpu else "Node"
    return [
        {
            "JobId": record.id if step.name else record.number,
            "ArrayJobId": info.id if step.is_array else None,
            "ArrayTaskId": record.index_text or None,
            "ArrayTaskThrottle": step.throttle,
            "JobName": info.name,
        },
        {"UserId": f"{info.owner}({owner.uid})", "GroupId": f"{owner.group}({owner.gid})"},
        {
            "Priority": record.priority,
            "Nice": -(step.priority or 0),
            "Account": record.common.account or NULL,
            "QOS": record.common.qos,
            "WCKey": attributes.wckey or None,
        },
        {
            "JobState": record.state,
            "Reason": record.reason.replace(" ", "_"),
            "Dependency": squeue_fields.dependency(record),
        },
        {
            "Requeue": int(attributes.is_batch and not step.no_rerun),
            "Restarts": record.restarts,
            "BatchFlag": int(attributes.is_batch),
            "Reboot": 0,
            "ExitCode": "{}:{}".format(*record.exit),
        },
        {
            "RunTime": duration(record.elapsed),
            "TimeLimit": duration(record.limit),
            "TimeMin": "N/A",
        },
        {"SubmitTime": moment(info.submitted), "EligibleTime": moment(record.eligible)},
        {
            "StartTime": moment(record.expected_start),
            "EndTime": moment(record.expected_end),
            "Deadline": "N/A",
        },
        {
            "Partition": record.common.partition,
            "AllocNode:Sid": f"{attributes.submit_host or NULL}:0",
        },
        {
            "ReqNodeList": hostlist.compress(step.on_node or ()) or NULL,
            "ExcNodeList": hostlist.compress(step.not_on_node or ()) or NULL,
        },
        {"NodeList": record.node},
        {"BatchHost": record.node or None},
        {
            "NumNodes": 1,
            "NumCPUs": record.shown_cpus,
            "NumTasks": record.ranks,
            "CPUs/Task": record.cpus_per_rank,
        },
        {"TRES": squeue_fields.tres(record)},
        {
            "MinCPUsNode": record.cpus_per_rank,
            f"MinMemory{per}": squeue_fields.memory(record),
            "MinTmpDiskNode": 0,
        },
        {"Features": attributes.constraint or NULL},
        {"Reservation": step.reservation or None},
        {
            "OverSubscribe": squeue_fields.sharing(record),
            "Contiguous": 0,
            "Licenses": attributes.licenses or NULL,
        },
        {"Command": record.common.files.script or NULL},
        {"WorkDir": step.cwd or NULL},
        {"SystemComment": record.trouble or None},
        {"Comment": attributes.comment or None},
        {"StdErr": stderr or NULL},
        {"StdIn": stdin},
        {"StdOut": stdout or NULL},
        {"TresPerNode": record.gres or None},
        {"MailUser": attributes.mail_user or None, "MailType": attributes.mail_type or None},
        {"Ignored": attributes.ignored or None},
    ]


def node(info: NodeInfo, partitions: Iterable[Partition]) -> Lines:
    by = f" [{info.drained_by}@{moment(info.drained_at)}]" if info.drained_by else ""
    return [
        {"NodeName": info.name, "CoresPerSocket": 1},
        {
            "CPUAlloc": info.cpus_allocated,
            "CPUEfctv": info.cpus,
            "CPUTot": info.cpus,
            "CPULoad": "N/A",
        },
        {"AvailableFeatures": nodes.features(info)},
        {"ActiveFeatures": nodes.features(info)},
        {"Gres": nodes.gres(info)},
        {"NodeAddr": info.name, "NodeHostName": info.name, "Version": info.release},
        {
            "RealMemory": nodes.mebibytes(info.memory),
            "AllocMem": nodes.mebibytes(info.memory_allocated),
            "FreeMem": nodes.mebibytes(info.memory - info.memory_allocated),
            "Sockets": info.cpus,
            "Boards": 1,
        },
        {
            "State": "+".join([nodes.use(info).upper(), *nodes.flags(info)]),
            "ThreadsPerCore": 1,
            "TmpDisk": 0,
            "Weight": 1,
        },
        {"Partitions": ",".join(each.name for each in partitions if each.has(info))},
        {"CfgTRES": nodes.tres(info.cpus, info.memory, info.gpus, billing=info.cpus)},
        {"AllocTRES": nodes.tres(info.cpus_allocated, info.memory_allocated, info.gpus_allocated)},
        {"Reason": nodes.reason(info) + by or None},
    ]


def partition(each: Partition, every: Sequence[NodeInfo]) -> Lines:
    members = nodes.in_order(filter(each.has, every))
    cpus, memory, gpus = (
        sum(getattr(n, key) for n in members) for key in ("cpus", "memory", "gpus")
    )
    users, projects = (each.rules.users, each.rules.projects) if each.rules else (None, None)
    is_open = users is None and projects is None
    return [
        {"PartitionName": each.name},
        {
            "AllowGroups": "ALL",
            "AllowAccounts": "ALL" if is_open else ",".join(projects or ()) or NULL,
            "AllowUsers": None if is_open else ",".join(users or ()) or NULL,  # hopq's own key
            "AllowQos": "ALL",
        },
        {
            "AllocNodes": "ALL",
            "Default": "YES" if each.is_default else "NO",
            "QoS": each.name if each.rules and has_qos(each.rules) else "N/A",
        },
        {
            "DefaultTime": duration(each.default_time) if each.default_time else "NONE",
            "Hidden": "NO",
        },
        {
            "MaxNodes": 1,
            "MaxTime": duration(each.max_time),
            "MinNodes": 0,
            "MaxCPUsPerNode": "UNLIMITED",
        },
        {"Nodes": hostlist.compress(member.name for member in members) or NULL},
        {"PriorityJobFactor": 1, "PriorityTier": 1, "RootOnly": "NO", "OverSubscribe": "NO"},
        {"OverTimeLimit": "NONE", "PreemptMode": each.preempt_mode},
        {"State": "UP", "TotalCPUs": cpus, "TotalNodes": len(members)},
        {"DefMemPerNode": "UNLIMITED", "MaxMemPerNode": "UNLIMITED"},
        {"TRES": nodes.tres(cpus, memory, gpus, node=len(members), billing=cpus) or NULL},
    ]


def configuration(site: SiteSettings) -> str:
    """Returns `scontrol show config`: the settings that tools read, with values that fit hopq."""
    settings = {
        "AccountingStorageType": "accounting_storage/hopq",
        "ClusterName": site.cluster_name,
        "JobRequeue": 1,
        "MaxArraySize": ids.MAX_ARRAY_SIZE,
        "MinJobAge": f"{MIN_JOB_AGE} sec",
        "MpiDefault": "none",
        "PreemptMode": "REQUEUE",
        "SchedulerType": "sched/hopq",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_MEMORY",
        "SLURM_VERSION": VERSION.split()[-1],
    }
    lines = (f"{name:23} = {printable(str(value))}\n" for name, value in settings.items())
    return f"Configuration data as of {moment(time.time())}\n{''.join(lines)}"
