"""A worker that starts afresh inside its process."""

import asyncio
import logging

import psutil
import pytest

from broker.protocol.node_messages import Offer
from broker.transport import MailboxTaken
from node_worker import daemon
from node_worker.settings import WorkerSettings


class NameInUse:
    """A transport whose mailbox another daemon holds."""

    link = None

    async def run(self, receiver):
        raise MailboxTaken


def test_trying_for_its_name_again_logs_no_start_and_leaks_nothing(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(daemon, "open_transport", lambda *_: NameInUse())
    caplog.set_level(logging.INFO)

    async def scenario():
        for is_retry in (False, True, True):
            with pytest.raises(MailboxTaken):
                offer = Offer(cpus=1, memory=2**30)
                await daemon.serve(None, "n1", tmp_path, offer, WorkerSettings, is_retry=is_retry)

    def mount_tables():
        return sum(file.path.endswith("/mountinfo") for file in psutil.Process().open_files())

    before = mount_tables()
    asyncio.run(scenario())
    assert (mount_tables(), caplog.text.count("has started")) == (before, 1)
