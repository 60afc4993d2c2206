"""The reports on usage and efficiency, read from a journal that the tests fill by hand."""

import csv
import io
import itertools
import random
from collections import defaultdict
from datetime import UTC, date, datetime

import pytest

from actors.journal.interface import GROUP_ORDER
from actors.journal.storage import in_memory
from actors.model.charges import DAY, AddCharge, Figures, Payer, day_name
from actors.model.effects import SaveOldOptions, SaveSpec, SaveStep
from actors.model.messages import Now
from actors.model.records import (
    Attempt,
    AttemptRecord,
    Caller,
    JobRecord,
    StepRecord,
)
from actors.model.settings import SchedulerSettings
from actors.queries import efficiency, usage
from broker.protocol import requests as rq
from broker.protocol.attempts import Result
from broker.protocol.specs import JobSpec
from broker.protocol.states import State
from broker.protocol.usage import Usage, UsageRow, Utilisation
from hopq.errors import InvalidInput
from hopq.specs import period
from hopq.terminal import usage_report

NOW = Now(0, 40 * DAY)
ADMIN, ANN = Caller("root", True), Caller("ann", False)
SETTINGS = SchedulerSettings.model_validate(
    {"projects": {"vision": {"users": ["ann", "bob"]}, "open": {}}}
)
GIB, HOUR = 2**30, 3_600


@pytest.fixture(scope="module")
def charged():
    """A journal, and its charges. They are committed in two halves, so that rows are added to."""
    pick, journal = random.Random(0).choice, in_memory("cluster")
    charges = [
        AddCharge(
            Payer(pick(["ann", "bob", "Çem"]), pick(["", "vision", "open"]), pick(["", "gpu"])),
            pick(["n1", "n10", "n2"]),
            pick([29, 30, 31, 32]),
            Figures(1, number, 2, 3, 4),
        )
        for number in range(300)
    ]
    journal.state.commit(charges[:150])
    journal.state.commit(charges[150:])
    return journal, charges


def report(journal, caller, **fields):
    rows, after = [], None
    while True:
        query = rq.GetUsage(id="1", after=after, **{"since": 0} | fields)
        wanted = usage.charges_wanted(query, caller, SETTINGS, NOW)
        page = usage.read_usage(query, wanted, journal.accounting, NOW)
        rows += page.usage.rows
        if (after := page.next) is None:
            return rows


@pytest.mark.parametrize(
    ("caller", "filters", "keep"),
    [
        (ADMIN, {}, lambda _: True),
        (ADMIN, {"partition": "gpu"}, lambda each: each.payer.partition == "gpu"),
        (ADMIN, {"user": "bob", "project": ""}, lambda each: each.payer[:2] == ("bob", "")),
        (ADMIN, {"since": 30.5 * DAY, "until": 31.5 * DAY}, lambda each: each.day in (30, 31)),
        (ANN, {}, lambda each: each.payer.user == "ann" or each.payer.project == "vision"),
        (ANN, {"user": "bob"}, lambda each: each.payer[:2] == ("bob", "vision")),
    ],
)
def test_every_grouping_adds_up_across_pages(charged, caller, filters, keep, monkeypatch):
    monkeypatch.setattr(usage, "_ROWS_PER_PAGE", 23)
    journal, charges = charged
    for by in (each for size in range(7) for each in itertools.combinations(GROUP_ORDER, size)):
        expected = defaultdict(Figures)
        for each in filter(keep, charges):
            day = day_name(each.day)
            names = each.payer._asdict() | {"node": each.node, "month": day[:7], "day": day}
            key = tuple(names[name] for name in by)
            expected[key] = expected[key].plus(each.figures)
        rows = report(journal, caller, by=by, **filters)
        found = [tuple(row.model_dump(exclude_none=True).values()) for row in rows]
        assert found == [(*key, *figures) for key, figures in sorted(expected.items())], by


def test_a_stranger_and_a_backward_period_are_refused(charged):
    with pytest.raises(rq.Refuse, match="only an administrator can see the usage of 'ann'"):
        report(charged[0], Caller("eve", False), user="ann")
    with pytest.raises(rq.Refuse, match="begins later than its end"):
        report(charged[0], ADMIN, since=3 * DAY, until=DAY)


