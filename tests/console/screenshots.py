"""Stages a busy cluster and photographs the console.

python -m tests.console.screenshots          redraws docs/console.png
python -m tests.console.screenshots FOLDER   every view: light, dark, medium and narrow
"""

import contextlib
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from hopq import Step
from tests.console.browser import Served, chromium, tab, visit
from tests.support.cluster import Cluster
from tests.support.rabbit import real_rabbit
from tests.support.waiting import until

README_PICTURE = Path(__file__).parents[2] / "docs" / "console.png"
LOOKS = {
    "light": {},
    "dark": {"color_scheme": "dark"},
    "medium": {"viewport": {"width": 900, "height": 900}},
    "narrow": {"viewport": {"width": 390, "height": 800}},
}
SETTINGS = """
[partitions.main]
default = true
labels = {}
per_user = { max_cpus = 100 }

[partitions.spare]
labels = {}
max_time = "12h"
preemptible = true

[projects.fluids]
cpu_hours = 2

[projects.genomics]
max_cpus = 8
cpu_hours = 5000
"""
SIMULATE = """#!/bin/sh
for round in 1 2 3 4 5 6; do echo "seed $2, round $round: residual 1.${2}e-$round"; done
[ "$2" -lt 148 ] || exec sleep 900
sleep "$(($2 % 4)).$(($2 % 7))"
[ $(($2 % 31)) != 4 ] || { echo "solver diverged at t=0.$2" >&2; exit 3; }
"""


def stage(cluster):
    """Returns the address of each view."""
    cluster.up(nodes=4, cpus=6, memory="32G", settings=SETTINGS)
    client, submit = cluster.client, cluster.submit
    cluster.write("simulate", SIMULATE)
    cluster.wait(submit("echo built", name="nightly-build"))
    cluster.wait(submit("exit $((HOPQ_INDEX % 6 == 0))", name="unit-tests", array="1-24"))
    seeds = {"memory": "512M", "time_limit": "30m", "tolerate": "5%"}
    flow = submit(
        [
            Step("build", "sleep 1"),
            Step("fetch-data", "sleep 2"),
            Step(
                "simulate",
                "./simulate --seed $HOPQ_INDEX",
                array="1-240%16",
                after=["build", "fetch-data"],
                **seeds,
            ),
            Step("score", "sleep 0.5", after_each="simulate"),
            Step("triage", "true", after_failure="simulate"),
            Step("summary", "true", after_any="score"),
        ],
        name="regression",
        project="fluids",
    )
    client.hold(f"{flow}_simulate_[221-240]", message="these seeds need the new mesh")
    sweep = submit(["true"], name="parameter-sweep", array="1-100000", hold=True)
    client.finish(f"{sweep}_[1-41000]")
    client.cancel(f"{sweep}_[52000-58500]")
    submit("sleep 900", name="train-surrogate", cpus=4, memory="12G", project="genomics")
    blocked = submit("true", name="assemble-genome", cpus=64)
    client.cancel(submit("sleep 900", name="render-preview"), message="wrong camera")
    chains = [Step(f"align-{n}", "true", after="index") for n in range(300)]
    chains += [Step(f"sort-{n}", "true", after=f"align-{n}") for n in range(300)]
    merge = Step("merge", "true", after=["index", *(f"sort-{n}" for n in range(300))])
    tidy = Step("tidy", "true", always=True)
    wide = submit([Step("index", "true"), *chains, merge, tidy], name="variants", hold=True)
    until(lambda: client.progress(f"{flow}_simulate_[1-147]").done)
    client.drain("n4", "fan 2 is failing; a new one is on order")
    client.add_reservation("course", nodes=["n3"], begin=0, duration="3h", projects="genomics")
    client.add_reservation("kernel", nodes="all", begin="2d", duration="4h", note="new firmware")
    later = submit("true", name="long-run", time_limit="3d", project="genomics", preemptible=True)
    return {
        "workflow": f"jobs/{flow}?step=simulate",
        "jobs": "jobs",
        "steps": f"jobs/{flow}",
        "large-array": f"jobs/{sweep}",
        "large-workflow": f"jobs/{wide}",
        "blocked": f"jobs/{blocked}?history=open",
        "task": f"tasks/{flow}_simulate_35",
        "nodes": "nodes",
        "node": "nodes/n4",
        "timeline": "timeline?last=60",
        "forecast": f"jobs/{later}",
        "usage": "usage?period=week&by=project",
    }


def photograph(page, place, path):
    visit(page, place)
    expect(page.get_by_text("loading…")).to_have_count(0)
    expect(page.get_by_text("nodes ready")).to_be_attached()
    page.screenshot(path=path)


def main(folder=None):
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (scratch / "rabbit").mkdir()
        cluster = Cluster(scratch, stack.enter_context(real_rabbit(scratch / "rabbit")))
        stack.callback(cluster.close)
        views = stage(cluster)
        link, browser = stack.enter_context(Served(cluster)).link, stack.enter_context(chromium())
        if folder is None:
            with tab(browser, link, viewport={"width": 1240, "height": 1000}) as page:
                photograph(page, views["workflow"], README_PICTURE)
            return
        for look, options in LOOKS.items():
            with tab(browser, link, **options) as page:
                for name, place in views.items():
                    photograph(page, place, Path(folder, f"{name}-{look}.png"))


if __name__ == "__main__":
    main(*sys.argv[1:])
