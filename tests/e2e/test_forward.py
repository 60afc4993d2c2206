"""`hopq forward`. The nodes are on this machine, so a test's own server is on their loopback."""

import contextlib
import json
import os
import re
import shlex
import socket
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import websocket

import hopq
from broker.streams import tcp
from broker.streams.end import WINDOW
from broker.streams.stream import StreamEnded
from hopq.client.streams import Ticket
from hopq.private_rabbit.server import free_ports
from tests.support.cluster import wait_for_file
from tests.support.waiting import PATIENCE, until

RECIPES = Path(__file__).parents[2] / "docs/recipes.md"


def start(cluster):
    return cluster.until_task(cluster.submit(wait_for_file("go")), state="running")


def read_all(sock):
    return b"".join(iter(lambda: sock.recv(2**20), b""))


@contextlib.contextmanager
def forwarded(cluster, host="127.0.0.1"):
    """Yields a function that makes a connection, and returns its near end and its far end."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(socket.create_server((host, 0), family=family))
        server.settimeout(PATIENCE)
        forward = cluster.client.forward(start(cluster), server.getsockname()[1], local_port=0)
        stack.enter_context(forward)

        def connect():
            near = stack.enter_context(socket.create_connection((host, forward.port), PATIENCE))
            far = stack.enter_context(server.accept()[0])
            far.settimeout(PATIENCE)
            return near, far

        yield connect


def test_connections_carry_any_bytes_and_each_direction_ends_by_itself(running):
    def converse(ends):
        (asker, answerer), question = ends, os.urandom(3 * WINDOW)
        with ThreadPoolExecutor(1) as thread:
            heard = thread.submit(read_all, answerer)
            asker.sendall(question)
            asker.shutdown(socket.SHUT_WR)
        answerer.sendall(b"answer")
        answerer.close()
        return heard.result() == question, read_all(asker)

    with forwarded(running) as connect, ThreadPoolExecutor(4) as threads:
        pairs = [connect()[::step] for step in (1, -1, 1, -1)]
        assert list(threads.map(converse, pairs)) == [(True, b"answer")] * 4


def test_a_connection_that_is_not_read_holds_back_its_writer_and_no_other(running):
    with forwarded(running) as connect:
        (_, flooding), (near, far) = connect(), connect()
        flooding.settimeout(0.5)
        with pytest.raises(TimeoutError):
            for _ in range(100):  # far more than the windows and the system's buffers hold
                flooding.sendall(bytes(WINDOW))
        near.sendall(b"through")
        assert far.recv(100) == b"through"


def test_a_reset_is_passed_on_in_either_direction(running):
    with forwarded(running) as connect:
        for step in (1, -1):
            one, other = connect()[::step]
            one.sendall(b"part")
            assert other.recv(100) == b"part"
            tcp.reset(one)
            with pytest.raises(ConnectionResetError):
                other.recv(100)


def test_a_server_may_listen_on_ipv6_alone(running):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    with forwarded(running, "::1") as connect:
        near, far = connect()
        far.sendall(b"six")
        assert near.recv(100) == b"six"


def test_the_command_waits_explains_and_ends_with_the_task(running):
    job = running.submit(wait_for_file("go"), hold=True)
    with socket.socket() as deaf:  # it holds a port on which nothing listens
        deaf.bind(("127.0.0.1", 0))
        ports = f"0:{deaf.getsockname()[1]}"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = running.spawn("forward", job, ports, **pipes)
        assert re.match(f"hopq: waiting for {job}_0 to start: .*hold", command.stderr.readline())
        running.client.release(job)
        host, port = command.stdout.readline().split(":")
        with (
            pytest.raises(ConnectionResetError),
            socket.create_connection((host, int(port)), PATIENCE) as near,
        ):
            near.recv(1)
    with pytest.raises(hopq.Refused, match=f"port {int(port)}: it is in use"):
        running.client.forward(job, int(port))
    running.write("go", "")
    assert command.wait(PATIENCE) == 0
    said = command.stderr.read()
    assert "nothing listens there" in said and said.endswith(f"hopq: {job}_0 has ended\n")
    with pytest.raises(hopq.Refused, match="is finished"):
        running.client.forward(job, 80, local_port=0)
    until(lambda: not list(running.home.glob("nodes/*/tickets/*")))


def test_the_port_leads_to_the_next_attempt_of_a_task_that_is_requeued(running):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE)
        task = start(running)
        with running.client.forward(task, server.getsockname()[1], local_port=0) as forward:
            running.client.requeue(task)
            until(lambda: forward.task.attempt == 2)
            with socket.create_connection(("127.0.0.1", forward.port), PATIENCE) as near:
                with server.accept()[0] as far:
                    far.sendall(b"again")
                assert read_all(near) == b"again"


def test_bad_ports_and_other_users_are_refused(running):
    held = running.submit("true", hold=True)
    assert "not PORT or LOCAL:PORT" in running.hopq("forward", held, "1:65536", status=2).stderr
    for port in (0, 65536, "80", True):
        with pytest.raises(hopq.InvalidInput, match="a port is a number"):
            running.client.forward(held, port)
    with pytest.raises(hopq.Forbidden):
        running.client_of("bob").forward(held, 80, local_port=0)


def test_the_keeper_refuses_nonsense_and_serves_on(running):
    task = start(running)
    with Ticket(running.client._connection, task) as ticket:
        watch = ticket.open({"kind": "watch"})
        for request, refusal in [
            ({"kind": ["exec"]}, "kind of stream"),
            *(({"kind": "connect", "port": p}, "not a port") for p in (0, "80", None, 2**16)),
            *(
                ({"kind": "exec", "command": command}, "not a command")
                for command in (None, "", [], [""], ["a", 1], [["a"]], {"a": 1}, "a\0", "\ud800")
            ),
        ]:
            with pytest.raises(StreamEnded, match=refusal):
                ticket.open(request).receive(PATIENCE)
        assert watch.is_open


def test_jupyter_runs_a_cell_as_the_recipe_says(running):
    (port,), token = free_ports(0), "secret"
    recipe = re.search(r"hopq (submit .* -- jupyter lab .*)", RECIPES.read_text())[1]
    # JupyterLab is this server with a page for the browser.
    words = shlex.split(recipe.replace("jupyter lab", "jupyter server").replace("8888", str(port)))
    env = {"HOME": str(running.work), "JUPYTER_TOKEN": token}
    job = int(running.hopq(*words, "--allow-root", env=env).stdout)
    forward = running.spawn("forward", job, f"0:{port}", stdout=subprocess.PIPE, text=True)
    kernels = f"{forward.stdout.readline().strip()}/api/kernels"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def new_kernel():
        with contextlib.suppress(OSError):  # the server is still starting
            return json.load(direct.open(f"http://{kernels}?token={token}", b"{}", PATIENCE))["id"]

    url = f"ws://{kernels}/{until(new_kernel)}/channels?token={token}"
    header = {"msg_id": "1", "msg_type": "execute_request", "session": "s", "version": "5.3"}
    content = {"code": "import os; print(6 * 7, os.environ['HOPQ_TASK_ID'])", "silent": False}
    cell = {"header": header, "parent_header": {}, "metadata": {}, "content": content}
    opened = websocket.create_connection(url, PATIENCE, http_no_proxy=["127.0.0.1"])
    with contextlib.closing(opened) as kernel:
        kernel.send(json.dumps(cell | {"channel": "shell"}))
        printed = ""
        while not printed.endswith("\n"):
            reply = json.loads(kernel.recv())
            if reply["msg_type"] == "stream" and reply["content"]["name"] == "stdout":
                printed += reply["content"]["text"]
    assert printed == f"42 {job}_0\n"
    running.client.cancel(job, force=True)
    assert forward.wait(PATIENCE) == 0