@pytest.mark.parametrize(
    ("text", "since", "until"),
    [
        ("2031-01-20", "2031-01-20", "2031-01-20T23:59:59"),
        (date(2031, 1, 20), "2031-01-20", "2031-01-20T23:59:59"),
        ("2031-12", "2031-12-01", "2031-12-31T23:59:59"),
        ("2031-2", "2031-02-01", "2031-02-28T23:59:59"),
        ("2032", "2032-01-01", "2032-12-31T23:59:59"),
        ("yesterday", "2031-03-01", "2031-03-01T23:59:59"),
        ("30d", "2031-01-31T06:00", "2031-01-31T06:00"),
        ("2031-01-20T01:00+02:00", "2031-01-19T23:00", "2031-01-19T23:00"),
    ],
)
def test_a_bound_is_the_start_or_the_end_of_what_it_names(text, since, until):
    for is_end, expected in ((False, since), (True, until)):
        found = period.timestamp(
            "since", text, lambda: datetime(2031, 3, 2, 6, tzinfo=UTC), is_end=is_end
        )
        assert found == datetime.fromisoformat(expected).replace(tzinfo=UTC).timestamp()


@pytest.mark.parametrize("text", ["", "30", "20310120", "2031-13", "0000", "soon", "-3d", 1e99])
def test_any_other_bound_is_an_error(text):
    with pytest.raises(InvalidInput, match=r"since: .* is not a date; write 2031-01-20"):
        period.timestamp("since", text, datetime.now)


def test_names_stay_text_in_csv(capsys):
    plain = ["vision", 'a,"b"', "zoë", "marketing", ""]
    risky = [
        "=1+1",
        "+1",
        "-1",
        "@A1",
        " =1",
        "007",
        "1e5",
        "TRUE",
        "mar-1",
        "'x",
        '"=1"',
        "\uff1d1",
    ]
    figures = dict(zip(Figures._fields, Figures(1, 2, 3, 4, 2.0**60), strict=True))
    rows = [UsageRow(project=name, **figures) for name in (*plain, *risky, "a;=1")]
    cluster = Utilisation(**dict.fromkeys(Utilisation.model_fields, 8))
    usage_report.as_csv(Usage(since=0, until=0, rows=rows, cluster=cluster), ["project"])
    found = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [row["project"] for row in found] == [*plain, *(f"'{name}" for name in risky), "a;'=1"]
    assert list(found[0].values())[1:] == ["1", "2.0", "3.0", "4.0", str(2**60), "0.25", "1.0"]


def test_an_empty_table_does_not_say_that_a_stranger_was_charged_nothing(capsys):
    cluster = Utilisation(**dict.fromkeys(Utilisation.model_fields, 3_600))
    seen = Usage(since=0, until=0, rows=(), cluster=cluster, partial=True)
    usage_report.as_table(seen, ["user"], {"user": "ann", "project": "", "partition": None})
    printed = capsys.readouterr()
    title, _, utilisation, running, _ = printed.out.splitlines()
    assert title.endswith("in UTC, for user ann and no project")
    assert printed.err.startswith("nothing was charged that you may see")
    assert "utilisation" in utilisation and running.startswith("That includes")


class Past:
    """A journal with jobs that have ended, on a cluster with 4G for each CPU."""

    def __init__(self):
        self.journal, self._ids = in_memory("cluster"), itertools.count(1)

    def job(self, *results, owner="ann", state=State.FINISHED, before=None, **options):
        """With `before`, the attempts had those options, and an update has changed them since."""
        job, count = next(self._ids), len(results)
        step = {"command": "true", "cpus": 1, "array": f"1-{count + (not state.ended)}", **options}
        ended = NOW.wall if state.ended else None
        writes = [
            JobRecord(job, "name", owner, str(job), 0, state, ended=ended, revision=bool(before)),
            SaveSpec(job, JobSpec(steps=[step])),
            SaveStep(job, "", StepRecord({State.FINISHED: count})),
            SaveOldOptions(job, "", 0, before or {}),
        ]
        for index, facts in enumerate(results, 1):
            usual = {"run_time": HOUR, "cpu_time": HOUR, "peak_memory": GIB}
            task = f"{job}_{index}"
            result = Result(seq=1, task=task, attempt=1, started=0, ended=1, **usual | facts)
            writes.append(AttemptRecord(Attempt(job, "", index, 1, task), "n1", result))
        self.journal.state.commit(writes)
        return job

    def read(self, caller=ADMIN, **fields):
        facts = efficiency.ClusterFacts(1 / (4 * GIB), 64 * GIB, {"short": 3 * HOUR})
        query = rq.GetEfficiency(id="1", **fields)
        return efficiency.EfficiencyReader(query, caller, facts, self.journal).read(NOW).efficiency


