from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from actors.job.task_table import TaskTable
from actors.records import Status
from broker.protocol.states import State

SIZE = 30
statuses = st.builds(
    Status, st.sampled_from([State.QUEUED, State.FAILED]), node=st.sampled_from([None, "n1"])
)
edits = st.lists(st.tuples(st.integers(0, SIZE), st.integers(0, SIZE), statuses, st.booleans()))


@given(edits)
def test_runs_agree_with_a_plain_list_and_with_what_was_stored(edits):
    table, plain, stored = TaskTable(SIZE), [Status()] * SIZE, {}
    for low, high, status, commit in [*edits, (0, 0, None, True)]:
        table.rewrite(range(low, high), lambda span, old, new=status: new)
        plain[low:high] = [status] * len(range(low, high))
        if commit:
            stored |= table.take_changes()
        ready = [at for at, each in enumerate(plain) if each == Status()]
        assert [at for span in table.first_ready(4) for at in span] == ready[:4]
    runs = sorted((start, status) for start, status in stored.items() if status)
    assert len(runs) == 1 + sum(a != b for a, b in pairwise(plain))
    for each in (table, TaskTable(SIZE, runs)):
        assert [each[at] for at in range(SIZE)] == plain
        assert each.counts[State.FAILED] == sum(status.state is State.FAILED for status in plain)
        assert each.placed == {at: status for at, status in enumerate(plain) if status.node}
        assert each.ready == len(ready)
