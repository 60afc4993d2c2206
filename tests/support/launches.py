"""Launches for tests that drive a worker or a keeper by hand."""

from broker.protocol.node_messages import Launch
from tests.support.waiting import PATIENCE


def launch(step, *attempts, **fields):
    """Each attempt is a sequence number, or the fields of a LaunchItem with one."""
    items = [each if isinstance(each, dict) else {"seq": each} for each in attempts]
    usual = {"epoch": 1, "job": 1, "generation": 0, "revision": 0, "owner": "alice"}
    return Launch(
        step={"command": "true", "cpus": 1} | step,
        attempts=[{"task": f"1_{i['seq']}", "index": i["seq"], "attempt": 1} | i for i in items],
        kill_timeout=PATIENCE,
        abandon_after=PATIENCE,
        **usual | fields,
    )
