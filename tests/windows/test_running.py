"""A Linux client's tasks on a Windows node: what they are given, and what comes back."""

import json
import socket

import pytest

from broker.streams import tcp
from tests.support.waiting import PATIENCE, until
from tests.windows.node import shell_task, task
from tests.windows.wine import PYTHON, program, windows_path


def described(win, command, **options):
    return json.loads(win.output_of(command, **options))


def launch_failure(win, command, **options):
    held = win.cluster.until_task(win.submit(command, **options), state="held")
    assert held.hold.cause == "launch_failed"
    return held.exit_code, held.hold.message


def test_a_linux_client_reaches_a_windows_node_by_its_label(win):
    done = win.cluster.hopq(
        "run", "--label", "os=windows", "--", *task("describe"), env={"ONLY_ON_LINUX": "1"}
    )
    seen = json.loads(done.stdout)
    assert seen["cwd"] == seen["env"]["USERPROFILE"]
    assert seen["env"]["HOPQ_NODE"] == "win"
    assert "ONLY_ON_LINUX" not in seen["env"]


def test_a_job_from_linux_gets_the_variables_that_describe_the_node(win):
    env = described(win, task("describe"))["env"]
    assert env["OS"] == "Windows_NT"
    assert env["PROGRAMFILES(X86)"].endswith("Program Files (x86)")
    assert {"NUMBER_OF_PROCESSORS", "PROCESSOR_ARCHITECTURE", "COMPUTERNAME"} <= env.keys()
    assert "HOPQ_HOME" not in env


def test_a_scratch_folder_is_the_temporary_one_and_is_removed(win):
    (scratch,) = set(described(win, task("litter"), scratch=True))
    assert win.output_of(f'if not exist "{scratch}\\.." echo gone') == b"gone\r\n"


def test_arguments_arrive_unchanged(win):
    words = ["", "a b", 'say "hi"', "end\\", 'a b\\"c\\', "%PATH%", "a&b|c^", "*", "é😀", "1\n2"]
    assert described(win, task("describe", *words))["arguments"] == words


def test_output_is_kept_byte_for_byte(win):
    ended = win.run(task("every_byte", 8192))
    assert win.cluster.output(ended.id) == bytes(range(256)) * 8192
    assert win.cluster.output(ended.id, stderr=True) == b"one\ntwo\r\n"
    assert ended.cpu_time is not None
    assert ended.peak_memory is not None


@pytest.mark.parametrize("code", [3, 137, 259, 0xC0000005])
def test_the_exit_code_is_the_true_one(win, code):
    ended = win.run(task("exit_with", code))
    assert (ended.state, ended.cause, ended.exit_code) == ("failed", "exit_code", code)


def test_a_task_may_run_through_a_venvs_launcher(win):
    assert win.run([PYTHON, program("task.py"), "exit_with", "5"]).exit_code == 5


def test_a_string_runs_in_cmd(win):
    assert win.output_of('echo %HOPQ_NODE%&& echo "a  b"') == b'win\r\n"a  b"\r\n'


def test_a_batch_files_arguments_stay_text(win):
    (win.cluster.work / "my (old) scripts").mkdir()
    win.cluster.write("my (old) scripts/pass on.cmd", f"@{shell_task('describe')} %*\n")
    words = ["plain", "", "a b", "x&echo>hacked", "a|b", "(c)", "!PATH!", "k=v;w,z"]
    assert described(win, ["my (old) scripts/pass on.cmd", *words])["arguments"] == words
    assert not (win.cluster.work / "hacked").exists()


@pytest.mark.parametrize("word", ['"&echo>ran&"', "%PATH%", "one\ntwo"])
@pytest.mark.parametrize("name", ["script.bat", "script.BAT. "])
def test_text_that_cmd_would_act_on_is_refused_for_a_batch_file(win, name, word):
    win.cluster.write("script.bat", "@echo>ran\n")
    code, message = launch_failure(win, [name, word])
    assert code == 126
    assert "cmd.exe would act on" in message
    assert not (win.cluster.work / "ran").exists()


def test_a_program_is_found_by_the_tasks_own_path_and_pathext(win):
    tools = win.cluster.work / "tools"
    tools.mkdir()
    for name in ("tools/greet.bat", "tools/greet.cmd", "greet.cmd"):
        win.cluster.write(name, f"@echo {name}\n")
    env = {"Path": f'C:\\missing;"{windows_path(tools)}"', "PathExt": ".CMD;.BAT"}
    assert win.output_of(["greet"], env=env) == b"tools/greet.cmd\r\n"
    assert win.output_of(["greet"]) == b"greet.cmd\r\n"


def test_variables_that_differ_in_case_are_one(win):
    env = described(win, task("describe"), env={"temp": "C:\\mine", "hopq_node": "other"})["env"]
    assert (env["TEMP"], env["HOPQ_NODE"]) == ("C:\\mine", "win")
    listed = win.output_of("set", env={"temp": "C:\\mine"}).lower().splitlines()
    assert [line for line in listed if line.startswith(b"temp=")] == [b"temp=c:\\mine"]


@pytest.mark.parametrize("nowhere", ["/dev/null", "NUL"])
def test_output_can_be_thrown_away(win, nowhere):
    assert win.output_of("echo hello", output=nowhere) == b""
    assert not list(win.cluster.work.iterdir())


@pytest.mark.parametrize("cwd", [None, "AppData"])
def test_relative_paths_from_linux_start_in_the_workers_profile(win, cwd):
    folder = win.output_of("cd", cwd=cwd, output="where.txt").decode().strip()
    profile = win.output_of("echo %USERPROFILE%").decode().strip()
    assert folder == (f"{profile}\\{cwd}" if cwd else profile)
    assert win.run(f'type "{folder}\\where.txt"&& del "{folder}\\where.txt"').exit_code == 0


