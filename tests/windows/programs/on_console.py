"""Runs hopq on a console of its own, and types into that: `on_console.py KEYS WORD...`.

It prints hopq's exit status, the text on the screen, and the input's mode at three moments.
"""

import ctypes
import json
import msvcrt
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
    return wintypes.HANDLE(msvcrt.get_osfhandle(file.fileno()))


def mode(file):
    kernel32.GetConsoleMode(handle(file), ctypes.byref(found := wintypes.DWORD()))
    return found.value


def main(keys, *words):
    kernel32.FreeConsole()
    assert kernel32.AllocConsole()
    done = ctypes.byref(wintypes.DWORD())
    with open("CONIN$", "r+b", 0) as keyboard, open("CONOUT$", "r+b", 0) as screen:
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


main(*sys.argv[1:])
