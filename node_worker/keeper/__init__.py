"""The keeper: a small process that owns the processes of one attempt at a time.

The worker never starts a task itself. It starts keepers, and sends each keeper orders over a
control socket. A keeper needs neither the worker nor the network to enforce a lease, a time limit
or a stop. So the worker can crash, hang or be upgraded while its tasks run.

    worker --control socket--> keeper --> the attempt's processes
                                 |
                                 +------> its record, a file in the spool

A keeper runs under `python -I -S`, and this package uses the standard library alone. So does
`broker.streams`, which it imports.

Starting at most once
    A keeper appends a `start` line to its record before it starts any process, and an `ended`
    line when the last process has gone. If it cannot write the first line, it starts nothing. So,
    within one boot, an attempt that has no `start` line has never run. A keeper also declines an
    attempt whose lease has already run out, because the scheduler may have placed that task
    elsewhere by then.

The lease and freezing
    Every attempt has a lease: a time, on a clock that all the processes of the machine share,
    until which the attempt may run. The worker renews it while heartbeats get through. When the
    lease runs out, the keeper freezes the processes. It does not kill them, since the cause may
    be an outage of the broker that costs no work. Only an order to thaw, which carries a lease
    that is still valid, lets them run again. A frozen attempt that is told to stop is killed
    without being thawed, so it never runs beside its replacement. An attempt that stays frozen
    for `abandon_after` is killed too. A step with `on_isolation = "continue"` is never frozen.

The stop sequence
    A cancel, a time limit and the node's shutdown all take the same steps (see `lifecycle`):

    1. The step's `on_stop` command runs, if it has one.
    2. Every process of the attempt gets the stop signal.
    3. The processes have the grace period to exit.
    4. The rest are killed, repeatedly, until none is left or `kill_timeout` has passed.

    A forced stop begins at step 4. The result is reported only when no process is left, or with
    `stopped = "unkillable"`, which drains the node and retires the keeper.

    A cancel takes this path: `server.Keeper._read`, `Keeper._take_order`, `Keeper._obey`,
    `Lifecycle.obey`, `Lifecycle._stop`, `Lifecycle._begin_stop`, `Lifecycle._begin_grace`,
    `AttemptProcesses.signal`, and the `Tree.signal` of `linux` or `windows`.

Hung file systems
    Any call that names a user's path can block for hours, and the keeper's loop must go on. So all
    such calls are in `user_paths`, and on Linux a child makes them. The child counts as one of the
    attempt's processes: it is frozen with them, and killed at a stop or a deadline. The keeper
    makes the calls itself only for a task whose paths are all on the node's own disks
    (`linux.local_paths`), and never keeps a user's file open. Files in /proc that can hang with
    their process are read on a thread (`linux.procfs`).

Containment
    A `Tree` is all the processes of the current attempt, however they have detached themselves.
    On Linux the keeper is a child subreaper, and uses a cgroup too where it may make one. On
    Windows the processes are in a Job Object. A task can add an outside process to its tree with
    `hopq adopt`.

The guard
    A task must not outlive its keeper, because nothing would then enforce its lease. On Linux the
    keeper's parent is a guard: a subreaper that waits for the keeper to die or be stopped, and
    then kills whatever is left. It does the same if the keeper is stuck past a deadline, as on a
    dead spool (`linux.watchdog`). If both are killed, the worker clears up (`system.sweep`). On
    Windows the kernel kills a Job Object's processes when the keeper dies.

Upgrades
    A keeper goes on running while hopq's files are replaced, so it imports all of this package
    that it needs when it starts. `protocol` has the rules for the lines that it exchanges. A
    running worker of the last release starts the scripts below by path, so they keep their names
    and their arguments.

The modules, from the top down:

    start, read_as, remove_folders          The scripts that a worker runs
    server              The main loop, the control socket and the record
    exec_sessions       The commands of `hopq exec`
    forwards            The connections of `hopq forward`
    tickets             The keeper's end of streams
    task_socket         The socket for a task that runs as another user
    memory_meter        When memory is measured, and when it is reported
    live_usage          Samples an attempt's use, with `usage_sampler`, and its steps in `srun_log`
    attempt_processes   Starts an attempt's processes with their folder, environment and output
    attachments         The stdin or the terminal of an interactive task, and its client
    terminal_input      A client's keys and sizes, for a terminal
    attempt_folders     Sees to it that an attempt's private folders are removed
    step_context        What the attempts of a step have in common
    system              One set of names for what `linux` and `windows` each provide
    user_paths          Every call that names a user's path
    task_folders        Makes and removes a scratch folder or a batch folder
    output, results_file                    The spool's copy of the output, and HOPQ_RESULTS
    lifecycle           The state machine of an attempt, which the simulation runs too
    protocol, lines     The types of the lines, and their encoding
    account, errors, layout                 The task's user, `LaunchError`, and the spool's paths
    loopback            Connects to a port of the node itself
    screen_modes        The modes that output has switched on in a terminal
    pipes               Enlarges a busy pipe
    side_call           A call on a thread that can be abandoned
"""
