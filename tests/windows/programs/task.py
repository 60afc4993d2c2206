"""The parts that the tests' tasks play on Windows: `task.py PART ARGUMENT...`.

A part that has a name writes its pid to NAME.pid, in the current folder, once it is ready.
"""

import ctypes
import json
import msvcrt
import os
import signal
import subprocess
import sys
import time


def note(file, text):
    with open(file, "a", newline="") as lines:
        lines.write(f"{text}\n")


def until_exists(file):
    while not os.path.exists(file):
        time.sleep(0.02)


def start(*words, flags=0):
    return subprocess.Popen([sys.executable, "-S", __file__, *words], creationflags=flags)


def on_break(handler):
    signal.signal(signal.SIGBREAK, lambda *_: handler())
    # Wine lets the flag that turns off Ctrl-C in a new process group turn off CTRL_BREAK too.
    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)


def describe(*arguments):
    print(json.dumps({"arguments": arguments, "env": dict(os.environ), "cwd": os.getcwd()}))


def show_cpus():
    own, machines = ctypes.c_size_t(), ctypes.c_size_t()
    me = ctypes.c_void_p(-1)
    ctypes.windll.kernel32.GetProcessAffinityMask(me, ctypes.byref(own), ctypes.byref(machines))
    allowed = [cpu for cpu in range(64) if own.value >> cpu & 1]
    print(json.dumps([allowed, os.environ.get("HOPQ_CPU_LIST")]))


def litter():
    """Leaves a read-only file deep in its scratch folder, and prints what names that folder."""
    os.makedirs(deep := os.path.join(os.environ["HOPQ_SCRATCH"], "a", "b"))
    note(file := os.path.join(deep, "kept"), "text")
    os.chmod(file, 0o400)
    print(json.dumps([os.environ[name] for name in ("HOPQ_SCRATCH", "TEMP", "TMP", "TMPDIR")]))


def copy_stdin():
    while data := sys.stdin.buffer.read1():
        sys.stdout.buffer.write(data)


def every_byte(times):
    sys.stdout.buffer.write(bytes(range(256)) * int(times))
    sys.stderr.buffer.write(b"one\ntwo\r\n")


def write_as_cygwin(text):
    """Writes to stdout only if its handle has the right to write anywhere, as Cygwin demands."""
    stdout, rights = ctypes.c_void_p(msvcrt.get_osfhandle(1)), ctypes.c_uint32()
    status = (ctypes.c_void_p * 2)()
    ctypes.windll.ntdll.NtQueryInformationFile(stdout, status, ctypes.byref(rights), 4, 8)
    if not rights.value & 0x2:
        sys.exit(f"stdout has only the rights {rights.value:#x}")
    print(text)


def exit_with(code):
    ctypes.windll.kernel32.ExitProcess(ctypes.c_uint32(int(code)))


def stubborn(name, code="0"):
    """Notes each CTRL_BREAK in NAME.breaks, and goes on until NAME.go exists."""
    on_break(lambda: note(f"{name}.breaks", "break"))
    note(f"{name}.pid", os.getpid())
    until_exists(f"{name}.go")
    print(name, "has ended")
    sys.exit(int(code))


def polite(name, *children):
    """Notes a CTRL_BREAK, and exits with 7."""
    on_break(lambda: (note(f"{name}.breaks", "break"), sys.exit(7)))
    for child in children:
        start("polite", child)
    note(f"{name}.pid", os.getpid())
    until_exists(f"{name}.go")


def family(name):
    """Has a child, a child in a group of its own, and an orphan with no console."""
    start("stubborn", f"{name}-child")
    start("stubborn", f"{name}-group", flags=subprocess.CREATE_NEW_PROCESS_GROUP)
    start("abandon", "stubborn", f"{name}-orphan", str(subprocess.DETACHED_PROCESS)).wait()
    stubborn(name)


def abandon(part, name, flags="0"):
    start(part, name, flags=int(flags))
    until_exists(f"{name}.pid")


def break_away(name):
    try:
        start("stubborn", f"{name}-child", flags=subprocess.CREATE_BREAKAWAY_FROM_JOB)
    except PermissionError:
        start("stubborn", f"{name}-child")
    stubborn(name)


def tick(name, *children):
    """Adds lines to NAME.ticks until stop.go exists."""
    for child in children:
        start("tick", child)
    note(f"{name}.pid", os.getpid())
    while not os.path.exists("stop.go"):
        note(f"{name}.ticks", "tick")
        time.sleep(0.02)


def service(name):
    """Has a child from the start, and another once NAME.spawn exists."""
    start("stubborn", f"{name}-early")
    note(f"{name}.pid", os.getpid())
    until_exists(f"{name}.spawn")
    start("stubborn", f"{name}-late").wait()


def hog(megabytes, *children):
    for child in children:
        start("hog", child)
    held = b"x" * (int(megabytes) << 20)
    until_exists("never")
    return held


def echo():
    sys.stdout.buffer.write(sys.stdin.buffer.read())
    print(os.environ["HOPQ_PIDS"], file=sys.stderr)
    sys.exit(7)


def show_results():
    with open(os.environ["HOPQ_RESULTS"]) as file:
        print(file.read())


def record(file, *variables):
    note(file, " ".join(os.environ[name] for name in variables))


globals()[sys.argv[1]](*sys.argv[2:])
