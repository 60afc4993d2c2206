"""A stream loses nothing, and starts nothing twice, whichever part of the cluster goes away."""

import contextlib
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import hopq
from broker.protocol import execs
from broker.streams.end import WINDOW
from broker.streams.stream import Channel, StreamEnded
from hopq.client.streams import Ticket
from hopq.config import credentials
from hopq.private_rabbit.server import PrivateRabbit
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


def test_a_sleeping_laptop_an_alarm_and_a_restart_of_rabbitmq_lose_nothing(cluster):
    cluster.up(nodes=1, broker="rabbitmq")
    task, troubles = start(cluster), []
    cable = Cable(credentials.read(cluster.home / "credentials.toml"))
    credentials.write(path := cluster.work / "laptop.toml", cable.endpoint)
    rabbit = PrivateRabbit(cluster.home / "broker", cluster.home / "logs/broker.log")

    def sleep():
        """Nothing is closed, so the client and the broker must each notice the silence."""
        cable.cut()
        until(lambda: any("the broker at" in str(each) for each in troubles))
        cable.mend()

    def alarm():
        rabbit._control("set_vm_memory_high_watermark", "0")
        until(lambda: troubles[-1] is not None)
        time.sleep(execs.SILENCE)  # which would end the command, if the alarm counted as silence
        rabbit._control("set_vm_memory_high_watermark", "0.4")

    with (
        contextlib.closing(cable),
        hopq.Client(path, timeout=PATIENCE) as laptop,
        Ticket(laptop._connection, task, troubles.append) as ticket,
        socket.create_server(("127.0.0.1", 0)) as server,
    ):
        connection = ticket.open({"kind": "connect", "port": server.getsockname()[1]})
        with server.accept()[0] as far, ThreadPoolExecutor(1) as thread:
            thread.submit(
                lambda: [far.sendall(data) for data in iter(lambda: far.recv(2**16), b"")]
            )
            try:
                echo_across(connection, sleep)
            finally:
                far.shutdown(socket.SHUT_RD)
            stream = ticket.open(ECHO)
        echo_across(stream, alarm)
        echo_across(stream, lambda: (cluster.kill("broker"), cluster.hopq("up")))
    assert len(cluster.lines("guests")) == 1


def test_a_client_that_missed_the_end_of_its_ticket_learns_it_from_the_scheduler(cluster):
    cluster.up(nodes=1)
    task = start(cluster)
    cable = Cable(credentials.read(cluster.home / "credentials.toml"))
    credentials.write(path := cluster.work / "laptop.toml", cable.endpoint)
    with (
        contextlib.closing(cable),
        hopq.Client(path, timeout=PATIENCE) as laptop,
        Ticket(laptop._connection, task) as ticket,
    ):
        watch = ticket.open({"kind": "watch"})
        assert watch.receive(PATIENCE).channel == Channel.READY
        cable.cut()
        cable.snap()
        cluster.processes_in("keeper")[0].kill()
        until(lambda: not list(cluster.home.glob("nodes/n1/tickets/*")))
        cable.mend()
        with pytest.raises(StreamEnded, match="its task has ended"):
            watch.receive(PATIENCE)
