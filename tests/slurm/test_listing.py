"""squeue, sacct, sinfo and `scontrol show`. test_against_slurm.py holds them to the real thing."""

import re

import pytest

from hopq import NodeInfo, Step
from hopq.slurm.commands import sinfo, squeue
from hopq.slurm.mapping.attributes import SlurmAttributes
from hopq.slurm.mapping.site import SiteSettings
from hopq.slurm.notation import ids
from tests.slurm.direct import Direct

SLEEP = ["sleep", "600"]


@pytest.fixture
def ask(slurm):
    return Direct(slurm)


def test_squeue_has_slurms_layout_and_collapses_what_waits(slurm, ask):
    cluster, user = slurm.cluster, slurm.client.user[:8]
    job = cluster.submit(
        SLEEP,
        name="a-long-name",
        array="0-9%1",
        on_node="n2",
        time_limit="90m",
        output=f"{slurm.work}/{{task}}.log",
    )
    cluster.until_counts(job, running=1)
    heading, waiting, running = slurm.run("squeue").stdout.splitlines()
    titles = "JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)"
    assert heading == " " * 13 + titles
    start = f"      main a-long-n {user:>8}"
    assert waiting == f"{f'{job}_[1-9%1]':>18}{start} PD       0:00      1 (JobArrayTaskLimit)"
    assert re.fullmatch(rf" +{job}_0{start}  R       0:\d\d      1 n2", running)

    assert ask(f"squeue -h -j {job}_3,{job}_[4,6],{job}_0 -o '%i|%T|%l|%B|%K'") == [
        f"{job}_[3-4,6%1]|PENDING|1:30:00|n/a|3-4,6%1",
        f"{job}_0|RUNNING|1:30:00|n2|0",
    ]
    assert ask("squeue -hr -tpd -O JobArrayID:,StateCompact:.3,JobID:.11") == [
        f"{job}_{index} PD {ids.number_of(job, index)}" for index in range(1, 10)
    ]
    assert ask(f"squeue -hj {ids.number_of(job, 0)} -o%i") == [f"{job}_0"]
    assert ask("squeue -h -t r -O stdout:") == [f"{slurm.work}/{job}_0.log"]
    assert ask("squeue -h -S i", SQUEUE_FORMAT="%t") == ["R", "PD"]


def test_squeues_filters(slurm, ask):
    facts = SlurmAttributes(partition="gpu", account="Lab", qos="high").annotations()
    one = slurm.cluster.submit(SLEEP, name="one", hold=True, annotation=facts)
    two = slurm.cluster.submit(SLEEP, name="two", on_node="n1")
    slurm.cluster.until_counts(two, running=1)
    for option, expected in {
        "--me": [one, two],
        "-u nobody": [],
        "--name=two,three": [two],
        "-p gpu": [one],
        "-A lab": [one],
        "--qos normal": [two],
        "-w n[1-2]": [two],
        "--state=r,S,cf": [two],
        "--start": [one],
        f"--job {two},99999": [two],
    }.items():
        assert ask(f"squeue -h -o %i {option}") == list(map(str, expected)), option


