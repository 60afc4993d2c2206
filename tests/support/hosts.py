"""Hosts in namespaces, on a bridge in one of its own. The machine itself is not changed.

Each has its own network, processes, host name, list of accounts and home folders.
"""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support import processes
from tests.support.cluster import HOPQ
from tests.support.waiting import PATIENCE, until

DOMAIN = "example.org"
USERS = {"alice": 61001, "bob": 61002}
ALICES_GROUP = ("research", 61100)

_IDLE = ["sh", "-c", "echo ready; sleep 3600 & wait"]  # as process 1, it reaps orphans


class Network:
    def __init__(self, folder, names):
        self._stack = contextlib.ExitStack()
        self._folder = folder
        self._addresses = {name: f"192.0.2.{number}" for number, name in enumerate(names, start=1)}
        needed = [Path(__file__).resolve(), Path(sys.executable).resolve(), folder.resolve()]
        self.disk = next(
            place
            for place in map(Path, ("/mnt", "/srv", "/media"))
            if place.is_dir() and not any(path.is_relative_to(place) for path in needed)
        )

    def __enter__(self):
        with self._stack:
            switch = self._boot()
            switch.run("ip link add lan type bridge; ip link set lan up")
            hosts = {name: self._add(name, switch) for name in self._addresses}
            self._stack = self._stack.pop_all()
        return hosts

    def __exit__(self, *failure):
        self._stack.close()

    def _boot(self):
        own = ["--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
        power = subprocess.Popen(["unshare", *own, *_IDLE], stdout=subprocess.PIPE)
        self._stack.enter_context(power)
        self._stack.callback(_power_off, power)
        assert power.stdout.readline() == b"ready\n"
        return Host(psutil.Process(power.pid).children()[0].pid, self.disk)

    def _add(self, name, switch):
        host, etc = self._boot(), self._folder / name
        etc.mkdir()
        added = {
            "passwd": [f"{u}:x:{n}:{n}::{self.disk}/{u}:/bin/sh" for u, n in USERS.items()],
            "group": [
                *(f"{u}:x:{n}:" for u, n in USERS.items()),
                "{}:x:{}:alice".format(*ALICES_GROUP),
            ],
            "hosts": [f"{at} {each}.{DOMAIN} {each}" for each, at in self._addresses.items()],
        }
        for file, lines in added.items():
            (etc / file).write_text("\n".join([*lines, Path("/etc", file).read_text()]))
            (etc / file).chmod(0o644)
            host.run(f"mount --bind '{etc / file}' /etc/{file}")
        cable = ["ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns"]
        subprocess.run(["nsenter", f"-t{switch.pid}", "--net", *cable, str(host.pid)], check=True)
        switch.run(f"ip link set {name} master lan up")
        host.run(
            f"hostname {name}; ip link set lo up; ip link set eth0 up\n"
            f"ip address add {self._addresses[name]}/24 dev eth0\n"
            f"mount -t tmpfs -o mode=755 none {self.disk}; mount -t tmpfs none /var/tmp\n"
            + "".join(f"install -d -m 700 -o {u} {self.disk}/{u}\n" for u in ("root", *USERS))
        )
        return host


class Host:
    def __init__(self, pid, disk):
        self.pid, self._disk = pid, disk

    def home(self, user):
        """As the test reaches it."""
        return Path(f"/proc/{self.pid}/root{self._disk}", user)

    def receive(self, source, user):
        shutil.copy(source, self.home(user))
        os.chown(self.home(user) / source.name, USERS.get(user, 0), -1)

    def start(self, script, user="root", **options):
        """In the user's home folder, if the host has one yet."""
        argv = ["nsenter", f"-t{self.pid}", "--net", "--mount", "--uts", "--pid"]
        if user != "root":
            # The right to read anything stands in for an installation that everyone can read.
            reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
            argv += ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", *reading]
        env = {
            "HOME": str(self._disk / user),
            "PATH": os.pathsep.join([str(Path(HOPQ).parent), os.environ["PATH"], "/usr/sbin"]),
            "LANG": "C.UTF-8",
        } | {name: os.environ[name] for name in ["HOPQ_RABBITMQ_SERVER"] if name in os.environ}
        argv += ["sh", "-ec", f"[ ! -d ~ ] || cd\n{script}"]
        return subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, text=True, **options)

    def run(self, script, user="root", status=0):
        with self.start(script, user, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            try:
                out, err = process.communicate(timeout=PATIENCE * 3)
            finally:
                process.kill()
        assert process.returncode == status, (script, out, err)
        return subprocess.CompletedProcess(script, status, out, err)


def _power_off(power):
    family = psutil.Process(power.pid).children(recursive=True)
    power.kill()
    until(lambda: not any(map(processes.is_running, family)))
