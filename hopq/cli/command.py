"""What the commands share: an example in their help, common options, and completion."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.shell_completion import CompletionItem

from hopq.errors import HopqError, Refused
from hopq.terminal.process import PIPE_CLOSED

if TYPE_CHECKING:
    from hopq.client.client import Client

F = TypeVar("F", bound=Callable[..., Any])


# Spelt out, because importing their enums would slow down --help and completion.
STATES = ("queued", "held", "running", "stopping", "finished", "failed", "canceled")
CAUSES = (
    "exit_code",
    "signal",
    "canceled",
    "time_limit",
    "out_of_memory",
    "node_lost",
    "launch_failed",
    "preempted",
)


class Command(click.Command):
    """A command whose help ends with an example."""

    def __init__(self, *args: Any, example: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.example = example
        self.context_settings.setdefault("help_option_names", ["-h", "--help"])
        self.context_settings.setdefault("max_content_width", 100)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            for line in self.example.splitlines():
                formatter.write(f"  {line}\n")


class Group(Command, click.Group):
    """A group of commands, which its help lists in the order of their definition."""

    command_class = Command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click would exit with 1, which here means "refused"
            return PIPE_CLOSED

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


class CommaSeparated(click.Choice[str]):
    """One or more of the choices, with commas between them."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return [
            click.Choice.convert(self, each.strip().lower(), param, ctx)
            for each in value.split(",")
        ]


def command(example: str, name: str | None = None, **kwargs: Any) -> Callable[[Any], Command]:
    return click.command(name, cls=Command, example=example, **kwargs)


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Combines decorators into one, so that commands can share a set of options."""

    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def connect() -> "Client":
    """Returns a client that is closed when the command ends."""
    from hopq.client.client import Client

    return click.get_current_context().with_resource(Client())


def pairs(
    _ctx: click.Context, _param: click.Parameter, values: tuple[str, ...]
) -> dict[str, str] | None:
    """Turns the values of a repeated NAME=VALUE option into a dict."""
    if any("=" not in value for value in values):
        raise click.BadParameter("write it as NAME=VALUE")
    return dict(value.split("=", 1) for value in values) or None


def refuse_to_replace(files: Mapping[Path, bytes]) -> None:
    """Raises Refused if any of the files exists with other content."""
    for path, content in files.items():
        if path.exists() and path.read_bytes() != content:
            raise Refused(f"{path} exists and differs, so nothing was written; --force replaces it")


def _check_timeout(_ctx: click.Context, _param: click.Parameter, value: str | None) -> str | None:
    """Refuses a bad --timeout before the command changes anything."""
    if value is not None:
        from hopq.client.timeouts import seconds_of

        seconds_of(value)
    return value


def _flatten(
    _ctx: click.Context, _param: click.Parameter, values: tuple[list[str], ...]
) -> list[str]:
    return [value for group in values for value in group]


def _completer(find: "Callable[[Client], list[tuple[str, str]]]") -> Any:
    """Makes a shell completion from `find`, which returns words and their descriptions."""

    def complete(_ctx: click.Context, _param: click.Parameter, typed: str) -> list[CompletionItem]:
        from broker.protocol.text import printable
        from hopq.client.client import Client

        try:
            with Client(timeout=1) as client:
                found = find(client)
        except HopqError:
            return []
        return [
            CompletionItem(word, help=printable(hint))
            for word, hint in found
            if word.startswith(typed)
        ]

    return complete


complete_job = _completer(lambda client: [(str(job.id), job.name) for job in client.jobs()])
complete_node = _completer(lambda client: [(node.name, node.state) for node in client.nodes()])
complete_partition = _completer(
    lambda client: [(each.name, "default" * each.default) for each in client.partitions()]
)
complete_project = _completer(lambda client: [(each.name, "") for each in client.projects()])
complete_reservation = _completer(
    lambda client: [(each.name, each.note or "") for each in client.reservations()]
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
state_option = click.option(
    "--state",
    type=CommaSeparated(STATES),
    multiple=True,
    callback=_flatten,
    metavar="STATE",
    help=f"Only those in these states: {', '.join(STATES)}.",
)
node_option = click.option("--node", shell_complete=complete_node, help="Only those on this node.")
cause_option = click.option(
    "--cause",
    type=click.Choice(CAUSES),
    metavar="CAUSE",
    help=f"Only tasks that failed or are held for this cause: {', '.join(CAUSES)}.",
)
user_option = click.option("--user", help="Only this user's jobs.")
name_option = click.option("--name", help="Only jobs with this name.")
timeout_option = click.option(
    "--timeout",
    metavar="T",
    callback=_check_timeout,
    help="Give up after this long, with status 124.",
)
id_argument = click.argument("target", metavar="ID", shell_complete=complete_job)
