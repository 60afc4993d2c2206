"""Job files, their schema, and the same graphs built in Python."""

import json
import os
import runpy
import tomllib
from pathlib import Path

import jsonschema
import pytest

import hopq
from broker.protocol import limits
from broker.protocol.specs import JobSpec, StepSpec
from hopq.cli.submit import submit
from hopq.errors import InvalidInput
from hopq.specs import job_file, workflow

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "docs/job.schema.json").read_text())

PIPELINE = """\
name = "caf\u00e9"
cpus = 2
env = { MODE = "fast", LEVEL = 3 }

[[step]]
name = "sim"
command = '''
./simulate
./verify'''
array = "1-200"
env = { MODE = "slow" }

[[step]]
name = "summary"
command = ["python3", "summarize.py"]
after_any = "sim"
cpus = 1
"""
EVERY_KEY = """\
name = "all"
hold = true
begin = "2h"
key = "k"
annotation = { ticket = "SIM-41" }
node_setup = "mount"
node_cleanup = ["umount", "-a"]
propagate = ["stack", "core"]
hook_timeout = 30
notify = ["start,end", "hold"]
after = 1
after_any = [2, "3"]
after_failure = "4,5"
after_each = [6]
once = ["7_1:started", "8:failed"]
shell = true
command = ["sleep", 1]

[[step]]
name = "a"
each_line = ["x", "y z", 3]
array = "%2"
cpus = 2
memory = "1.5GiB"
gpus = 1
resource = { licence = 2 }
priority = -5
time_limit = "01:30:00"
label = { rack = 7 }
on_node = "n1"
not_on_node = ["n2", "n3"]
cwd = "/data"
env = { A = "b" }
output = "out/{index}"
error = "~/err"
grace = "1m 30s"
stop_signal = 2
warn_signal = "USR1@60s"
on_stop = "save"
on_stop_timeout = 1.5
no_rerun = false
on_isolation = "continue"
lost_after = "2d"
retries = 3
retry_delay = "500ms"
max_failures = 2
tolerate = "2.5%"
critical = true
straggler_limit = "5x"
scratch = true
clean_env = true
pin = false
warn_target = "command"
results = false

[[step]]
name = "b"
shell = true
command = "true"
array = [1, 3]
after_each = "a"

[[step]]
name = "c"
after = ["a"]
after_failure = "b"

[[step]]
name = "d"
after_any = "a, b"
always = true
partition = "spare"
project = "vision"
reservation = "course"
preemptible = true
stdin = false
pty = false
detach_timeout = "8h"
"""
A = '[[step]]\nname = "a"\ncommand = "x"\n'
B = A.replace('"a"', '"b"')

