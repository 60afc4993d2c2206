"""Slurm's commands on a cluster that declares partitions and projects."""

import re
from datetime import datetime, timedelta

import pytest

from hopq.client.connection import SchedulerConnection
from tests.slurm.direct import Direct
from tests.support.cluster import wait_for_file
from tests.support.waiting import until

SETTINGS = """
[scheduling]
preempt_after = "1s"

[partitions.all]
default = true
labels = {{}}

[partitions.gpu]
default_time = "10m"
max_time = "30m"
per_user = {{ max_cpus = 2 }}

[partitions.spare]
labels = {{ arch = "volta" }}
preemptible = true

[partitions.closed]
labels = {{}}
projects = ["speech"]

[projects.vision]
users = ["{user}", "alice"]
weight = 3
max_memory = "8G"
cpu_hours = 100

[projects.small]
users = ["{user}"]
max_cpus = 1

[projects.speech]
users = ["bob"]
gpu_hours = 0
"""
SAY = "echo $SLURM_JOB_PARTITION $SLURM_JOB_ACCOUNT ${SLURM_JOB_RESERVATION-none}"


@pytest.fixture(scope="module", autouse=True)
def declared(slurm_site):
    slurm_site.reload(SETTINGS.format(user=slurm_site.client.user))
    yield
    slurm_site.reload("")


@pytest.fixture
def ask(slurm, monkeypatch):
    monkeypatch.chdir(slurm.work)
    yield Direct(slurm)
    for each in slurm.client.reservations():
        slurm.client.remove_reservation(each.name)


def sbatch(ask, options, command="sleep 600"):
    status, out, err = ask.run(f"sbatch --parsable {options} --wrap '{command}'", {})
    assert status == 0, err
    return int(out)


def reaches(ask, job, reason):
    until(lambda: ask(f"squeue -h -o %r -j {job}") == [reason], reason)


def keys(lines):
    return dict(word.split("=", 1) for word in " ".join(lines).split() if "=" in word)


def test_a_job_and_the_listings_get_what_the_scheduler_filled_in(slurm, ask):
    plain = sbatch(ask, "", SAY)
    chosen = slurm.sbatch("--wrap", SAY, env={"SBATCH_PARTITION": "gpu", "SBATCH_ACCOUNT": "Small"})
    native = slurm.cluster.submit([slurm.programs / "srun", "sh", "-c", SAY], partition="gpu")
    for job, said in {plain: b"all vision", chosen: b"gpu small", native: b"gpu vision"}.items():
        slurm.cluster.wait(job)
        assert slurm.cluster.output(job) == said + b" none\n"
    assert ask(f"sacct -nXP -o partition,account,timelimit -j {plain},{chosen},{native}") == [
        "all|vision|UNLIMITED",
        "gpu|small|00:10:00",
        "gpu|vision|00:10:00",
    ]
    assert ask(f"squeue -h -t all -p gpu -A vision -o %i -j {plain},{chosen},{native}") == [
        str(native)
    ]
    done = slurm.run(
        "srun", "-p", "gpu", "sh", "-c", SAY, env={"SLURM_ACCOUNT": "small"}, status=None
    )
    assert done.stdout == "gpu small none\n"
    (step,) = slurm.client.job(sbatch(ask, "-H -p gpu --signal USR1@900")).steps
    assert step.warn_signal.before == 580


def test_a_refusal_has_slurms_words_and_names_the_rule(slurm, ask):
    before = slurm.client.jobs(all=True, last=1)
    for options, words in {
        "-p main": "Invalid partition name specified; there are all, gpu, spare, closed$",
        "-p gpu -t 30-0": r"Requested time limit is invalid .*\(partitions.gpu.max_time\)",
        "-p gpu -t 0": r"Requested time limit is invalid .*\(partitions.gpu.max_time\)",
        "-p gpu -c3": r"violates accounting/QOS policy .*\(partitions.gpu.per_user.max_cpus\)",
        "-A small -c2": r"violates accounting/QOS policy .*\(projects.small.max_cpus\)",
        "-A nothing": "Invalid account or account/partition .*there is no project",
        "-A speech": r"Invalid account or account/partition .*\(projects.speech.users\)",
        "-p closed": r"Invalid account or account/partition .*\(partitions.closed",
        "--reservation gone": "Requested reservation is invalid: there is no reservation",
        "-p spare --no-requeue": "--no-requeue cannot be requeued, so it cannot be preemptible",
        "-p gpu -w n1": "Requested node configuration is not available",
        "-p gpu,closed -t 60": "time limit is invalid.*\n.*Invalid account",
    }.items():
        refusal = ask.refusal(f"sbatch {options} --wrap true")
        assert re.search(f"Batch job submission failed: .*{words}", refusal), options
    assert "Requested time limit is invalid" in ask.refusal("srun -p gpu -t 60 true")
    refusal = ask.refusal("salloc -p gpu -t 60 true")
    assert "Job submit/allocate failed: Requested time limit is invalid" in refusal
    assert slurm.client.jobs(all=True, last=1) == before


