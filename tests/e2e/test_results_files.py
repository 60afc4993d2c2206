"""The file HOPQ_RESULTS on a node: shared, private, lasting as long as it is needed."""

import json
import stat
from pathlib import Path

import hopq
from tests.support.cluster import wait_for_file
from tests.support.waiting import until


def test_a_steps_tasks_share_a_file_that_outlasts_the_worker_and_then_goes(running):
    read = f'echo "$HOPQ_RESULTS" >> paths; {wait_for_file("go")}; cat "$HOPQ_RESULTS"'
    job = running.submit(
        [
            hopq.Step("sim", ["true"], array="1-2500"),
            hopq.Step("sum", read, array="1-2", after="sim", on_node="n1"),
        ]
    )
    (path,) = map(Path, set(running.until_lines("paths", 2)))
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    running.kill("n1")
    running.hopq("up")
    running.write("go", "")
    assert running.wait(job).state == "finished"
    entries = json.loads(running.output(f"{job}_sum_1"))
    assert [entry["index"] for entry in entries] == list(range(1, 2501))
    assert (entries[0]["cause"], entries[0]["exit_code"]) == (None, 0)
    until(lambda: not path.exists())


def test_a_tasks_own_entries_follow_its_steps(running):
    job = running.submit(
        [
            hopq.Step("build", ["true"]),
            hopq.Step("sim", ["true"], array="1-2"),
            hopq.Step(
                "check",
                'echo "$HOPQ_RESULTS" >> paths; cat "$HOPQ_RESULTS"',
                after="build",
                after_each="sim",
            ),
        ]
    )
    running.wait(job)
    entries = json.loads(running.output(f"{job}_check_2"))
    assert [entry["id"] for entry in entries] == [f"{job}_build", f"{job}_sim_2"]
    assert not any(Path(path).exists() for path in running.lines("paths"))


def test_a_spool_that_cannot_take_the_file_is_the_nodes_fault(running):
    folder = running.home / "nodes/n2/results"
    until(lambda: not any(folder.glob("*")))
    if folder.exists():
        folder.rmdir()
    folder.write_text("in the way")
    running.submit([hopq.Step("a", ["true"]), hopq.Step("b", ["true"], after="a", on_node="n2")])
    assert "HOPQ_RESULTS cannot be written" in running.until_node("n2", drained=True).note
    folder.unlink()
    running.hopq("node", "resume", "n2")
