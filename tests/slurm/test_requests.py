"""What sbatch's options become, on a real cluster. It is called in process, and its jobs held."""

import shlex
import time
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from hopq import Client, HopqError
from hopq.slurm.commands import sbatch as program
from hopq.slurm.mapping import site
from hopq.slurm.mapping.attributes import SlurmAttributes
from hopq.slurm.notation import ids, values
from tests.slurm.direct import Direct
from tests.support.waiting import until

G = 2**30


@pytest.fixture
def sbatch(slurm, monkeypatch, capsys):
    monkeypatch.chdir(slurm.work)
    monkeypatch.setenv("HOPQ_HOME", str(slurm.cluster.home))
    monkeypatch.delenv("HOPQ_CREDENTIALS", raising=False)

    def submit(options="", settings=None, command="true", held=True):
        if settings is not None:
            monkeypatch.setenv("HOPQ_SLURM_SETTINGS", str(slurm.cluster.write("s.toml", settings)))
        words = ["--parsable", *["-H"] * held, *shlex.split(options), "--wrap", command]
        assert program.main(words) == 0
        return slurm.client.job(capsys.readouterr().out)

    return submit


def facts(job):
    return SlurmAttributes.of(job.annotations)


def test_options_become_hopqs_own(sbatch):
    linux = {"os": "linux"}
    for options, expected in {
        "-t 10": {"time_limit": 600},
        "-t 0-1:00:01 --signal=B:TERM@90": {"time_limit": 3660},
        "-t UNLIMITED": {"time_limit": None},
        "--tres-per-task=cpu=2 -n2": {"cpus": 4},
        "--scratch --no-pin": {"scratch": True, "pin": False},
        "-N 1-4 --ntasks-per-node 3": {"cpus": 3},
        "-n8 -O": {"cpus": 1},
        "--mem 1536": {"memory": 1.5 * G},
        "--mem 0": {"memory": 4 * G},
        "--exclusive -x n2": {"cpus": 4, "on_node": ("g1", "n1"), "not_on_node": ("n2",)},
        "--array= --mail-type='END, FAIL,'": {"array": None},
        "--nice": {"priority": -100},
        "--nice=7 --no-requeue": {"priority": -7, "no_rerun": True},
        "--no-requeue --requeue": {"no_rerun": False},
        "-A Lab": {"project": "Lab"},
        "-p gpu": {"label": linux | {"partition": "gpu"}, "partition": None},
        "-p main": {"label": linux, "on_node": None},
        "-p gpu,main": {"label": linux, "on_node": None},
        "-C volta": {"label": linux | {"arch": "volta"}, "on_node": None},
        "-C 'linux&(arch=volta|gpu)'": {"on_node": ("g1",)},
        "-N1 -w n[1-2]": {"on_node": ("n1", "n2")},
        "-o /dev/null --gres=none": {"output": "/dev/null", "error": "/dev/null", "gpus": None},
    }.items():
        (step,) = sbatch(options).steps
        assert {name: getattr(step, name) for name in expected} == expected, options


