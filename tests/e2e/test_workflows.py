"""Workflows through the real command line: the example, then one test for each feature."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import hopq
from tests.support.cluster import wait_for_file
from tests.support.waiting import PATIENCE

EXAMPLE = Path(__file__).parents[2] / "examples/regression"


def toml(*steps, **top):
    """A job file's text. JSON's strings, numbers and lists are TOML's too."""

    def keys(table):
        return "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())

    return keys(top) + "".join(f"[[step]]\n{keys(step)}" for step in steps)


def step(name, command, **options):
    return {"name": name, "command": command, **options}


def submit(running, *words, **options):
    return int(running.hopq("submit", *words, **options).stdout)


def submit_steps(running, *steps, **top):
    return submit(running, "--file", running.write("job.toml", toml(*steps, **top)))


def read_until(stream, text):
    seen = ""
    while text not in seen:
        line = stream.readline()
        assert line, seen
        seen += line
    return seen


def test_one_hung_test_is_canceled_and_the_other_199_are_untouched(running):
    shutil.copytree(EXAMPLE, running.work, dirs_exist_ok=True)
    job = submit(running, "--file", "job.toml")
    hung = f"{job}_sim_57"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    wait = running.spawn("wait", job, "--timeout", PATIENCE * 2, **pipes)
    running.until_counts(job, finished=199, running=1, queued=1)
    before = running.client.tasks(f"{job}_sim", state="finished")

    assert f"{hung} on " in read_until(wait.stderr, f"`hopq cancel {hung}`")
    listed = running.hopq("tasks", job)
    assert re.findall(r"(\S+) .*straggler", listed.stdout) == [hung]
    assert f"`hopq exec {hung} -- " in listed.stderr
    assert running.hopq("exec", hung, "--", "printenv", "HOPQ_INDEX").stdout == "57\n"
    running.hopq("cancel", hung)

    assert wait.communicate()[0] == f"{job} failed (200 finished, 1 failed)\n"
    summary = running.hopq("logs", f"{job}_summary").stdout
    assert (
        summary == f"submitted 200, passed 199, failed 0, missing 1\nmissing: {hung} (canceled)\n"
    )
    assert summary.replace(hung, "12_sim_57") in (EXAMPLE / "README.md").read_text()
    assert running.client.tasks(f"{job}_sim", state="finished") == before
    assert {(task.attempt, task.exit_code, task.stop) for task in before} == {(1, 0, None)}


def test_each_kind_of_join_and_a_requeue_of_only_what_did_not_finish(running):
    note = "echo ${HOPQ_TASK_ID#*_} >> ran"
    job = submit_steps(
        running,
        step("make", f"{note}; [ $HOPQ_INDEX != 2 -o -e mended ]", array="1-3"),
        step("test", note, after_each="make"),
        step("ship", note, after="test"),
        step("alert", note, after_failure="make"),
        step("tidy", note, always=True),
    )
    running.hopq("wait", job, status=1)
    first = running.lines("ran")
    assert sorted(first[:-1]) == ["alert", "make_1", "make_2", "make_3", "test_1", "test_3"]
    assert first[-1] == "tidy"

    table = running.hopq("show", job).stdout
    assert re.search(r"\ntest +1 queued, 2 finished +after_each make +echo", table)
    own = running.hopq("show", f"{job}_test_1").stdout
    assert "after_each make" in own and "mended" not in own and "ship" not in own
    why = running.hopq("why", f"{job}_test").stdout
    assert f"{job}_test_2 is queued; dependency_failed" in why and f"hopq requeue {job}" in why
    assert running.json("why", f"{job}_test")["waiting"]["reason"] == "dependency_failed"

    running.write("mended", "")
    running.hopq("requeue", job)
    running.hopq("wait", job)
    assert running.lines("ran")[len(first) :] == ["make_2", "test_2", "ship"]


def test_a_job_revives_when_its_failed_parent_is_requeued_and_succeeds(running):
    parent = submit(running, "test", "-e", "mended")
    other = submit(running, "true")
    child = submit(running, "--after", f"{parent},{other}", "--shell", "cat $HOPQ_RESULTS")
    wait = running.spawn(
        "wait", child, "--timeout", PATIENCE * 2, stderr=subprocess.PIPE, text=True
    )
    assert f"{child} is blocked: " in read_until(wait.stderr, "requeue")
    refused = running.hopq("run", "--after", parent, "touch", "ran", status=1)
    assert "cannot run" in refused.stderr and not (running.work / "ran").exists()

    running.write("mended", "")
    running.hopq("requeue", parent)
    assert wait.wait(PATIENCE) == 0
    results = {each["id"]: each["attempt"] for each in json.loads(running.output(child))}
    assert results == {f"{parent}_0": 2, f"{other}_0": 1}


