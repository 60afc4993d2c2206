"""A stream loses nothing, and starts nothing twice, whichever part of the cluster goes away."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import hopq
from broker.streams.end import WINDOW
from broker.streams.stream import Channel, StreamEnded
from hopq.client.streams import Ticket
from hopq.config import credentials
from tests.support.cable import Cable
from tests.support.cluster import wait_for_file
from tests.support.processes import is_running
from tests.support.waiting import PATIENCE, until

ECHO = {"kind": "exec", "command": "echo $$ >> guests; exec cat"}


def start(cluster):
    job = cluster.submit(f"echo $PPID > keeper; {wait_for_file('go')}")
    return cluster.until_task(job, state="running")


def echo_across(stream, outage=lambda: None):
    """Has several windows of bytes echoed, with an outage while they are on their way."""
    sent, got = [os.urandom(1_601 * step) for step in range(80)], b""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(lambda: [stream.send(Channel.DATA, data, PATIENCE) for data in sent])
        while len(got) < WINDOW // 2:
            got += stream.receive(PATIENCE).data
        outage()
        while len(got) < sum(map(len, sent)):
            got += stream.receive(PATIENCE).data
    assert got == b"".join(sent)


def test_it_goes_on_after_a_reconnect_and_a_restart_of_the_scheduler_or_the_worker(cluster):
    cluster.up(nodes=0)
    node_cable = cluster.cable()
    worker = cluster.start_worker("far", cable=node_cable)
    task = start(cluster)
    cable = Cable(credentials.read(cluster.home / "credentials.toml"))
    credentials.write(path := cluster.work / "laptop.toml", cable.endpoint)

    def restart_worker():
        worker.kill()
        worker.wait()
        cluster.start_worker("far", cable=node_cable)

    try:
        with (
            hopq.Client(path, timeout=PATIENCE) as laptop,
            Ticket(laptop._connection, task) as ticket,
        ):
            stream = ticket.open(ECHO)
            echo_across(stream, cable.snap)
            echo_across(stream, lambda: (cable.snap(), node_cable.snap()))
            echo_across(stream, restart_worker)
            echo_across(stream, lambda: cluster.kill("scheduler"))
            second = ticket.open(ECHO)  # which needs no scheduler either
            echo_across(second)
    finally:
        cable.close()
    guests = cluster.lines("guests")
    assert len(guests) == 2
    until(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in guests))


def test_on_the_embedded_broker_it_outlasts_the_broker_and_drains_after_its_task(cluster):
    cluster.up(nodes=1, broker="embedded")
    task, troubles = start(cluster), []
    with Ticket(cluster.client._connection, task, troubles.append) as ticket:
        stream = ticket.open(ECHO)
        echo_across(stream, lambda: (cluster.kill("broker"), cluster.hopq("up")))
        assert "broker" in troubles[0] and troubles[-1] is None

        script = (
            f"echo $$ > last; {wait_for_file('speak')}; echo last words; echo > said; sleep 600"
        )
        last = ticket.open({"kind": "exec", "command": script})
        (guest,), (keeper,) = cluster.processes_in("last"), cluster.processes_in("keeper")
        cluster.kill("n1")
        cluster.write("speak", "")
        cluster.until_lines("said")
        cluster.write("go", "")
        until(lambda: not is_running(guest))
        cluster.hopq("up")
        assert last.receive(PATIENCE).data == b"last words\n"
        assert last.receive(PATIENCE).fields()["error"] == "its task has ended"
        assert cluster.ended_task(task).state == "finished"
        until(lambda: not is_running(keeper))
        with pytest.raises(StreamEnded, match="its task has ended"):
            ticket.open(ECHO).receive(PATIENCE)
    until(lambda: not list(cluster.home.glob("nodes/n1/tickets/*")))
