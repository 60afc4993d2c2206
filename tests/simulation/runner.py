"""Runs a range of storms, goes on after a failure, and totals the faults."""

import argparse
import contextlib
import gc
import multiprocessing
import sys
import time
import traceback
from collections import Counter

from tests.simulation.ledger import Broken
from tests.simulation.storm import Storm

_STORIES = 3


def run_one(seed):
    began, storm, failure = time.process_time(), Storm(seed), None
    try:
        storm.run()
    except Broken as broken:
        failure = str(broken)
    except Exception as error:
        failure = f"seed {seed}: a crash: {error!r}\n{traceback.format_exc()}"
    world = storm.world
    work = Counter(
        {
            "jobs": len(storm.ledger.jobs),
            "attempts": sum(map(len, storm.ledger.processes.values())),
            "requests": len(world.replies),
            "simulated seconds": world.now - 1_000,
            "CPU seconds": time.process_time() - began,
        }
    )
    return seed, failure, world.tally, work


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation.storm", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    parser.add_argument("--jobs", type=int, default=1, help="processes to use")
    options = parser.parse_args()
    seeds = range(options.first, options.last + 1)
    gc.freeze()
    gc.set_threshold(50_000)
    faults, work, failed = Counter(), Counter(), []
    with contextlib.ExitStack() as stack:
        results = map(run_one, seeds)
        if options.jobs > 1:
            results = stack.enter_context(multiprocessing.Pool(options.jobs)).imap(
                run_one, seeds, 8
            )
        for done, (seed, failure, tally, amounts) in enumerate(results, 1):
            faults.update(tally)
            work.update(amounts)
            if failure:
                failed.append(seed)
                print(failure if len(failed) <= _STORIES else failure.split("\n")[0], flush=True)
            if done % 1_000 == 0:
                print(f"{done:,} seeds, {len(failed)} failed", file=sys.stderr)
    for name, count in [*sorted(faults.items()), *work.items()]:
        print(f"{round(count):12,} {name}")
    print(f"{len(seeds):,} seeds, {len(failed)} failed", *failed)
    sys.exit(bool(failed))
