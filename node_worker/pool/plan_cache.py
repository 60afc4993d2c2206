"""Keeps the plans of the steps that were launched here lately."""

from cachetools import FIFOCache

from broker.protocol.node_messages import Launch
from node_worker.keeper.protocol import PlanLine
from node_worker.machine import accounts
from node_worker.pool import plans
from node_worker.settings import CurrentSettings
from node_worker.spool.store import Spool

_PLANS_KEPT = 32


class PlanCache:
    """Gives all the launches of a step the same plan object, so that a keeper is sent it once.

    Launches with equal keys have equal plans. A plan is never changed once it has been returned.
    """

    def __init__(self, spool: Spool, settings: CurrentSettings) -> None:
        self._spool = spool
        self._settings = settings
        self._planned_with = settings()  # every plan in `_plans` was made with these
        self._plans: FIFOCache[tuple[object, ...], PlanLine] = FIFOCache(_PLANS_KEPT)

    def plan_for(self, launch: Launch) -> PlanLine:
        """Raises NotAllowed for an owner that is refused, or OSError for the public folder."""
        key, settings = _key(launch), self._settings()
        if settings is not self._planned_with:
            self._plans.clear()
            self._planned_with = settings
        plan = self._plans.get(key)
        if plan is None:
            account = accounts.wanted(launch.owner, settings.node)
            plan = plans.plan(launch, settings, self._spool.outputs, account)
            self._plans[key] = plan
        if plan["account"]:
            public = str(self._spool.public.make())  # each time, since it may have been deleted
            if plan.get("public") != public:
                plan = self._plans[key] = plan | {"public": public}
        return plan

    def clear(self) -> None:
        self._plans.clear()


def _key(launch: Launch) -> tuple[object, ...]:
    step, version = launch.step, launch.results and launch.results.version
    return launch.job, step.name, launch.generation, launch.revision, step.cpus, version
