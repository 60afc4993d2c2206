"""Short tasks per second, from submit to end, beside `xargs -P8` in the same run."""

import argparse
import subprocess
import time

from harness import cluster, spread

import hopq

SLOTS = 8


def xargs_rate(tasks: int) -> float:
    began = time.perf_counter()
    subprocess.run(["xargs", "-n1", f"-P{SLOTS}", "/bin/true"], input=b"x\n" * tasks, check=True)
    return tasks / (time.perf_counter() - began)


def hopq_rate(client: hopq.Client, tasks: int) -> float:
    began = time.perf_counter()
    job = client.submit(["/bin/true"], array=f"1-{tasks}").wait()
    seconds = time.perf_counter() - began
    if job.counts[hopq.State.FINISHED] != tasks:
        raise SystemExit(f"not every task finished: {job.counts}")
    return tasks / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--broker", default="rabbitmq")
    parser.add_argument("--nodes", type=int, default=2, choices=[1, 2, 4, 8])
    parser.add_argument("--tasks", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    with cluster(args.broker, args.nodes, SLOTS // args.nodes) as (client, _):
        runs = [(xargs_rate(args.tasks), hopq_rate(client, args.tasks)) for _ in range(args.runs)]
    print(f"{args.tasks} tasks of /bin/true; the median (and range) of {args.runs} runs")
    print(f"xargs -P{SLOTS}  {spread([floor for floor, _ in runs], '.0f')} a second")
    print(f"hopq       {spread([ours for _, ours in runs], '.0f')} a second")
    print(f"ratio      {spread([ours / floor for floor, ours in runs], '.2f')}")


if __name__ == "__main__":
    main()
