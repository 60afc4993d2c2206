"""Slurm's format strings, and the tables that they make."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from broker.protocol.text import printable
from hopq.slurm.errors import SlurmError, quoted

Row = TypeVar("Row")

_WIDEST = 4096
_NAMED_WIDTH = 20


class OutputField(NamedTuple, Generic[Row]):
    """Something that a listing can print: its title, and how to read it from a row."""

    title: str
    read: Callable[[Row], object]
    width: int = 0  # its default width in an AccountingTable; negative aligns it left
    sort_key: Callable[[Row], Any] | None = None  # by default, rows sort by `read`
    is_whole: bool = False  # a long value overflows its column instead of being cut


class Column(NamedTuple, Generic[Row]):
    """A field, with the width and the alignment that a format string gives it."""

    field: OutputField[Row]
    width: int = 0  # 0: as wide as its text
    on_right: bool = False
    suffix: str = ""

    def cell(self, value: object, is_title: bool = False) -> str:
        text = printable(str(value))
        if self.width:
            text = text if self.field.is_whole and not is_title else text[: self.width]
            text = text.rjust(self.width) if self.on_right else text.ljust(self.width)
        return text + self.suffix


class FormatFields(Generic[Row]):
    """The fields of squeue or sinfo. A key of `table` lists a field's letter and its names."""

    def __init__(self, kind: str, table: Mapping[str, OutputField[Row]]) -> None:
        self._kind = kind
        keys = [(key, field) for words, field in table.items() for key in words.split()]
        self._by_letter = {key[1]: field for key, field in keys if key[0] == "%"}
        self._by_name = {key: field for key, field in keys if key[0] != "%"}

    def lettered(self, text: str) -> list[Column[Row]]:
        """Parses the format of -o, such as `%.18i %9P`."""
        if text == "%all":
            *most, last = self._by_letter.values()
            return [*(Column(field, suffix="|") for field in most), Column(last)]
        columns: list[Column[Row]] = [Column(OutputField("", lambda _: ""))]
        for part in re.finditer(r"%%|%(\.?)([0-9]*)(.?)|[^%]+", text, re.DOTALL):
            if part[1] is None:
                plain = "%" if part[0] == "%%" else part[0]
                columns[-1] = columns[-1]._replace(suffix=columns[-1].suffix + plain)
            else:
                field = self._find(self._by_letter, part[3])
                columns.append(Column(field, _width(part[2]), bool(part[1])))
        return columns

    def named(self, text: str) -> list[Column[Row]]:
        """Parses the format of -O, such as `JobID:.18|,Name`."""
        if text.lower() == "all":
            return self.lettered("%all")
        columns = []
        for item in filter(None, text.split(",")):
            name, colon, rest = item.partition(":")
            form = re.fullmatch(r"(\.?)([0-9]*)(.*)", rest, re.DOTALL)
            assert form is not None
            width = _width(form[2]) if colon else _NAMED_WIDTH
            columns.append(
                Column(self._find(self._by_name, name.lower()), width, bool(form[1]), form[3])
            )
        return columns

    def order(self, text: str) -> Callable[[list[Row]], None]:
        """Returns a function that sorts rows in the order of -S, such as `P,t,-p`."""
        keys = [
            (self._find(self._by_letter, letter, "sort"), sign == "-")
            for sign, letter in re.findall("([+-]?)([^,])", text)
        ]

        def sort(rows: list[Row]) -> None:
            for field, is_falling in reversed(keys):
                rows.sort(key=field.sort_key or field.read, reverse=is_falling)

        return sort

    def _find(
        self, fields: Mapping[str, OutputField[Row]], key: str, use: str = "format"
    ) -> OutputField[Row]:
        if key not in fields:
            raise SlurmError(f"Invalid {self._kind} {use} specification: {quoted(key)}")
        return fields[key]


def heading(columns: Sequence[Column[Row]]) -> str:
    return "".join(column.cell(column.field.title, is_title=True) for column in columns) + "\n"


def line(columns: Sequence[Column[Row]], row: Row) -> str:
    return "".join([column.cell(column.field.read(row)) for column in columns]) + "\n"


class AccountingTable(Generic[Row]):
    """A table of sacct and its relatives, in a format such as `JobID,State%20,JobName%-30`.

    With a `delimiter`, nothing is padded or cut. With `closed`, the delimiter also ends each line.
    `aliases` has further names for fields, in lower case, each with the field's title.
    """

    def __init__(
        self,
        fields: Iterable[OutputField[Row]],
        wanted: Iterable[str],
        delimiter: str | None = None,
        closed: bool = False,
        aliases: Mapping[str, str] = {},
    ) -> None:
        by_title = {field.title.lower(): field for field in fields}
        by_name = by_title | {name: by_title[title.lower()] for name, title in aliases.items()}
        self._delimiter = delimiter
        self._end = (delimiter if delimiter is not None and closed else "") + "\n"
        self.fields: list[OutputField[Row]] = []
        for item in wanted:
            form = re.fullmatch("([^%]+)(?:%(-?)([0-9]*))?", item.strip())
            start = form[1].lower() if form else "%"
            names = [name for name in by_name if start == "all" or name.startswith(start)]
            if not form or not names:
                raise SlurmError(f"Invalid field requested: {quoted(item)}")
            for name in by_title if start == "all" else [start if start in by_name else names[0]]:
                width = _width(form[3] or "") * (-1 if form[2] else 1)
                self.fields.append(by_name[name]._replace(width=width or by_name[name].width))

    def heading(self) -> Iterator[str]:
        if self._delimiter is not None:
            yield self.join([field.title for field in self.fields])
        else:
            yield self.join([field.title[: abs(field.width)] for field in self.fields])
            yield self.join(["-" * abs(field.width) for field in self.fields])

    def line(self, row: Row) -> str:
        return self.join([field.read(row) for field in self.fields])

    def join(self, values: Sequence[object]) -> str:
        texts = [printable(str(value)) for value in values]
        if self._delimiter is not None:
            return self._delimiter.join(texts) + self._end
        widths = (field.width for field in self.fields)
        return "".join(map(_padded, texts, widths)) + self._end


def _padded(text: str, width: int) -> str:
    if len(text) > abs(width):
        text = text[: abs(width) - 1] + "+"
    return (text.rjust(width) if width > 0 else text.ljust(-width)) + " "


def _width(digits: str) -> int:
    if len(digits) > 9 or int(digits or 0) > _WIDEST:
        raise SlurmError(f"a column may be at most {_WIDEST} wide, not {quoted(digits)}")
    return int(digits or 0)