def test_a_summary_is_told_of_every_one_of_100000_tasks(running):
    count = (
        "import collections, json, os; tasks = json.load(open(os.environ['HOPQ_RESULTS']));"
        "assert [task['index'] for task in tasks] == list(range(1, 100_001));"
        "print(json.dumps([collections.Counter(task['state'] for task in tasks), tasks[-1]]))"
    )
    job = submit_steps(
        running,
        step("sim", "exit 3", array="1-100000"),
        step("summary", [sys.executable, "-c", count], after_any="sim"),
        hold=True,
    )
    running.hopq("finish", f"{job}_sim_[1-90000]")
    running.hopq("cancel", f"{job}_sim_[90001-99998]")
    running.hopq("release", job)
    running.hopq("wait", f"{job}_summary")
    states, last = json.loads(running.output(f"{job}_summary"))
    assert states == {"finished": 90_000, "canceled": 9_998, "failed": 2}
    assert (last["id"], last["cause"], last["exit_code"]) == (f"{job}_sim_100000", "exit_code", 3)
    assert last["run_time"] > 0
    assert [(each.state, each.count) for each in running.client.ranges(f"{job}_sim")] == list(
        states.items()
    )


def test_each_line_arrives_byte_for_byte_and_is_shown_as_text(running):
    items = [b"a b;$(x)", b"caf\xe9", b"\x1b[2J"]
    words = ("--each-line", "-", "--array", "%1", "--shell", 'printf "%s\\n" "$HOPQ_ITEM"')
    done = running.hopq("submit", *words, input=b"\r\n\r\n".join(items), stdin=None, text=False)
    assert b"item 2 is not UTF-8" in done.stderr
    job = int(done.stdout)
    running.wait(job)
    assert [running.output(f"{job}_{n}") for n in (1, 2, 3)] == [item + b"\n" for item in items]
    table = running.hopq("tasks", job).stdout
    assert "a b;$(x)" in table and "caf\\xe9" in table and "\x1b" not in table


def test_run_streams_every_attempt_and_show_counts_them(running):
    script = "echo $HOPQ_JOB_ID $HOPQ_ATTEMPT; [ $HOPQ_ATTEMPT = 3 ]"
    asked = ("--retries", 5, "--retry-delay", 0, "--memory", "200M", "--time-limit", "1h")
    lines = running.hopq("run", *asked, "--priority", -3, "--shell", script).stdout.split()
    assert lines[1::2] == ["1", "2", "3"]
    facts = dict(re.findall(r"(?m)^(\S.*?)  +(.*)", running.hopq("show", lines[0]).stdout))
    assert facts["setbacks"] == "2 failures, 0 lost nodes, 0 failed launches"
    assert (facts["priority"], facts["retries"][0]) == ("-3", "5")
    assert facts["peak memory"].endswith("% of the 200M asked for)")
    assert "limit of 1h" in facts["run time"] and "1 CPU asked for" in facts["cpu time"]


def test_tolerated_failures_let_a_step_succeed(running):
    text = toml(
        step("then", "echo then", after="sim"),
        step("sim", "echo $HOPQ_INDEX; [ $HOPQ_INDEX != 2 ]", array="1-4", tolerate="25%"),
    )
    done = running.hopq("run", "--file", "-", input=text, stdin=None)
    assert done.stdout == "1\n2\n3\n4\nthen\n" and "_sim_2 failed: exit code 1" in done.stderr


def test_run_passes_over_what_will_never_run(running):
    text = toml(
        step("sim", "echo $HOPQ_INDEX; exit 7", array="1-400000%1", max_failures=2),
        step("never", "echo never", after="sim", array="1-400000"),
        step("broken", ["./absent"]),
        step("last", "echo last", always=True, results=False),
    )
    done = running.hopq("run", "--file", running.write("job.toml", text), status=7)
    assert done.stdout == "1\n2\nlast\n"
    assert "_broken cannot run: " in done.stderr and "799,998 tasks of job" in done.stderr


def test_a_critical_failure_stops_the_other_steps(running):
    text = toml(
        step("long", "touch started; sleep 600"),
        step("vital", f"{wait_for_file('started')}; exit 9", critical=True),
    )
    done = running.hopq("run", "--file", running.write("job.toml", text), status=9)
    assert "_long failed: canceled by hopq" in done.stderr