@pytest.mark.parametrize("command", ["srun", "salloc -Q"])
def test_srun_and_salloc_may_use_a_preemptible_partition(slurm, ask, command):
    job = slurm.run(*command.split(), "-p", "spare", "printenv", "SLURM_JOB_ID").stdout
    step = slurm.client.job(int(job)).steps[0]
    assert step.preemptible and step.starts_once


def test_of_several_partitions_a_job_takes_the_first_that_accepts_it_and_has_room(slurm, ask):
    def chosen(options):
        return keys(ask(f"scontrol show job {sbatch(ask, f'-H {options}')}"))

    assert chosen("-p closed,gpu,all")["Ignored"] == "--partition=closed,all"
    assert chosen("-p gpu,all -t 60")["Partition"] == "all"
    assert chosen("-p gpu,all -w n1")["Partition"] == "all"
    slurm.cluster.until_counts(sbatch(ask, "-w g1 -c4"), running=1)
    assert chosen("-p gpu,all")["Partition"] == "all"
    assert chosen("-p gpu,spare")["Partition"] == "gpu"


def test_sbatch_makes_four_requests(ask, monkeypatch):
    sent, exchange = [], SchedulerConnection.exchange

    def counted(connection, request, *rest):
        sent.append(request.type)
        return exchange(connection, request, *rest)

    monkeypatch.setattr(SchedulerConnection, "exchange", counted)
    sbatch(ask, "-H -p gpu -A vision")
    assert sent == ["list_nodes", "ping", "list_partitions", "submit"]


def test_a_waiting_job_names_its_limit_and_has_a_forecast(slurm, ask):
    running = sbatch(ask, "-p gpu -c2 -A vision"), sbatch(ask, "-A small -w n1")
    for job in (*running, blocker := sbatch(ask, "-w n2 -c4 -t 60")):
        slurm.cluster.until_counts(job, running=1)
    reaches(ask, sbatch(ask, "-p gpu"), "QOSMaxCpuPerUserLimit")
    reaches(ask, held_back := sbatch(ask, "-A small"), "AssocGrpCpuLimit")
    assert "projects.small.max_cpus" in ask(f"scontrol -o show job {held_back}")[0]
    reaches(ask, behind := sbatch(ask, "-w n2 -c4"), "Resources")
    (end,), (start,) = ask(f"squeue -ho %e -j {blocker}"), ask(f"squeue -ho %S -j {behind}")
    late = datetime.fromisoformat(start) - datetime.fromisoformat(end)
    assert timedelta(seconds=-5) < late < timedelta(minutes=5)
    assert ask(f"squeue -h --start -j {behind}")[0].split()[5].startswith(start[:10])


def test_scontrol_moves_a_waiting_job(slurm, ask):
    ask("scontrol create reservation Reservation=mine StartTime=now Duration=9 Nodes=g1 Acc=small")
    job = sbatch(ask, "-H -t 5 -A small --reservation mine", SAY)
    for change, words in {
        "Partition=none": "Invalid partition name specified",
        "Account=none": "Invalid account",
        "ReservationName=none": "Requested reservation is invalid",
    }.items():
        assert ask.refusal(f"scontrol update JobId={job} {change}").startswith(words)
    ask(f"scontrol update JobId={job} Partition=gpu Account=vision ReservationName=")
    assert ask(f"squeue -h -o '%P %a %v' -j {job}") == ["gpu vision (null)"]
    ask("scontrol delete ReservationName=mine")
    ask(f"scontrol release {job}")
    slurm.cluster.wait(job)
    assert slurm.cluster.output(job) == b"gpu vision none\n"


