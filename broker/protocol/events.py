"""An event as it is published for anyone to follow."""

from typing import Literal

from broker.protocol.base import Message
from broker.protocol.ids import JobId
from broker.protocol.views import Event


class Announcement(Event, Message):
    """An event, with facts about its job. Its routing key is its `kind`.

    Within a `cluster`, `seq` rises by one with each event, so a gap shows that one was missed.
    """

    for_clients = True

    type: Literal["event"] = "event"
    cluster: str
    job: JobId | None = None
    name: str | None = None  # the job's name
    owner: str | None = None
    step: str | None = None
    tasks: int | None = None  # how many tasks `subject` names
