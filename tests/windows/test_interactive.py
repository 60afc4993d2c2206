"""Stdin on a Windows node, and a Windows client's terminal on a Linux node."""

import json

from tests.support.cluster import ANYONE_RUNS
from tests.windows.node import task
from tests.windows.wine import PYTHON, program, windows_path

COOKED, TERMINAL_CODES = 0x7, 0x200


def test_stdin_passes_through_a_windows_client_and_a_windows_node(win):
    data = bytes(range(256)) * 10_000  # more than a window
    assert win.hopq("run", "-i", "--", *task("copy_stdin"), input=data).stdout == data
    assert win.hopq("run", "-i", "--shell", "exit 9", input=data, status=9).stdout == b""


def test_a_windows_node_refuses_a_terminal_by_name(win):
    running = win.cluster.until_task(win.submit(task("stubborn", "a")), state="running")
    refused = win.cluster.hopq("exec", running.id, "--pty", "--", "cmd", status=126)
    assert "a Windows node has no --pty" in refused.stderr


def test_a_windows_console_shows_a_shell_on_a_linux_node(win):
    cluster = win.cluster
    worker = cluster.start_worker("n1", "--config", cluster.write("linux.toml", ANYONE_RUNS))
    keys = 'echo "é$((6 * 7)) $TERM $(uname)"; exit 5\r'
    env = {"HOPQ_CREDENTIALS": windows_path(cluster.home / "credentials.toml")}
    shown = win.wine.run(PYTHON, program("on_console.py"), keys, "shell", env=env).stdout
    status, screen, (before, during, after) = json.loads(shown)
    assert status == 5 and "é42 xterm-256color Linux" in screen, screen
    assert (during & (COOKED | TERMINAL_CODES), after) == (TERMINAL_CODES, before)
    cluster.stop_worker(worker)
