"""Commands that report on past work: `usage` and `efficiency`."""

from typing import Any

import click

from hopq.cli.command import CommaSeparated, command, complete_job, connect, json_option

# Spelt out, because importing the protocol's models would slow down --help and completion.
GROUPINGS = ("user", "project", "partition", "node", "month", "day")


@command("hopq usage --since 30d --by project\nhopq usage --since 2031-01 --by month,user --csv")
@click.option(
    "--since",
    metavar="WHEN",
    help="The first day: 2031-01-20, 2031-01, 2031, yesterday, or a time ago such as 30d. "
    "By default, the first of the month.",
)
@click.option("--until", metavar="WHEN", help="The last day, month or year. By default, today.")
@click.option(
    "--by",
    type=CommaSeparated(GROUPINGS),
    multiple=True,
    metavar="KEY",
    help=f"Group by one or more of: {', '.join(GROUPINGS)}. By default, by user.",
)
@click.option("--user", help="Only this user's usage.")
@click.option("--project", help="Only this project's usage.")
@click.option("--partition", help="Only the usage of this partition.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@json_option
def usage(by: tuple[list[str], ...], as_csv: bool, as_json: bool, **filters: Any) -> None:
    """Report what was charged in a period of whole days, in UTC.

    An attempt is charged when it ends. You see your own usage and your projects', and
    administrators see everyone's.
    """
    from hopq.terminal import usage_report

    if as_csv and as_json:
        raise click.UsageError("give --csv or --json, not both")
    keys: list[Any] = list(dict.fromkeys(key for group in by for key in group)) or ["user"]
    report = connect().usage(by=keys, **filters)
    if as_json:
        usage_report.as_json(report, keys)
    elif as_csv:
        usage_report.as_csv(report, keys)
    else:
        only = {key: filters[key] for key in ("user", "project", "partition")}
        usage_report.as_table(report, keys, only)


@command("hopq efficiency --since 30d\nhopq efficiency 12 13")
@click.argument("jobs", metavar="[JOB]...", nargs=-1, shell_complete=complete_job)
@click.option(
    "--since",
    metavar="WHEN",
    help="Only jobs that are live, or have ended since then. By default, 7d.",
)
@click.option("--user", help="Only this user's jobs.")
@click.option(
    "--limit",
    type=click.IntRange(1, 1_000),
    metavar="N",
    help="List this many steps. By default, 20, or all those of the jobs that you name.",
)
@json_option
def efficiency(jobs: tuple[str, ...], as_json: bool, **filters: Any) -> None:
    """List the jobs that wasted most, and what they should ask for next time.

    A job with several steps gets a line for each. You see your own jobs, and administrators see
    everyone's.
    """
    from hopq.terminal import printing, usage_report

    report = connect().efficiency(*jobs, **filters)
    if as_json:
        printing.as_json(report.steps)
    else:
        usage_report.efficiency_table(report)
    if not report.complete:
        printing.err("hopq: only the newest jobs were read; narrow it with --since or --user")
