"""An ordered tree whose branches can carry a summary, so that a search can skip a whole branch."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import attrgetter
from typing import Generic, NamedTuple, Protocol, TypeVar

from broker.protocol.ids import JobId

_WIDTH = 16  # a branch is split when it has twice this many steps or children

by_entry = attrgetter("entry")


class QueueEntry(NamedTuple):
    """A step's place among its member's steps, and its size. The least entry goes first."""

    minus_priority: int
    job: JobId
    order: int
    step: str
    memory: int
    max_duration: float


class _HasEntry(Protocol):
    entry: QueueEntry


T = TypeVar("T", bound=_HasEntry)
S = TypeVar("S")


class Branch(Generic[T, S]):
    """Consecutive steps. A leaf holds them itself, and any other branch has children."""

    __slots__ = ("children", "entry", "has_shrunk", "searched_in", "steps", "summary")

    def __init__(self, steps: list[T], children: list["Branch[T, S]"]) -> None:
        self.steps, self.children = steps, children  # both are sorted, and exactly one is empty
        # No step here comes after this entry, and every step of the next branch does.
        self.entry: QueueEntry = (steps or children)[-1].entry
        self.summary: S | None = None  # if it is set, it covers every step here
        self.has_shrunk = False  # the summary also covers steps that have left
        self.searched_in: object = None  # the sweep that has dealt with every step here, if any


class StepTree(Generic[T, S]):
    """One or more steps, in the order of their entries. A change costs O(log n)."""

    def __init__(self, first: T) -> None:
        self.root: Branch[T, S] = Branch([first], [])

    @property
    def first(self) -> T:
        branch = self.root
        while branch.children:
            branch = branch.children[0]
        return branch.steps[0]

    def __iter__(self) -> Iterator[T]:
        return _steps_of(self.root)

    def add(self, step: T) -> None:
        path = self._path_to(step.entry)
        insort(path[-1].steps, step, key=by_entry)
        for branch in path:
            branch.entry = max(branch.entry, step.entry)
            branch.summary = branch.searched_in = None
        while path and len(path[-1].steps or path[-1].children) >= 2 * _WIDTH:
            full = path.pop()
            halves = [
                Branch(full.steps[:_WIDTH], full.children[:_WIDTH]),
                Branch(full.steps[_WIDTH:], full.children[_WIDTH:]),
            ]
            if path:
                at = path[-1].children.index(full)
                path[-1].children[at : at + 1] = halves
            else:
                self.root = Branch([], halves)

    def remove(self, step: T) -> None:
        """Removes a step, which must not be the only one."""
        path = self._path_to(step.entry)
        del path[-1].steps[bisect_left(path[-1].steps, step.entry, key=by_entry)]
        for branch in path:
            branch.has_shrunk = True
        while not (path[-1].steps or path[-1].children):
            empty = path.pop()
            path[-1].children.remove(empty)
        while len(self.root.children) == 1:
            self.root = self.root.children[0]

    def reopen(self, step: T) -> None:
        """Makes a sweep that has passed this step look at it again."""
        for branch in self._path_to(step.entry):
            branch.searched_in = None

    def _path_to(self, entry: QueueEntry) -> list[Branch[T, S]]:
        """Returns the branches from the root to the leaf where this entry belongs."""
        path = [self.root]
        while children := path[-1].children:
            path.append(children[bisect_left(children, entry, hi=len(children) - 1, key=by_entry)])
        return path


def _steps_of(branch: Branch[T, S]) -> Iterator[T]:
    yield from branch.steps
    for child in branch.children:
        yield from _steps_of(child)
