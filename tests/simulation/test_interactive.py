"""What the scheduler does with interactive tasks. The tests play the part of their clients."""

import pytest

from actors.model.settings import Defaults, PartitionSettings, SchedulerSettings
from broker.protocol import requests as rq
from node_worker.actor.messages import ClientChanged
from tests.simulation.machine import Machine
from tests.simulation.stage import Stage, step
from tests.simulation.world import SETTINGS

TIMEOUT = 100


class Session(Stage):
    """One node, which runs a shell."""

    def __init__(self, **settings):
        tables = SETTINGS.model_dump(exclude_unset=True) | settings
        super().__init__(1, 1, SchedulerSettings.model_validate(tables))
        self.id = self.submit(10**6, pty=True, detach_timeout=TIMEOUT)
        self.world.run(2)

    def client(self, is_there):
        (seq,) = self.nodes[0].keepers
        self.nodes[0].hear(ClientChanged(seq, not is_there))

    def state_after(self, seconds):
        self.world.run(seconds)
        return self.task(self.id).state


def test_a_task_without_a_client_is_canceled_in_time_and_its_history_says_why():
    session = Session()
    session.client(False)
    assert session.state_after(TIMEOUT - 10) == "running"
    session.client(True)
    assert session.state_after(3 * TIMEOUT) == "running"
    session.client(False)
    assert session.state_after(TIMEOUT - 10) == "running"
    assert session.state_after(20) == "failed"
    last = session.world.ask(rq.GetHistory, of=f"{session.id}_0").events[-1]
    assert (last.cause, last.by) == ("canceled", "hopq")
    assert last.message == "no client was attached for 1m40s (--detach-timeout)"
    assert session.ran[f"{session.id}_0"][0].dead


@pytest.mark.parametrize("part", ["scheduler", "network"])
def test_an_outage_does_not_count_toward_the_detach_timeout(part):
    session = Session()
    session.client(False)
    session.world.run(10)
    if part == "scheduler":
        session.world.kill_scheduler()
        session.world.run(3 * TIMEOUT)
        session.world.start_scheduler()
    else:
        session.world.stop_broker()
        session.world.run(3 * TIMEOUT)
        session.world.start_broker()
    assert session.state_after(TIMEOUT - 30) == "running"
    assert session.state_after(TIMEOUT) == "failed"


def test_an_interactive_task_starts_once_whatever_the_sites_defaults_say():
    defaults = Defaults(retries=3, output="/tmp/log", detach_timeout=50)
    stage = Stage(2, 1, SETTINGS.model_copy(update={"defaults": defaults}))
    failing, lost = stage.submit(1, code=3, stdin=True), stage.submit(10**6, pty=True)
    (spec,) = stage.until_ended(failing).steps
    assert (spec.output, spec.detach_timeout) == (None, 50)
    node = stage.task(lost).node
    stage.world.ask(rq.Drain, node=node, note="repairs", requeue=True)
    stage.world.run(60)
    assert stage.task(lost).state == "running"
    stage.world.machines[node].power_off()
    stage.until_ended(lost)
    assert [stage.task(job).cause for job in (failing, lost)] == ["exit_code", "node_lost"]
    assert [len(attempts) for attempts in stage.ran.values()] == [1, 1]


def test_a_shell_may_run_in_a_preemptible_partition_and_ends_when_it_is_preempted():
    spare = PartitionSettings(labels={}, preemptible=True, default=True)
    session = Session(partitions={"spare": spare, "main": PartitionSettings(labels={})})
    urgent = session.submit(1, partition="main")
    assert session.until_ended(urgent).state == "finished"
    task = session.task(session.id)
    assert (task.state, task.cause, task.attempt) == ("failed", "preempted", 1)
    assert task.stop.preempted_for == urgent


def test_a_terminal_goes_to_no_windows_node():
    stage = Stage(0)
    Machine(stage.world, "w1", labels={"os": "windows"})
    stage.world.run(2)
    piped, shell = stage.submit(1, stdin=True), stage.submit_job(step("", pty=True))
    assert stage.until_ended(piped).state == "finished"
    assert "running Windows, which has no --pty" in stage.task(shell).waiting.detail


def test_neither_a_submit_nor_an_update_gives_a_terminal_an_option_that_it_cannot_have():
    session = Session()
    assert "has one task" in session.submit_job(step("", pty=True, array="1-2")).reason
    refused = session.do(rq.Update, session.id, changes={"output": "/tmp/log"})
    assert "not to --output" in refused.error
