"""The results of those methods of `Client` that return neither a whole reply nor a list."""

from broker.protocol.base import Model
from broker.protocol.policy import Overlap, ReservationInfo
from broker.protocol.views import ResourceInfo, Share, Stretch


class Timeline(Model):
    """The attempts that ran in a span of time, as `Client.timeline` returns them."""

    attempts: tuple[Stretch, ...]  # the latest first
    complete: bool  # False if the limit left some attempts out
    nodes: tuple[str, ...] = ()  # every node that had an attempt in the span, removed ones too
    cut_nodes: tuple[str, ...] = ()  # those of the chosen nodes whose older attempts were left out


class Shares(Model):
    """Who is using the cluster, as `Client.shares` returns it."""

    users: tuple[Share, ...]
    resources: tuple[ResourceInfo, ...]  # the resources that are counted across the cluster


class Reserved(Model):
    """A new advance reservation, as `Client.add_reservation` returns it."""

    reservation: ReservationInfo
    overlapping: tuple[Overlap, ...]  # the tasks that may run into it; the first few thousand
    overlapping_count: int
