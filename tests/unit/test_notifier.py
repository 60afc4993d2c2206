"""A notify command that fails is tried again, and holds up no other job's notice."""

import asyncio

from actors.events import notifier
from actors.journal.storage import in_memory
from actors.model.records import Notice
from broker.protocol.states import State


def test_a_failing_command_is_tried_three_times_and_then_noted_in_the_history(monkeypatch):
    monkeypatch.setattr(notifier, "_PAUSES", (0.01, 0.01))
    journal, calls = in_memory("cluster"), []
    told = [(1, "hold"), (1, "end"), (2, "end")]
    journal.state.commit(
        [Notice(job, "a", "alice", what, State.HELD, ("x",), 0) for job, what in told]
    )

    async def send(variables, text):
        calls.append((int(variables["HOPQ_JOB_ID"]), variables["HOPQ_EVENT"]))
        return "exit code 1" if calls[-1] == (1, "hold") else None

    async def serve_until_empty():
        task = asyncio.create_task(notifier.serve(journal, send, journal.state.commit, lambda: 10))
        while journal.state.notices(1) and not task.done():
            await asyncio.sleep(0.01)
        task.cancel()

    asyncio.run(serve_until_empty())
    assert calls == [(1, "hold"), (2, "end"), (1, "hold"), (1, "hold"), (1, "end")]
    ((_, event),) = journal.history.events(0, 10)
    assert (event.kind, event.job) == ("job.notify_failed", 1)
