"""Prints results: as JSON, as tables, or as a list of facts. Anyone's text is made safe first."""

import itertools
import os
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, TextIO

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


def say(line: str) -> None:
    _write(sys.stdout, line)


def tell(text: str) -> None:
    """To stderr. The text's own line breaks are kept."""
    for line in text.split("\n"):
        _write(sys.stderr, line)
    sys.stderr.flush()


def write_bytes(stream: TextIO, data: bytes) -> None:
    stream.buffer.write(data)
    stream.buffer.flush()


def as_json(value: "BaseModel | Iterable[BaseModel]") -> None:
    """A listing is written as it arrives, an object to a line."""
    if hasattr(value, "model_dump"):
        import json

        print(json.dumps(value.model_dump(mode="json"), indent=2))
        return
    opening = "["
    for item in value:
        # The C1 controls are the only ones that JSON lets through.
        text = item.model_dump_json()
        sys.stdout.write(f"{opening}\n{text if text.isascii() else _ascii(item)}")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    cells = ([_cell(value) for value in row] for row in rows)
    widths, header = [len(column) for column in columns], True
    while page := list(itertools.islice(cells, _ROWS_AT_ONCE)):
        if sys.stdout.isatty():
            _rich_table(columns, page, header)
        else:
            widths = [
                max(width, *(len(row[at]) for row in page)) for at, width in enumerate(widths)
            ]
            for row in [list(columns)] * header + page:
                say("  ".join(map(str.ljust, row, widths)).rstrip())
        header = False
    if header:
        tell(empty)


def facts(pairs: Iterable[tuple[str, object]]) -> None:
    known = [(name, value) for name, value in pairs if value is not None and value != ""]
    width = max(len(name) for name, _ in known)
    for name, value in known:
        lines = value if isinstance(value, list) else [_cell(value)]
        for label, line in zip(itertools.chain([name], itertools.repeat("")), lines, strict=False):
            say(f"{label:<{width}}  {line}")


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    return "-" if value is None else printable(str(value))


def _ascii(item: "BaseModel") -> str:
    import json

    return json.dumps(item.model_dump(mode="json"), separators=(",", ":"))


def _write(stream: TextIO, line: str) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(printable(line).encode(encoding, "backslashreplace").decode(encoding) + "\n")


def _rich_table(columns: Sequence[str], rows: list[list[str]], header: bool) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    plain = bool(os.environ.get("NO_COLOR"))
    grid = Table(box=None, pad_edge=False, show_header=header, header_style="" if plain else "bold")
    for column in columns:
        grid.add_column(column, no_wrap=column != columns[-1], overflow="fold")
    colored = columns.index("STATE") if "STATE" in columns and not plain else None
    for row in rows:
        grid.add_row(
            *(Text(c, _COLORS.get(c, "") if at == colored else "") for at, c in enumerate(row))
        )
    Console().print(grid)
