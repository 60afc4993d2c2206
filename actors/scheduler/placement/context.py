"""The state that a pass works on, and that an explanation reads."""

from typing import NamedTuple

from actors.scheduler.barriers import Barriers
from actors.scheduler.capacity import ClusterCapacity
from actors.scheduler.placement.earmarks import Earmarks
from actors.scheduler.placement.filter_cache import FilterCache
from actors.scheduler.placement.lineup import Lineup
from actors.scheduler.placement.order import QueueOrder
from actors.scheduler.placement.reservations import Reservations
from actors.scheduler.pools import Pools
from actors.scheduler.queue import DemandQueue


class PlacementContext(NamedTuple):
    """The placer's lasting state, with the order and the time of one moment."""

    demands: DemandQueue
    capacity: ClusterCapacity
    pools: Pools
    filter_cache: FilterCache
    reservations: Reservations
    barriers: Barriers
    earmarks: Earmarks
    lineup: Lineup
    order: QueueOrder
    now: float  # on the steady clock