def test_what_cannot_be_honoured_is_refused_by_name_and_nothing_is_submitted(sbatch, slurm):
    before = slurm.client.jobs(all=True, last=1)
    for options, words in {
        "-N2": "--nodes=2 is not supported",
        "-n4 --ntasks-per-node=2": "--ntasks=4 with --ntasks-per-node=2 is not supported",
        "--ntasks-per-socket=2": "--ntasks-per-socket alone is not supported",
        "-n5": "has 5 CPUs, and a job runs on one node",
        "--mem=5G": "has 5120M of memory",
        "--gres=gpu:1": "has 1 GPUs",
        "--gres=fpga": r"Invalid generic resource \(gres\) specification: nothing offers 'fpga'",
        "-L matlab:2": "Invalid license specification",
        "-p nowhere": "invalid partition specified: nowhere\nBatch job submission failed",
        "-C ampere": "Invalid feature specification",
        "-C '(volta|gpu'": "brackets do not match",
        "-p gpu -w n1": "Requested node configuration is not available",
        "-w n1,n2": "--nodelist with several nodes",
        "-x n3": "Invalid node name specified: 'n3'",
        "--reservation=mine": "Requested reservation is invalid",
        "--exclusive=user": "--exclusive=user is not supported",
        "-M elsewhere": "--clusters=elsewhere is not supported",
        "--mem=1G --mem-per-cpu=1G": "mutually exclusive",
        "--mem=1.5G": "Invalid --mem specification '1.5G'",
        "--propagate=STAK": "Invalid --propagate specification 'STAK'",
        "--tres-per-task=license/x=1": "Invalid --tres-per-task specification",
        "-t 1h": "Invalid --time specification",
        "-a 5-1": "Invalid job array specification",
        "--mail-type=sometimes": "Invalid --mail-type specification",
        "-d afterok:999999": "Job dependency problem",
        "-d afterok:": "Job dependency problem",
        "-d afterok:1?afterok:2": r"with \? is not supported",
        "-n1 : -n1": "a heterogeneous job is not supported",
        f"--comment={'x' * 1025}": "at most 1,024 characters",
    }.items():
        with pytest.raises(HopqError, match=words):
            sbatch(options)
    assert program.main(["--test-only", "--wrap", "true"]) == 0
    assert slurm.client.jobs(all=True, last=1) == before


def test_the_site_says_what_partitions_are_and_what_an_unknown_one_means(sbatch):
    job = sbatch("-p old", 'unknown_partition = "ignore"')
    assert (facts(job).partition, facts(job).ignored) == ("main", "--partition=old")
    job = sbatch("-p cloud -c64", 'unknown_partition = "wait"')
    assert job.steps[0].label["partition"] == facts(job).partition == "cloud"
    job = sbatch("", 'default_partition = "v"\n[partitions]\nv = { arch = "volta" }')
    assert (facts(job).partition, job.steps[0].label["arch"]) == ("v", "volta")
    with pytest.raises(HopqError, match="line 1: unknown_partition"):
        sbatch("", 'unknown_partition = "guess"')


@pytest.mark.parametrize(
    "rule",
    [
        'max_time = "30m"',
        'MaxTime = "30:00"',
        'users = ["alice"]',
        "default = true",
        "per_user = { max_cpus = 8 }",
        'AllowAccounts = "lab"',
        "preemptible = true",
    ],
)
def test_a_rule_in_the_sites_file_is_an_error_and_not_a_label(tmp_path, monkeypatch, rule):
    path = tmp_path / site.FILE
    monkeypatch.setenv("HOPQ_SLURM_SETTINGS", str(path))
    labels = 'memory = "large"\nmaxwell = "yes"\n'
    path.write_text(f'[partitions.spot]\npreemptible = "yes"\n[partitions.debug]\n{labels}')
    assert len(site.load().partitions["debug"]) == 2
    path.write_text(path.read_text() + rule)
    where = f"line 3: partitions.debug: '{rule.split()[0]}' is a rule.*scheduler's settings file"
    with pytest.raises(HopqError, match=where):
        site.load()


def once(job):
    return " ".join(map(str, job.once or ()))


def test_dependencies_become_what_a_job_waits_for(sbatch):
    one, array = sbatch("-J solo").id, sbatch("-a 1-5").id
    for options, expected in {
        f"-J solo -d afterok:{array},singleton": f"{array}:succeeded {one}:ended",
        f"-d {one},after:{array}_*": f"{one}:ended {array}:started",
        f"-d afternotok:{one}:{ids.number_of(array, 2)}": f"{one}:failed {array}_2:failed",
        f"-d afterany:{array}_[1,3-5:2]": f"{array}_1:ended {array}_3:ended {array}_5:ended",
    }.items():
        assert once(sbatch(options)) == expected
    assert sbatch(f"-a 1-3 -d aftercorr:{array}").after_each == (array,)
    for options, words in {
        f"-d afterok:{array}_6": f"dependency problem: there is no task {array}_6",
        f"-d afterok:{array}_[1-9999999]": "dependency problem: .* at most 1,000 tasks",
        f"-a 1-6 -d aftercorr:{array}": "dependency problem: it has the index 6",
        f"-a 1-3 -d aftercorr:{array},afterany:{array}": "dependency problem: .* named in both",
        f"-d afterok:{one} --kill-on-invalid-dep=yes": "--kill-on-invalid-dep=yes is not",
    }.items():
        with pytest.raises(HopqError, match=words):
            sbatch(options)


