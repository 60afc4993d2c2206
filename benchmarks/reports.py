"""Times `Client.usage` on a year of a busy cluster, and what that does to other requests."""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from actors.journal.storage import open_journal
from actors.model.charges import DAY, AddCharge, AddOffered, Figures, Payer, day_of
from benchmarks.figures import Figure
from benchmarks.harness import Bench, NotDone
from benchmarks.scale import milliseconds, restart_on
from benchmarks.usage import MB

_DAYS, _USERS, _PROJECTS, _PARTITIONS = 365, 200, 20, 4
_USERS_A_DAY = 5  # on each node
_REPORTS: dict[str, dict[str, Any]] = {
    "By user": {},
    "By project and month": {"by": ["project", "month"]},
    "By month": {"by": "month"},
    "By day": {"by": "day"},
    "By node": {"by": "node"},
    "By node and month": {"by": ["node", "month"]},
    "One user, by node": {"by": "node", "user": "user7"},
    "One project, by node": {"by": "node", "project": "project7"},
    "By user and day": {"by": ["user", "day"]},
}


def year_of_usage(bench: Bench) -> Iterator[Figure]:
    folder = bench.new_folder("journal")
    attempts = _charge_a_year(folder, bench.size(1_000))
    yield Figure("The journal", [(folder / "journal.sqlite").stat().st_size / MB], "MB")
    with bench.cluster(nodes=0, cpus=1) as cluster, cluster.local.client() as other:
        restart_on(cluster, folder)
        year = partial(cluster.client.usage, since=f"{_DAYS + 1}d")
        if sum(row.attempts for row in year().rows) != attempts:
            raise NotDone("the report leaves out some of the charges")
        for name, options in _REPORTS.items():
            times = [milliseconds(partial(year, **options)) for _ in range(bench.runs)]
            yield Figure(name, times, "ms")
        idle = statistics.median(milliseconds(other.nodes) for _ in range(200))
        waits = [_slowest(other.nodes, meanwhile=year) for _ in range(bench.runs)]
        yield Figure("Another request, on an idle cluster", [idle], "ms")
        yield Figure("The slowest other request during a report", waits, "ms")


def _slowest(request: Callable[[], object], meanwhile: Callable[[], object]) -> float:
    with ThreadPoolExecutor(1) as pool:
        running, waits = pool.submit(meanwhile), [milliseconds(request)]
        while not running.done():
            waits.append(milliseconds(request))
        running.result()
    return max(waits)


def _charge_a_year(folder: Path, nodes: int) -> int:
    """Fills a journal, and returns the number of attempts. Any user may run on any node."""
    pick, today = random.Random(0).sample, day_of(time.time())
    figures = Figures(100, 10.0 * DAY, 8.0 * DAY, DAY, 2.0**35 * DAY)
    with open_journal(folder) as journal:
        for day in range(today - _DAYS, today):
            charges = [
                AddCharge(_payer(user, node), f"n{node}", day, figures)
                for node in range(nodes)
                for user in pick(range(_USERS), _USERS_A_DAY)
            ]
            journal.state.commit([*charges, AddOffered(day, 64 * nodes * DAY, 0, 8 * nodes * DAY)])
    return _DAYS * nodes * _USERS_A_DAY * figures.attempts


def _payer(user: int, node: int) -> Payer:
    return Payer(f"user{user}", f"project{user % _PROJECTS}", f"partition{node % _PARTITIONS}")