def test_an_always_step_runs_and_is_streamed_after_ctrl_c(running):
    text = toml(step("long", "echo up; sleep 600"), step("last", "echo tidied", always=True))
    path = running.write("job.toml", text)
    run = running.spawn("run", "--file", path, "--key", "c", stdout=subprocess.PIPE, text=True)
    read_until(run.stdout, "up")
    run.send_signal(signal.SIGINT)
    assert (run.communicate(timeout=PATIENCE)[0], run.returncode) == ("tidied\n", 130)
    assert running.client.jobs(all=True, key="c")[0].state == "canceled"


def test_a_straggler_limit_stops_the_hung_task_by_itself(running):
    script = "[ $HOPQ_INDEX != 1 ] || sleep 600"
    flags = ("--array", "1-6", "--straggler-limit", "5x")
    done = running.hopq("run", *flags, "--shell", script, status=124)
    assert re.findall(r"_(\d) failed: time_limit", done.stderr) == ["1"]


def test_a_check_or_a_bad_file_submits_nothing(running, tmp_path):
    before = running.client.jobs(all=True)
    good = running.write(
        "good.toml", toml(step("a", "x", array="1-5"), step("b", "x", after_each="a"))
    )
    checked = running.json("submit", "--check", "--file", good, "--cpus", 99)
    assert (checked["tasks"], checked["cluster"], bool(checked["warnings"])) == (10, True, True)
    orphan = ("submit", "--check", "--file", good, "--after", 10**9)
    assert "no job 1000000000" in running.hopq(*orphan, status=1).stderr
    alone = running.hopq(*orphan, env={"HOPQ_HOME": str(tmp_path / "none")})
    assert alone.stdout.startswith("valid: 2 steps, 10 tasks") and "no cluster" in alone.stderr

    running.write("bad.toml", toml(step("a", "x"), step("b", "x", after="aa")))
    bad = running.hopq("submit", "--file", "bad.toml", status=2)
    assert bad.stderr.startswith("hopq: bad.toml, line 7: step 'b': after: ") and not bad.stdout
    assert "--file good.toml" in running.hopq("submit", "good.toml", status=2).stderr
    with pytest.raises(hopq.NotFound):
        running.client.check_file(good, after=10**9)
    assert running.client.jobs(all=True) == before


def test_show_stays_short_for_a_huge_workflow_and_puts_trouble_in_it(running):
    chain = [hopq.Step(f"s{n}", "true", after=f"s{n - 1}" if n else "bad") for n in range(2_500)]
    job = running.client.submit([*chain, hopq.Step("bad", "false")], cwd=running.work)
    assert job.wait(PATIENCE).state == "failed"
    shown = running.hopq("show", job.id)
    assert len(shown.stdout.splitlines()) < 60 and re.search(r"\nbad +1 failed", shown.stdout)
    assert "2,461 more steps" in shown.stderr
    whole = job.info()
    assert [each.name for each in whole.steps] == [*(each.name for each in chain), "bad"]
    assert len(whole.step_counts) == 2_501
    assert len(re.findall(r"(?m)^s\d+ ", running.hopq("show", job.id, "--all").stdout)) == 2_500


def test_run_follows_a_parent_index_by_index_and_gives_up_on_the_rest(running):
    script = f"[ $HOPQ_INDEX != 1 ] && {wait_for_file('go')}"
    parent = running.submit(script, array="1-3")
    running.until_counts(parent, failed=1, running=2)
    words = ("--array", "1-3", "--after-each", parent, "printenv", "HOPQ_INDEX")
    run = running.spawn("run", *words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    read_until(run.stderr, f"waits for {parent}_2")
    running.write("go", "")
    assert (run.communicate(timeout=PATIENCE)[0], run.returncode) == ("2\n3\n", 1)


def test_why_counts_the_nodes_that_are_ruled_out_and_update_mends_one_step(running):
    job = submit_steps(running, step("big", "true", array="1-2", gpus=1), step("small", "true"))
    why = running.hopq("why", f"{job}_big").stdout.splitlines()
    waiting = running.json("why", f"{job}_big")["waiting"]
    assert why[0] == f"{job}_big is queued (2 queued)"
    assert re.fullmatch(" +impossible +2 nodes .*GPU.*: n1, n2", why[2])
    assert why[3] == waiting["advice"]
    running.hopq("update", f"{job}_big", "--gpus", 0, "--retries", 4)
    running.hopq("wait", job)
    assert [each.retries or 0 for each in running.client.job(job).steps] == [4, 0]
    assert re.search(r"\noperator +1 .* 100%", running.hopq("shares").stdout)
    attempts = running.client.timeline(running.client.job(job).submitted).attempts
    assert {f"{job}_big_1", f"{job}_big_2", f"{job}_small"} <= {each.task for each in attempts}