def test_an_array_with_a_canceled_task_is_not_ok(sbatch, slurm):
    ask, array = Direct(slurm), sbatch("-a 1-2").id
    strict, partial, mourner = (
        sbatch(f"-d {wish}", held=False).id
        for wish in (f"afterok:{array}", f"afterok:{array}_1", f"afternotok:{array}")
    )
    assert ask(f"squeue -h -o %E -j {partial}") == [f"afterok:{array}_1(unfulfilled)"]
    ask(f"scancel {array}_2")
    ask(f"scontrol release {array}")
    assert [slurm.cluster.wait(job).state for job in (partial, mourner)] == ["finished"] * 2
    assert ask(f"squeue -h -o %r -j {strict}") == ["DependencyNeverSatisfied"]
    assert program._wait(slurm.client, array) == 1


def test_singletons_that_are_submitted_at_once_still_take_turns(sbatch, monkeypatch):
    submit, rivals = Client.submit, []

    def overtaken(client, spec):
        monkeypatch.setattr(Client, "submit", submit)
        rivals.append(sbatch("-J twin -d singleton").id)
        return submit(client, spec)

    monkeypatch.setattr(Client, "submit", overtaken)
    assert once(sbatch("-J twin -d singleton")) == f"{rivals[0]}:ended"


def test_mail_type_chooses_what_the_sites_command_is_told(sbatch, slurm):
    wishes = {
        "BEGIN,END true": ["start", "end"],
        "FAIL true": [],
        "fail false": ["fail"],
        "NONE false": [],
        "ALL true": ["start", "end"],
    }
    jobs = []
    for kinds, command in map(str.split, wishes):
        jobs.append(sbatch(f"--mail-type={kinds}", command=command, held=False).id)
        slurm.cluster.wait(jobs[-1])
    until(lambda: list(map(slurm.told, jobs)) == list(wishes.values()), "the notices")


def test_a_name_that_hopq_cannot_keep_whole_still_names_the_job(sbatch, slurm):
    ask = Direct(slurm)
    for name, kept in {"caf\udce9": "caf\\xe9", "x" * 300: "x" * 197 + "..."}.items():
        job = sbatch(f"-J {name} -A {name}")
        assert job.name == kept
        assert ask(f"squeue -h -o %i -n {name} -A {name}") == [str(job.id)]
        ask(f"scontrol hold name={name}")
        ask(f"scancel -n {name}")
        assert slurm.cluster.wait(job.id).state == "canceled"


def test_a_wait_to_begin_is_counted_on_the_schedulers_clock(slurm, sbatch, monkeypatch):
    class Slow(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) - timedelta(days=1)

    client = slurm.client
    monkeypatch.setattr("hopq.specs.begin.time", SimpleNamespace(time=lambda: time.time() - 86_400))
    monkeypatch.setattr(values, "datetime", Slow)
    jobs = [client.submit("true", begin="2h"), *client.submit_many(["true"], begin=7200)]
    for job in (*(each.info() for each in jobs), sbatch("--begin now+2hours", held=False)):
        assert job.waiting.detail.startswith(("it is to begin in 1h59m", "it is to begin in 2h"))


def test_begin_defers_a_job(sbatch):
    job = sbatch("--begin now+2hours", held=False)
    assert job.waiting.detail.startswith(("it is to begin in 1h59m", "it is to begin in 2h"))
    assert int(facts(job).begin) == pytest.approx(time.time() + 7200, abs=300)
