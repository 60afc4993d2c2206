"""Turns what a keeper has recorded or said into the actor's attempts and results."""

import time
from collections.abc import Sequence

from broker.protocol.attempts import Result, Start
from broker.protocol.ids import JobId, TaskId
from broker.protocol.samples import Sample
from node_worker.actor.attempt import LocalAttempt, LocalPhase
from node_worker.actor.messages import Shortage, UsageSampled
from node_worker.keeper import system
from node_worker.keeper.protocol import HelloLine, ResultFacts, SampledLine, StartLine
from node_worker.spool.store import KeeperRecord

_MAX_ERROR_LENGTH = 2_000


def running_attempt(start: StartLine, hello: HelloLine) -> LocalAttempt:
    """Returns the attempt that a keeper was running when it sent `hello`."""
    attempt = _recorded_attempt(start, LocalPhase.RUNNING)
    attempt.start = Start.model_validate(hello["start"]) if hello["start"] else None
    attempt.gpus = start.get("gpus", ())
    attempt.cpu_list = start.get("cpu_list", ())
    attempt.frozen, attempt.frozen_at = hello["frozen"], hello.get("frozen_at")
    attempt.stopping = hello["stopping"]
    attempt.forced = hello["forced"]
    return attempt


def ended_attempt(start: StartLine, result: Result) -> LocalAttempt:
    attempt = _recorded_attempt(start, LocalPhase.ENDED)
    attempt.result = result
    return attempt


def result_in(record: KeeperRecord, seq: int, survivors: Sequence[int], node: str) -> Result:
    """Returns the recorded result of an attempt that is over. If there is none, it was lost.

    `survivors` are the pids that could not be killed when its keeper was cleared up.
    """
    if seq in record.results:
        return result_from(record.results[seq])
    is_same_boot = record.boot == system.boot_id()
    facts = {
        **record.starts[seq]["facts"],
        "ended": time.time(),
        "cause": "node_lost",
        "error": "its keeper was killed" if is_same_boot else f"{node} rebooted",
    }
    if survivors:
        pids = ", ".join(map(str, survivors[:10]))
        facts["stopped"] = "unkillable"
        facts["node_fault"] = f"task {facts['task']}: cannot kill pid {pids}"
    return Result.model_validate(facts)


def ending_from(facts: ResultFacts) -> Result | Shortage:
    """Returns what the actor is to be told of a keeper's `ended` line."""
    if facts.get("shortage"):
        return Shortage(result_from(facts).model_copy(update={"node_fault": None}))
    return result_from(facts)


def sampled_from(line: SampledLine) -> UsageSampled:
    sample = Sample(line["cpu_time"], line["cpus"], line["memory"], line["peak_memory"])
    return UsageSampled(line["seq"], line["at"], sample)


def ran_short(record: KeeperRecord, seq: int) -> bool:
    """Returns whether a shortage kept a recorded attempt from starting its command."""
    return seq in record.results and record.results[seq].get("shortage", False)


def result_from(facts: ResultFacts) -> Result:
    if error := facts.get("error"):
        facts["error"] = _fit_for_wire(error)
    if fault := facts.get("node_fault"):
        facts["node_fault"] = _fit_for_wire(fault)
    return Result.model_validate(facts)


def _recorded_attempt(start: StartLine, phase: LocalPhase) -> LocalAttempt:
    facts, holding = start["facts"], start["holding"]
    return LocalAttempt(
        facts["seq"],
        TaskId(facts["task"]),
        facts["attempt"],
        JobId(holding["job"]),
        holding["generation"],
        holding["cpus"],
        holding["memory"],
        is_cleanup=holding["is_cleanup"],
        always=holding["always"],
        resources=holding["resources"],
        results=holding["results"],
        phase=phase,
    )


def _fit_for_wire(text: str) -> str:
    """Shortens an error, and escapes any bytes of the system's in it that are not UTF-8."""
    return text[:_MAX_ERROR_LENGTH].encode(errors="backslashreplace").decode()
