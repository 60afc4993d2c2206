"""The files for Prometheus and Grafana, and the manual, agree with the metrics."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from broker.protocol.node_messages import Offer
from broker.snapshots import LinkStatus
from monitoring import dashboard
from monitoring.install import SHIPPED, Locations, files_for, scheduler_address
from monitoring.metrics import render
from node_worker.host.metrics import WorkerMetrics
from tests.monitoring.prometheus import program
from tests.simulation.world import World
from tests.support.cluster import Cluster

MANUAL = Path(__file__).parents[2] / "docs/monitoring.md"


def served_names():
    world = World(0)
    scheduler = world.host.metrics.snapshot(LinkStatus(), world.clock())
    text = render(scheduler) + render(WorkerMetrics(Offer(cpus=1, memory=1)).snapshot())
    return set(re.findall(r"# TYPE (hopq_\w+)", text.decode()))


def test_the_manual_lists_every_metric_and_no_other():
    rows = re.findall(r"(?m)^\| (`hopq_.*?) \|", MANUAL.read_text())
    assert {name for row in rows for name in re.findall(r"hopq_\w+", row)} == served_names()


def test_the_rules_and_the_dashboard_use_only_metrics_that_are_served():
    text = "".join(files_for(Locations()).values())
    assert {name.removesuffix("_bucket") for name in re.findall(r"hopq_\w+", text)} < served_names()


def test_the_shipped_dashboard_is_the_one_that_is_drawn():
    assert dashboard.FILE.read_text() == dashboard.dashboard(), "python -m monitoring.dashboard"


def test_the_dashboard_answers_five_questions_with_the_provisioned_data_source():
    board = json.loads(dashboard.FILE.read_text())
    assert [panel["title"] for panel in board["panels"] if panel["type"] == "row"] == [
        "Is it healthy?",
        "Is it busy?",
        "What waits, and why?",
        "Which node is ill?",
        "How is it shared?",
    ]
    sources = yaml.safe_load((SHIPPED / "grafana/provisioning/datasources/hopq.yml").read_text())
    assert board["templating"]["list"][0]["current"]["value"] == sources["datasources"][0]["uid"]


def test_install_fills_in_the_sites_addresses_and_keeps_edits(tmp_path):
    user, folder = Cluster(tmp_path), tmp_path / 'it\'s "$HOME" é'
    assert "--scheduler" in user.hopq("monitoring", "install", folder, status=3).stderr
    words = [
        "monitoring",
        "install",
        folder,
        "--scheduler",
        "head1",
        "--docs",
        "https://wiki/hopq/",
    ]
    user.hopq(*words)
    config, rules = folder / "prometheus/prometheus.yml", folder / "prometheus/alerts.yml"
    subprocess.run([program("promtool"), "check", "config", config], check=True)
    scheduler, workers = yaml.safe_load(config.read_text())["scrape_configs"]
    assert scheduler["static_configs"] == [{"targets": ["head1:9780"]}]
    assert workers["http_sd_configs"][0]["url"] == "http://head1:9780/workers"
    assert '"https://wiki/hopq/alerts.md#hopqnodedown"' in rules.read_text()
    provider = yaml.safe_load((folder / "grafana/provisioning/dashboards/hopq.yml").read_text())
    path = provider["providers"][0]["options"]["path"]
    assert "$$HOME" in path and Path(path.replace("$$", "$"), "hopq.json").exists()

    rules.write_text("mine")
    assert "--force" in user.hopq(*words, status=1).stderr
    assert rules.read_text() == "mine"
    user.hopq("monitoring", "install", folder, "--compose", "--force")
    for name in files_for(Locations()):
        assert (folder / name).read_bytes() == (SHIPPED / name).read_bytes()


@pytest.mark.parametrize("text", ["", "head1:0", "head1:99999", "https://head1", 'a"b', "::1"])
def test_a_wrong_address_is_refused(text):
    with pytest.raises(ValueError, match="HOST:PORT"):
        scheduler_address(text)
