"""The options that a daemon of release 0.1.0 would ignore, and must therefore not be given."""

from broker.protocol.specs import JobSpec, StepOptions, StepSpec

# The levels (see `release.py`) from which a daemon obeys them.
SCHEDULER_FROM = 2
WORKER_FROM = 3


def for_newer_worker(step: StepOptions) -> tuple[str, ...]:
    """Returns the flags of a step's options that keep it off older workers.

    Soft limits and pinning are left out. Every job has those, and it can run without them.
    """
    flags: tuple[str, ...] = ("--scratch",) if step.scratch else ()
    flags += ("--clean-env",) if step.clean_env else ()
    flags += ("--preemptible",) if step.preemptible else ()  # it must be warned, and stop in time
    if isinstance(step, StepSpec) and step.is_interactive:
        flags += ("--pty",) if step.pty else ("--stdin",)
    return (*flags, "--warn-target") if step.warn_target == "command" else flags


def for_newer_scheduler(options: JobSpec | StepOptions) -> str | None:
    """Returns the flag of an option that an older scheduler would drop, if there is one."""
    if isinstance(options, JobSpec):
        of_steps = filter(None, map(for_newer_scheduler, options.steps))
        return "--propagate" if options.propagate else next(of_steps, None)
    for name in ("partition", "project", "reservation"):
        if getattr(options, name):
            return f"--{name}"
    return "--no-pin" if options.pin is False else next(iter(for_newer_worker(options)), None)
