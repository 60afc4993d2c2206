"""Parses the command lines of every command but sbatch, srun and salloc."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from hopq.slurm.errors import SlurmError, quoted
from hopq.slurm.mapping import site
from hopq.slurm.options.getopt import OptionParser, print_help_or_version

_COMMON = "help usage version,V verbose,v"
_OFF = ("false", "f", "no", "0")  # the values with which a variable leaves its flag unset


class Arguments:
    """A parsed command line. Options go by their first long name, and `words` are the operands."""

    def __init__(self, given: Mapping[str, list[str]], words: list[str]) -> None:
        self._given = given
        self.words = words

    def __contains__(self, name: str) -> bool:
        return name in self._given

    def count(self, name: str) -> int:
        return len(self._given.get(name, ()))

    def value(self, name: str) -> str | None:
        """Returns the option's last value, or None if it was not given."""
        return self._given[name][-1] if name in self._given else None

    def items(self, name: str) -> list[str]:
        """Returns the items of an option that takes a comma-separated list and may be repeated."""
        return [item for value in self._given.get(name, ()) for item in value.split(",") if item]

    def ids(self, name: str) -> list[str]:
        return split_ids(self._given.get(name, ()))

    def delimiters(self) -> tuple[str | None, bool]:
        """Returns the delimiter that -p or -P asks for, and whether it also ends each line."""
        is_parsable = "parsable" in self or "parsable2" in self
        return (self.value("delimiter") or "|") if is_parsable else None, "parsable2" not in self

    def refuse_operands(self) -> None:
        if self.words:
            raise SlurmError(f"Unrecognized option: {quoted(self.words[0])}")

    def load_site(self, clusters: Iterable[str] = ()) -> site.SiteSettings:
        """Returns the site's settings, after checking that no other cluster is named."""
        settings = site.load()
        own = settings.cluster_name
        for name in filter(None, [*self.items("clusters"), *clusters]):
            if name.lower() not in ("all", "-1", own.lower()):
                raise SlurmError(f"No cluster {quoted(name)} is known; this one is {own}")
        return settings


class CommandSyntax(NamedTuple):
    """The options of one command."""

    synopsis: str
    options: str  # the honoured options, in `OptionParser`'s notation
    ignored: str = ""  # options that are accepted and have no effect
    refused: Mapping[str, str] = {}  # options that are refused, each with the reason
    variables: Mapping[str, str] = {}  # maps a variable to the option that it is a default for

    def read(self, words: Sequence[str]) -> Arguments | None:
        """Parses a command line. Returns None after printing the help or the version."""
        parser = OptionParser(" ".join([self.options, self.ignored, *self.refused, _COMMON]))
        options, others = parser.parse(words)
        given: dict[str, list[str]] = {}
        for name, value, _ in options:
            given.setdefault(name, []).append(value or "")
        if print_help_or_version(options, self._help):
            return None
        origins = {name: f"--{name}" for name in given}
        for variable, name in self.variables.items():
            value = os.environ.get(variable, "")
            is_off = value.lower() in _OFF and name in parser.names() and parser.is_flag(name)
            if value and not is_off and name not in given:
                given[name], origins[name] = [value], f"{variable} (--{name})"
        for entry, why in self.refused.items():
            if (name := _names(entry)[0]) in given:
                raise SlurmError(f"{origins[name]} is not supported: {why}")
        return Arguments(given, others)

    def _help(self) -> str:
        lines = [f"Usage: {self.synopsis}", "hopq's stand-in for Slurm's command. Its options:"]
        for entry in self.options.split():
            long, *rest = _names(entry)
            short = next((f"-{name}, " for name in rest if len(name) == 1), "    ")
            lines.append(f"  {short}--{long}" + {"=": "=VALUE", "?": "[=VALUE]"}.get(entry[-1], ""))
        return "\n".join(lines)


def abbreviated(word: str, known: Collection[str], what: str) -> str:
    """Returns the first known word that `word` spells, in any case, or abbreviates."""
    for each in known:
        if word and each.lower().startswith(word.lower()):
            return each
    raise SlurmError(f"the {what} {quoted(word)} is not supported; hopq has {', '.join(known)}")


def split_ids(lists: Iterable[str]) -> list[str]:
    """Splits lists of ids at spaces and commas, except for the commas in `12_[1,3]`."""
    return [each for text in lists for each in re.findall(r"(?:\[[^\[\]]*\]|[^\s,])+", text)]


def _names(entry: str) -> list[str]:
    return entry.rstrip("=?").split(",")
