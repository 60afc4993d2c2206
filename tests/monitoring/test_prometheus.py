"""A real cluster on RabbitMQ, watched by a real Prometheus with the files that users get."""

import json
import math
import re
import socket
import subprocess

import amqp

from tests.monitoring.prometheus import get, program, running_prometheus, scrape
from tests.support.cluster import QUICK_LIVENESS
from tests.support.waiting import until

SECRET = "swordfish"
SETTINGS = f"""{QUICK_LIVENESS}
[scheduling]
resources = {{ matlab = 2 }}

[partitions.main]
default = true
labels = {{}}
total = {{ max_cpus = 100 }}

[projects.vision]
cpu_hours = 100
gpu_hours = 10
max_cpus = 100

[monitoring]
log_format = "json"
"""


def worker_urls(metrics_url):
    groups = json.loads(get(metrics_url.replace("/metrics", "/workers"))[1])
    return {group["labels"]["node"]: f"http://{group['targets'][0]}/metrics" for group in groups}


def readiness(metrics_url):
    return get(metrics_url.replace("/metrics", "/readyz"))


def dashboard_queries(folder):
    panels = json.loads((folder / "grafana/dashboards/hopq.json").read_text())["panels"]
    targets = [target for panel in panels for target in panel.get("targets", ())]
    return [target["expr"].replace("$__rate_interval", "5m") for target in targets]


def test_prometheus_finds_the_workers_and_fires_when_one_is_killed(cluster):
    cluster.up(nodes=2, settings=SETTINGS)
    url, folder = cluster.json("status")["metrics_url"], cluster.work / "mon"
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/metrics", url)
    cluster.hopq("monitoring", "install", folder)
    with running_prometheus(folder / "prometheus/prometheus.yml") as prometheus:
        until(lambda: prometheus.by_node('up{job="hopq-worker"}') == {"n1": 1, "n2": 1})
        until(lambda: prometheus.query("hopq_nodes"))
        assert not prometheus.alerts()

        private = {"name": SECRET, "env": {"PASSWORD": SECRET}, "project": "vision"}
        cluster.wait(cluster.submit("exit $((HOPQ_INDEX % 2))", array="1-8", **private))
        sleeper = cluster.submit("sleep 600", resource={"matlab": 1}, on_node=["n1"])
        cluster.until_counts(sleeper, running=1)
        until(lambda: prometheus.query('hopq_resource_allocated{resource="matlab"} == 1'))
        cluster.hopq("cancel", sleeper, "--message", SECRET, "--wait")
        cluster.until_counts(cluster.submit([f"/no/{SECRET}"]), held=1)
        until(lambda: prometheus.query('hopq_tasks_held{cause="launch_failed"} == 1'))
        cluster.client.add_reservation("disks", nodes="all", begin="1h", duration="1h", note=SECRET)
        until(lambda: prometheus.query('hopq_reservation_nodes{reservation="disks"} == 2'))
        until(lambda: prometheus.query('hopq_project_spent_seconds{resource="cpu"} > 0'))
        until(lambda: sum(prometheus.by_node("hopq_worker_attempts_started_total").values()) == 9)
        for each in (url, *worker_urls(url).values()):
            text = get(each)[1]
            check = [program("promtool"), "check", "metrics"]
            done = subprocess.run(check, input=text, capture_output=True)
            assert (done.returncode, done.stdout + done.stderr) == (0, b"")
            assert SECRET.encode() not in text
            assert readiness(each) == get(each.replace("metrics", "healthz")) == (200, b"ok\n")

        cluster.kill("n2")
        (alert,) = until(prometheus.alerts)
        assert (alert["labels"]["alertname"], alert["labels"]["node"]) == ("HopqNodeDown", "n2")
        until(lambda: prometheus.by_node('up{job="hopq-worker"}') == {"n1": 1, "n2": 0})
        until(lambda: prometheus.query('hopq_node_heartbeat_age_seconds{node="n2"} > 5'))

        queries = dashboard_queries(folder)
        assert len(queries) > 30
        for query in queries:
            until(lambda q=query: any(math.isfinite(n) for _, n in prometheus.query(q)), query)

        # Each comes back on its port, so Prometheus finds it without being told.
        before = worker_urls(url)
        cluster.kill("scheduler")
        until(lambda: prometheus.query('up{job="hopq-scheduler"} == 0'))
        cluster.hopq("up")
        assert worker_urls(url) == before
        until(lambda: prometheus.query('hopq_tasks_held{cause="launch_failed"} == 1'))
        until(lambda: not prometheus.alerts())

    scheduler, worker = (
        list(map(json.loads, (cluster.home / "logs" / name).read_text().splitlines()))
        for name in ("scheduler.log", "n1.log")
    )
    stop = {"event": "task.stopping", "subject": f"{sleeper}_0", "job": sleeper, "node": "n1"}
    assert any(stop.items() <= line.items() and SECRET in line["detail"] for line in scheduler)
    end = {"event": "attempt.ended", "job": sleeper, "attempt": 1, "cause": "canceled"}
    assert any(end.items() <= line.items() for line in worker)


def test_a_worker_that_is_cut_off_shows_its_frozen_attempts(cluster):
    cluster.up(nodes=0, settings=QUICK_LIVENESS)
    url, cable = cluster.json("status")["metrics_url"], cluster.cable()

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        config = cluster.write("taken.toml", f"[monitoring]\nworker_port = {port}")
        refused = cluster.hopq("worker", "--name", "extra", "--config", config, status=1).stderr
    assert f"127.0.0.1, port {port}: the port is taken" in refused
    assert "worker_port" in refused

    cluster.start_worker("extra", "--log-format", "json", cable=cable)
    worker = worker_urls(url)["extra"]
    cluster.until_counts(cluster.submit("sleep 600"), running=1)
    cable.cut()
    until(lambda: scrape(worker)["hopq_worker_frozen_attempts"] == 1)
    figures = scrape(worker)
    assert figures["hopq_worker_freezes_total"] == figures["hopq_worker_cpus_allocated"] == 1
    assert figures["hopq_worker_lease_remaining_seconds"] == 0
    assert readiness(worker)[0] == 503
    assert get(worker.replace("metrics", "healthz"))[0] == 200
    cable.mend()
    until(lambda: readiness(worker)[0] == 200)
    log = (cluster.home / "logs/extra.log").read_text().splitlines()
    assert "attempt.frozen" in [json.loads(line).get("event") for line in log]

    assert scrape(url)["hopq_dead_letters_total"] == 0
    with cluster.rabbit.channel() as channel:
        channel.basic_publish(amqp.Message(b"nonsense"), "hopq.requests", "scheduler")
    until(lambda: scrape(url)["hopq_dead_letters_total"] == 1)
