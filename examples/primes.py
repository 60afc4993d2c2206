"""Counts primes as an array: each task sieves one slice, and `sum` adds up their answers."""

import math
import os
import sys

SLICE = 500_000


def count_slice(index: int) -> None:
    low, high = max(index * SLICE, 2), (index + 1) * SLICE
    is_prime = bytearray([1]) * (high - low)
    for factor in range(2, math.isqrt(high) + 1):
        first = max(factor * factor, -(-low // factor) * factor)
        is_prime[first - low :: factor] = bytes(len(range(first, high, factor)))
    print(sum(is_prime), high, os.environ["HOPQ_NODE"])


def add_up() -> None:
    counts, limits, nodes = zip(*(line.split() for line in sys.stdin), strict=True)
    total, limit = sum(map(int, counts)), max(map(int, limits))
    print(
        f"There are {total:,} primes below {limit:,}, counted on {', '.join(sorted(set(nodes)))}."
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["sum"]:
        add_up()
    else:
        count_slice(int(os.environ["HOPQ_INDEX"]))
