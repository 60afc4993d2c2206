"""The partitions, projects and advance reservations that the scheduler knows."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

from broker.protocol.policy import PartitionInfo, ProjectInfo, ReservationInfo
from hopq.client.client import Client
from hopq.errors import Refused

T = TypeVar("T")


class Policy:
    """Asks for each list once, when it is first needed. A scheduler of release 0.1.0 has none."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.is_unsupported = False  # the scheduler has turned out to be of that release

    @cached_property
    def partitions(self) -> list[PartitionInfo]:
        return self._listed(self._client.partitions)

    @cached_property
    def projects(self) -> list[ProjectInfo]:
        return self._listed(self._client.projects)

    @cached_property
    def reservations(self) -> list[ReservationInfo]:
        return self._listed(self._client.reservations)

    def reservation(self, name: str) -> ReservationInfo | None:
        return next((each for each in self.reservations if each.name == name), None)

    def is_maintenance(self, name: str) -> bool:
        """Whether the reservation of this name is a maintenance window."""
        return (found := self.reservation(name)) is not None and found.maintenance

    def project_of(self, account: str) -> str:
        """Returns the project that an account names. Slurm reads an account in lower case."""
        if account == account.lower():
            return account
        names = {each.name for each in self.projects}
        return account.lower() if account not in names and account.lower() in names else account

    def _listed(self, ask: Callable[[], list[T]]) -> list[T]:
        try:
            return ask()
        except Refused as error:
            if not str(error).startswith("the scheduler is too old"):
                raise
            self.is_unsupported = True
            return []
