"""What the benchmarks share: a throwaway cluster with the shipped settings, and how to report."""

import contextlib
import os
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import hopq


@contextlib.contextmanager
def cluster(broker: str, nodes: int, cpus: int) -> Iterator[tuple[hopq.Client, Path]]:
    """A client, and a folder for the tasks' files."""
    with tempfile.TemporaryDirectory(prefix="hopq-benchmark-") as folder:
        local = hopq.LocalCluster(Path(folder, "home"))
        try:
            local.up(broker=broker, nodes=nodes, cpus=cpus)
            print(f"{broker} broker, {nodes} nodes of {cpus} slots, {os.cpu_count()} cores")
            with local.client() as client:
                yield client, Path(folder)
        finally:
            local.down()


def spread(samples: Sequence[float], form: str) -> str:
    return f"{statistics.median(samples):{form}} ({min(samples):{form}} to {max(samples):{form}})"
