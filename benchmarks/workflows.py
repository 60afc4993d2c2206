"""Whether a chain of steps, and a fan-in, take time in proportion to their size."""

import argparse
import statistics
import time

from harness import cluster

import hopq

TRUE = ["/bin/true"]


def chain(size: int) -> list[hopq.Step]:
    return [hopq.Step(f"s{n}", TRUE, after=f"s{n - 1}" if n else None) for n in range(size)]


def fan_in(size: int) -> list[hopq.Step]:
    names = [f"s{n}" for n in range(size)]
    return [*(hopq.Step(name, TRUE) for name in names), hopq.Step("last", TRUE, after=names)]


def milliseconds_a_step(client: hopq.Client, steps: list[hopq.Step]) -> tuple[float, float]:
    """To be accepted, and from then to the end."""
    began = time.perf_counter()
    job = client.submit(steps)
    accepted = time.perf_counter()
    counts = job.wait().counts
    if counts[hopq.State.FINISHED] != len(steps):
        raise SystemExit(f"not every step finished: {counts}")
    ended = time.perf_counter()
    return 1000 * (accepted - began) / len(steps), 1000 * (ended - accepted) / len(steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--broker", default="rabbitmq")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--only", choices=["chain", "fan_in"])
    args = parser.parse_args()
    sizes = args.steps // 10, args.steps
    with cluster(args.broker, 2, 4) as (client, _):
        milliseconds_a_step(client, fan_in(50))  # starts the keepers
        print(
            f"milliseconds a step at {sizes[0]:,} and at {sizes[1]:,}; medians of {args.runs} runs"
        )
        for shape in (each for each in (chain, fan_in) if args.only in (None, each.__name__)):
            runs = [
                [milliseconds_a_step(client, shape(n)) for n in sizes] for _ in range(args.runs)
            ]
            for part, name in enumerate(("accept", "run")):
                small, large = (statistics.median(run[at][part] for run in runs) for at in (0, 1))
                figures = f"{small:6.2f} {large:6.2f}  ratio {large / small:.2f}"
                print(f"{shape.__name__:<7} {name:<7} {figures}")


if __name__ == "__main__":
    main()
