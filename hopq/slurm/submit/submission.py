"""Makes a hopq job of a script and Slurm's options."""

import os
import re
import shlex
import socket
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from broker.protocol import limits
from broker.protocol.indices import Array
from broker.protocol.specs import JobSpec
from broker.protocol.text import printable
from broker.protocol.views import NodeInfo
from hopq.client.client import Client, Job
from hopq.errors import InvalidInput, NotFound, Refused
from hopq.slurm.errors import SlurmError, quoted
from hopq.slurm.mapping import partitions, site, variables
from hopq.slurm.mapping.attributes import (
    COMMENT_CHARS,
    DEFAULT_QOS,
    SlurmAttributes,
    SlurmPaths,
    priority,
    shortened,
    stored_name,
)
from hopq.slurm.mapping.policy import Policy
from hopq.slurm.mapping.refusals import in_slurms_words
from hopq.slurm.mapping.signals import PROXY_SIGNAL
from hopq.slurm.notation import ids, patterns, values
from hopq.slurm.notation.display import MIB
from hopq.slurm.options import input_variables, layout
from hopq.slurm.options.job_arguments import JobArguments, rejected, unsupported
from hopq.slurm.submit import dependencies, partition_choice
from hopq.slurm.submit.launcher import Launcher, StreamPath
from hopq.slurm.submit.node_selection import NodeSelection
from hopq.slurm.submit.script import BatchScript
from hopq.specs import options
from hopq.specs.submitter import Submitter, terminal_kind
from hopq.specs.workflow import checked_job
from node_worker.machine import threads

_MAIL = {
    "BEGIN": "start",
    "END": "end",
    "FAIL": "fail",
    "ALL": "start,end,fail,hold",
    "NONE": "none",
}
_OTHER_MAIL = "REQUEUE|STAGE_OUT|INVALID_DEPEND|ARRAY_TASKS|TIME_LIMIT(_[589]0)?"
# Options whose values reach the job as variables.
_PASSED_ON = {
    "cpus-per-task": "SLURM_CPUS_PER_TASK",
    "cpus-per-gpu": "SLURM_CPUS_PER_GPU",
    "ntasks-per-node": "SLURM_NTASKS_PER_NODE",
    "ntasks-per-core": "SLURM_NTASKS_PER_CORE",
    "ntasks-per-gpu": "SLURM_NTASKS_PER_GPU",
    "threads-per-core": "SLURM_THREADS_PER_CORE",
    "gpus": "SLURM_GPUS",
    "gpus-per-node": "SLURM_GPUS_PER_NODE",
    "gpus-per-task": "SLURM_GPUS_PER_TASK",
    "account": "SLURM_JOB_ACCOUNT",
    "reservation": "SLURM_JOB_RESERVATION",
    "dependency": "SLURM_JOB_DEPENDENCY",
    "licenses": "SLURM_JOB_LICENSES",
    "export": "SLURM_EXPORT_ENV",
}
_RECORDED = "account qos comment wckey constraint gres licenses dependency mail-user mail-type nice"
_OF_A_LOGIN = ("HOME", "USER", "LOGNAME", "SHELL")
_BARE_PATH = "/usr/local/bin:/usr/bin:/bin"
_EARLIEST_WARNING = 20  # seconds after the start, by when a process is there to catch it


