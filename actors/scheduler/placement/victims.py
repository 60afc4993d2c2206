"""Chooses the victims of a preemption: the set that frees enough, and loses the least work."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

# The search is exact unless the candidates come in very many sizes. It then ends with the best
# choice among this many.
_MOST_TRIES = 200


class Candidate(NamedTuple, Generic[T]):
    """A task that could be stopped."""

    loss: float
    frees: Mapping[Hashable, int]
    task: T


def choose(
    lacking: Mapping[Hashable, int], candidates: Sequence[Candidate[T]]
) -> list[Candidate[T]] | None:
    """Returns the victims that make up for `lacking`, none of which could be spared, or None."""
    need = tuple(lacking.values())
    # Of the candidates that free the same, only the cheapest few can be in the best choice.
    by_size: dict[tuple[int, ...], list[Candidate[T]]] = {}
    for each in sorted(candidates, key=lambda each: each.loss):
        size = tuple(min(each.frees.get(key, 0), most) for key, most in lacking.items())
        if any(size):
            by_size.setdefault(size, []).append(each)
    sizes = list(by_size)
    losses = [list(accumulate((each.loss for each in by_size[s]), initial=0.0)) for s in sizes]
    counts = _cheapest_counts(need, sizes, losses)
    if counts is None:
        return None
    chosen = [each for size, n in zip(sizes, counts, strict=False) for each in by_size[size][:n]]
    return _without_spares(lacking, chosen)


def _cheapest_counts(
    need: tuple[int, ...], sizes: list[tuple[int, ...]], losses: list[list[float]]
) -> tuple[int, ...] | None:
    """Returns how many candidates of each size to take, by a depth-first search with bounds.

    `losses[i][n]` is what the n cheapest candidates of the size `sizes[i]` lose together.
    """
    # What all the candidates from each size on would free.
    reach = [(0,) * len(need)]
    for size, loss in zip(reversed(sizes), reversed(losses), strict=True):
        reach.append(tuple(r + s * (len(loss) - 1) for r, s in zip(reach[-1], size, strict=True)))
    reach.reverse()
    best: tuple[float, int, tuple[int, ...]] | None = None
    stack: list[tuple[float, tuple[int, ...], tuple[int, ...]]] = [(0, need, ())]
    tries = 0
    while stack and (best is None or tries < _MOST_TRIES):
        tries += 1
        lost, left, counts = stack.pop()
        at = len(counts)
        if best and (lost, sum(counts)) >= best[:2]:
            continue
        if all(amount <= 0 for amount in left):
            best = lost, sum(counts), counts
        elif all(amount <= most for amount, most in zip(left, reach[at], strict=True)):
            pairs = list(zip(left, sizes[at], strict=True))
            useful = max(-(-amount // each) for amount, each in pairs if each)
            for n in range(min(max(useful, 0), len(losses[at]) - 1) + 1):  # the most is tried first
                rest = tuple(amount - n * each for amount, each in pairs)
                stack.append((lost + losses[at][n], rest, (*counts, n)))
    return best[2] if best else None


def _without_spares(
    lacking: Mapping[Hashable, int], chosen: list[Candidate[T]]
) -> list[Candidate[T]]:
    """Drops the victims that are not needed, which a search that was cut short may have left."""
    surplus = {
        key: sum(each.frees.get(key, 0) for each in chosen) - n for key, n in lacking.items()
    }
    needed = []
    for each in sorted(chosen, key=lambda each: each.loss, reverse=True):
        if all(each.frees.get(key, 0) <= amount for key, amount in surplus.items()):
            surplus = {key: amount - each.frees.get(key, 0) for key, amount in surplus.items()}
        else:
            needed.append(each)
    return needed
