"""From a connected client's cancel to the task's signal: for one task, and for 200 at once.

The floor, in the same run, is this process signalling the same tasks itself.
"""

import argparse
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

from harness import cluster, spread

import hopq

MANY = 200
# The shell reads the clock itself, so that no other process has to start first.
TASK = """
trap 'echo $EPOCHREALTIME >> "$0.signaled"; exit' TERM
echo $$ >> "$0.ready"
read <> "$1"
"""


def lines(path: Path, count: int) -> list[str]:
    deadline = time.monotonic() + 120
    while len(found := path.read_text().split() if path.exists() else []) < count:
        if time.monotonic() > deadline:
            raise SystemExit(f"only {len(found)} of {count} tasks wrote to {path.name}")
        time.sleep(0.05)
    return found


def measure(
    client: hopq.Client, folder: Path, tasks: int, stop: Callable[[int, list[int]], object]
) -> tuple[float, float]:
    """Milliseconds until the last task had its signal, and until the job had ended."""
    name = folder / str(time.time_ns())
    command = ["bash", "-c", TASK, str(name), str(folder / "idle")]
    job = client.submit(command, array=f"1-{tasks}", env={"LC_ALL": "C"})
    pids = [int(pid) for pid in lines(name.with_suffix(".ready"), tasks)]
    time.sleep(0.3)  # let the cluster go idle
    began = time.time()
    stop(job.id, pids)
    job.wait()
    ended = time.time()
    last = max(map(float, lines(name.with_suffix(".signaled"), tasks)))
    return (last - began) * 1000, (ended - began) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--broker", default="rabbitmq")
    parser.add_argument("--runs", type=int, default=9)
    args = parser.parse_args()
    with cluster(args.broker, nodes=2, cpus=MANY // 2) as (client, folder):
        os.mkfifo(folder / "idle")

        def cancel(job: int, _pids: list[int]) -> None:
            client.cancel(job)

        def kill(_job: int, pids: list[int]) -> None:
            for pid in pids:
                os.kill(pid, signal.SIGTERM)

        print(f"milliseconds; the median (and range) of {args.runs} runs")
        for tasks in (1, MANY):
            runs = [
                (measure(client, folder, tasks, kill)[0], *measure(client, folder, tasks, cancel))
                for _ in range(args.runs)
            ]
            floor, signaled, ended = zip(*runs, strict=True)
            print(f"{tasks} running")
            print(f"  kill(2) to the last signal   {spread(floor, '.1f')}")
            print(f"  cancel to the last signal    {spread(signaled, '.1f')}")
            print(f"  ratio                        {spread([s / f for f, s, _ in runs], '.1f')}")
            print(f"  cancel to the job's end      {spread(ended, '.1f')}")


if __name__ == "__main__":
    main()
