"""Answers the queries about one attempt on its node: its output, its use, `exec`, and streams.

Output stays on the node. So except to find it, the scheduler only checks the caller and finds
the attempt. It then sends an order to the node's worker, which replies to the client directly.
"""

from typing import NamedTuple

from actors.access.validation import find_job, may_read
from actors.job.selecting import select
from actors.journal.interface import JournalReader
from actors.journal.stored_tasks import result_of
from actors.live_actors import LiveActors
from actors.model.effects import Publish
from actors.model.records import AttemptRecord, Caller, JobRecord
from broker.protocol import addresses, features
from broker.protocol import requests as rq
from broker.protocol.addresses import Address
from broker.protocol.attempts import Stream
from broker.protocol.ids import HOOK_STEPS, Selector
from broker.protocol.node_messages import (
    GrantTicket,
    OutputPart,
    RunExec,
    SendOutput,
    SendUsageHistory,
)
from broker.protocol.requests import Refuse
from broker.protocol.states import NodeState
from broker.protocol.views import AttemptInfo
from broker.streams.frames import TASK_ENDED


class _Target(NamedTuple):
    """The one task, or the one run of a hook, that a query names."""

    step: str
    array_index: int
    is_live: bool  # it has not ended, so another attempt may yet start


class OutputQueries:
    """Finds the attempt that a query names, provided that the caller may read its job."""

    def __init__(self, journal: JournalReader, actors: LiveActors) -> None:
        self._journal = journal
        self._actors = actors

    def find(self, query: rq.FindOutput, caller: Caller) -> rq.OutputPlace:
        """Describes the first attempt from `query.attempt` on, or with no number the latest."""
        job = self._readable_job(query.of, caller)
        records, is_live = self._attempts(job, query.of)
        wanted = [r for r in records if query.attempt is None or r.attempt.number >= query.attempt]
        if not wanted:
            return rq.OutputPlace(id=query.id, attempt=None, more=is_live)
        record = wanted[0 if query.attempt is not None else -1]
        more = is_live or record is not records[-1]
        return rq.OutputPlace(id=query.id, attempt=self._describe(record), more=more)

    def forward_read(self, query: rq.ReadOutput, caller: Caller, client: Address) -> Publish:
        job = self._readable_job(query.of, caller)
        record = self._reachable_attempt(job, query)
        parts = {
            name: OutputPart(stream=getattr(record.facts, name) or Stream(), offset=offset)
            for name, offset in query.offsets.items()
        }
        order = SendOutput(
            client=client,
            request=query.id,
            job=job.id,
            task=record.attempt.task,
            attempt=query.attempt,
            owner=job.owner,
            parts=parts,
            wait=query.wait,
        )
        return Publish(addresses.worker(record.node), order)

    def forward_exec(self, query: rq.Exec, caller: Caller, client: Address) -> Publish:
        """Returns the order for the attempt's worker, even if the attempt has ended.

        That worker may still hold the last of the command's output.
        """
        record = self._reachable_attempt(self._readable_job(query.of, caller), query)
        order = RunExec(
            client=client,
            request=query.id,
            task=record.attempt.task,
            attempt=query.attempt,
            call=query.call,
            wait=query.wait,
        )
        return Publish(addresses.worker(record.node), order)

    def grant_ticket(
        self, query: rq.GetTicket, caller: Caller, login: str, client: Address
    ) -> Publish:
        """Returns the order for the attempt's worker, which may hold an ended one's output."""
        record = self._attempt(self._readable_job(query.of, caller), query)
        node = self._actors.node(record.node)
        if result_of(record) and not (node and node.record.state is NodeState.UP):
            return Publish(client, rq.TicketReply(id=query.id, error=TASK_ENDED))
        self._check_node(record)
        if node and node.record.offer.level < features.WORKER_FROM:
            why = f"the worker of {record.node} is too old for streams; upgrade it first"
            return Publish(client, rq.TicketReply(id=query.id, error=why, unsupported=True))
        order = GrantTicket(
            client=client,
            request=query.id,
            ticket=query.ticket,
            user=caller.user,
            account=login,
            address=addresses.client(caller.user, query.ticket),
            task=record.attempt.task,
            attempt=query.attempt,
            is_check=query.is_check,
        )
        return Publish(addresses.worker(record.node), order)

    def forward_usage_history(
        self, query: rq.GetUsageHistory, caller: Caller, client: Address
    ) -> Publish:
        """Returns the order for the worker of a running task. Anyone may see what a task uses."""
        job = find_job(self._journal.state, query.of.job)
        records, _ = self._attempts(job, query.of)
        if not records or result_of(record := records[-1]):
            raise Refuse("refused", f"{query.of} is not running")
        self._check_node(record)
        node = self._actors.node(record.node)
        if node and node.record.offer.level < features.WORKER_FROM:
            raise Refuse("refused", f"the worker on {record.node} is too old to sample its tasks")
        order = SendUsageHistory(
            client=client,
            request=query.id,
            task=record.attempt.task,
            attempt=record.attempt.number,
            with_steps=may_read(job, caller),
        )
        return Publish(addresses.worker(record.node), order)

    def _readable_job(self, selector: Selector, caller: Caller) -> JobRecord:
        job = find_job(self._journal.state, selector.job)
        if not may_read(job, caller):
            raise Refuse("forbidden", f"job {job.id} and its output belong to {job.owner}")
        return job

    def _attempts(self, job: JobRecord, selector: Selector) -> tuple[list[AttemptRecord], bool]:
        """Returns one task's attempts so far, and whether it may get another."""
        find = _hook_run if selector.step in HOOK_STEPS else self._task
        step, index, is_live = find(job, selector)
        return self._journal.history.attempts(job.id, step, index, index), is_live

    def _task(self, job: JobRecord, selector: Selector) -> _Target:
        chosen = select(self._journal.state.step_specs(job.id), selector)
        step, spans = chosen[0]
        position = spans[0].start
        index = step.indices.at(position)
        if len(chosen) > 1 or sum(map(len, spans)) > 1:
            example = step.task_id(job.id, index)
            raise Refuse("invalid", f"{selector} has several tasks; name one, such as {example}")
        _, status = next(iter(self._journal.state.runs(job.id, step.name, position)))
        return _Target(step.name, index, not status.state.ended and not job.state.ended)

    def _reachable_attempt(self, job: JobRecord, query: rq.ReadOutput | rq.Exec) -> AttemptRecord:
        """Returns the attempt that the query names, or raises Refuse unless its node is up."""
        record = self._attempt(job, query)
        self._check_node(record)
        return record

    def _attempt(
        self, job: JobRecord, query: rq.ReadOutput | rq.Exec | rq.GetTicket
    ) -> AttemptRecord:
        records, _ = self._attempts(job, query.of)
        record = next((r for r in records if r.attempt.number == query.attempt), None)
        if record is None:
            raise Refuse("not_found", f"{query.of} has no attempt {query.attempt}")
        return record

    def _check_node(self, record: AttemptRecord) -> None:
        node = self._actors.node(record.node)
        if node is None or node.record.state is not NodeState.UP:
            raise Refuse("node_away", f"{record.node} is {node.record.state if node else 'gone'}")

    def _describe(self, record: AttemptRecord) -> AttemptInfo:
        node, facts, result = self._actors.node(record.node), record.facts, result_of(record)
        # A stream that the worker did not report is empty if the attempt ended without an error.
        # Otherwise its size is unknown.
        unreported = Stream(size=0 if result and not result.error else None)
        return AttemptInfo(
            task=facts.task,
            attempt=facts.attempt,
            node=record.node,
            node_state=node.record.state if node else NodeState.DOWN,
            ended=result is not None,
            stdout=facts.stdout or unreported,
            stderr=facts.stderr or unreported,
        )


def _hook_run(job: JobRecord, selector: Selector) -> _Target:
    runs = [
        run
        for run in job.hooks
        if run.step == selector.step and (selector.indices is None or run.index in selector.indices)
    ]
    if len(runs) != 1:
        raise Refuse("not_found", f"{selector} is not one run; see `hopq show {job.id}`")
    return _Target(runs[0].step, runs[0].index, runs[0].state == "running")
