"""A node's keepers: hands attempts to idle ones, and finds the busy ones again after a restart."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, NamedTuple

from broker.protocol.attempts import Result, Start
from broker.protocol.node_messages import StopOrder
from broker.protocol.states import Cause
from broker.protocol.text import printable
from node_worker.actor.attempt import LocalAttempt
from node_worker.actor.effects import DiscardProcesses, KeeperOrder, StartProcesses, StopProcesses
from node_worker.actor.messages import (
    AttemptDeclined,
    AttemptFrozen,
    ClientChanged,
    FromKeeper,
    MemoryMeasured,
    Shortage,
)
from node_worker.keeper import system
from node_worker.keeper.errors import is_disk_full, is_exhausted, name_exhausted
from node_worker.keeper.lifecycle import LAUNCH_HUNG
from node_worker.keeper.protocol import AttemptReply, ignore_unknown
from node_worker.machine import accounts
from node_worker.pool import plans, recovery
from node_worker.pool.keeper_link import KeeperLink
from node_worker.pool.plan_cache import PlanCache
from node_worker.pool.record_index import RecordIndex
from node_worker.settings import CurrentSettings
from node_worker.spool.results_files import ResultsFiles
from node_worker.spool.store import Spool

log = logging.getLogger("hopq.worker")

_RUNS_PER_KEEPER = 5_000  # so that no record grows without end
_IDLE_SECONDS = 60.0
_MAX_IDLE = 64  # with this many idle keepers, starting one for another user retires the oldest
_STOP_MARGIN = 5.0


class _BusyKeeper(NamedTuple):
    link: KeeperLink
    start: StartProcesses | None  # None: an earlier worker started the attempt
    stop_within: list[float]  # see `PlanLine`


def _time_to_end(order: StopOrder, steps_grace: float) -> float:
    """Returns the most that the warning period and the grace period add to an unforced stop."""
    grace = max(order.grace or 0, steps_grace)
    if order.stage_limit is None:
        return grace
    return min(grace, order.stage_limit) + (order.stage_limit if order.preempted else 0)


class KeeperPool:
    """Runs the actor's attempts on keepers, and tells the actor what becomes of them.

    Every attempt that is given to `run` ends in a `Result`, a `Shortage` or an `AttemptDeclined`,
    even if its keeper dies. `tell` is never called from inside `run` or `order`, which the host
    calls while it carries out the actor's effects.
    """

    def __init__(
        self,
        spool: Spool,
        results: ResultsFiles,
        node: str,
        settings: CurrentSettings,
        tell: Callable[[FromKeeper], object],
        background: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        self._spool = spool
        self._results = results
        self._node = node
        self._settings = settings
        self._tell = tell
        self._background = background
        self._plans = PlanCache(spool, settings)
        self._records = RecordIndex(spool)
        # A keeper is in one of these two, unless it has been retired or has gone.
        self._idle: dict[KeeperLink, float] = {}  # since when, longest idle first
        self._busy: dict[int, _BusyKeeper] = {}  # by the `seq` of its attempt
        # When each attempt's launch counts as hung, until its keeper first mentions it.
        self._launching: dict[int, float] = {}
        self._hung: set[int] = set()  # attempts whose keepers are being killed for a hung launch
        self._keeps_a_spare = False
        # Between `recover` and `resume`: the busy keepers, with what each has said meanwhile.
        self._recovered: list[tuple[KeeperLink, list[AttemptReply]]] = []

    # The actor's effects.

    def run(self, start: StartProcesses) -> None:
        seq, launch, line = start.item.seq, start.launch, plans.run(start, self._node)
        trouble = "HOPQ_RESULTS cannot be written"
        try:
            if launch.results:
                line["results"] = self._results.for_keeper(start)
            trouble = "cannot make a folder for other users' tasks"
            plan = self._plans.plan_for(launch)
            trouble = f"cannot start a keeper in the spool {self._spool.path}"
            link = self._take_keeper(launch.owner)
        except accounts.NotAllowed as error:
            self._fail_launch(start, str(error), node_at_fault=False)
            return
        except OSError as error:
            why = printable(f"{trouble}: {error.strerror}{name_exhausted(error)}")
            may_pass = is_disk_full(error) or is_exhausted(error)
            self._fail_launch(start, why, node_at_fault=not may_pass, shortage=may_pass)
            return
        self._records.add_attempt(link.name, seq, position=link.runs)
        line["needed"] = link.runs - self._records.oldest_needed(link.name) + 1
        # This comes before the send, since `LeftoverFolders` calls `keeper_of` on another thread.
        self._busy[seq] = _BusyKeeper(link, start, plan["stop_within"])
        link.send_run(plan, line)
        # A keeper ends its own launch, unless it hangs itself, as on the look-up of an account.
        patience = plan["launch_timeout"] + (plan["prolog"]["timeout"] if "prolog" in plan else 0)
        self._launching[seq] = system.clock() + patience + _STOP_MARGIN

    def order(self, order: KeeperOrder) -> None:
        """Passes an order on to the attempt's keeper, unless the attempt has ended."""
        busy = self._busy.get(order.seq)
        if busy is None:
            return
        busy.link.send(plans.order(order))
        if isinstance(order, StopProcesses | DiscardProcesses):
            # A keeper that is stuck, on a dead spool say, must not keep its task stopping for ever.
            limit, grace = busy.stop_within
            if isinstance(order, StopProcesses) and not order.order.force:
                limit += _time_to_end(order.order, grace)
            asyncio.get_running_loop().call_later(limit + _STOP_MARGIN, self._give_up_on, order.seq)

    def forget(self, seqs: Iterable[int]) -> None:
        for seq in seqs:
            self._records.forget(seq)

    def keeper_of(self, seq: int) -> KeeperLink | None:
        return self._busy[seq].link if seq in self._busy else None

    # The keepers' replies.

    def _on_reply(self, link: KeeperLink, reply: AttemptReply) -> None:
        message: FromKeeper
        match reply["op"]:
            case "ended":
                seq, message = reply["facts"]["seq"], recovery.ending_from(reply["facts"])
                self._release(link, seq, reusable=not reply.get("retiring"))
                if isinstance(message, Shortage):
                    self._records.forget(seq)
                    self._launching.pop(seq, None)
                    self._tell(message)
                    return
            case "started":
                message = Start.model_validate(reply["facts"])
            case "frozen":
                message = AttemptFrozen(reply["seq"], reply.get("at"))
            case "client":
                message = ClientChanged(reply["seq"], reply["is_detached"])
            case "measured":
                message = MemoryMeasured(reply["seq"], reply["memory"])
            case "sampled":
                message = recovery.sampled_from(reply)
            case "declined":
                message = AttemptDeclined(reply["seq"])
                self._release(link, message.seq, reusable=False)
                self._records.forget(message.seq)
            case _:
                ignore_unknown(reply)
                return
        self._launching.pop(message.seq, None)
        self._tell(message)

    def _fail_launch(
        self, start: StartProcesses, error: str, node_at_fault: bool, shortage: bool = False
    ) -> None:
        item, now = start.item, time.time()
        result = Result(
            seq=item.seq,
            task=item.task,
            attempt=item.attempt,
            started=now,
            ended=now,
            cause=Cause.LAUNCH_FAILED,
            error=error,
            node_fault=error if node_at_fault else None,
        )
        asyncio.get_running_loop().call_soon(self._tell, Shortage(result) if shortage else result)

    # Idle keepers.

    def keep_a_spare(self) -> None:
        """Keeps at least one keeper from now on, so that a task need not wait for one to start."""
        self._keeps_a_spare = True
        if not self._idle and not self._busy:
            try:
                self._idle[self._start_keeper()] = 0.0
            except OSError as error:
                log.warning("cannot start a keeper: %s", error)

    def tidy(self) -> None:
        """Ends hung launches, and retires the keepers that have long been idle, all but one."""
        now = system.clock()
        for seq, deadline in self._launching.items():
            if deadline < now:
                self._hung.add(seq)
                self._give_up_on(seq)
        for seq, busy in self._busy.items():
            if busy.link.was_given_up_by_guard():  # a dead mount may keep its socket open
                self._give_up_on(seq)
        for link, since in list(self._idle.items())[:-1]:
            if since < now - _IDLE_SECONDS:
                self._retire(link)
        self._plans.clear()
        if self._keeps_a_spare:
            self.keep_a_spare()

    def hang_up(self) -> None:
        """Disconnects from every keeper, as the worker ends. The busy keepers carry on."""
        for link in [*self._idle, *(busy.link for busy in self._busy.values())]:
            link.hang_up()
        if not self._busy:  # no task needs the folder, and there may be no next worker to delete it
            self._spool.public.remove()

    def _take_keeper(self, user: str) -> KeeperLink:
        """Returns the last used of the idle keepers that may serve this user, or a new keeper."""
        for link in reversed(self._idle):
            if link.user in (user, None):
                del self._idle[link]
                break
        else:
            if len(self._idle) >= _MAX_IDLE:
                self._retire(next(iter(self._idle)))
            link = self._start_keeper()
        link.user = user
        return link

    def _release(self, link: KeeperLink, seq: int, reusable: bool) -> None:
        # An earlier worker's keeper may be of an older release, or have other settings.
        is_ours = self._busy.pop(seq).start is not None
        if reusable and is_ours and link.runs < _RUNS_PER_KEEPER:
            self._idle[link] = system.clock()
        else:
            self._retire(link)

    def _retire(self, link: KeeperLink) -> None:
        self._idle.pop(link, None)
        link.send({"op": "retire"})

    # Keepers that start, hang and exit.

    def _start_keeper(self) -> KeeperLink:
        link = KeeperLink.start(self._spool, self._settings().node.cgroups, self._on_reply)
        self._records.add_keeper(link.name)
        self._background(self._attach_and_watch(link))
        return link

    def _give_up_on(self, seq: int) -> None:
        """Hangs up on the attempt's keeper if it is still busy, so that `_watch` kills it."""
        if link := self.keeper_of(seq):
            log.warning("the keeper %s is stuck, and is killed", link.name)
            link.hang_up()

    async def _attach_and_watch(self, link: KeeperLink) -> None:
        await self._watch(link, attached=await link.attach() is not None)

    async def _watch(self, link: KeeperLink, attached: bool) -> None:
        """Waits for the connection to end, clears the keeper up, and settles its attempt."""
        if attached:
            await link.closed.wait()
        failed_to_start = not (attached or link.was_kept_waiting())
        self._idle.pop(link, None)
        record, survivors = await link.clear_up()
        for seq in [seq for seq, busy in self._busy.items() if busy.link is link]:
            start = self._busy.pop(seq).start
            self._launching.pop(seq, None)
            if seq in self._hung and start and not survivors:
                self._fail_launch(start, LAUNCH_HUNG, node_at_fault=False)
            elif seq in record.starts and not recovery.ran_short(record, seq):
                self._tell(recovery.result_in(record, seq, survivors, self._node))
            elif failed_to_start and start:
                why = (
                    "a keeper exited as it started, perhaps for lack of threads or of room in "
                    "the spool; see the worker's log"
                )
                self._records.forget(seq)  # it may have found no room for its record or socket
                self._fail_launch(start, why, node_at_fault=True, shortage=True)
            else:  # the record shows that it has never run
                self._records.forget(seq)
                self._tell(AttemptDeclined(seq))
            self._hung.discard(seq)
        self._records.keeper_gone(link.name)

    # After a restart.

    async def recover(self) -> list[LocalAttempt]:
        """Returns the attempts that earlier workers left in the spool, whether running or ended.

        Busy keepers are attached, and others cleared up. Call `resume` once the actor exists.
        """
        found = await asyncio.gather(*map(self._recover, self._spool.keeper_names()))
        return [attempt for group in found for attempt in group]

    def resume(self) -> None:
        """Starts passing on the replies of the keepers that `recover` found busy."""
        for link, replies in self._recovered:
            link.on_reply = self._on_reply
            for reply in replies:
                self._on_reply(link, reply)
            self._background(self._watch(link, attached=True))
        self._recovered.clear()

    async def _recover(self, name: str) -> list[LocalAttempt]:
        replies: list[AttemptReply] = []
        link = KeeperLink(self._spool, name, lambda _, reply: replies.append(reply))
        self._records.add_keeper(name)
        hello = await link.attach() if self._spool.read(name).live_processes() else None
        running = hello.get("seq") if hello else None
        survivors: list[int] = []
        is_draining = running is None and hello is not None and hello.get("has_tickets", False)
        if is_draining:  # it exits by itself, once its streams have delivered their last bytes
            record = self._spool.read(name)
            link.send({"op": "retire"})
            self._recovered.append((link, replies))
        elif running is None:
            record, survivors = await link.clear_up()
        else:
            record = self._spool.read(name)
            start = record.starts.get(running)  # None if someone has damaged the record
            self._busy[running] = _BusyKeeper(link, None, start["stop_within"] if start else [0, 0])
            self._recovered.append((link, replies))
        if hello and hello["unrecorded"]:
            facts = hello["unrecorded"]["facts"]
            record.results[facts["seq"]] = facts
        found = []
        for seq, start in record.starts.items():
            if seq != running and recovery.ran_short(record, seq):
                continue
            self._records.add_attempt(name, seq)
            if hello and seq == running:
                found.append(recovery.running_attempt(start, hello))
            else:
                result = recovery.result_in(record, seq, survivors, self._node)
                found.append(recovery.ended_attempt(start, result))
        if running is None and not is_draining:
            self._records.keeper_gone(name)
        return found
