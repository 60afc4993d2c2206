"""Writes the launcher: the shell code that sets up a Slurm job's environment and runs its script.

The launcher and the script travel in the job's environment. So they are stored only in the journal,
and a node needs nothing but /bin/sh. Jobs that are already queued keep the launcher that they were
submitted with, so `srun` must go on understanding its variables.

A second piece of shell code travels in HOPQ_BATCH_END. A keeper that finds that variable gives the
job a private folder, HOPQ_BATCH_FOLDER, and runs the code if hopq has stopped the job. Such a job
is also told the memory, the time limit and the reservation of its attempt, which may have changed
since the submit.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from broker.protocol import limits
from hopq.slurm.mapping.signals import PROXY_SIGNAL
from hopq.slurm.mapping.variables import LAUNCHER, Export
from hopq.slurm.notation import ids, patterns
from hopq.slurm.notation.values import SignalOption
from hopq.slurm.submit.script import BatchScript

_END = "HOPQ_BATCH_END"
_PIECE = 30_000  # characters of the script in each variable; Linux allows a variable 128 KiB
# How the launcher, and hopq's own `output` option, spell the placeholders of Slurm's patterns.
_IN_SHELL = {
    "j": "$SLURM_JOB_ID",
    "a": "$HOPQ_INDEX",
    "A": "$HOPQ_JOB_ID",
    "b": "$((HOPQ_INDEX % 10))",
    "N": "$HOPQ_NODE",
    "r": "$((HOPQ_ATTEMPT - 1))",
}
_IN_HOPQ = {"a": "{index}", "A": "{job}", "N": "{node}"}
# The names that sh passes on untouched. It may drop a name that it cannot use, such as that of an
# exported function, and it obeys or resets its own. So `env` sets all the others, after sh.
_SURVIVES_SH = re.compile(
    r"(?!(IFS|OPT(IND|ARG|ERR)|PS[0-4]|PPID|E?UID|LINENO|RANDOM|SECONDS|OLDPWD|SHELLOPTS|BASH\w*"
    r"|hopq_\w*)\Z)[A-Za-z_][A-Za-z0-9_]*"
)

# Loads the user's login environment. sh would drop the functions that a bash login exports, such
# as `module`, so each is carried through sh as the value of a plain variable.
_LOGIN = """
hopq_report='exec /bin/sh -c "export -p >&3"'
case $SHELL in */bash) hopq_report='hopq_count=0 hopq_functions=
    while IFS= read -rd "" hopq_entry; do
        [[ $hopq_entry = BASH_FUNC_* ]] || continue
        export "hopq_f$((++hopq_count))=$hopq_entry"
        export hopq_functions+=" hopq_f$hopq_count"
    done < <(command -p env -0); '$hopq_report
