"""A Windows worker's metrics, and its port."""

import re

from tests.monitoring.prometheus import get, scrape
from tests.support.waiting import until
from tests.windows.node import NAME, task
from tests.windows.wine import PYTHON

TAKE_THE_PORT = """
import pathlib, sys
from monitoring import ports
try:
    ports.listen("127.0.0.1", range(int(sys.argv[1]), int(sys.argv[1]) + 1), pathlib.Path("none"))
except ports.CannotListen as error:
    print(error)
"""


def test_a_windows_worker_serves_metrics_on_a_port_of_its_own(win):
    log = win.cluster.home / "logs" / f"{NAME}.log"
    address = until(lambda: re.search(r"metrics are at http://(\S+)/metrics", log.read_text()))[1]
    # To the scheduler it is another machine, whose loopback is of no use.
    assert get(win.cluster.client.status().metrics_url.replace("metrics", "workers"))[1] == b"[]"
    win.output_of(task("describe"))
    until(lambda: scrape(f"http://{address}/metrics")["hopq_worker_attempts_started_total"] == 1)
    assert get(f"http://{address}/readyz")[0] == 200
    port = address.rpartition(":")[2]
    assert win.wine.run(PYTHON, "-c", TAKE_THE_PORT, port).stdout.strip() == b"the port is taken"
