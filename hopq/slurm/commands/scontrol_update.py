"""`scontrol update JobId=...`: translates Slurm's keys into an update of a hopq job."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

from broker.protocol import limits
from broker.protocol.views import Progress
from hopq.client.client import Client
from hopq.errors import InvalidInput, Refused
from hopq.slurm.commands import scontrol_jobs
from hopq.slurm.errors import SlurmError, quoted
from hopq.slurm.listing.records import SlurmRecord
from hopq.slurm.listing.search import JobSearch, selector_of
from hopq.slurm.mapping import job_states
from hopq.slurm.mapping.attributes import COMMENT_CHARS, SlurmAttributes, priority, stored_name
from hopq.slurm.mapping.policy import Policy
from hopq.slurm.mapping.refusals import in_slurms_words
from hopq.slurm.mapping.site import SiteSettings
from hopq.slurm.notation import values
from hopq.slurm.notation.display import MIB

T = TypeVar("T")

# An abbreviation means the first key that it fits.
KEYS = (
    "TimeLimit", "JobName", "ArrayTaskThrottle", "Comment", "MinMemoryNode", "MinMemoryCPU", "Nice",
    "NumCPUs", "StartTime", "Partition", "Account", "ReservationName",
)  # fmt: skip
ALIASES = {"name": "jobname", "eligibletime": "starttime"}
_ONLY_WHILE_PENDING = {
    "minmemorynode", "minmemorycpu", "numcpus", "starttime", "partition", "account",
    "reservationname",
}  # fmt: skip


class _Impossible(Exception):
    """The update is well formed, but this job cannot take it."""


class JobUpdate:
    """An action for `scontrol_jobs.carry_out`. `given` has a value for some of `KEYS`, lower-cased.

    The constructor refuses bad values, so that no job is changed before the error.
    """

    def __init__(self, given: Mapping[str, str], site: SiteSettings) -> None:
        if not given:
            raise SlurmError("No changes specified", bare=True)
        if given.keys() >= {"minmemorynode", "minmemorycpu"}:
            raise SlurmError("MinMemoryNode and MinMemoryCPU are mutually exclusive")
        self._given = given
        self._site = site
        self._limit = self._read("TimeLimit", _time_limit)
        self._throttle = self._read("ArrayTaskThrottle", values.amount)
        self._name = self._read("JobName", _name)
        self._comment = self._read("Comment", _comment)
        self._per_node = self._read("MinMemoryNode", values.mebibytes)
        self._per_cpu = self._read("MinMemoryCPU", values.mebibytes)
        self._cpus = self._read("NumCPUs", lambda text: values.count(text.partition("-")[0]))
        self._nice = self._read("Nice", lambda text: values.integer(text or "100"))
        self._read("StartTime", values.moment)
        self._partition = self._read("Partition", _one_name)
        self._account = self._read("Account", _one_name)

    def __call__(self, client: Client, target: Progress) -> str | None:
        found = selector_of(target.id)
        search = JobSearch([found[0]] if found else [], job_states.LIVE)
        if not found or not (records := list(search.run(client, self._site))):
            return scontrol_jobs.OVER
        waiting = [record for record in records if record.state == job_states.PENDING]
        if not waiting and self._given.keys() & _ONLY_WHILE_PENDING:
            return "Job is no longer pending execution"
        try:
            changes = self._changes(client, (waiting or records)[0])
            new_limits = self._time_limits(target, records)
        except _Impossible as why:
            return str(why)
        # One request, which is atomic, unless the tasks are to get different time limits.
        if target.id in new_limits:
            changes["time_limit"] = new_limits.pop(target.id)
        requests = [(target.id, changes)] * bool(changes)
        requests += ((each, {"time_limit": seconds}) for each, seconds in new_limits.items())
        for each, fields in requests:
            try:
                outcomes = client.update(each, check=False, **fields)
            except (InvalidInput, Refused) as error:
                return in_slurms_words(str(error))
            if refusal := scontrol_jobs.refusal(outcomes):
                return refusal
        return None

    def _read(self, key: str, form: Callable[[str], T]) -> T | None:
        text = self._given.get(key.lower())
        try:
            return None if text is None else form(text)
        except ValueError as error:
            raise SlurmError(f"Invalid {key} value {quoted(text or '')}: {error}") from None

    def _changes(self, client: Client, record: SlurmRecord) -> dict[str, Any]:
        """Returns the arguments for `Client.update`, other than the time limit."""
        policy = Policy(client)
        changes, attributes, variables = self._resources(client, policy, record)
        # The variables are for a worker of release 0.1.0, which does not set them itself.
        if self._partition:
            changes["partition"] = variables["SLURM_JOB_PARTITION"] = self._partition
        if self._account:
            changes["project"] = variables["SLURM_JOB_ACCOUNT"] = policy.project_of(self._account)
        if (reservation := self._given.get("reservationname")) is not None:
            changes["reservation"] = variables["SLURM_JOB_RESERVATION"] = stored_name(reservation)
        if self._throttle is not None:
            changes["throttle"] = self._throttle
        if self._name:
            changes["rename"] = stored_name(self._name)
        if self._nice is not None:
            changes["priority"] = priority(-self._nice)
        if self._comment is not None:
            attributes["comment"] = self._comment
        if "starttime" in self._given:  # by the scheduler's clock, as in sbatch
            now = datetime.fromtimestamp(client.now().timestamp())
            changes["begin"] = values.moment(self._given["starttime"], now)
        if attributes:
            changes["annotation"] = SlurmAttributes.changes(attributes)
        if variables and record.attributes.command:
            changes["env"] = variables
        return changes

    def _resources(
        self, client: Client, policy: Policy, record: SlurmRecord
    ) -> tuple[dict[str, Any], dict[str, str], dict[str, str]]:
        """Returns the new CPUs and memory: as hopq's options, as attributes, and as variables."""
        changes: dict[str, Any] = {}
        attributes: dict[str, str] = {}
        variables: dict[str, str] = {}
        if (self._cpus, self._per_node, self._per_cpu) == (None, None, None):
            return changes, attributes, variables
        step = record.step
        name = self._partition or step.partition
        members = next((each.nodes for each in policy.partitions if each.name == name), None)
        nodes = [
            node
            for node in client.nodes()
            if (step.label or {}).items() <= node.labels.items()
            and (members is None or node.name in members)
            and node.name in (step.on_node or [node.name])
            and node.name not in (step.not_on_node or ())
        ]
        cpus = record.cpus
        if self._cpus and nodes and self._cpus > max(node.cpus for node in nodes):
            raise _Impossible("CPU count specification invalid")
        if self._cpus and record.is_exclusive:  # it still takes the whole node
            attributes["asked_cpus"] = str(self._cpus)
        elif self._cpus:
            changes["cpus"] = cpus = self._cpus

        per_cpu = record.mebibytes_per_cpu if self._per_cpu is None else self._per_cpu
        asked = self._per_node
        if asked is None and per_cpu is not None and (self._per_cpu is not None or changes):
            asked = per_cpu * cpus
        if asked is None:
            return changes, attributes, variables
        if not asked and not nodes:
            raise _Impossible("Memory specification can not be satisfied")
        mebibytes = asked or min(node.memory for node in nodes) // MIB
        changes["memory"] = mebibytes * MIB
        each = "" if self._per_node is not None or not asked else str(per_cpu)
        attributes |= {"memory": str(mebibytes), "mem_per_cpu": each}
        attributes["asked_memory"] = "" if asked else "0"
        # An update cannot remove a variable, so the launcher unsets those that are empty.
        variables |= {"SLURM_MEM_PER_CPU": each, "SLURM_MEM_PER_GPU": ""}
        variables["SLURM_MEM_PER_NODE"] = "" if each else str(mebibytes)
        return changes, attributes, variables

    def _time_limits(self, target: Progress, records: Sequence[SlurmRecord]) -> dict[str, int]:
        """Returns the new time limit in seconds, for the whole target or for each of its parts."""
        if self._limit is None:
            return {}
        sign, minutes = self._limit
        if not sign:
            return {target.id: min(60 * minutes, limits.SECONDS) or limits.SECONDS}
        found = {}
        for record in records:
            if record.limit is None:
                raise _Impossible("There is no time limit to add to or to take from")
            if (seconds := record.limit + sign * 60 * minutes) <= 0:
                raise _Impossible("TimeLimit decrement larger than current time limit")
            found[record.target] = min(seconds, limits.SECONDS)
        return {target.id: max(found.values())} if len({*found.values()}) == 1 else found


def _time_limit(text: str) -> tuple[int, int]:
    """Parses `5`, `+5` or `-5` into a sign, which is 0 if there is none, and minutes."""
    if match := re.fullmatch("([-+])([0-9].*)", text):
        return int(match[1] + "1"), values.minutes(match[2])
    return 0, values.minutes(text)


def _name(text: str) -> str:
    if not text:
        raise ValueError("it is empty")
    return text


def _one_name(text: str) -> str:
    if "," in text:
        raise ValueError("name only one")
    return stored_name(_name(text))


def _comment(text: str) -> str:
    if len(text) > COMMENT_CHARS:
        raise ValueError(f"it may have at most {COMMENT_CHARS:,} characters")
    return text
