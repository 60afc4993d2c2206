"""A real cluster for one test, driven through the real `hopq` command and client."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import psutil

import hopq
from hopq.cli import main
from hopq.config import credentials
from tests.support import processes
from tests.support.cable import Cable
from tests.support.waiting import PATIENCE, until

HOPQ = str(Path(sys.executable).with_name("hopq"))

# Short enough to wait for, and long enough that a busy machine does not look like a dead one.
LEASE = 5
QUICK_LIVENESS = f"""
[liveness]
heartbeat = "0.3s"
suspect_after = "3s"
lease = "{LEASE}s"
"""

# For users who have no system account here.
ANYONE_RUNS = "[node]\nrun_as_self = true\nallow_root = true\n"


class Cluster:
    """Commands run in `work`, with `home` as HOPQ_HOME. Nothing is started until `up`."""

    def __init__(self, folder, rabbit=None):
        self.home = folder / "home"
        self.work = folder / "work"
        self.work.mkdir(parents=True)
        self.rabbit = rabbit
        self.env = {name: value for name, value in os.environ.items() if name != "HOPQ_CREDENTIALS"}
        self.env |= {"HOPQ_HOME": str(self.home), "TMPDIR": str(folder)}
        self.env["PATH"] = os.pathsep.join([str(Path(HOPQ).parent), self.env["PATH"]])
        self.expect_tracebacks = False
        self._cleanup = contextlib.ExitStack()
        self._client = None

    def up(self, nodes=2, cpus=2, settings=None, broker=None, memory=None, apart=False):
        """On the tests' shared RabbitMQ, unless `broker` names another.

        The command runs in this process, which has made its imports already, unless `apart`.
        """
        if broker is None:
            self.rabbit.clear()
        flags = ["--broker", broker or self.rabbit.url(), "--nodes", nodes, "--cpus", cpus]
        if settings is not None:
            flags += ["--config", self.write("settings.toml", settings)]
        if memory:
            flags += ["--memory", memory]
        if apart:
            self.hopq("up", *flags, timeout=180)
        else:
            with mock.patch.dict(os.environ, self.env, clear=True):
                main.hopq.main(["up", *map(str, flags)], standalone_mode=False)
        return self

    def close(self):
        try:
            self._cleanup.close()
        finally:
            hopq.LocalCluster(self.home).down()
            # pytest keeps the folders of its last runs, and hundreds of reserves take gigabytes.
            (self.home / "journal/reserve").unlink(missing_ok=True)
        for log in self.home.glob("logs/*.log"):
            text = log.read_text(errors="replace")
            print(f"----- {log.name}\n{text[-6000:]}")
            assert self.expect_tracebacks or "Traceback" not in text, f"a bug shows in {log.name}"

    # Driving it.

    def hopq(self, *words, status=0, timeout=PATIENCE * 2, env=None, text=True, **options):
        """Runs a command to its end. `status=None` accepts any exit status."""
        done = subprocess.run(
            [HOPQ, *map(_word, words)],
            env=self.env | (env or {}),
            capture_output=True,
            text=text,
            timeout=timeout,
            **{"cwd": self.work, "stdin": subprocess.DEVNULL, **options},
        )
        assert status in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        assert "Traceback" not in str(done.stderr), done.stderr
        return done

    def json(self, *words, **options):
        return json.loads(self.hopq(*words, "--json", **options).stdout)

    def spawn(self, *words, prefix=(), env=None, program=HOPQ, **options):
        """Starts a command, which is killed at the end of the test if it still runs."""
        argv = [*prefix, program, *map(_word, words)]
        options = {"cwd": self.work, "stdin": subprocess.DEVNULL, **options}
        process = self._cleanup.enter_context(
            subprocess.Popen(argv, env=self.env | (env or {}), **options)
        )
        self._cleanup.callback(process.kill)
        return process

    @property
    def client(self):
        if self._client is None:
            self._client = self._cleanup.enter_context(hopq.Client(home=self.home, timeout=30))
        return self._client

    def credentials_of(self, user):
        path = self.work / f"{user}.toml"
        credentials.write(path, self.rabbit.endpoints[user])
        return path

    def client_of(self, user):
        return self._cleanup.enter_context(hopq.Client(self.credentials_of(user), timeout=30))

    def submit(self, command, client=None, **options):
        """A string runs in the shell. Returns the job's id."""
        return (client or self.client).submit(command, **{"cwd": self.work, **options}).id

    def start_worker(self, name, *flags, cable=None, prefix=(), env=None, cpus=2):
        """A worker beside those of `up`. Returns its process once the node is up."""
        if cable:
            path = self.work / f"{name}.credentials.toml"
            credentials.write(path, cable.endpoint)
            flags += ("--credentials", path)
        known = {node.name: node.pid for node in self.client.nodes()}.get(name)
        seen = len(list(self.client.history(name))) if known else 0
        with open(self.home / "logs" / f"{name}.log", "ab") as log:
            worker = self.spawn(
                "worker", "--name", name, "--cpus", cpus, *flags, prefix=prefix, env=env, stderr=log
            )

        def has_joined():
            assert worker.poll() is None, f"the worker {name} exited"
            ready = any(n.name == name and n.state == "up" and n.pid for n in self.client.nodes())
            kinds = [event.kind for event in self.client.history(name)][seen:] if ready else []
            return {"node.joined", "node.restarted", "node.rebooted", "node.replaced"} & set(kinds)

        until(has_joined)
        return worker

    def stop_worker(self, worker):
        """For an idle one whose spool `down` does not know: its keepers leave when it does."""
        family = psutil.Process(worker.pid).children(recursive=True)
        worker.terminate()
        assert worker.wait(PATIENCE) == 0
        until(lambda: not any(map(processes.is_running, family)))

    def power_off(self, machine):
        """For a worker that was started with OWN_MACHINE."""
        family = psutil.Process(machine.pid).children(recursive=True)
        machine.kill()
        until(lambda: not any(map(processes.is_running, family)))

    def cable(self):
        cable = Cable(credentials.read(self.home / "node.credentials.toml"))
        self._cleanup.callback(cable.close)
        return cable

    def process(self, part):
        """ "broker", "scheduler", or a node's name."""
        folder = {"broker": "broker", "scheduler": "journal"}.get(part, f"nodes/{part}")
        return psutil.Process(
            json.loads((self.home / folder / "process.json").read_text())["process"][0]
        )

    def kill(self, part):
        process = self.process(part)
        process.kill()
        until(lambda: not processes.is_running(process))

    @contextlib.contextmanager
    def paused(self, part):
        process = self.process(part)
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGCONT)

    # Watching it.

    def wait(self, target):
        return self.client.wait(target, timeout=PATIENCE * 2)

    def ended_task(self, task):
        self.wait(task)
        return self.client.task(task)

    def until_task(self, task, **facts):
        def matching():
            info = self.client.task(task)
            return (
                info if all(getattr(info, name) == value for name, value in facts.items()) else None
            )

        return until(matching, f"{task} to have {facts}")

    def until_counts(self, job, **counts):
        until(lambda: counts.items() <= self.client.job(job).counts.items(), f"{job}: {counts}")

    def until_node(self, name, **facts):
        def matching():
            info = self.client.node(name)
            return (
                info if all(getattr(info, key) == value for key, value in facts.items()) else None
            )

        return until(matching, f"{name} to have {facts}")

    def states(self, job):
        return [(task.state, task.cause) for task in self.client.tasks(job)]

    def output(self, task, **options):
        return b"".join(self.client.logs(task, **options))

    def kinds(self, subject):
        return [event.kind for event in self.client.history(subject)]

    # The tasks' own files.

    def write(self, name, text):
        """All at once, so that nothing ever reads it half written."""
        draft = self.work / f"{name}.draft"
        draft.write_text(text)
        draft.chmod(0o755)
        return draft.replace(self.work / name)

    def lines(self, name):
        """The whole lines that tasks have written to a file so far."""
        path = self.work / name
        return path.read_text().split("\n")[:-1] if path.exists() else []

    def until_lines(self, name, count=1):
        until(lambda: len(self.lines(name)) >= count, f"{count} lines in {name}")
        return self.lines(name)

    def processes_in(self, name, count=1):
        """The processes whose pids tasks have written to a file."""
        return [psutil.Process(int(pid)) for pid in self.until_lines(name, count)]


def wait_for_file(name):
    """Shell words with which a task waits until the test lets it go on."""
    return f"until [ -e {name} ]; do sleep 0.05; done"


def _word(word):
    return word if isinstance(word, bytes) else str(word)
