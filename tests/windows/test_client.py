"""The command line on Windows."""

import json

from tests.windows.node import task
from tests.windows.wine import PYTHON, windows_path


def test_help_lists_the_commands(win):
    assert b"submit" in win.hopq("--help").stdout


def test_status_shows_every_part_up(win):
    status = json.loads(win.hopq("status", "--check", "--json").stdout)
    assert [worker["name"] for worker in status["workers"]] == ["win"]
    assert b"worker win" in win.hopq("status").stdout


def test_run_takes_the_folder_the_environment_and_the_arguments_along(win):
    words = ["*", "%PATH%", "~", "é😀"]
    seen = json.loads(win.hopq("run", "--", *task("describe", *words), env={"MINE": "é"}).stdout)
    assert seen["arguments"] == words
    assert seen["env"]["MINE"] == "é"
    assert seen["cwd"] == windows_path(win.cluster.work)


def test_run_exits_with_the_tasks_status(win):
    assert win.hopq("run", "--shell", "--", "echo hi& exit 9", status=9).stdout == b"hi\r\n"
    assert b"no such program" in win.hopq("run", "--", "absent", status=127).stderr


def test_logs_gives_the_output_byte_for_byte(win):
    job = int(win.hopq("submit", "--", *task("every_byte", 1024)).stdout)
    win.hopq("wait", job)
    assert win.hopq("logs", job).stdout == bytes(range(256)) * 1024
    assert win.hopq("logs", "--stderr", job).stdout == b"one\ntwo\r\n"


def test_cancel_ends_a_job(win):
    job = int(win.hopq("submit", "--grace", "0", "--", *task("stubborn", "a")).stdout)
    win.until_ready("a")
    win.hopq("cancel", job)
    win.hopq("wait", job, status=1)
    assert b"canceled" in win.hopq("show", job).stdout
    win.until_none_is_left()


def test_output_goes_to_a_file_or_nowhere(win):
    for output in ("out\\{index}.txt", "NUL", "/dev/null"):
        win.hopq("run", "--output", output, "--shell", "--", "echo hi")
    assert [path.name for path in win.cluster.work.iterdir()] == ["out"]
    assert win.cluster.lines("out/0.txt") == ["hi"]


def test_run_with_no_cluster_says_what_is_needed(win):
    home = {"HOPQ_HOME": windows_path(win.cluster.work)}
    done = win.wine.run(PYTHON, "-m", "hopq", "run", "--", "cmd", env=home, status=1)
    assert b"a local cluster needs Linux" in done.stderr


def test_a_second_worker_on_the_spool_is_refused(win):
    assert b"already running" in win.hopq("worker", "--name", "win", status=1).stderr
