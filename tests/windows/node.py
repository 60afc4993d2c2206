"""The node "win": a Windows worker under Wine, in a cluster whose other parts run on Linux."""

import subprocess
import threading

from hopq.config import credentials
from tests.support import processes
from tests.support.waiting import until
from tests.windows.wine import BASE_PYTHON, PYTHON, program, windows_path

NAME = "win"


def task(*words):
    """A command that plays one of the parts in programs/task.py."""
    return [BASE_PYTHON, "-S", program("task.py"), *map(str, words)]


def shell_task(*words):
    return subprocess.list2cmdline(task(*words))


class WindowsNode:
    def __init__(self, cluster, wine):
        self.cluster = cluster
        self.wine = wine
        self.home = cluster.home.with_name("windows home")
        self.spool = self.home / "nodes" / NAME
        self._workers = []

    def start_worker(self, *, settings="", cable=None, stand_in=False, run_as_self=True, cpus=4):
        """With `stand_in`, its keepers are those of programs/stand_in_keeper.py."""
        cluster = self.cluster
        account = cluster.home / "node.credentials.toml"
        if cable:
            credentials.write(account := cluster.work / "cable.toml", cable.endpoint)
        flags = ["--name", NAME, "--cpus", cpus, "--credentials", windows_path(account)]
        # The tests' broker accounts are not the worker's, and Windows cannot switch to them.
        own = f"[node]\nrun_as_self = {str(run_as_self).lower()}\n"
        settings = (
            settings.replace("[node]\n", own) if "[node]\n" in settings else f"{settings}\n{own}"
        )
        flags += ["--config", windows_path(cluster.write("windows.toml", settings))]
        joins = self._joins()
        worker = self.wine.start(
            PYTHON,
            *([program("stand_in.py")] if stand_in else ["-m"]),
            *["hopq", "worker", *flags],
            env={"HOPQ_HOME": windows_path(self.home)},
            stderr=subprocess.STDOUT,
        )
        log = threading.Thread(target=self._keep_log, args=(worker,), daemon=True)
        log.start()
        self._workers.append((worker, log))

        def has_joined():
            assert worker.poll() is None, "the Windows worker exited"
            return self._joins() > joins and cluster.client.node(NAME).state == "up"

        until(has_joined)

    def kill_worker(self):
        """Kills the venv's launcher, whose Job Object takes the worker with it."""
        self._workers[-1][0].kill()
        until(lambda: not self.wine.processes("hopq worker"))

    def close(self):
        self.wine.power_off()
        for worker, log in self._workers:
            log.join()
            worker.communicate()

    def hopq(self, *words, **options):
        """Runs the command line on Windows."""
        return self._command(self.wine.run, words, **options)

    def start_hopq(self, *words):
        return self._command(self.wine.start, words)

    def _command(self, how, words, env=None, **options):
        account = windows_path(self.cluster.home / "credentials.toml")
        env = {"HOPQ_HOME": windows_path(self.home), "HOPQ_CREDENTIALS": account} | (env or {})
        return how(PYTHON, "-m", "hopq", *words, env=env, cwd=self.cluster.work, **options)

    def submit(self, command, **options):
        """From Linux, to run in the test's folder. Returns the id of the job's first task."""
        options = {"cwd": windows_path(self.cluster.work), "label": {"os": "windows"}, **options}
        return f"{self.cluster.submit(command, **options)}_0"

    def run(self, command, **options):
        return self.cluster.ended_task(self.submit(command, **options))

    def output_of(self, command, **options):
        ended = self.run(command, **options)
        assert ended.state == "finished", (ended, self.cluster.output(ended.id, stderr=True))
        return self.cluster.output(ended.id)

    def until_ready(self, *names):
        """The Windows pids of the processes that programs/task.py runs under these names."""
        return [int(self.cluster.until_lines(f"{name}.pid")[0]) for name in names]

    def task_processes(self):
        return self.wine.processes("task.py") + self.wine.processes("cmd.exe")

    def until_none_is_left(self):
        # Wine reports a process as ended a moment before Linux does.
        until(lambda: not self.task_processes(), "the task's processes to end")

    def keepers(self):
        return self.wine.processes("-I -S", "keeper")

    def kill_keepers(self):
        keepers = self.keepers()
        assert keepers
        for keeper in keepers:
            keeper.kill()
        until(lambda: not any(map(processes.is_running, keepers)))

    def _joins(self):
        if not any(node.name == NAME for node in self.cluster.client.nodes()):
            return 0
        kinds = self.cluster.kinds(NAME)
        return sum(map(kinds.count, ("node.joined", "node.restarted", "node.rebooted")))

    def _keep_log(self, worker):
        with open(self.cluster.home / "logs" / f"{NAME}.log", "ab", buffering=0) as log:
            log.writelines(worker.stdout)