def test_every_ending_has_slurms_name(slurm, ask):
    submit = slurm.cluster.submit
    jobs = {
        submit("true"): "COMPLETED|0:0",
        submit("exit 3"): "FAILED|3:0",
        submit("kill -9 $$"): "FAILED|0:9",
        submit(SLEEP, time_limit=0.2): "TIMEOUT|0:0",
        (canceled := submit(SLEEP)): "CANCELLED|0:0",
    }
    slurm.cluster.until_counts(canceled, running=1)
    ask(f"scancel {canceled}")
    for job in jobs:
        slurm.cluster.wait(job)
    first, named = min(jobs), " ".join(f"-j {job} -j {job}" for job in jobs)
    assert ask(f"sacct -XPbn {named}") == [f"{job}|{end}" for job, end in jobs.items()]
    assert not ask(f"squeue -h {named}")
    assert ask(f"squeue -h -t all -S i -o %t {named}") == ["CD", "F", "F", "TO", "CA"]
    assert ask(f"sacct -j {first + 1} --format=jobid,JobName%4,state%-12,exit") == [
        "JobID        JobN State        ExitCode ",
        "------------ ---- ------------ -------- ",
        f"{first + 1:<12} exit FAILED            3:0 ",
        f"{f'{first + 1}.batch':12} bat+ FAILED            3:0 ",
    ]
    assert ask(f"sacct -np -j {canceled}.batch,{first}.0 -o state,exitcode") == ["CANCELLED|0:15|"]
    (used,) = ask(f"sacct -nP -j {first}.batch -o elapsed,totalcpu,nodelist")
    assert re.fullmatch(r"00:00:\d\d\|00:00[:.]\d+\|[ng]\d", used)

    def listed(options):
        return {int(job) for job in ask(f"sacct -nXP -o jobid {options}") if job.isdigit()}

    assert listed("-S now-1hour") >= jobs.keys()
    assert listed("-S now-1hour -E now -s to,f") & jobs.keys() == {first + 1, first + 2, first + 3}
    assert not listed("-S now+1minute") | listed("-S now-2days -E now-1day") | listed("-s r")


def test_sacct_lists_every_attempt_if_asked_to(slurm, ask):
    cluster = slurm.cluster
    job = cluster.submit("[ $HOPQ_INDEX$HOPQ_ATTEMPT = 21 ] && exit 3; sleep 600", array="1-3")
    cluster.until_counts(job, running=2, failed=1)
    slurm.client.requeue(f"{job}_2", cpus=2)
    slurm.client.requeue(f"{job}_3", hold=True)
    cluster.until_counts(job, running=2, held=1)
    assert ask(f"sacct -DnXP -o jobid,state,exitcode,alloccpus -j {job}") == [
        f"{job}_1|RUNNING|0:0|1",
        f"{job}_2|FAILED|3:0|1",
        f"{job}_2|RUNNING|0:0|2",
        f"{job}_3|REQUEUED|0:0|1",
        f"{job}_3|PENDING|0:0|2",
    ]
    assert ask(f"sacct -DnP -s rq -o jobid,state -j {job}") == [
        f"{job}_3|REQUEUED",
        f"{job}_3.batch|CANCELLED",
    ]
    assert len(ask(f"sacct -nX -j {job}")) == 3


def test_seff_compares_what_a_job_used_with_what_it_held(slurm, ask):
    busy = "i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done; exit 3"
    job = slurm.cluster.submit(busy, array="1-2", cpus=2, memory="1536M", hold=True)
    slurm.client.release(f"{job}_1")
    task = slurm.cluster.until_task(f"{job}_1", state="failed")
    report = ask(f"seff {job}_1")
    facts = dict(line.split(": ") for line in report)
    assert (facts["Array Job ID"], facts["State"]) == (f"{job}_1", "FAILED (exit code 3)")
    assert facts["CPU Efficiency"].startswith(f"{task.cpu_time / task.run_time / 2:.2%} of 00:00:")
    assert facts["Memory Efficiency"] == f"{task.peak_memory / 1.5 / 2**30:.2%} of 1.50 GB"
    assert ask(f"seff {facts['Job ID']}") == report
    whole = ask(f"seff {job}")
    assert whole[: len(report) + 1] == [*report, ""]
    assert whole[-1] == "Efficiency not available for jobs in the PENDING state."


def test_squeue_forgets_a_job_that_ended_long_ago_and_sacct_does_not(slurm, ask, monkeypatch):
    job = slurm.cluster.submit("true")
    slurm.cluster.wait(job)
    assert ask(f"squeue -h -t all -o %T -j {job}") == ["COMPLETED"]
    monkeypatch.setattr(squeue, "MIN_JOB_AGE", 0)
    assert "Invalid job id specified" in ask.refusal(f"squeue -t all -j {job}")
    assert not ask("squeue -h -t all")
    assert ask(f"sacct -nXP -o state -j {job}") == ["COMPLETED"]


