"""Runs hopq on a console of its own, and types into that: `on_console.py KEYS WORD...`.

It prints hopq's exit status, the text on the screen, and the input's mode at three moments.
"""

import ctypes
import json
import msvcrt
import os
import subprocess
import sys
import time
from ctypes import wintypes

kernel32 = ctypes.windll.kernel32


class KeyRecord(ctypes.Structure):
    _fields_ = (
        ("kind", wintypes.WORD),
        ("is_down", wintypes.BOOL),
        ("repeats", wintypes.WORD),
        ("codes", wintypes.WORD * 2),
        ("character", wintypes.WCHAR),
        ("modifiers", wintypes.DWORD),
    )


def handle(file):
    return wintypes.HANDLE(msvcrt.get_osfhandle(file))


def mode(file):
    kernel32.GetConsoleMode(handle(file), ctypes.byref(found := wintypes.DWORD()))
    return found.value


def main(keys, *words):
    done = ctypes.byref(wintypes.DWORD())
    keyboard, screen = (os.open(name, os.O_RDWR) for name in ("CONIN$", "CONOUT$"))
    modes = [mode(keyboard)]
    command = [sys.executable, "-m", "hopq", *words]
    client = subprocess.Popen(command, stdin=keyboard, stdout=screen, stderr=screen)
    while mode(keyboard) == modes[0] and client.poll() is None:
        time.sleep(0.05)
    modes.append(mode(keyboard))
    for key in keys:
        record = KeyRecord(kind=1, is_down=True, repeats=1, character=key)
        kernel32.WriteConsoleInputW(handle(keyboard), ctypes.byref(record), 1, done)
    status, text = client.wait(), ctypes.create_unicode_buffer(4001)
    kernel32.ReadConsoleOutputCharacterW(handle(screen), text, 4000, 0, done)
    print(json.dumps([status, text.value, [*modes, mode(keyboard)]]))


if os.environ.pop("HAS_CONSOLE", None):
    main(*sys.argv[1:])
else:  # without a display, Wine can make only a console that has no window
    again, env = [sys.executable, *sys.orig_argv[1:]], os.environ | {"HAS_CONSOLE": "1"}
    streams = {"stdin": sys.stdin, "stdout": sys.stdout, "stderr": sys.stderr}
    sys.exit(subprocess.call(again, env=env, creationflags=subprocess.CREATE_NO_WINDOW, **streams))
