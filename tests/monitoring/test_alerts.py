"""Each alert fires when it should and only then, by `promtool test rules`, and has a remedy."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

from monitoring.install import SHIPPED
from tests.monitoring.prometheus import program

ROOT = Path(__file__).parents[2]
RULES = yaml.safe_load((SHIPPED / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
CASES = Path(__file__).with_name("alert_cases.yml")


def test_the_cases_pass():
    done = subprocess.run(
        [program("promtool"), "test", "rules", CASES], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", [rule["alert"] for rule in RULES])
def test_an_alert_has_a_case_that_fires_and_one_that_does_not(name):
    tests = yaml.safe_load(CASES.read_text())["tests"]
    checks = [check for test in tests for check in test["alert_rule_test"]]
    fires = {bool(check.get("exp_alerts")) for check in checks if check["alertname"] == name}
    assert fires == {True, False}


def test_every_alert_links_to_a_remedy_of_its_own():
    page = (ROOT / "docs/alerts.md").read_text()
    assert re.findall("(?m)^## (.*)", page) == [rule["alert"] for rule in RULES]
    for rule in RULES:
        name, anchor = rule["alert"], rule["alert"].lower()
        assert rule["annotations"]["runbook_url"] == f"docs/alerts.md#{anchor}"
        assert f"| [{name}](#{anchor}) | {rule['labels']['severity']} |" in page
