"""Everything that a release offered is still offered. Each side is read from its own code."""

import json
import re
import tomllib

from prometheus_client.parser import text_string_to_metric_families

from broker.protocol.release import RELEASE
from tests.monitoring.prometheus import get
from tests.support.releases import TODAY


def test_names_signatures_commands_flags_settings_and_schemas_are_kept(released):
    then, now = (code.run("list_public_surface.py") for code in (released, TODAY))
    assert then >= {
        "python hopq.Client.submit takes time_limit=",
        "command hopq node drain --requeue",
        "setting .liveness.lease",
        "schema requests.$defs.Cancel.force may be left out",
    }
    assert sorted(then - now) == []
    # Nor may replies and events add a value to an old enum. Such a value belongs in `NEAREST`.
    of_an_enum = re.compile(r"(schema (?:replies|events)\.\S+\.enum) = ")
    enums = {match[1] for match in map(of_an_enum.match, then) if match}
    assert "schema events.$defs.Cause.enum" in enums
    assert [fact for fact in now - then if fact.partition(" = ")[0] in enums] == []


def test_metrics_keep_their_names_types_and_labels(released, cluster):
    def series(code):
        cluster.hopq("up", "--broker", "embedded", "--nodes", 1, env=code.env)
        scheduler = cluster.json("status", env=code.env)["metrics_url"]
        (worker,) = json.loads(get(scheduler.replace("metrics", "workers"))[1])
        pages = [get(url)[1] for url in (scheduler, f"http://{worker['targets'][0]}/metrics")]
        cluster.hopq("down", env=code.env)
        return {
            (sample.name, family.type, *sorted(sample.labels.items()))
            for page in pages
            for family in text_string_to_metric_families(page.decode())
            for sample in family.samples
        }

    then, now = series(released), series(TODAY)
    assert {"hopq_jobs", "hopq_worker_cpus"} <= {name for name, *_ in then}
    assert then - now == {("hopq_build_info", "gauge", ("version", released.version))}


def test_the_release_that_daemons_report_is_the_packages():
    project = tomllib.loads((TODAY.folder / "pyproject.toml").read_text())
    assert project["project"]["version"] == RELEASE