def test_tasks_that_share_an_output_file_append_to_it(win):
    win.cluster.write("all.txt", "before\n")
    wait = shell_task("stubborn", "t%HOPQ_INDEX%")
    first = win.submit(f"{wait} & echo %HOPQ_INDEX%", array="0-1", output="all.txt")
    win.until_ready("t0", "t1")
    for index in (0, 1):
        win.cluster.write(f"t{index}.go", "")
        win.cluster.wait(f"{first[:-1]}{index}")
    assert win.cluster.lines("all.txt") == ["before", "t0 has ended", "0", "t1 has ended", "1"]


def test_a_program_that_judges_its_handles_as_cygwin_does_can_write_to_an_output_file(win):
    assert win.output_of(task("write_as_cygwin", "hello"), output="out.txt") == b"hello\r\n"


def test_an_output_file_is_whole_when_its_task_has_ended(win):
    ended = win.run(task("every_byte", 8192), output="out.bin", error="err.txt")
    assert (win.cluster.work / "out.bin").read_bytes() == bytes(range(256)) * 8192
    assert win.cluster.output(ended.id) == bytes(range(256)) * 8192
    assert win.cluster.output(ended.id, stderr=True) == b"one\ntwo\r\n"


def test_a_shell_command_runs_in_a_unc_folder(win):
    win.wine.share(win.cluster.work, "files", "team")
    setting = r'reg query "HKCU\Software\Microsoft\Command Processor" /v DisableUNCCheck'
    assert b"0x1" in win.output_of(f"echo here> made.txt& {setting}", cwd=r"\\files\team")
    assert win.cluster.lines("made.txt") == ["here"]


@pytest.mark.parametrize(
    ("command", "options", "code", "words"),
    [
        (["absent"], {}, 127, "no such program on the task's PATH"),
        (["sub\\absent.exe"], {}, 127, "no such file"),
        (["damaged.exe"], {}, 126, "not a Windows program"),
        (["cmd"], {"cwd": "C:\\absent"}, 126, "cannot enter the folder"),
        (["cmd", "x" * 40_000], {}, 126, "longer than 32,766 characters"),
        ("echo 1\necho 2", {}, 126, "only the first line"),
    ],
)
def test_a_launch_that_fails_says_why(win, command, options, code, words):
    win.cluster.write("damaged.exe", "no program")
    exit_code, message = launch_failure(win, command, **options)
    assert exit_code == code
    assert words in message


def test_a_keeper_serves_one_task_after_another(win):
    doors = [win.output_of("echo %HOPQ_KEEPER%") for _ in range(3)]
    assert doors[1] == doors[2]


def test_a_tree_past_its_memory_is_killed(win):
    ended = win.run(task("hog", 80, 80, 80), memory="200M")
    assert (ended.state, ended.cause) == ("failed", "out_of_memory")
    assert "200M" in ended.error
    assert ended.peak_memory > 160 * 2**20


def test_exec_carries_streams_and_dies_with_its_task(win):
    host, client = win.submit(task("stubborn", "host")), win.cluster.client
    (pid,) = win.until_ready("host")
    win.cluster.until_task(host, state="running")
    data = bytes(range(256)) * 4_000
    result = client.exec(host, task("echo"), stdin=data)
    assert (result.exit_code, result.stdout == data, int(result.stderr)) == (7, True, pid)
    assert win.hopq("exec", host, "--", *task("exit_with", 3), status=3).stderr == b""
    guest = win.cluster.spawn("exec", host, "--", *task("family", "guest"))
    win.until_ready("guest")
    win.cluster.write("host.go", "")
    assert win.cluster.ended_task(host).state == "finished"
    assert guest.wait(60) == 137
    win.until_none_is_left()


def test_forward_leads_from_a_windows_client_to_a_windows_node(win):
    host, data = win.submit(task("stubborn", "host")), bytes(range(256)) * 1_000
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE)
        with win.start_hopq("forward", host, f"0:{server.getsockname()[1]}") as command:
            try:
                address = "127.0.0.1", int(command.stdout.readline().split(b":")[1])
                with socket.create_connection(address, PATIENCE) as near, server.accept()[0] as far:
                    near.sendall(data)
                    near.shutdown(socket.SHUT_WR)
                    far.settimeout(PATIENCE)
                    assert b"".join(iter(lambda: far.recv(2**16), b"")) == data
                    far.sendall(b"answer")
                    assert near.recv(100) == b"answer"
                with socket.create_connection(address, PATIENCE) as near:
                    tcp.reset(server.accept()[0])
                    with pytest.raises(ConnectionResetError):
                        near.recv(1)
                win.cluster.write("host.go", "")
                assert command.wait(PATIENCE) == 0
            finally:
                command.kill()


def test_a_task_reads_its_upstream_results(win):
    first = win.submit(task("exit_with", 3))
    entries = json.loads(win.output_of(task("show_results"), after_any=[first.partition("_")[0]]))
    assert [(entry["id"], entry["exit_code"]) for entry in entries] == [(first, 3)]


def test_a_running_task_shows_what_its_processes_use(win):
    hog, client = win.submit(task("hog", "40", "60")), win.cluster.client
    usage = until(lambda: (now := client.task(hog).usage) and now.memory > 100 * 2**20 and now)
    assert usage.peak_memory >= usage.memory
    assert client.usage_history(hog).points[-1].memory > 100 * 2**20
    client.cancel(hog, force=True)
    assert win.cluster.ended_task(hog).cpu_time >= usage.cpu_time - 0.01
