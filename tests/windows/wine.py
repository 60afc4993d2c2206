"""A Windows machine for the tests: the Wine prefix and the Python that setup.sh has built."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import processes
from tests.support.waiting import PATIENCE, until

_BUILT = Path(__file__).parents[2] / ".wine"


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


PYTHON = windows_path(_BUILT / "venv/Scripts/python.exe")  # a launcher, which starts the next
BASE_PYTHON = windows_path(_BUILT / "python/python.exe")


def program(name):
    return windows_path(Path(__file__).with_name("programs") / name)


class Wine:
    def __init__(self):
        if not (shutil.which("wine") and (_BUILT / "venv.done").exists()):
            pytest.fail("Wine is not set up; run `make test-windows`", pytrace=False)
        passed_on = ("PATH", "HOME", "USER", "TMPDIR", "XDG_RUNTIME_DIR")
        self._env = {name: os.environ[name] for name in passed_on if name in os.environ} | {
            "LANG": "C.UTF-8",
            "WINEPREFIX": str(_BUILT / "prefix"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=;ucrtbase=n,b",
        }

    def boot(self):
        """Its services start here, or they would hold on to the pipes of the first program."""
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        for argv in (["wineserver", "--persistent"], ["wine", "cmd", "/c", "exit"]):
            subprocess.run(argv, env=self._env, check=True, timeout=PATIENCE, **quiet)

    def power_off(self):
        own = self.processes()
        for flag in ("--kill", "--wait"):
            subprocess.run(["wineserver", flag], env=self._env, timeout=PATIENCE)
        until(lambda: not any(map(processes.is_running, own)), "Wine's processes to end")

    def share(self, folder, server, name):
        r"""Makes a folder appear as \\server\name."""
        link = _BUILT / "prefix/dosdevices/unc" / server / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(folder)

    def start(self, *words, env=None, **options):
        """Under Wine 8, Python starts only if its streams are pipes."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        argv = ["wine", *map(str, words)]
        return subprocess.Popen(argv, env=self._env | (env or {}), **pipes | options)

    def run(self, *words, status=0, input=None, **options):
        with self.start(*words, **options) as process:
            try:
                out, err = process.communicate(input, timeout=2 * PATIENCE)
            finally:
                process.kill()
        assert process.returncode == status, (process.returncode, out, err.decode(errors="replace"))
        assert b"Traceback" not in err, err.decode(errors="replace")
        return subprocess.CompletedProcess(words, status, out, err)

    def processes(self, *texts):
        """Wine's processes, as Linux sees them, with all of `texts` in their command line."""
        found = [(each, processes.describe(each)) for each in processes.alive_beneath()]
        return [
            each
            for each, line in found
            if (".exe" in line or "wineserver" in line) and all(text in line for text in texts)
        ]