def test_each_reason_to_wait(slurm, ask):
    submit = slurm.cluster.submit
    failed, held = submit("false"), submit("true", hold=True)
    broken = submit(["/no/such/program"])
    reasons = {
        held: "JobHeldUser",
        broken: "launch failed requeued held",
        submit("true", after=[held]): "Dependency",
        submit("true", cpus=64): "BadConstraints",
    }
    slurm.cluster.wait(failed)
    reasons[submit("true", after=[failed])] = "DependencyNeverSatisfied"
    slurm.cluster.until_counts(broken, held=1)
    assert ask("squeue -h -S i -o '%i %T %R'") == [
        f"{job} PENDING ({reason})" for job, reason in reasons.items()
    ]
    (shown,) = ask(f"scontrol -o show job {broken}")
    assert " JobState=PENDING Reason=launch_failed_requeued_held " in shown
    assert re.search("SystemComment=.*/no/such/program", shown)


def test_a_million_tasks_are_a_line_or_two(slurm, ask):
    job = slurm.cluster.submit(SLEEP, array="1-1000000%1")
    slurm.cluster.until_counts(job, running=1)
    ask(f"scancel {job}_[500-999999]")
    assert ask(f"sacct -nXP -o jobid,jobidraw,state -j {job}") == [
        f"{job}_1|{job}_1|RUNNING",
        f"{job}_[500-999999%1]|{job}|CANCELLED",
        f"{job}_[2-499,1000000%1]|{job}|PENDING",
    ]
    ask(f"scancel {job}")
    slurm.cluster.wait(job)
    assert ask(f"squeue -h -t all -o '%i %T' -j {job}") == [
        f"{job}_1 CANCELLED",
        f"{job}_[2-1000000%1] CANCELLED",
    ]


def test_squeue_abridges_a_scattered_array_unless_it_is_asked_for(slurm, ask):
    job = slurm.cluster.submit(SLEEP, array="1-2400", hold=True)
    slurm.client.cancel(f"{job}_[2-2400:2]")
    status, out, err = ask.run("squeue -h -o %i", {})
    assert (status, out) == (0, f"{job}_[{','.join(map(str, range(1, 200, 2)))}]\n")
    assert f"1,100 of its pending tasks are left out; `squeue -j {job}`" in err
    assert ask(f"squeue -h -o %i -j {job}") == [f"{job}_[{','.join(map(str, range(1, 2400, 2)))}]"]
    assert len(ask("squeue -h -o %i -r")) == 1200


def test_a_workflow_keeps_its_ids(slurm, ask):
    steps = [Step("sim", "true", array="1-3"), Step("sum", "true", after="sim")]
    job = slurm.cluster.submit(steps, hold=True)
    assert ask("squeue -h -o %i") == [f"{job}_sim_[1-3]", f"{job}_sum"]
    ask(f"scancel {job}_sim_2")
    assert ask(f"squeue -hr -o %i -j {job}_sim") == [f"{job}_sim_1", f"{job}_sim_3"]


def test_every_field_prints_and_a_users_text_stays_on_its_line(slurm, ask):
    facts = SlurmAttributes(comment="a\nb", ntasks="0").annotations()
    job = slurm.cluster.submit(SLEEP, name="x\x1b[2J\ny", annotation=facts, array="1-2%1")
    slurm.cluster.until_counts(job, running=1)
    for command, lines in {
        "squeue -o %all": 3,
        f"sacct -P -o all -j {job}": 4,
        f"sacct -Pl -j {job}": 4,
        "sinfo -N -o %all": 5,
    }.items():
        table = ask(command)
        assert len(table) == lines and len({line.count("|") for line in table}) == 1, command
    assert ask("squeue -h -t r -o '%j %k'") == [r"x\x1b[2J\ny a\nb"]
    assert len(ask(f"scontrol -o show job {job}")) == 2


