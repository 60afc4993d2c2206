"""Every benchmark, in the order in which they run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from benchmarks import (
    fleet,
    heartbeats,
    heavy,
    idle,
    latency,
    reports,
    scale,
    streams,
    tenants,
    throughput,
    workflows,
)
from benchmarks.figures import Figure
from benchmarks.harness import Bench


@dataclass(frozen=True)
class Row:
    """One benchmark. `name` selects it on the command line."""

    name: str
    title: str
    measure: Callable[[Bench], Iterator[Figure]]
    by_default: bool = True


ROWS = (
    Row("throughput", "5,000 `/bin/true` tasks in an array, on 8 slots", throughput.array),
    Row("output", "5,000 tasks in an array, keeping their output", throughput.kept_output),
    Row("jobs", "2,000 one-task jobs from one client", throughput.separate_jobs),
    Row("busy", "640 one-second tasks on 64 slots", throughput.busy_slots),
    Row("pinning", "5,000 tasks in an array, pinned to CPUs and not", throughput.pinning),
    Row("start", "Submit to start, on an idle cluster", latency.submit_to_start),
    Row("cancel", "Cancel to signal, on two nodes", latency.cancel_to_signal),
    Row("shell", "One command from the shell", latency.from_the_shell),
    Row("streams", "A stream beside bare AMQP", streams.beside_bare_amqp),
    Row("fleet", "1,000 simulated nodes and 200,000 tasks", fleet.thousand_nodes),
    Row("samples", "Heartbeats of 1,000 busy nodes, with samples and without", heartbeats.samples),
    Row("array", "Requests on an array of 1,000,000 tasks", scale.huge_array),
    Row("queue", "100,000 queued one-task jobs", scale.many_jobs),
    Row("restart", "A restart with 1,000,000 ended tasks in the journal", scale.restart),
    Row("heavy", "One user's heavy loads, as another user feels them", heavy.one_users_load),
    Row("usage", "Usage reports on a year of 1,000 nodes and 200 users", reports.year_of_usage),
    Row("tenants", "Placing a task with 500 partitions and projects", tenants.many_tenants),
    Row("idle", "An idle worker", idle.worker),
    Row("workflows", "Workflows of 1,000 steps", workflows.shapes, by_default=False),
)
