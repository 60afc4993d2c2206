"""An event as it is published for anyone to follow."""

from typing import Literal

from broker.protocol.base import Message
from broker.protocol.ids import JobId
from broker.protocol.views import Event


class Announcement(Event, Message):
    """Its routing key is its `kind`. Within a `cluster`, `seq` rises by one with each event."""

    type: Literal["event"] = "event"
    cluster: str
    job: JobId | None = None
    name: str | None = None  # the job's
    owner: str | None = None
    step: str | None = None
    tasks: int | None = None  # how many `subject` stands for