OOM, LATE = {"cause": "out_of_memory"}, {"cause": "time_limit"}


@pytest.mark.parametrize(
    ("results", "options", "advice"),
    [
        ([{}], {"cpus": 8, "memory": "16G"}, "--cpus 1 --memory 1280M"),
        ([{}], {"time_limit": "2d"}, "--time-limit 1h30m"),
        ([{}, {"cpu_time": 3 * HOUR}], {"cpus": 8}, "--cpus 4"),
        ([{}, {"peak_memory": 9 * GIB}], {"memory": "16G"}, "--memory 12G"),
        ([{"cpu_time": 7 * HOUR}], {"cpus": 8, "memory": "1.5G", "time_limit": "90m"}, ""),
        ([{"cause": "exit_code"}], {"cpus": 8, "memory": "16G", "time_limit": "2d"}, ""),
        ([{"cpu_time": None, "peak_memory": None}], {"cpus": 8, "memory": "16G"}, ""),
        ([{}], {"memory": "16G", "time_limit": "2d", "state": State.RUNNING}, ""),
        ([{}, OOM], {"memory": "16G"}, "--memory 32G"),
        ([OOM], {"memory": "48G"}, "--memory 64G"),
        ([OOM], {"memory": "64G"}, ""),
        ([OOM], {}, "--memory 2G"),
        ([{}, OOM], {"memory": "60G", "before": {"memory": GIB}}, ""),
        ([{}, LATE], {"time_limit": "1h"}, "--time-limit 2h"),
        ([LATE], {"time_limit": "2h", "partition": "short"}, "--time-limit 3h"),
    ],
)  # fmt: skip
def test_advice(results, options, advice):
    past = Past()
    (step,) = past.read(jobs=[past.job(*results, **options)]).steps
    assert step.advice == advice


def test_the_worst_come_first_and_only_for_those_who_may_see_them():
    past = Past()
    past.job({})
    cpus, memory, limit = (
        past.job({}, cpus=4),
        past.job({}, memory="33G"),
        past.job({}, time_limit="1d"),
    )
    bobs = past.job({}, cpus=1, before={"cpus": 16}, owner="bob")
    found = [(step.job, step.wasted_cpu_seconds / HOUR) for step in past.read().steps]
    assert found == [(bobs, 15), (memory, 8), (cpus, 3), (limit, 0)]
    assert [step.job for step in past.read(ANN, limit=2).steps] == [memory, cpus]
    assert not past.read(since=NOW.wall + 1).steps
    for wish in ({"jobs": [bobs]}, {"user": "bob"}):
        with pytest.raises(rq.Refuse):
            past.read(ANN, **wish)


def test_a_sample_lowers_no_memory_and_a_spent_budget_is_told(monkeypatch):
    monkeypatch.setattr(efficiency, "_SAMPLE", 10)
    monkeypatch.setattr(efficiency, "_BUDGET", 70)
    past = Past()
    past.job({}, cpus=64)
    job = past.job(*[{}] * 29, OOM, cpus=8, memory="16G")
    listed = past.read()
    (step,) = listed.steps
    assert (listed.complete, step.sampled, step.attempts) == (False, True, 10)
    assert (step.cpu_seconds, step.advice) == (30 * 8 * HOUR, "--cpus 1")
    assert past.read(jobs=[job]).steps[0].advice == "--cpus 1 --memory 32G"
