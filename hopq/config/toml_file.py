"""Reads a TOML file, and names the line of any mistake in it."""

import operator
import re
import tomllib
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from broker.protocol.base import first_problem, quote
from hopq.config import text_file
from hopq.errors import InvalidInput

M = TypeVar("M", bound=BaseModel)

_MAX_BYTES = 2**20

# tomllib keeps no positions, so this finds the headers and keys of a file that it has accepted.
_DOTTED_NAME = r"""(?:[\w. \t-]|"[^"\n]+"|'[^'\n]+')++"""
_TOKEN = re.compile(
    rf"^[ \t]*(?P<brackets>\[\[?)(?P<table>{_DOTTED_NAME})\]\]?[ \t]*(?=#|$)"
    rf"|^(?P<key>{_DOTTED_NAME})="
    # Comments and strings are matched only so that nothing inside them is.
    r"""|#.*|"{3}(?s:\\.|[^\\])*?"{3,5}|'{3}(?s:.)*?'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*[']""",
    re.MULTILINE,
)

# Advice on a syntax error: a pattern for the faulty line, one for tomllib's message, and the text.
# The first row that matches is used.
_HINTS = (
    ("\0", "", "that line has a NUL character; save the file as UTF-8"),
    ("^ *```", "", "that line has a Markdown fence; delete it"),
    ("[\u2018\u2019\u201c\u201d]", "", "that line has curly quotes; use straight ones"),
    (
        "[\u00a0\u2000-\u200b\u202f\u3000\ufeff]",
        "",
        "that line has an invisible character that is not a plain space",
    ),
    (r"^\s*\[step\]", "", "start each step with [[step]], in double brackets"),
    ("", "^Cannot overwrite", "that key has a value already"),
    (r"^(\s*(-\s+)?[\w-]+:(\s|$)|---|\s*\{)", "", "the file must be TOML, as in {example}"),
    (r"=\s*(True|False|TRUE|FALSE|yes|no)\s*(#|$)", "", "write true or false, in lower case"),
    (r'=\s*\[?\s*"[^"]*\\', "(?i)escape|hex", "put a path with backslashes in 'single quotes'"),
    (
        r"""^(?!.*(true|false)).*=\s*(\[\s*)?[^\s"'\[{]*([A-Za-z:/%]|[0-9]-[0-9])""",
        "",
        "put text in quotes, as in {example}",
    ),
)

# Advice on keys that Slurm has, for which a similar key would mislead; by section and key.
_INSTEAD = {
    ("partitions", "nodes"): "a partition's nodes are those that have its `labels`, "
    "by default from `hopq worker --label partition=NAME`",
    ("partitions", "allowaccounts"): "list the accounts in `projects`",
    ("partitions", "allowgroups"): "list the groups' members in `users`",
}


def read_bytes(path: Path) -> bytes:
    return text_file.read_bytes(path, _MAX_BYTES)


def loads(text: str, name: str, example: str = 'lease = "30s"') -> dict[str, Any]:
    """Parses the text of the file `name`. `example` is a valid line, to show in an error."""
    try:
        return tomllib.loads(text)
    except ValueError as error:  # not only TOMLDecodeError: a number may have too many digits
        raise InvalidInput(f"{name}: {error}{_hint(text, str(error), example)}") from None
    except RecursionError:
        raise InvalidInput(f"{name}: it is nested too deeply") from None


def parse(data: bytes, path: Path, kind: type[M]) -> M:
    """Decodes and parses the bytes of the file `path`, and validates them as a `kind`."""
    text = text_file.decode(data, str(path))
    document = loads(text, str(path))
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        place, reason = first_problem(error)
        keys = [str(key) for key in place]
        match error.errors()[0]["type"]:
            case "model_type":
                reason = f"it must be a table, under the line [{'.'.join(keys)}]"
            case "dict_type":
                reason = "it must be a table, in { braces } or under a line in single [brackets]"
            case "tuple_type":
                reason = 'it must be a list, as in ["one", "another"]'
            case "int_type":
                reason = "it must be a whole number, without quotes"
            case "float_parsing":
                reason = "it must be a number, without quotes or a unit"
            case "extra_forbidden":
                reason = f"there is no such setting{_suggestion(kind, keys)}"
        raise InvalidInput(f"{where(path, text, place)}: {reason}") from None


