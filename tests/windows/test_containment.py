"""What belongs to a task and what does not, with a worker just as it is shipped."""

import json
import socket
import stat
from contextlib import ExitStack, suppress

from tests.support.waiting import PATIENCE
from tests.windows.node import shell_task, task
from tests.windows.wine import PYTHON


def adopting(pid):
    return [PYTHON, "-m", "hopq", "adopt", str(pid)]


def test_canceling_a_batch_file_leaves_none_of_its_grandchildren(win):
    win.cluster.write("inner.bat", f"@{shell_task('family', 'a')}\n")
    win.cluster.write(
        "outer.bat", f'@start "" /b {shell_task("stubborn", "b")}\n@cmd /c inner.bat\n'
    )
    running = win.submit(["outer.bat"], grace="0.5s")
    win.until_ready("a", "a-child", "a-group", "a-orphan", "b")
    assert len(win.wine.processes("task.py")) == 5
    win.cluster.hopq("cancel", "--wait", running)
    assert win.cluster.client.task(running).cause == "canceled"
    win.until_none_is_left()


def test_an_adopted_process_and_its_children_end_with_the_task(win):
    work = win.cluster.work
    with (
        win.wine.start(*task("service", "s"), cwd=work) as service,
        win.wine.start(*task("stubborn", "unrelated"), cwd=work) as unrelated,
        ExitStack() as stack,
    ):
        stack.callback(service.kill)
        stack.callback(unrelated.kill)
        pid, *_ = win.until_ready("s", "s-early", "unrelated")
        command = f"{PYTHON} -m hopq adopt {pid} && {shell_task('stubborn', 'a')}"
        running = win.submit(command, grace=0)
        win.until_ready("a")
        win.cluster.write("s.spawn", "")
        win.until_ready("s-late")
        win.cluster.client.cancel(running)
        assert service.wait(PATIENCE) == 137
        win.cluster.wait(running)
        win.cluster.write("unrelated.go", "")
        assert unrelated.wait(PATIENCE) == 0
    win.until_none_is_left()


def test_adopt_refuses_what_cannot_be_the_tasks(win):
    worker = win.cluster.client.node("win").pid
    for pid, why in [(worker, b"runs beneath it"), (2**30, b"no such process")]:
        ended = win.run(adopting(pid))
        assert ended.exit_code == 1
        assert why in win.cluster.output(ended.id, stderr=True)


def test_a_keepers_door_opens_only_to_its_secret(win):
    running = win.submit(f"echo %HOPQ_KEEPER%>door&& {shell_task('stubborn', 'a')}")
    win.until_ready("a")
    door = win.spool / "keepers" / win.cluster.lines("door")[0].rpartition("\\")[2]
    assert not door.stat().st_mode & stat.S_IRWXO  # Wine's rendering of its ACL
    note = json.loads(door.read_text())
    secret, question = bytes.fromhex(note["secret"]), b'{"op":"adopt","pid":1073741824}\n'

    with ExitStack() as stack:

        def call(words):
            sock = socket.create_connection(("127.0.0.1", note["port"]), PATIENCE)
            stack.enter_context(sock).sendall(words)
            return sock

        def answer(sock):
            with suppress(ConnectionResetError):
                return sock.recv(1000)
            return b""

        silent = [call(b"") for _ in range(70)]
        assert answer(silent[0]) == b""
        slow = call(secret[:10])
        assert answer(call(bytes(len(secret)) + question)) == b""
        slow.sendall(secret[10:] + question)
        assert b"no such process" in answer(slow)
        win.cluster.write("a.go", "")
        assert win.cluster.ended_task(running).state == "finished"


def test_a_task_whose_keeper_is_killed_runs_again(win):
    running = win.submit(shell_task("stubborn", "a%HOPQ_ATTEMPT%"))
    win.until_ready("a1")
    win.kill_keepers()
    win.until_ready("a2")
    win.cluster.write("a2.go", "")
    assert win.cluster.ended_task(running).state == "finished"
    win.until_none_is_left()