def test_others_see_what_a_job_asks_for_but_not_its_paths(slurm):
    alice, bob = (slurm.cluster.credentials_of(name) for name in ("alice", "bob"))
    job = slurm.cluster.submit("true", slurm.cluster.client_of("alice"), hold=True, cpus=3)
    as_alice, as_bob = (Direct(slurm, HOPQ_CREDENTIALS=str(path)) for path in (alice, bob))
    assert as_alice("squeue -h -o '%u %C %Z'") == [f"alice 3 {slurm.work}"]
    assert as_bob("squeue -h -o '%u %C %Z'") == ["alice 3 (null)"]
    assert not as_bob("sacct -n")
    assert as_bob("sacct -anP -o jobid -s pd") == [str(job)]
    assert "Access/permission denied" in as_bob.refusal(f"scancel {job}")
    as_bob("scancel -t pending")
    assert slurm.client.job(job).state == "held"


def test_sinfo_puts_like_nodes_on_one_line(slurm, ask):
    job = slurm.cluster.submit(SLEEP, on_node="n2", memory="1G")
    slurm.cluster.until_counts(job, running=1)
    assert slurm.run("sinfo").stdout.splitlines() == [
        "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST",
        "main*        up   infinite      1    mix n2",
        "main*        up   infinite      2   idle g1,n1",
        "gpu          up   infinite      1   idle g1",
    ]
    assert ask("sinfo -o %P") == ["PARTITION", "main*", "gpu"]
    assert ask("sinfo -h -o '%N %C %F %m %e'") == ["g1,n[1-2] 1/11/0/12 1/2/0/3 4096 3072+"]
    assert ask("sinfo -hN -t idle -o '%N %R'") == ["g1 main", "g1 gpu", "n1 main"]
    assert ask("sinfo -h -p gpu -t down -o '%P %D %t'") == ["gpu 0 n/a"]
    (node,) = ask("scontrol -o show node n2")
    assert {"CPUAlloc=1", "AllocMem=1024", "State=MIXED", "Partitions=main"} <= {*node.split()}
    name, *rest = ask("scontrol show partition gpu")
    assert name == "PartitionName=gpu"
    assert {"Nodes=g1", "TotalCPUs=4", "Default=NO"} <= {*" ".join(rest).split()}


def test_sinfo_marks_nodes_that_do_not_answer_and_keeps_their_cpus_apart():
    size = {"cpus": 4, "memory": 2**30, "memory_allocated": 0, "running": 0, "placed": 0}
    states = [("up", 4, False), ("suspect", 1, False), ("down", 0, False), ("down", 0, True)]
    nodes = [
        NodeInfo(name=f"n{n}", state=state, cpus_allocated=used, drained=drained, labels={}, **size)
        for n, (state, used, drained) in enumerate(states, 1)
    ]

    def listed(*words):
        return "".join(
            sinfo.listing(sinfo.SYNTAX.read(["-h", *words]), SiteSettings(), nodes)
        ).split()

    assert listed("-o%N=%t") == ["n3=down*", "n4=drain*", "n2=mix*", "n1=alloc"]
    assert listed("-o%C") == ["5/0/11/16"]
    assert listed("-R", "-o%N") == ["n[3-4]"]
    assert listed("--dead", "-o%N") == ["n[2-4]"]
    assert listed("-t", "down&drain,alloc", "-o%N") == ["n[1,4]"]


def test_sshare_tells_what_a_user_has_used(slurm, ask):
    slurm.cluster.until_counts(slurm.cluster.submit(SLEEP), running=1)
    (line,) = ask("sshare -nP -o user,rawshares,rawusage")
    assert re.fullmatch(rf"{slurm.client.user}\|1\|\d+", line)
    assert not ask("sshare -U --format Account%256 --noheader")


