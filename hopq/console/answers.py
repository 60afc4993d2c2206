"""Shares answers between tabs, so that the scheduler's load does not grow with their number."""

import asyncio
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from hopq import Client
from hopq.console.lanes import Lane

_FRESH = 0.4
_REST = 4  # an answer is reused for this many times as long as it took to get
_LONGEST_REST = 15.0
_UNCLAIMED = 10.0
_MOST_AT_ONCE = 200


@dataclass
class _Answer:
    future: "asyncio.Future[bytes]"
    expires: float = float("inf")
    claimed: bool = False

    def is_spent(self, now: float) -> bool:
        return now > self.expires + (0 if self.claimed else _UNCLAIMED)


class Answers:
    """One question is on its way to the cluster at most once, however many are waiting for it."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._known: dict[Hashable, _Answer] = {}

    async def get(self, key: Hashable, lane: Lane, ask: Callable[[Client], bytes]) -> bytes | None:
        """None if it is not ready yet; asking again picks it up.

        A browser has only six connections to a server, so no request may sit on one for long.
        """
        now = time.monotonic()
        self._known = {k: each for k, each in self._known.items() if not each.is_spent(now)}
        if key not in self._known:
            if sum(not each.future.done() for each in self._known.values()) >= _MOST_AT_ONCE:
                await asyncio.sleep(self._patience)
                return None
            self._known[key] = _start(lane, ask)
        answer = self._known[key]
        await asyncio.wait([answer.future], timeout=self._patience)
        if not answer.future.done():
            return None
        answer.claimed = True
        return answer.future.result()

    def forget(self) -> None:
        """After a change, so that whoever made it sees it."""
        self._known.clear()


def _start(lane: Lane, ask: Callable[[Client], bytes]) -> _Answer:
    took = 0.0

    def timed(client: Client) -> bytes:
        nonlocal took
        began = time.monotonic()
        result = ask(client)
        took = time.monotonic() - began
        return result

    def settle(future: "asyncio.Future[bytes]") -> None:
        if not future.cancelled():
            future.exception()  # or asyncio logs one that no tab stayed to hear
        answer.expires = time.monotonic() + min(max(_FRESH, took * _REST), _LONGEST_REST)

    answer = _Answer(lane.run(timed))
    answer.future.add_done_callback(settle)
    return answer