# A schema can see these mistakes too.
MISSHAPEN = [
    ("", "job.toml: it has nothing to run"),
    ("[[steps]]", "line 1: steps: there is no such key; did you mean [[step]]?"),
    ('[step]\ncommand = "x"', "line 1: step: start each step with the line [[step]]"),
    ('\n[step.sim]\ncommand = "x"', "line 2: step: start each step with the line [[step]]"),
    ('[job]\nname = "x"\n' + A, "line 1: job: there is no such table; delete that line"),
    (
        A + B + 'after-any = "a"',
        "line 7: step 'b': after-any: there is no such key; did you mean after_any?",
    ),
    (A + B + 'depends_on = "a"', "depends_on: there is no such key; did you mean after?"),
    (A + "Retrys = 1", "did you mean retries?"),
    (A + "no_results = true", "did you mean results = false?"),
    (A + "zzz = 1", "zzz: there is no such key; the keys are the options of"),
    (A + '"\\u001b[2J" = 1', "'\\x1b[2J': there is no such key"),
    (A + 'node_cleanup = "y"', "line 4: step 'a': node_cleanup: it is an option of the whole job"),
    ("always = true\n" + A, "line 1: always: it is an option of one step"),
    ('after = "a"\n' + A, "line 1: after: above the first [[step]] it takes the ids of jobs"),
    ("\ncpus = 0\n" + A + "cpus = 1", "line 2: cpus: input should be greater"),
    (A + B + 'memory = "lots"', "line 7: step 'b': memory: 'lots' is not a size"),
    (A + B + "[step.resource]\nx = -1", "line 7: step 'b': resource: input should be greater"),
    (A + '[[step]]\nname = "b"', "line 4: step 'b': it needs a command"),
    (A + "[[step]]\ncommand = 5", "line 5: step 2: command: a command is a list of strings"),
    (A.replace('"a"', '"sim_2"'), "line 2: step 'sim_2': name: 'sim_2' is not a step name"),
    ('command = "x"\nenv = ["A=1"]', "line 2: env: it must be a table"),
    ('command = "x"\nenv = { V = 1.10 }', "env: expected a string, not float; put it in quotes"),
    ('[env]\nA = "1"\ncommand = "x"', "line 1: env: it holds the key command"),
    ('command = "x"\nretries = "2"', "line 2: retries: it must be a whole number, without quotes"),
    ('command = "x"\nnotify = "done"', "line 2: notify: "),
    ('command = "x"\ntolerate = 0.05', "line 2: tolerate: expected a string"),
    ('command = "x"\neach_line = []', "line 2: each_line: the list is empty"),
    ('command = "x"\nstraggler_limit = 1', "not a factor above 1"),
    ('command = "x"\ntime_limit = "soon"', "line 2: time_limit: 'soon' is not a duration"),
]
WRONG = [
    (
        A + B + 'after = "aa"',
        "line 7: step 'b': after: it waits for 'aa', and there is no such step; did you mean 'a'?",
    ),
    (
        A + 'after = "b"\n' + B + 'after_any = "a"',
        "line 4: step 'a': after: these steps wait for one another: a -> b -> a",
    ),
    (A + A, "line 5: step 'a': name: each step of a job with several needs a name of its own"),
    (A + B + 'after_each = "a"', "line 7: step 'b': after_each: it follows 'a' index by index"),
    (
        '[[step]]\nname = "a"\ncommand = """\n[[step]]\narray = 1"""\n' + B + 'array = "3-1"',
        "line 9: step 'b': array: ",
    ),
    ('command = "y"\n' + A, "line 1: command: it would never run"),
    ('command = "x"\nshell = false', "line 2: shell: a string runs in the shell"),
    ('command = "x"\narray = "%8"', "line 2: array: a throttle alone needs a list"),
    ('command = "x"\narray = "0-1"\neach_line = ["a"]', "line 2: array: the array has the index 0"),
    ('command = "x"\neach_line = "absent"', "line 2: each_line: cannot read absent"),
    ('command = "x"\narray = 1-200', "line 2, column 10); put text in quotes"),
    (A + "after = [b]", "put text in quotes"),
    (A + "always = True", "write true or false"),
    ("[step]\n[step]", "start each step with [[step]]"),
    (A + 'name = "b"\n', "that key has a value already"),
    ("name: x\nsteps:\n", "the file must be TOML"),
    ("#!/bin/sh\n#SBATCH -n 1\nsrun x\n", "is a shell script"),
    ("cpus = " + "9" * 5000, "job.toml: "),
    (A * (limits.STEPS + 1), "at most 20,000 steps"),
    ("#" * (job_file.MAX_BYTES + 1), "larger than the limit of 16M"),
]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(data, path="job.toml", **options):
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_bytes(data if isinstance(data, bytes) else data.encode())
        return job_file.load(path, options)

    return load


def test_options_at_the_top_are_defaults_for_each_step(load):
    job = load(PIPELINE)
    sim, summary = job.steps
    assert (job.name, sim.cpus, summary.cpus) == ("caf\u00e9", 2, 1)
    assert (sim.command, summary.after_any) == ("./simulate\n./verify", ("sim",))
    assert [(job.env | step.env)["MODE"] for step in job.steps] == ["slow", "fast"]
    assert (job.env["LEVEL"], job.env["PATH"]) == ("3", os.environ["PATH"])


def test_python_builds_the_same_graph(load):
    sim = hopq.Step("sim", "./simulate\n./verify", array=range(1, 201), env={"MODE": "slow"})
    summary = hopq.Step("summary", ["python3", Path("summarize.py")], after_any=sim, cpus=1)
    shared = {"name": "caf\u00e9", "cpus": 2, "env": {"MODE": "fast", "LEVEL": "3"}}
    assert workflow.checked_job([sim, summary], shared) == load(PIPELINE)


def test_a_mistake_in_python_names_its_step():
    with pytest.raises(InvalidInput, match="did you mean after_any"):
        hopq.Step("a", "x", afterany="b")
    steps = [hopq.Step("a", "x"), hopq.Step("b", "x", after=["a", "c"])]
    with pytest.raises(InvalidInput, match=r"^step 'b': after: it waits for 'c'") as error:
        workflow.checked_job(steps, {})
    assert error.value.option == "after"