def test_what_tools_ask_before_they_submit(ask):
    assert "MinJobAge               = 300 sec" in ask("scontrol show config")
    assert ask("scontrol show hostname", SLURM_JOB_NODELIST="n[01-02],m") == ["n01", "n02", "m"]
    assert ask("scontrol show hostlistsorted n10,m,n9") == ["m,n[9-10]"]
    assert not ask("sacctmgr -n -s list user root format=account%256")
    assert ask("sacctmgr -nP show cluster format=cluster") == ["hopq"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("squeue -j 99999", "slurm_load_jobs error: Invalid job id specified"),
        ("squeue -j x", "Invalid job id: 'x'"),
        ("squeue 4", "Unrecognized option: '4'"),
        ("squeue -t sleeping", "Invalid job state specified: 'sleeping'"),
        ("squeue -o %-5j", "Invalid job format specification: '-'"),
        ("squeue -o %99999999999j", "at most 4096 wide"),
        ("squeue -O colour", "Invalid job format specification: 'colour'"),
        ("squeue -w n9", "Invalid node name 'n9'"),
        ("squeue --steps", "--steps is not supported"),
        ("squeue -M other", "No cluster 'other'"),
        ("sacct -nu root -o Account%256 | tail -1", "invalid option -- '1'"),
        ("sacct -o colour", "Invalid field requested: 'colour'"),
        ("sacct -j ''", "Bad job/step specified"),
        ("sacct -S 2030-02-30", "Invalid time specification"),
        ("sacct -T", "--truncate is not supported"),
        ("seff 99999", "Job not found."),
        ("seff", "give one id"),
        ("scontrol create PartitionName=new", "only a reservation can be created"),
        ("scontrol update ReservationName=r Duration=5", "delete it, and create it again"),
        ("scontrol reconfigure", "`hopq reload`"),
        ("sacctmgr show assoc qos=high", "the condition 'qos' is not supported"),
        ("sinfo -t sleeping", "Bad state string"),
        ("scancel", "No job identification provided"),
        ("scancel -u ''", "--user is empty"),
        ("scancel 4.0", "4.0 is a step"),
        ("scancel -s LOUD 4", "Unknown job signal"),
        ("scancel -s USR1 99999", "Kill job error on job id 99999: Invalid job id specified"),
        ("scontrol hold 99999", "Invalid job id specified for job 99999"),
        ("scontrol show job 99999", "Invalid job id specified"),
        ("scontrol suspend 4", "'suspend' is not supported"),
        ("scontrol update JobId=4 QOS=high", "'QOS' is not supported"),
        ("scontrol update NodeName=n1 State=DRAIN", "You must specify a reason"),
        ("scontrol update NodeName=n1,n9 State=DRAIN Reason=x", "Invalid node name"),
        ("sacctmgr add account lab", "'add' is not supported"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(slurm_site, command, words):
    assert words in Direct(slurm_site).refusal(command)


def test_an_outage_is_reported_in_slurms_words_and_never_as_an_empty_queue(slurm):
    for program in ("squeue", "sacct"):
        done = slurm.run(program, status=1, env={"HOPQ_HOME": str(slurm.work)})
        assert not done.stdout and "Unable to contact slurm controller" in done.stderr


def test_sacct_and_show_keep_what_an_ended_task_had_asked_for(slurm, ask):
    cluster = slurm.cluster
    job = cluster.submit("true", array="1-2", memory="256M", warn_signal="USR1@5", hold=True)
    slurm.client.release(f"{job}_1")
    cluster.until_counts(job, finished=1)
    changes = "--cpus", 2, "--memory", "1G", "--time-limit", "1h", "--command", "echo mended"
    cluster.hopq("update", job, *changes)
    assert ask(f"sacct -nPX -j {job} -o JobID,ReqCPUS,ReqMem,Timelimit") == [
        f"{job}_1|1|256M|UNLIMITED",
        f"{job}_2|2|1G|01:00:00",
    ]
    old, new = (" ".join(cluster.hopq("show", f"{job}_{n}").stdout.split()) for n in (1, 2))
    assert ("cpus 1 memory 256M" in old, "mended" in old, "limit" in old) == (True, False, False)
    assert all(words in new for words in ("cpus 2 memory 1G", "mended", "time limit 1h"))
