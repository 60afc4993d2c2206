"""Prints lines, JSON, tables and lists of fields, with control codes escaped."""

import itertools
import os
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, TextIO

import click

from broker.protocol.text import printable

if TYPE_CHECKING:
    from pydantic import BaseModel

_ROWS_AT_ONCE = 1_000
_COLORS = {
    "running": "cyan",
    "finished": "green",
    "up": "green",
    "failed": "red",
    "down": "red",
    "held": "yellow",
    "stopping": "yellow",
    "suspect": "yellow",
    "canceled": "magenta",
}


def out(line: str) -> None:
    """Prints one line to stdout."""
    _write(sys.stdout, line)


def err(text: str) -> None:
    """Prints a message to stderr, keeping its line breaks."""
    for line in text.split("\n"):
        _write(sys.stderr, line)
    sys.stderr.flush()


def write_bytes(stream: TextIO, data: bytes) -> None:
    stream.buffer.write(data)
    stream.buffer.flush()


def as_json(value: "BaseModel | Iterable[BaseModel]") -> None:
    """Prints a model, or a list of models. A list is streamed, with one object on each line."""
    if hasattr(value, "model_dump"):
        import json

        print(json.dumps(value.model_dump(mode="json"), indent=2))
        return
    opening = "["
    for item in value:
        # JSON does not escape the C1 control codes, so text outside ASCII is escaped here.
        text = item.model_dump_json()
        sys.stdout.write(f"{opening}\n{text if text.isascii() else _ascii(item)}")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    """Prints rows in aligned columns as they arrive, or the message `empty` if there are none."""
    cells = ([cell(value) for value in row] for row in rows)
    widths, header = [len(column) for column in columns], True
    in_color = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and "STATE" in columns
    colored = columns.index("STATE") if in_color else None
    while page := list(itertools.islice(cells, _ROWS_AT_ONCE)):
        widths = [max(width, *(len(row[at]) for row in page)) for at, width in enumerate(widths)]
        # Nothing is cut to fit the terminal: an id or a reason is worth a wrapped line.
        for row in [list(columns)] * header + page:
            words = [encodable(sys.stdout, text) for text in map(str.ljust, row, widths)]
            if colored is not None and (color := _COLORS.get(row[colored].partition(",")[0])):
                words[colored] = click.style(words[colored], fg=color)
            click.echo("  ".join(words).rstrip())
        header = False
    if header:
        err(empty)


def fields(pairs: Iterable[tuple[str, object]]) -> None:
    """Prints a name and a value on each line.

    Empty values are skipped.
    """
    known = [(name, value) for name, value in pairs if value is not None and value != ""]
    width = max(len(name) for name, _ in known)
    for name, value in known:
        lines = value if isinstance(value, list) else [cell(value)]
        for label, line in zip(itertools.chain([name], itertools.repeat("")), lines, strict=False):
            out(f"{label:<{width}}  {line}")


def cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    return "-" if value is None else printable(str(value))


def _ascii(item: "BaseModel") -> str:
    import json

    return json.dumps(item.model_dump(mode="json"), separators=(",", ":"))


def _write(stream: TextIO, line: str) -> None:
    stream.write(encodable(stream, printable(line)) + "\n")


def encodable(stream: TextIO, text: str) -> str:
    encoding = stream.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