def test_a_file_with_no_steps_is_the_job_that_the_same_flags_give(load):
    flags = {"name": "job", "array": "1-9", "after": ["3"], "retries": 2}
    assert load('command = ["x"]\narray = "1-9"\nafter = 3\nretries = 2') == workflow.checked_job(
        ["x"], flags
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_any_way_of_saving_it_gives_the_same_job(load, encoding, line_end):
    assert load(PIPELINE.replace("\n", line_end).encode(encoding)) == load(PIPELINE)


def test_options_win_over_the_file_and_its_steps(load):
    job = load("after = 7\n" + PIPELINE, cpus=4, name="n", env={"MODE": "x"}, after=("8,9",))
    assert (job.name, job.after, job.env["LEVEL"]) == ("n", (7, 8, 9), "3")
    assert [(step.cpus, (job.env | step.env)["MODE"]) for step in job.steps] == [(4, "x")] * 2


def test_an_array_or_a_list_replaces_only_those_that_steps_have(load):
    def arrays(job):
        return [step.array and str(step.array) for step in job.steps]

    assert arrays(load(PIPELINE, array="1-3")) == ["1-3", None]
    assert arrays(load(PIPELINE, array="%8")) == ["1-200%8", None]
    listed = A + 'each_line = "absent"\n' + B
    assert arrays(load(listed, each_line=["p", "q"], array="%1")) == ["1-2%1", None]
    assert load(A, each_line=["p"]).steps[0].items == ("p",)
    with pytest.raises(InvalidInput, match="no step of the file has the key array"):
        load(A + B, array="1-3")


@pytest.mark.parametrize(
    "wrong", [{"cpus": 0}, {"array": "3-1"}, {"after": "x"}, {"env": {"": ""}}]
)
def test_a_wrong_option_is_not_blamed_on_the_file(load, wrong):
    with pytest.raises(InvalidInput) as error:
        load(PIPELINE, **wrong)
    assert [error.value.option] == list(wrong) and "job.toml" not in str(error.value)


def test_paths_start_from_the_submitters_folder(load, tmp_path):
    text = 'command = "x"\neach_line = "list"\noutput = "out"\nerror = "~/err"'
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/list").write_text("beside the file")
    with pytest.raises(InvalidInput, match="folder that you submit in; there is a jobs/list"):
        load(text, "jobs/job.toml")
    (tmp_path / "list").write_text("here")
    (step,) = load(text, "jobs/job.toml").steps
    assert (step.items, step.cwd, step.output) == (("here",), str(tmp_path), str(tmp_path / "out"))
    assert step.error == str(Path.home() / "err")


def test_a_step_for_another_system_gets_neither_this_folder_nor_this_environment(load):
    job = load(A + B + 'label = { os = "windows" }')
    here, there = job.steps
    assert (job.env, there.env, there.cwd) == (None, {}, None)
    assert (here.env["PATH"], here.cwd) == (os.environ["PATH"], os.getcwd())


def test_a_mistake_in_the_last_of_the_most_steps_is_found(load):
    steps = [f'[[step]]\nname = "s{n}"\nafter = "s{n - 1}"\n' for n in range(1, limits.STEPS)]
    text = 'command = "x"\n[[step]]\nname = "s0"\n' + "".join(steps)
    assert len(load(text).steps) == limits.STEPS
    with pytest.raises(InvalidInput, match="line 60001: step 's19999': cpu: "):
        load(text + "cpu = 1")


@pytest.mark.parametrize(("text", "message"), MISSHAPEN + WRONG, ids=lambda text: repr(text[-30:]))
def test_a_mistake_is_named_with_its_place(load, text, message):
    with pytest.raises(InvalidInput) as error:
        load(text)
    assert message in str(error.value) and str(error.value).startswith("job.toml")


def test_every_option_of_submit_and_of_the_models_is_a_key():
    flags = {option.name for option in submit.params} - {"file", "check", "as_json", "words"}
    assert flags | {"command", "step"} == set(job_file.TOP_KEYS) == set(SCHEMA["properties"])
    of_step = set(StepSpec.model_fields) - {"items", "items_of", "terminal_size"} | {
        "each_line",
        "shell",
    }
    assert of_step == set(job_file.STEP_KEYS) == set(SCHEMA["definitions"]["step"]["properties"])
    not_options = {"steps", "umask", "soft_limits", "added_env"}
    assert set(JobSpec.model_fields) - not_options <= set(job_file.TOP_KEYS)
    document = tomllib.loads(EVERY_KEY)
    assert set(document).union(*document["step"]) == {*job_file.TOP_KEYS, *job_file.STEP_KEYS}


def test_the_published_schema_is_made_from_the_models():
    assert runpy.run_path(ROOT / "docs/write_job_schema.py")["schema"]() == SCHEMA
    jsonschema.Draft7Validator.check_schema(SCHEMA)


def test_the_schema_accepts_what_hopq_accepts(load):
    manual = (ROOT / "docs/workflows.md").read_text().split("```toml\n")[1:]
    examples = [path.read_text() for path in ROOT.glob("examples/*/job.toml")]
    assert manual and examples
    Path("inputs.txt").write_text("one")
    for text in [PIPELINE, EVERY_KEY, *examples, *(block.partition("```")[0] for block in manual)]:
        assert load(text).steps
        jsonschema.validate(tomllib.loads(text), SCHEMA)


@pytest.mark.parametrize("text", [text for text, _ in MISSHAPEN], ids=lambda text: repr(text[-30:]))
def test_the_schema_refuses_what_is_misshapen(text):
    assert not jsonschema.Draft7Validator(SCHEMA).is_valid(tomllib.loads(text))