def test_sinfo_and_scontrol_show_the_rules_of_partitions(ask):
    assert ask("sinfo") == [
        "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST",
        "all*         up   infinite      3   idle g1,n[1-2]",
        "gpu          up      30:00      1   idle g1",
        "spare        up   infinite      1   idle g1",
        "closed       up   infinite      3   idle g1,n[1-2]",
    ]
    assert ask("sinfo -h -o '%L %M %N'") == ["n/a OFF g1,n[1-2]", "10:00 OFF g1", "n/a REQUEUE g1"]
    gpu, closed = (keys(ask(f"scontrol show partition {name}")) for name in ("gpu", "closed"))
    assert (gpu["DefaultTime"], gpu["MaxTime"], gpu["QoS"]) == ("00:10:00", "00:30:00", "gpu")
    assert (gpu["AllowAccounts"], closed["AllowAccounts"]) == ("ALL", "speech")
    assert keys(ask("scontrol show node n1"))["Partitions"] == "all,closed"
    assert "hopq reload" in ask.refusal("scontrol update PartitionName=gpu MaxTime=60")


def test_a_maintenance_window(slurm, ask):
    assert ask("sinfo -T") == ask("scontrol show res") == ["No reservations in the system"]
    slurm.cluster.until_counts(busy := sbatch(ask, "-w n1"), running=1)
    create = "scontrol create reservation Nodes=ALL Users=root Flags=maint,ignore_jobs"
    status, out, err = ask.run(f"{create} StartTime=now+1hour Duration=2:00:00", {})
    assert (status, out) == (0, "Reservation created: root_1\n")
    assert f"job {busy}_0 of {slurm.client.user} on n1 has no time limit" in err
    shown = keys(ask("scontrol show reservation root_1"))
    assert (shown["Flags"], shown["State"]) == ("MAINT,SPEC_NODES,ALL_NODES", "INACTIVE")
    assert ask("sinfo -hT")[0].split() == [
        *("root_1", "INACTIVE", shown["StartTime"], shown["EndTime"], "02:00:00", "g1,n[1-2]")
    ]
    long, short = sbatch(ask, "-t 90"), sbatch(ask, "-t 5", "true")
    reaches(ask, long, "ReqNodeNotAvail, Reserved for maintenance")
    assert slurm.cluster.wait(short).state == "finished"
    assert ask(f"squeue -h -o %S -j {long}") == [shown["EndTime"]]

    ask("scontrol delete reservation root_1")
    ask(f"scancel {long}")
    slurm.cluster.wait(long)
    assert ask.run(f"{create} StartTime=now EndTime=now+5minutes", {})[0] == 0
    assert ask("sinfo -h -p all -o '%t %N'") == ["mix$ n1", "maint g1,n2"]
    assert keys(ask("scontrol show node n2"))["State"] == "IDLE+MAINTENANCE+RESERVED"


def test_a_reservation_for_a_user(slurm, ask):
    create = f"scontrol create ReservationName=talk Users={slurm.client.user} StartTime=now"
    assert ask(f"{create} Duration=60 Nodes=ALL PartitionName=gpu") == ["Reservation created: talk"]
    assert ask("sinfo -h -p all -t resv -o '%t %T %N'") == ["resv reserved g1"]
    inside = sbatch(ask, "--reservation talk", f"{SAY} $SLURMD_NODENAME")
    reaches(ask, sbatch(ask, "-w g1"), "ReqNodeNotAvail, May be reserved for other job")
    slurm.cluster.wait(inside)
    assert slurm.cluster.output(inside) == b"all vision talk g1\n"
    assert ask("squeue -h -t all -R talk -o '%i %v'") == [f"{inside} talk"]
    ask(f"{create} Name=later StartTime=now+2hours Duration=60 Nodes=n1")
    reaches(ask, sbatch(ask, "--reservation later"), "Reservation")

    alice = Direct(slurm, HOPQ_CREDENTIALS=str(slurm.cluster.credentials_of("alice")))
    assert "Access denied to requested res" in alice.refusal("sbatch --reservation talk --wrap :")
    assert "Access/permission denied" in alice.refusal("scontrol delete ReservationName=talk")
    assert "Access/permission denied" in alice.refusal(f"{create} Name=x Duration=1 Nodes=n2")
    for more, words in {
        "Duration=60 Nodes=n2": "Duplicate reservation name",
        "Duration=60 Nodes=g1 Name=x": "Requested reservation overlaps with another",
        "Duration=60 Nodes=n2 Name=x Accounts=none": "Invalid account",
        "Duration=60 Nodes=n9": "Invalid node name specified: 'n9'",
        "Duration=60 Nodes=n1 PartitionName=gpu": "Invalid node name specified: 'n1'",
        "Duration=60": "Nodes or PartitionName must be given",
        "Duration=60 NodeCnt=2": "'NodeCnt' is not supported",
        "Duration=60 Nodes=n2 Flags=daily": "Invalid Flags value 'daily'",
        "Duration=60 Nodes=n2 Users=-bob": "Invalid Users value",
        "Duration=60 Nodes=n2 Users=": "Either Users or Accounts",
        "Duration=0 Nodes=n2": "The end must come after the start",
        "Nodes=n2": "An end time or duration must be given",
    }.items():
        assert words in ask.refusal(f"{create} {more}"), more
    assert "Requested reservation is invalid" in ask.refusal("scontrol delete reservation=none")
    assert [each.name for each in slurm.client.reservations()] == ["talk", "later"]