esac
eval "$("${SHELL:-/bin/sh}" -lc "$hopq_report" 3>&1 >/dev/null 2>&1)"
"""
_LOGINS_FUNCTIONS = r"""
for hopq_name in $hopq_functions; do eval "set -- \"\$$hopq_name\" \"\$@\""; done
unset $hopq_functions hopq_functions
"""
_IN_AN_ARRAY = (
    ids.NUMBER_IN_SHELL + "export SLURM_ARRAY_JOB_ID=$HOPQ_JOB_ID SLURM_ARRAY_TASK_ID=$HOPQ_INDEX"
)
_JOB_VARIABLES = """
hopq_id=$(command -p id) hopq_now=$(command -p date +%s)
hopq_uid=${hopq_id#uid=} hopq_gid=${hopq_id#* gid=} hopq_user=${hopq_id%% gid=*}
hopq_user=${hopq_user#*[(]}
export SLURM_JOB_ID SLURM_JOBID=$SLURM_JOB_ID SLURM_TASK_PID=$$ SLURM_JOB_START_TIME=$hopq_now \\
    SLURM_JOB_UID="${hopq_uid%%[!0-9]*}" SLURM_JOB_GID="${hopq_gid%%[!0-9]*}" \\
    SLURM_JOB_USER="${hopq_user%[)]}" SLURM_JOB_NODELIST=$HOPQ_NODE SLURM_NODELIST=$HOPQ_NODE \\
    SLURMD_NODENAME=$HOPQ_NODE HOSTNAME=$HOPQ_NODE SLURM_CPUS_ON_NODE=$HOPQ_CPUS \\
    SLURM_JOB_CPUS_PER_NODE=$HOPQ_CPUS HOPQ_SLURM_JOB_KEEPER=$PPID ENVIRONMENT=BATCH
[ $HOPQ_ATTEMPT = 1 ] || export SLURM_RESTART_COUNT=$((HOPQ_ATTEMPT - 1))
[ -z "$SLURM_GPUS_ON_NODE" ] || export SLURM_JOB_GPUS="$CUDA_VISIBLE_DEVICES"
[ -n "$SLURM_MEM_PER_NODE" ] || unset SLURM_MEM_PER_NODE
[ -n "$SLURM_MEM_PER_CPU" ] || unset SLURM_MEM_PER_CPU
[ -n "$SLURM_MEM_PER_GPU" ] || unset SLURM_MEM_PER_GPU
[ -d "${TMPDIR:=/tmp}" ] || command -p mkdir -p -- "$TMPDIR" 2>/dev/null
[ -d "$TMPDIR" ] && [ -w "$TMPDIR" ] && [ -x "$TMPDIR" ] || TMPDIR=/tmp
export TMPDIR
"""
# A worker of release 0.1.0 sets neither variable, and then the values of the submit stand.
_PRESENT_LIMITS = """
hopq_seconds=${{HOPQ_BATCH_SECONDS-{seconds}}} hopq_size=${{HOPQ_BATCH_MEBIBYTES-0}}
if [ $hopq_seconds -gt 0 ] && [ $hopq_seconds -lt {unlimited} ]; then
    export SLURM_JOB_END_TIME=$((hopq_now + hopq_seconds))
fi
if [ $hopq_size -gt 0 ] && [ "$HOPQ_CPUS $hopq_size" != "{cpus} {mebibytes}" ]; then
    [ -z "$SLURM_MEM_PER_NODE" ] || SLURM_MEM_PER_NODE=$hopq_size
    [ -z "$SLURM_MEM_PER_CPU" ] || SLURM_MEM_PER_CPU=$((hopq_size / HOPQ_CPUS))
    [ -z "$SLURM_MEM_PER_GPU" ] || SLURM_MEM_PER_GPU=$((hopq_size / ${{SLURM_GPUS_ON_NODE:-1}}))
fi
unset HOPQ_BATCH_SECONDS HOPQ_BATCH_MEBIBYTES
"""
# Likewise. A partition that is only labels is not the scheduler's, and so stays as submitted.
_PRESENT_POLICY = """
[ -z "$HOPQ_PARTITION" ] || export SLURM_JOB_PARTITION="$HOPQ_PARTITION"
[ -z "$HOPQ_PROJECT" ] || export SLURM_JOB_ACCOUNT="$HOPQ_PROJECT"
export SLURM_JOB_RESERVATION="${HOPQ_BATCH_RESERVATION-$SLURM_JOB_RESERVATION}"
[ -n "$SLURM_JOB_RESERVATION" ] || unset SLURM_JOB_RESERVATION
unset HOPQ_BATCH_RESERVATION
"""
# Chooses the shell for --wrap as a keeper does for `--shell`, so that `module` is found.
_SHELL_OF_A_COMMAND = """
hopq_shell=/bin/sh
[ -z "{has_odd_names}$hopq_functions" ] || [ ! -x /bin/bash ] || hopq_shell=/bin/bash
set -- $hopq_shell "$hopq_folder/slurm_script" "$@"
"""
# A keeper of release 0.1.0 gives the job no folder. The launcher then makes one, and leaves an
# orphan to remove it when the script has ended.
_FOLDER = """
hopq_folder=$HOPQ_BATCH_FOLDER
if [ -z "$hopq_folder" ]; then
    hopq_folder=$(command -p mktemp -d "$TMPDIR/hopq-slurm.XXXXXXXX") || exit
    case $hopq_folder in /*) ;; *) hopq_folder=$PWD/$hopq_folder; esac
    ( trap '' HUP INT TERM USR1 USR2 ALRM
      { while kill -0 $$; do command -p sleep 0.2; done; command -p rm -rf "$hopq_folder"; } &
    ) >/dev/null 2>&1
fi
"""
# Writes the script, and the file of `steps/allocation.py`.
_FILES = """
printf %s {pieces} >"$hopq_folder/slurm_script" && : >"$hopq_folder/steps" || exit
command -p chmod 700 "$hopq_folder/slurm_script" "$hopq_folder/steps" || exit
export HOPQ_SLURM_JOB_STEPS="$hopq_folder/steps"
unset HOPQ_BATCH_FOLDER {names}
"""
# Writes the lines with which Slurm ends the log of a job that it has stopped. A site's node hooks
# get the job's environment too, and their ends are not the job's.
_CLOSING_LINE = """
case $HOPQ_TASK_ID in *_node_*) exit; esac
hopq_why=
case $HOPQ_CAUSE in
    finished) exit;;
    time_limit) hopq_why=' DUE TO TIME LIMIT';;
    requeued) hopq_why=' DUE TO JOB REQUEUE';;
    preempted) hopq_why=' DUE TO PREEMPTION';;
    node_lost) hopq_why=' DUE TO NODE FAILURE';;
esac
set -- "*** JOB $SLURM_JOB_ID ON $HOPQ_NODE CANCELLED AT $(command -p date +%FT%T)$hopq_why ***"
[ "$HOPQ_CAUSE" != out_of_memory ] || set -- "$1" "Detected 1 oom_kill event in \
StepId=$SLURM_JOB_ID.batch. Some of the step tasks have been OOM Killed."
printf 'slurmstepd: error: %s\\n' "$@"
"""
# Starts a helper that turns the proxy signal into the real one for the batch shell. The helper is
# orphaned, so that the script's own `wait` does not wait for it.
_WARN_THE_BATCH_SHELL = f"""
( (trap 'kill -{{signal}} $$' {PROXY_SIGNAL}; trap '' HUP USR1 USR2 ALRM
   command -p sleep 2147483647 &
   while wait $!; [ $? -gt 128 ] && kill -0 $!; do :; done) & ) >/dev/null 2>&1
"""


class StreamPath(NamedTuple):
    """The absolute path of a job's stream. Only placeholders unknown at the submit remain."""

    parts: tuple[str | patterns.Placeholder, ...]

    @classmethod
    def of(
        cls, pattern: str, folder: str, known: Mapping[str, object], is_array: bool
    ) -> "StreamPath":
        same = {"J": "j"} if is_array else {"J": "A", "j": "A"}
        parts: list[str | patterns.Placeholder] = [] if pattern.startswith("/") else [folder + "/"]
        for part in patterns.parts(pattern):
            if isinstance(part, str) or part.letter in known:
                parts.append(part if isinstance(part, str) else patterns.text(part, known))
            else:
                parts.append(part._replace(letter=same.get(part.letter, part.letter)))
        return cls(tuple(part for part in parts if part))

    @property
    def fields(self) -> list[patterns.Placeholder]:
        return [part for part in self.parts if not isinstance(part, str)]

    def template(self) -> str | None:
        """Returns the path as a template for hopq's `output`, or None if that cannot express it."""
        if any(field.width or field.letter not in _IN_HOPQ for field in self.fields):
            return None
        return "".join(
            re.sub("[{}]", r"\g<0>\g<0>", part) if isinstance(part, str) else _IN_HOPQ[part.letter]
            for part in self.parts
        )

    def word(self) -> str:
        """Returns the path as one word of shell, which the launcher expands."""

        def spelt(field: patterns.Placeholder) -> str:
            value = _IN_SHELL[field.letter]
            return f'"$(printf %0{field.width}d {value})"' if field.width else f'"{value}"'

        return "".join(shlex.quote(p) if isinstance(p, str) else spelt(p) for p in self.parts)


class Launcher(NamedTuple):
    """The command and the environment of a hopq task that runs a batch script."""

    script: BatchScript
    export: Export
    programs: str  # the folder of Slurm's commands
    is_array: bool
    minutes: int
    cpus: int
    mebibytes: int
    warning: SignalOption | None
    stdin: StreamPath | None
    outputs: Sequence[StreamPath]  # stdout and stderr, unless hopq itself opens them
    open_mode: str

    @staticmethod
    def command(name: str, arguments: Sequence[str]) -> list[str]:
        return ["/bin/sh", "-c", f'eval "${LAUNCHER}"', name, *arguments]

    def environment(self) -> dict[str, str]:
        """Returns the exported variables, and those that carry the launcher and the script."""
        text = self.script.text
        pieces = _numbered("TEXT", [text[at : at + _PIECE] for at in range(0, len(text), _PIECE)])
        variables = self.export.variables
        plain = {k: v for k, v in variables.items() if _SURVIVES_SH.fullmatch(k)}
        odd = _numbered("ODD", [f"{k}={v}" for k, v in variables.items() if k not in plain])
        over_login = [f"{k}={v}" for k, v in plain.items() if self.export.with_login]
        kept = _numbered("KEPT", over_login)
        number = _IN_AN_ARRAY if self.is_array else "SLURM_JOB_ID=$HOPQ_JOB_ID"
        carriers = " ".join([LAUNCHER, _END, *pieces, *odd, *kept])
        lines = [
            _LOGIN * self.export.with_login,
            f"export {_values(kept)}" * bool(kept),
            f'PATH={shlex.quote(self.programs)}:"$PATH"; export PATH' * (not self.export.is_all),
            number,
            _JOB_VARIABLES,
            _PRESENT_LIMITS.format(
                seconds=self.minutes * 60,
                unlimited=limits.SECONDS,
                cpus=self.cpus,
                mebibytes=self.mebibytes,
            ),
            _PRESENT_POLICY,
            *self._redirections(),
            _FOLDER,
            self._choose_program(),
            f'set -- {_values(odd)} "$@"',
            _LOGINS_FUNCTIONS * self.export.with_login,
            _FILES.format(pieces=_values(pieces), names=carriers),
            self._arm_warning(),
            'exec /usr/bin/env -- "$@"' if odd or self.export.with_login else 'exec "$@"',
        ]
        stderr = f">>{self.outputs[-1].word()}" if self.outputs else ">&2"
        code = {
            LAUNCHER: _joined(lines),
            _END: _joined([number, f"{_CLOSING_LINE.strip()} {stderr}"]),
        }
        return ({} if self.export.with_login else plain) | pieces | odd | kept | code

    def _choose_program(self) -> str:
        """Returns shell code that sets "$@" to the command line that runs the script."""
        if self.script.is_inline:
            return self.script.text
        if self.script.is_wrapped:
            are_plain = all(k.isidentifier() and k.isascii() for k in self.export.variables)
            return _SHELL_OF_A_COMMAND.format(has_odd_names="" if are_plain else "yes")
        return f'set -- {shlex.join(self.script.interpreter)} "$hopq_folder/slurm_script" "$@"'

    def _arm_warning(self) -> str:
        if self.warning is None:
            return ""
        if self.warning.batch:
            return _WARN_THE_BATCH_SHELL.format(signal=self.warning.signal)
        return f"export HOPQ_SLURM_JOB_NOTICE={self.warning.signal}"

    def _redirections(self) -> Iterator[str]:
        for number, stream in enumerate(self.outputs, 1):
            yield f"hopq_file={stream.word()}"
            yield '[ -d "${hopq_file%/*}/" ] || command -p mkdir -p -- "${hopq_file%/*}"'
            is_own = not self.is_array or any(field.letter in "aj" for field in stream.fields)
            if self.open_mode == "truncate":
                yield ': >"$hopq_file"'
            elif is_own and not self.open_mode:  # as in hopq, only the first attempt truncates
                yield '[ $HOPQ_ATTEMPT != 1 ] || : >"$hopq_file"'
            yield f'exec {number}>>"$hopq_file"'
        if self.stdin:
            yield f"exec <{self.stdin.word()}"


def _joined(lines: Sequence[str]) -> str:
    return "\n".join(filter(None, (line.strip() for line in lines)))


def _numbered(kind: str, values: Sequence[str]) -> dict[str, str]:
    return {f"HOPQ_SLURM_JOB_{kind}_{number}": value for number, value in enumerate(values)}


def _values(variables: Mapping[str, str]) -> str:
    return " ".join(f'"${name}"' for name in variables)
