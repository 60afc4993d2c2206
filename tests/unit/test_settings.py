"""The settings file, as people really save it."""

import pytest

from actors.scheduler.admission import complete
from broker.protocol.specs import JobSpec
from hopq.config import settings
from hopq.config.home import Home
from hopq.errors import InvalidInput

TEXT = "# Caf\u00e9\n"
TEXT += '[liveness]\nlease = "1m"\n\n[defaults]\ncpus = 2\nmemory = "1G"\nnode_cleanup = "x"\n'


@pytest.fixture
def load(tmp_path):
    def load(data):
        (tmp_path / "settings.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
        return settings.load(Home(tmp_path))

    return load


@pytest.mark.parametrize(
    "encoding",
    ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", " \t\n\n"])
def test_any_way_of_saving_it_gives_the_same_settings(load, encoding, line_end):
    loaded = load(TEXT.replace("\n", line_end).encode(encoding))
    assert (loaded.liveness.lease, loaded.defaults.memory, loaded.stop.grace) == (60, 2**30, 15)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[livenes]\nlease = 9",
            "line 1: livenes: there is no such setting; did you mean liveness?",
        ),
        (
            "[stop]\n\nlease = 9",
            "line 3: stop.lease: there is no such setting; did you mean liveness.lease?",
        ),
        ("[defaults]\ntime-limit = 9", "did you mean defaults.time_limit?"),
        ('[stop]\ngrace = "soon"', "line 2: stop.grace: 'soon' is not a duration"),
        ("[stop]\ngrace = true", "stop.grace: 'True' is not a duration"),
        ("[stop]\ngrace = 15s", "put text in quotes"),
        ("[stop]\ngrace = \u201c15s\u201d", "curly quotes"),
        ("[stop]\ngrace\u00a0= 1", "invisible character"),
        ('[node]\nprolog = "C:\\site\\x.bat"', "single quotes"),
        ('[liveness]\nheartbeat = "10s"', "heartbeat must be less than suspect_after"),
        ("[defaults]\nmemory = 512", "give a unit"),
        ('["line 9"]\n["line 9"]\n', "twice (at line 2, column 10)"),
        ('[node]\nprolog = [\n"""a =\n[stop]"""]\n[stop]\nx = 1', "line 6: stop.x: there is no"),
        (
            "[partitions.a]\ndefault = true\n[partitions.b]\ndefault = true",
            "line 4: partitions.b.default: a is the default partition already",
        ),
        (
            '[projects.vision]\n[partitions.a]\nprojects = ["vison"]',
            "line 3: partitions.a.projects: there is no project vison; did you mean vision?",
        ),
        ('[defaults]\npartition = "a"', "line 2: defaults.partition: give that partition"),
        ("[partitions.a]\nmax_time = 1\ndefault_time = 2", "line 3: partitions.a.default_time: it"),
        ("[partition.a]", "line 1: partition: there is no such setting; did you mean partitions?"),
        ("[project.a]", "did you mean projects?"),
        ('[partitions.a]\nNodes = "n[1-4]"', "those that have its `labels`"),
        ('[partitions."a,b"]', "line 1: partitions.a,b: the name cannot have a comma"),
        ('[projects.a]\ncpu_hours = "5h"', "it must be a number, without quotes or a unit"),
        ("[partitions.a]\nmax_tme = 1", "did you mean partitions.a.max_time?"),
        ("[partitions.a]\nmax_cpus = 1", "did you mean partitions.a.per_user.max_cpus?"),
        ("[partitions.a]\ntotal = { max_cpu = 1 }", "did you mean partitions.a.total.max_cpus?"),
        ('[projects.a]\nusers = "alice"', "line 2: projects.a.users: it must be a list"),
        ("[[partitions]]\nname = 1", "line 1: partitions: it must be a table"),
        ("stop = 3", "stop: it must be a table"),
        (TEXT.encode("latin-1"), "line 1: this is not UTF-8"),
        (b"\xef\xbb\xbf#\n\xe9", "line 2: this is not UTF-8"),
        ("#" * (2**20 + 1), "larger than the limit"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_mistake_is_named_with_its_place(load, text, message):
    with pytest.raises(InvalidInput) as error:
        load(text)
    assert message in str(error.value) and "settings.toml" in str(error.value)


def test_a_job_takes_the_sites_defaults_for_what_it_leaves_open(load):
    job = complete(JobSpec(steps=[{"command": ["/bin/x"], "memory": "2G"}]), "ann", load(TEXT))
    assert (job.name, job.node_cleanup) == ("x", "x")
    assert (job.steps[0].cpus, job.steps[0].memory, job.steps[0].grace) == (2, 2**31, 15)


def test_a_short_lease_shortens_what_was_left_open(load):
    liveness = load('[liveness]\nlease = "3s"').liveness
    assert liveness.heartbeat < liveness.suspect_after <= liveness.lease == 3