def test_a_preempted_job_is_warned_and_counts_a_restart(slurm, ask):
    script = f'trap "echo warned; exit" USR1; echo run $SLURM_RESTART_COUNT; {wait_for_file("go")}'
    victim = slurm.sbatch("-p", "spare", "-c4", "--signal=B:USR1@30", "-oout", "--wrap", script)
    slurm.cluster.until_lines("out")
    slurm.cluster.wait(sbatch(ask, "-p gpu", "true"))
    slurm.cluster.write("go", "")
    assert slurm.cluster.wait(victim).state == "finished"
    first, warned, closing, second = slurm.cluster.lines("out")
    assert (first, warned, second) == ("run", "warned", "run 1")
    assert closing.endswith("DUE TO PREEMPTION ***")
    assert ask(f"sacct -DnXP -o state,restarts -j {victim}") == ["PREEMPTED|0", "COMPLETED|1"]


def test_sacctmgr_lists_projects_as_accounts(slurm, ask):
    user = slurm.client.user
    assert ask("sacctmgr -nP show account format=account") == ["vision", "small", "speech"]
    assert ask("sacctmgr -nP show account where user=bob format=account") == ["speech"]
    columns = "format=Account,User,FairShare,GrpTRES,GrpTRESMins"
    assert ask(f"sacctmgr -nP show assoc account=small,speech {columns}") == [
        "small||1|cpu=1|",
        f"small|{user}|1||",
        "speech||1||gres/gpu=0",
        "speech|bob|1||",
    ]
    assert ask(f"sacctmgr -nP list assoc vision {columns}")[0] == "vision||3|mem=8G|cpu=6000"
    assert ask("sacctmgr -P show user bob") == ["User|Def Acct|Admin", "bob|speech|"]
    assert ask("sacctmgr -nP show qos gpu format=name,maxwall,maxtresperuser") == [
        "gpu|00:30:00|cpu=2"
    ]
    # These two are how Snakemake checks an account.
    for command in (
        f"sacctmgr -n -s list user {user} format=account%256",
        "sshare -Uno Account%256",
    ):
        assert [line.strip() for line in ask(command)] == ["vision", "small"]
    assert "hopq reload" in ask.refusal("sacctmgr modify account vision set GrpJobs=3")


def test_sshare_and_sreport_go_by_project_and_then_by_user(slurm, ask):
    user = slurm.client.user
    slurm.cluster.wait(sbatch(ask, "-c4", "sleep 0.3"))
    rows = [line.split("|") for line in ask("sshare -anP -A root,vision,speech")]
    assert [row[:4] for row in rows if row[:2] != [" root", user]] == [
        ["root", "", "", "0.000000"],
        [" vision", "", "3", "0.600000"],
        *sorted(["  vision", name, "1", "0.500000"] for name in ("alice", user)),
        [" speech", "", "1", "0.200000"],
        ["  speech", "bob", "1", "1.000000"],
    ]
    factors = {row[1]: float(row[-1]) for row in rows if row[1]}
    assert factors["bob"] == 1 > factors["alice"] > factors[user]

    period = "start=now-1day end=now -t seconds"
    total, own = ask(f"sreport -nP cluster Account accounts=vision format=Acc,Login,Used {period}")
    used = int(total.removeprefix("vision||"))
    assert own == f"vision|{user}|{used}" and used >= 1
    (line,) = ask(f"sreport -nP cluster utilization format=Allocated,Reported {period}")
    held, offered = map(int, line.split("|"))
    assert used <= held < offered
    assert not ask("sreport -n user top start=2020-01-01 end=2020-02-01")