class Submission:
    """One job that is being submitted by `command`, which is sbatch, srun or salloc.

    `interactive` has hopq's options for a job with a terminal or stdin. The constructor makes every
    check that needs no cluster.
    """

    def __init__(
        self,
        command: str,
        args: JobArguments,
        script: BatchScript,
        arguments: Sequence[str],
        name: str,
        interactive: Mapping[str, object] | None = None,
    ) -> None:
        self._interactive = interactive or {}
        self._command = command
        self._args = args
        self._script = script
        self._arguments = arguments
        self._name = args.text("job-name") or name
        self._stored_name = stored_name(self._name)
        self.site = site.load()
        self._layout = layout.from_arguments(args)
        self._layout.mebibytes(args)  # refuses a bad size
        self._minutes = args.read("time", values.minutes) or 0
        self._propagate = args.read("propagate", values.propagated) or ["all"]
        self._umask = variables.umask(os.environ)
        self._rival = 0  # the latest singleton that took this job's key
        self._warning = args.read("signal", values.signal_option)
        self._begin = args.read("begin", values.moment)
        self._mode = args.read("open-mode", values.open_mode) or ""
        self._notify = args.read("mail-type", self._occasions)
        self._array = self._read_array()
        self._awaited = dependencies.parse(args.text("dependency"))
        if args.read("kill-on-invalid-dep", values.yes) and self._awaited.can_fail:
            why = "such a job stays queued, in case the one that it waits for is requeued"
            raise unsupported("--kill-on-invalid-dep=yes", why)
        self._folder = os.path.join(_here(), args.text("chdir")).rstrip("/") or "/"
        if not {self.site.cluster_name, "all", ""} & {*args.text("clusters").split(",")}:
            why = f"this cluster is {self.site.cluster_name}; HOPQ_CREDENTIALS chooses another"
            raise unsupported(args.written("clusters"), why)
        if len(args.text("comment")) > COMMENT_CHARS:
            raise rejected(f"--comment may have at most {COMMENT_CHARS:,} characters")

    def submit(self, client: Client) -> Job:
        try:
            while True:
                job = client.submit(spec := self.spec(client))
                # Only a singleton has a key. If another singleton took that key first, try again.
                if not job.repeated or client.job(job, steps=False).annotations == spec.annotation:
                    return job
                self._rival = job.id
        except (InvalidInput, Refused) as error:
            raise self.explained(error) from None

    def report_test(self, client: Client) -> None:
        """Checks the job without submitting it, and prints the verdict, for --test-only."""
        try:
            spec = self.spec(client)
            warnings = client.check(spec)
        except (InvalidInput, Refused) as error:
            raise self.explained(error) from None
        attributes = SlurmAttributes.of(spec.annotation or {})
        where = f"using {attributes.cpus} processors in partition {attributes.partition}"
        print(f"{self._command}: Job would be accepted, {where}", file=sys.stderr)
        self.warn(warnings)

    def warn(self, warnings: Iterable[str]) -> None:
        """Prints hopq's warnings that the job cannot start. The rest are about hopq's options."""
        for warning in warnings:
            if warning.startswith("it will wait"):
                print(f"{self._command}: warning: {printable(warning)}", file=sys.stderr)

    def spec(self, client: Client) -> JobSpec:
        """Builds the hopq job, for the nodes, partitions and resources that the cluster has now.

        Of several declared partitions, it takes the first that accepts the job and has room for it
        now, or else the first that accepts it.
        """
        args, policy = self._args, Policy(client)
        if self._begin:  # "now", "today" and "noon" are read again, by the scheduler's clock
            now = datetime.fromtimestamp(client.now().timestamp())
            self._begin = args.read("begin", lambda text: values.moment(text, now))
        nodes = client.nodes()
        places, refusals = self._places(policy, nodes)
        resources = self._resources(client, nodes)
        for place in sorted(places, key=lambda place: not place.has_room):
            try:
                spec = self._spec_in(place, client, policy, resources)
                if len(places) > 1:
                    client.check(spec)
                return spec
            except (InvalidInput, Refused) as error:
                refusals.append(self.explained(error))
            except SlurmError as error:
                refusals.append(error)
        raise SlurmError("\n".join(dict.fromkeys(map(str, refusals))), refusals[0].exit_status)

    def explained(self, error: InvalidInput | Refused) -> SlurmError:
        """Rewords hopq's refusal of the job as Slurm's."""
        text = str(error)
        if (worded := in_slurms_words(text)) != text:
            return rejected(worded)
        if isinstance(error, NotFound) or re.search("after_each|once|by index|the index", text):
            return dependencies.problem(text)
        if "preemptible" in text and "no-requeue" in self._args:
            why = "a job with --no-requeue cannot be requeued, so it cannot be preemptible"
            return rejected(f"{why}: {text}")
        return rejected(text)

    def _places(
        self, policy: Policy, nodes: Sequence[NodeInfo]
    ) -> tuple[list[NodeSelection], list[SlurmError]]:
        """Returns where the job could run in each of its partitions, or else why it could not."""
        args, places, refusals = self._args, [], []
        nodes = [node for node in nodes if node.labels.get("os", "linux") == "linux"]
        known = partitions.every(self.site, nodes, policy.partitions)
        reservation = (
            policy.reservation(args.text("reservation")) if "reservation" in args else None
        )
        reserved = reservation.nodes if reservation else None
        for choice in partition_choice.choices(args.text("partition"), self.site, known):
            try:
                places.append(NodeSelection(args, self._layout, choice, nodes, reserved))
            except SlurmError as error:
                refusals.append(error)
        return places, refusals

    def _resources(self, client: Client, nodes: Sequence[NodeInfo]) -> dict[str, int]:
        """Returns the counted resources of --gres and --licenses."""
        args = self._args
        resources = dict(self._layout.resources)
        if args.text("licenses"):
            resources |= {name: n for name, _, n in args.read("licenses", values.amounts) or ()}
        if resources:
            offers = [*client.shares().resources, *(r for node in nodes for r in node.resources)]
            if unknown := resources.keys() - {each.name for each in offers}:
                what = (
                    "generic resource (gres)"
                    if min(unknown) in self._layout.resources
                    else "license"
                )
                raise rejected(
                    f"Invalid {what} specification: nothing offers {quoted(min(unknown))}"
                )
        return resources

    def _spec_in(
        self, place: NodeSelection, client: Client, policy: Policy, resources: dict[str, int]
    ) -> JobSpec:
        args, files, declared = self._args, self._files(), place.choice.declared
        warn_signal, ignored = self._warn_signal(declared), [*args.ignored, *place.ignored]
        if self._warning and not warn_signal:
            ignored.append(f"{args.written('signal')} (without --time)")
        # A scheduler of release 0.1.0 knows no projects, so there the account is only an attribute.
        account = "" if policy.is_unsupported else stored_name(args.text("account"))
        stdin, *outputs = (self._stream(pattern, client) for pattern in self._patterns())
        templates = [stream.template() for stream in outputs if stream]
        opened_by_hopq = all(templates) and not self._mode
        chosen: dict[str, Any] = {
            "name": self._stored_name,
            "array": self._array and str(self._array),
            "cpus": place.cpus,
            "memory": place.mebibytes and place.mebibytes * MIB,
            "gpus": self._layout.gpus or None,
            "resource": resources or None,
            "partition": declared and declared.name,
            "project": policy.project_of(account) or None,
            "reservation": stored_name(args.text("reservation")) or None,
            "label": place.labels,
            "on_node": place.nodes,
            "not_on_node": place.excluded,
            "priority": self._priority(),
            "time_limit": (self._minutes * 60 or limits.SECONDS) if "time" in args else None,
            "propagate": self._propagate if "propagate" in args else None,
            "warn_signal": warn_signal,
            **self._rerun_options(declared),
            "scratch": "scratch" in args or None,
            "pin": False if "no-pin" in args else None,
            # Whatever the site's defaults are, the launcher travels in the job's environment, and
            # the proxy signal must reach srun.
            "clean_env": False,
            "warn_target": "all",
            "begin": self._begin,
            "hold": "hold" in args,
            "notify": self._notify,
            "cwd": self._folder,
            "results": False,
            "env": files.variables() | self._variables(place),
            "annotation": self._attributes(place, ignored).annotations(),
            **self._awaited.options(client, self._stored_name, self._rival),
            **dict(zip(("output", "error"), templates if opened_by_hopq else (), strict=False)),
        }
        if self._command != "sbatch":  # with a key, it might be given another singleton's job
            del chosen["key"]
        launch = Launcher(
            self._script,
            self._export(),
            str(site.folder()),
            self._array is not None,
            self._minutes,
            place.cpus,
            place.mebibytes or 0,
            self._warning,
            stdin,
            [] if opened_by_hopq else [stream for stream in outputs if stream],
            self._mode,
        )
        env = launch.environment()
        if launch.export.with_login:
            env |= {name: os.environ[name] for name in _OF_A_LOGIN if name in os.environ}
        if "pty" in self._interactive:
            env["TERM"] = terminal_kind()
        if not launch.export.is_all:
            env.setdefault("PATH", _BARE_PATH)
        submitter = Submitter()
        command = Launcher.command(self._script.path or self._name, self._arguments)
        job = checked_job(command, chosen, submitter)
        fields = options.wire_fields({"env": env}, native=True)
        fields["env"] |= submitter.origin(launch.export.assigned)
        return job.model_copy(
            update=fields | ({} if self._umask is None else {"umask": self._umask})
        )

    def _export(self) -> variables.Export:
        own = variables.without_job(options.without_job_variables(variables.as_started()))
        threads.fit(own, 0)  # drops the defaults of an enclosing job
        if self._command == "srun":  # its step must not read them again, over what was typed
            own = {name: value for name, value in own.items() if name not in input_variables.SRUN}
        return variables.export(self._args.text("export"), own)

    def _read_array(self) -> Array | None:
        if not self._args.text("array"):
            return None
        try:
            return Array.parse(values.array(self._args.text("array")))
        except ValueError as error:
            raise rejected(f"Invalid job array specification: {error}") from None

    def _patterns(self) -> tuple[str, str, str]:
        """Returns the patterns for stdin, stdout and stderr. srun opens its ranks' files itself."""
        if self._command != "sbatch":
            return "", "", ""
        given = [self._args.text(name) for name in ("input", "output", "error")]
        stdin, stdout, stderr = (os.devnull if each.lower() == "none" else each for each in given)
        stdout = stdout or ("slurm-%A_%a.out" if self._array else "slurm-%j.out")
        return stdin, stdout, stderr or stdout

    def _stream(self, pattern: str, client: Client) -> StreamPath | None:
        known: dict[str, object] = {"x": self._name, "s": "batch", "n": 0, "t": 0}
        if not self._array:
            known |= {"a": patterns.NO_INDEX, "b": patterns.NO_INDEX % 10}
        if any(
            not isinstance(part, str) and part.letter == "u" for part in patterns.parts(pattern)
        ):
            known["u"] = client.user
        return StreamPath.of(pattern, self._folder, known, bool(self._array)) if pattern else None

    def _files(self) -> SlurmPaths:
        folder = patterns.literal(self._folder)
        script = self._script.path and shlex.join([self._script.path, *self._arguments])
        streams = (pattern and os.path.join(folder, pattern) for pattern in self._patterns())
        return SlurmPaths(script[: limits.NOTE_CHARS], self._name, *streams)

    def _priority(self) -> int | None:
        args = self._args
        if "priority" in args:
            top = args.text("priority").upper() == "TOP"
            wanted = limits.PRIORITY if top else args.read("priority", values.integer) or 0
        elif "nice" in args:
            nice = args.read("nice", values.integer)
            wanted = -(100 if nice is None else nice)
        else:
            return None
        return priority(wanted)

    def _rerun_options(self, partition: partitions.Partition | None) -> dict[str, object]:
        """Returns the options that say whether hopq may run the job again.

        An interactive job is never run again. Unlike a job with `no_rerun`, it may be preempted.
        """
        if self._interactive:
            return {"no_rerun": False, **self._interactive}
        if self._command == "srun" and partition and partition.is_preemptible:
            return {"no_rerun": False, "stdin": True}
        if self._command == "srun" or "no-requeue" in self._args:
            return {"no_rerun": True}
        return {"no_rerun": False if "requeue" in self._args else None}

    def _warn_signal(self, partition: partitions.Partition | None) -> str | None:
        """Returns hopq's `warn_signal` for --signal, which sends the proxy signal.

        It is None unless a time limit or a preemption could end the job.
        """
        seconds = self._minutes * 60
        if partition and "time" not in self._args:
            seconds = int(partition.default_time or partition.max_time or 0)
        if not self._warning or not (seconds or (partition and partition.is_preemptible)):
            return None
        # The lead is at least a second, or the warning would arrive after the stop signal.
        lead = min(self._warning.lead, (seconds or limits.SECONDS) - _EARLIEST_WARNING)
        return f"{PROXY_SIGNAL}@{max(lead, 1)}"

    def _occasions(self, text: str) -> list[str]:
        """Translates --mail-type into the values of hopq's `notify`."""
        kinds = text.upper().replace(",", " ").split()
        if not any(kind in _MAIL or re.fullmatch(_OTHER_MAIL, kind) for kind in kinds):
            raise ValueError("write BEGIN, END, FAIL, ALL or NONE")
        if others := [kind for kind in kinds if kind not in _MAIL]:
            self._args.ignored.append(f"--mail-type={','.join(others)}")
        return [_MAIL[kind] for kind in kinds if kind in _MAIL]

    def _variables(self, place: NodeSelection) -> dict[str, str]:
        """Returns the SLURM_* variables that all tasks share. The launcher sets the rest."""
        args, plan = self._args, self._layout
        found: dict[str, object] = {
            "JOB_NAME": self._name,
            "JOB_QOS": args.text("qos") or DEFAULT_QOS,
            "JOB_PARTITION": place.choice.name or None,
            "CLUSTER_NAME": self.site.cluster_name,
            "SUBMIT_DIR": _here(),
            "SUBMIT_HOST": socket.gethostname(),
            "GPUS_ON_NODE": plan.gpus or None,
            "OPEN_MODE": self._mode[:1] or None,
            "OVERCOMMIT": 1 if "overcommit" in args else None,
            "MEM_PER_NODE": place.mebibytes if "mem" in args else None,
            "MEM_PER_CPU": args.read("mem-per-cpu", values.mebibytes),
            "MEM_PER_GPU": args.read("mem-per-gpu", values.mebibytes),
            "TASKS_PER_NODE": place.cpus // plan.cpus_per_rank,
            **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), 1),
            **dict.fromkeys(("NODEID", "PROCID", "LOCALID", "GTIDS", "PRIO_PROCESS"), 0),
        }
        if plan.ranks > 1 or any(f"ntasks{per}" in args for per in ("", "-per-node", "-per-gpu")):
            found |= dict.fromkeys(("NTASKS", "NPROCS", "TASKS_PER_NODE"), plan.ranks)
        if self._array:
            indices = self._array.indices
            found |= {
                "ARRAY_TASK_COUNT": len(indices),
                "ARRAY_TASK_MIN": indices.at(0),
                "ARRAY_TASK_MAX": indices.at(len(indices) - 1),
                "ARRAY_TASK_STEP": indices.pieces[0].step if len(indices.pieces) == 1 else 1,
            }
        named = {f"SLURM_{name}": str(value) for name, value in found.items() if value is not None}
        named |= {name: text for key, name in _PASSED_ON.items() if (text := args.text(key))}
        if named.get("SLURM_EXPORT_ENV", "").upper() == "ALL":
            del named["SLURM_EXPORT_ENV"]
        return named | {options.JOB_VARIABLES: variables.OF_A_JOB}

    def _attributes(self, place: NodeSelection, ignored: Sequence[str]) -> SlurmAttributes:
        args, plan = self._args, self._layout
        numbers = {
            "ntasks": plan.ranks,
            "cpus_per_task": plan.cpus_per_rank,
            "cpus": place.cpus,
            "memory": place.mebibytes,
            "mem_per_cpu": args.read("mem-per-cpu", values.mebibytes),
            "gpus": plan.gpus,
            "minutes": self._minutes,
            "begin": self._begin and int(self._begin.timestamp()),
            "asked_cpus": plan.cpus if "exclusive" in args else None,
            "numbering": ids.NUMBERING if self._array else None,
        }
        asked_memory = plan.mebibytes(args)
        texts = {name.replace("-", "_"): args.text(name) for name in _RECORDED.split()}
        return SlurmAttributes(
            command=self._command,
            partition=place.choice.name,
            submit_host=socket.gethostname(),
            ticket=os.urandom(8).hex() if self._awaited.singleton else "",
            asked_memory="" if asked_memory == place.mebibytes else str(asked_memory),
            ignored=shortened(" ".join(ignored), COMMENT_CHARS),
            **{name: str(number) for name, number in numbers.items() if number},
            **{k: v if k == "comment" else stored_name(v) for k, v in texts.items()},
        )


def _here() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise InvalidInput("the current folder no longer exists") from None
