"""A cluster with Slurm's commands installed."""

import os
import subprocess

from hopq.slurm.install import install
from tests.support.waiting import PATIENCE

_FOREIGN = ("SLURM", "SBATCH_", "SRUN_", "SQUEUE_", "SACCT_", "SINFO_", "SCANCEL_")


class Site:
    """Nodes n1 and n2, each of 4 CPUs and 4G, are the partition `main`, which is the default.

    The node g1 is as large, and is in `main` and `gpu`. It has the label `arch=volta`.
    """

    def __init__(self, cluster, programs):
        self.cluster, self.programs = cluster, programs
        install(programs)
        cluster.env = {k: v for k, v in cluster.env.items() if not k.startswith(_FOREIGN)}
        cluster.env["PATH"] = os.pathsep.join([str(programs), cluster.env["PATH"]])
        self._mailbox = cluster.write("mailbox", "")
        notify = f"[notify]\ncommand = 'echo $HOPQ_JOB_ID $HOPQ_EVENT >>\"{self._mailbox}\"'"
        cluster.up(nodes=2, cpus=4, memory="4G", settings=notify)
        self._settings, self._notify = cluster.work / "settings.toml", notify
        labels = "--label", "partition=gpu", "--label", "arch=volta"
        cluster.start_worker("g1", "--memory", "4G", *labels, cpus=4)

    @property
    def client(self):
        return self.cluster.client

    @property
    def work(self):
        return self.cluster.work

    def reload(self, more):
        """Puts the site's settings in force with these lines added."""
        self._settings.write_text(f"{self._notify}\n{more}")
        self.cluster.hopq("reload")

    def told(self, job):
        """The occasions for which the site's notify command has run."""
        notices = map(str.split, self._mailbox.read_text().splitlines())
        return [occasion for about, occasion in notices if about == str(job)]

    def run(self, program, *words, status=0, env=None, input=None, text=True):
        """Runs a program to its end. `status=None` accepts any; success must leave stderr empty."""
        done = subprocess.run(
            [self.programs / program, *map(str, words)],
            env=self.cluster.env | (env or {}),
            cwd=self.work,
            capture_output=True,
            text=text,
            timeout=PATIENCE * 2,
            **({"stdin": subprocess.DEVNULL} if input is None else {"input": input}),
        )
        assert status in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        assert "Traceback" not in str(done.stderr), done.stderr
        assert status != 0 or not done.stderr, done.stderr
        return done

    def spawn(self, program, *words, prefix=(), **options):
        """Starts a program, as `Cluster.spawn` starts hopq."""
        return self.cluster.spawn(*words, prefix=prefix, program=self.programs / program, **options)

    def sbatch(self, *words, **options):
        """The job's id."""
        return int(self.run("sbatch", "--parsable", *words, **options).stdout)
