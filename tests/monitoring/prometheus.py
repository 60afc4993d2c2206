"""A real Prometheus on loopback, and plain HTTP requests to it and to the daemons."""

import contextlib
import json
import re
import shutil
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.privileges import require
from tests.support.waiting import PATIENCE, until

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def program(name):
    require(shutil.which(name), f"{name}, which `make packages` installs")
    return name


def get(url, **headers):
    """The status and the body."""
    try:
        with _DIRECT.open(urllib.request.Request(url, headers=headers), timeout=PATIENCE) as reply:
            return reply.status, reply.read()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read()


def samples(text):
    """Each value, by its name followed by its labels' values."""
    return {
        " ".join([sample.name, *dict(sorted(sample.labels.items())).values()]): sample.value
        for family in text_string_to_metric_families(text.decode())
        for sample in family.samples
    }


def scrape(url):
    status, text = get(url)
    assert status == 200, text
    return samples(text)


class Prometheus:
    def __init__(self, url):
        self.url = url

    def query(self, expression):
        """Pairs of labels and a value."""
        status, body = get(f"{self.url}/api/v1/query?query={urllib.parse.quote(expression)}")
        assert status == 200, (expression, body)
        result = json.loads(body)["data"]["result"]
        return [(each["metric"], float(each["value"][1])) for each in result]

    def by_node(self, expression):
        return {labels["node"]: value for labels, value in self.query(expression)}

    def alerts(self):
        alerts = json.loads(get(f"{self.url}/api/v1/alerts")[1])["data"]["alerts"]
        return [alert for alert in alerts if alert["state"] == "firing"]


@contextlib.contextmanager
def running_prometheus(config):
    """On a configuration as it was installed, but for its intervals."""
    config.write_text(re.sub(r"_interval: \w+", "_interval: 1s", config.read_text()))
    argv = [
        program("prometheus"),
        f"--config.file={config}",
        f"--storage.tsdb.path={config.with_name('data')}",
        "--web.listen-address=127.0.0.1:0",
        "--log.level=warn",
    ]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL) as process:

        def port():
            assert process.poll() is None, "Prometheus exited"
            sockets = psutil.Process(process.pid).net_connections()
            return next((s.laddr.port for s in sockets if s.status == psutil.CONN_LISTEN), None)

        try:
            url = f"http://127.0.0.1:{until(port)}"
            until(lambda: get(f"{url}/-/ready")[0] == 200)
            yield Prometheus(url)
        finally:
            process.kill()
