"""The command that applies changed settings."""

from typing import TYPE_CHECKING

import click

from hopq.cli.command import command, connect, json_option

if TYPE_CHECKING:
    from broker.protocol.reloads import ReloadReport


@command("hopq reload --check\nhopq reload")
@click.option("--check", is_flag=True, help="Say what would change, and change nothing.")
@json_option
def reload(check: bool, as_json: bool) -> int:
    """Apply the settings file to the running cluster, and print what changed.

    The scheduler reads its own file, and reloads the workers that run in its HOPQ_HOME. Send any
    other worker SIGHUP. No task is disturbed, and a file with a mistake changes nothing.
    """
    from hopq.terminal import printing

    report = connect().reload(check=check)
    if as_json:
        printing.as_json(report)
    else:
        _print(report, check)
    for warning in report.warnings:
        printing.err(f"warning: {warning}")
    for failure in report.failures:
        printing.err(f"hopq: {failure}")
    return 1 if report.failures else 0


def _print(report: "ReloadReport", check: bool) -> None:
    from hopq.config.changes import describe
    from hopq.terminal.printing import out

    if report.changed:
        out(f"{'A reload would apply' if check else 'Applied'} from {report.file}:")
    else:
        out(f"Nothing {'would change' if check else 'changed'} with {report.file}.")
    for change in report.changed:
        daemons = "" if change.daemons == ("scheduler",) else f"  ({', '.join(change.daemons)})"
        out(f"  {describe(change)}{daemons}")
    if report.needs_restart:
        out("Each of these needs a restart of the daemons that it names:")
        for change in report.needs_restart:
            out(f"  {describe(change)}  ({', '.join(change.daemons)})")
        out("Stop only those daemons, and start them again. Their tasks run on.")