def where(path: Path, text: str, keys: Sequence[str | int]) -> str:
    """Returns words like "settings.toml, line 7: stop.grace" for a key of the file `path`."""
    name = ".".join(str(key) for key in keys if key != "[key]")  # pydantic's mark for a bad name
    return f"{path}{line_of(text, keys)}: {name if name.isprintable() else quote(name)}"


def line_of(text: str, keys: Sequence[str | int]) -> str:
    """Returns words like ", line 7" for a key, or else for the nearest table around that key."""
    best, offset = 0, 0
    for start, path in _statements(text):
        depth = sum(takewhile(bool, map(operator.eq, path, keys)))
        if depth > best:
            best, offset = depth, start
    line = text.count("\n", 0, offset) + 1
    return f", line {line}" if best else ""


def _statements(text: str) -> Iterator[tuple[int, tuple[str | int, ...]]]:
    """Yields the offset and the full path of each header and key.

    The path of a key in the second [[step]] starts with ("step", 1).
    """

    def parts(dotted: str) -> tuple[str, ...]:
        return tuple(part.strip().strip("\"'") for part in dotted.split("."))

    table: tuple[str | int, ...] = ()
    indices: dict[str, int] = {}  # for each array of tables, the index of its latest table
    for token in _TOKEN.finditer(text):
        if token["table"]:
            first, *rest = parts(token["table"])
            if token["brackets"] == "[[" and not rest:
                indices[first] = indices.get(first, -1) + 1
            table = (first, indices[first], *rest) if first in indices else (first, *rest)
            yield token.start(), table
        elif token["key"]:
            yield token.start(), table + parts(token["key"])


def _hint(text: str, error: str, example: str) -> str:
    # Only the end of the message is tomllib's own. The rest may quote the file.
    place = re.search(r"\(at line (\d+), column \d+\)$", error)
    line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    for in_line, in_error, advice in _HINTS:
        if re.search(in_line, line[:1_000]) and re.search(in_error, error):
            return f"; {advice.format(example=example)}"
    return ""


def _suggestion(kind: type[BaseModel], keys: list[str]) -> str:
    """Suggests the key's plural, the same key in another table, or a similar key in its own."""
    import difflib

    if advice := _INSTEAD.get((keys[0], keys[-1].lower())):
        return f"; {advice}"
    table = "".join(f"{key}." for key in keys[:-1])
    own: Any = kind
    for key in keys[:-1]:  # a key names a field of a model, or an entry of a dict or a tuple
        own = (
            own.model_fields[key].annotation
            if is_table(own)
            else next(filter(is_table, get_args(own)), None)
        )
    beside = [table + name for name in _keys_of(own)]
    # The key of another section is no help within a table that has a name, such as a partition's.
    known = beside if keys[2:] else _keys_of(kind)
    elsewhere = [name for name in known if name.endswith(f".{keys[-1]}")]
    close = difflib.get_close_matches(keys[-1].lower(), _keys_of(own), 1)
    plural = [name for name in beside if name == f"{table}{keys[-1]}s"]
    found = plural + elsewhere + [table + name for name in close]
    return next((f"; did you mean {name}?" for name in found), "")


def _keys_of(kind: Any) -> list[str]:
    """Returns the keys of a table, and those of the tables that lie directly within it."""
    fields = kind.model_fields if is_table(kind) else {}
    tables = {name: each.annotation for name, each in fields.items() if is_table(each.annotation)}
    return [*fields, *(f"{name}.{key}" for name in tables for key in tables[name].model_fields)]


def is_table(kind: Any) -> bool:
    """Says whether a value of this type is written as a table with fixed keys."""
    return isinstance(kind, type) and issubclass(kind, BaseModel)
