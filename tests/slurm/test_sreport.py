"""sreport's reports, of usage that is made up."""

import time
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest

from broker.protocol.usage import Usage, UsageRow, Utilisation
from hopq.slurm.commands import sreport
from hopq.slurm.errors import SlurmError

HOUR = 3_600
DAY = datetime(2031, 1, 20, tzinfo=UTC)
HOURS = [("", "cy", 1, 0), ("speech", "ann", 6, 0), ("vision", "ann", 5, 0), ("vision", "bo", 8, 2)]
USAGE = Usage(
    since=DAY,
    until=DAY + timedelta(1),
    rows=[
        UsageRow(
            project=project,
            user=user,
            attempts=1,
            cpu_seconds=cpus * HOUR,
            cpu_time=0,
            gpu_seconds=gpus * HOUR,
            memory_byte_seconds=0,
        )
        for project, user, cpus, gpus in HOURS
    ],
    cluster=Utilisation(
        cpu_seconds=24 * HOUR,
        cpu_seconds_running=4 * HOUR,
        cpu_seconds_offered=96 * HOUR,
        cpu_seconds_down=12 * HOUR,
        gpu_seconds=2 * HOUR,
        gpu_seconds_offered=24 * HOUR,
    ),
)


@pytest.fixture
def usage():
    with mock.patch.object(sreport, "Client") as client:
        method = client.return_value.__enter__.return_value.usage
        method.return_value = USAGE
        yield method


@pytest.fixture
def report(usage, capsys):
    def run(words):
        assert sreport.main(words.split()) == 0
        return capsys.readouterr().out.splitlines()

    return run


def test_utilization(report):
    assert report("cluster utilization") == [
        "-" * 80,
        "Cluster Utilization 2031-01-20T00:00:00 - 2031-01-20T23:59:59",
        "Usage reported in CPU Minutes",
        "-" * 80,
        "  Cluster Allocate     Down PLND Dow     Idle  Planned Reported ",
        "--------- -------- -------- -------- -------- -------- -------- ",
        "     hopq     1440      720        0     3600        0     5760 ",
    ]
    assert report("-nP -t hourper -T cpu,gres/gpu CLU u format=TresName,TresCount,Alloc,Idle") == [
        "cpu|4|24(25.00%)|60(62.50%)",
        "gres/gpu|1|2(8.33%)|22(91.67%)",
    ]


@pytest.mark.parametrize(
    ("words", "lines"),
    [
        ("cluster AccountUtilizationByUser", "root||20 root|cy|1 speech||6 speech|ann|6 "
         "vision||13 vision|ann|5 vision|bo|8"),
        ("cluster Account accounts=Vision", "vision||13 vision|ann|5 vision|bo|8"),
        ("cluster Account user=ann", "speech|ann|6 vision|ann|5"),
        ("cluster UserUtil", "speech|ann|6 vision|ann|5 vision|bo|8 root|cy|1"),
        ("user top", "vision|bo|8 speech|ann|6 vision|ann|5 root|cy|1"),
        ("user topusage TopCount=2 group", "speech,vision|ann|11 vision|bo|8"),
        ("user top topcount=1 group -T gres/gpu", "vision|bo|2"),
    ],
)  # fmt: skip
def test_accounts_and_users(report, words, lines):
    found = report(f"-nP -t hours {words} format=Accounts,Login,Used")
    assert [line.replace(" ", "") for line in found] == lines.split()


def test_the_period_is_yesterday_in_utc_unless_it_is_given(report, usage, monkeypatch):
    def period(words):
        report(f"user top {words}")
        return usage.call_args.kwargs["since"], usage.call_args.kwargs["until"]

    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "EAST-9")
            time.tzset()
            before = time.time()
            since, until = period("")
            assert until - since == 86_400 and until % 86_400 == 0
            assert before - 86_400 < until <= time.time()
            start = DAY.timestamp()
            assert period("start=1/20/31 end=2031-01-22") == (start, start + 48 * HOUR)
    finally:
        time.tzset()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("cluster", "name a report"),
        ("job sizesbyaccount", "the type of report 'job' is not supported"),
        ("cluster wckey", "the report 'wckey' is not supported"),
        ("user top wckeys=a", "the condition 'wckeys' is not supported"),
        ("user top -t days", "the time format 'days' is not supported"),
        ("user top topcount=0", "Invalid TopCount"),
        ("user top format=colour", "Invalid field requested"),
        ("user top cluster=other", "No cluster 'other'"),
        ("user top start=soon", "Invalid time specification"),
        ("user top start=2031-01-02 end=2031-01-01", "the end must come after the start"),
        ("cluster utilization -T mem", "Invalid TRES 'mem'"),
    ],
)
def test_what_cannot_be_reported_is_refused_by_name(report, words, said):
    with pytest.raises(SlurmError, match=said):
        report(words)
