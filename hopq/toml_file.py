"""Reads a TOML file as people really save it, and says exactly where it is wrong."""

import codecs
import difflib
import re
import tomllib
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from broker.protocol.base import first_problem, quote
from hopq.errors import InvalidInput

M = TypeVar("M", bound=BaseModel)

_MAX_BYTES = 2**20
_BY_MARK = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LOOK_ALIKES = {
    "^ *```": "a Markdown fence; delete it",
    "[\u2018\u2019\u201c\u201d]": "curly quotes; use straight ones",
    "[\u00a0\u2000-\u200b\u202f\u3000\ufeff]": "an invisible character that is no plain space",
}


def read_bytes(path: Path) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from error
    if len(data) > _MAX_BYTES:
        raise InvalidInput(f"{path} is larger than the limit of 1M")
    return data


def parse(data: bytes, path: Path, kind: type[M]) -> M:
    text = _decode(data, path)
    try:
        return kind.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise InvalidInput(f"{path}: {error}{_hint(text, str(error))}") from None
    except RecursionError:
        raise InvalidInput(f"{path}: it is nested too deeply") from None
    except ValidationError as error:
        place, reason = first_problem(error)
        keys = [str(key) for key in place]
        if error.errors()[0]["type"] == "model_type":
            reason = f"it must be a table, under the line [{'.'.join(keys)}]"
        elif error.errors()[0]["type"] == "extra_forbidden":
            reason = f"there is no such setting{_suggestion(kind, keys)}"
        name = ".".join(keys)
        name = name if name.isprintable() else quote(name)
        raise InvalidInput(f"{path}{_line_of(text, keys)}: {name}: {reason}") from None


def _decode(data: bytes, path: Path) -> str:
    encoding = next((name for mark, name in _BY_MARK if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in data[:2]:  # UTF-16 with no mark
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(
            f"{path}, line {line}: this is not UTF-8; save the file as UTF-8"
        ) from None
    return re.sub("\r+\n?", "\n", text).removesuffix("\x1a")


def _hint(text: str, error: str) -> str:
    number = re.search(r"line (\d+)", error)
    line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
    for pattern, what in _LOOK_ALIKES.items():
        if re.search(pattern, line):
            return f"; that line has {what}"
    if re.search(r"""=\s*[^\s"'\[{]*[A-Za-z:/]""", line) and not re.search("true|false", line):
        return '; put text in quotes, as in lease = "30s"'
    if re.search(r'=\s*"[^"]*\\', line):
        return "; put a path with backslashes in 'single quotes'"
    return ""


def _line_of(text: str, keys: list[str]) -> str:
    table, best = "", ""
    for number, line in enumerate(text.split("\n"), start=1):
        if header := re.match(r"\s*\[+\s*([^\]]*?)\s*\]", line):
            table = header[1]
            if table == keys[0] and not best:
                best = f", line {number}"
        elif (key := re.match(r"""\s*["']?([^\s="']+)["']?\s*=""", line)) and (
            f"{table}.{key[1]}".lstrip(".") == ".".join(keys[:2])
        ):
            return f", line {number}"
    return best


def _suggestion(kind: type[BaseModel], keys: list[str]) -> str:
    known = list(kind.model_fields)
    for table, field in kind.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            known += [f"{table}.{name}" for name in field.annotation.model_fields]
    elsewhere = [name for name in known if name.endswith(f".{keys[-1]}")]
    table = "".join(f"{key}." for key in keys[:-1])
    beside = [name.removeprefix(table) for name in known if name.startswith(table)]
    close = [table + name for name in difflib.get_close_matches(keys[-1].lower(), beside, 1)]
    return next((f"; did you mean {name}?" for name in elsewhere + close), "")
