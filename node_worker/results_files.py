"""The files that tasks find in HOPQ_RESULTS: one for each step, in the spool."""

import contextlib
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from broker.protocol.upstream import Upstream
from node_worker import fetching
from node_worker.keeper import results
from node_worker.keeper.lines import Line
from node_worker.messages import Run, WriteResults


class ResultsFiles:
    def __init__(self, spool: str) -> None:
        self._folder = Path(spool, "results")
        self._failed: dict[str, OSError] = {}

    def write(self, order: WriteResults) -> None:
        """A failure is kept for the attempts that need the file."""
        if order.name in self._failed:
            return
        path = os.fspath(self._folder / f"{order.name}.json")
        try:
            if order.first:
                self._folder.mkdir(0o700, exist_ok=True)
                with results.create(path) as file:
                    file.write(results.EMPTY)
            with open(path, "r+b") as file:
                results.extend(file, _entries(order.tasks))
        except OSError as error:
            self.drop(order.name)
            self._failed[order.name] = error

    def for_keeper(self, run: Run) -> Line:
        name = fetching.name_for(run.launch)
        if name in self._failed:
            raise self._failed[name].with_traceback(None)
        shared = os.fspath(self._folder / f"{name}.json")
        return {"shared": shared, "own": _entries(run.item.upstream or ())}

    def drop(self, name: str) -> None:
        self._failed.pop(name, None)
        _remove(self._folder.glob(f"{name}.*"))

    def keep_only(self, names: Collection[str]) -> None:
        _remove(path for path in self._folder.glob("*") if path.name.split(".")[0] not in names)


def _entries(tasks: Iterable[Upstream]) -> list[str]:
    return [task.model_dump_json() for task in tasks]


def _remove(paths: Iterable[Path]) -> None:
    for path in list(paths):
        with contextlib.suppress(OSError):
            path.unlink()
