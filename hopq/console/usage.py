"""Turns the scheduler's usage report into the table and the chart of the usage page.

The scheduler gives a row for each group on each day, which for many users is far more than a chart
can show. So the largest groups get a series each, and the rest share one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Literal, NamedTuple, assert_never

from pydantic import Field

from hopq import Client, InvalidInput, UsageRow
from hopq.console.queries import Query

_Day = Annotated[date, Field(ge=date(2000, 1, 1), le=date(2199, 12, 31))]
_Group = Literal["user", "project", "partition"]
_Measure = Literal["cpu_seconds", "gpu_seconds"]

_MOST_SERIES = 7  # the style sheet has this many colours, and a grey for the rest
_MOST_DAYS = 92  # a longer period is charted by the month
_MOST_YEARS = 10
_AMOUNTS = ("attempts", "cpu_seconds", "cpu_time", "gpu_seconds", "memory_byte_seconds")
_DAY = timedelta(days=1)


class Period(NamedTuple):
    """A run of days in UTC, which includes both of its ends."""

    first: date
    last: date

    @property
    def unit(self) -> Literal["day", "month"]:
        """What one column of the chart stands for."""
        return "day" if (self.last - self.first).days < _MOST_DAYS else "month"

    def columns(self) -> list[str]:
        """Returns each of its days or months, spelt as a `UsageRow` spells them."""
        days = (str(self.first + _DAY * n) for n in range((self.last - self.first).days + 1))
        return list(days if self.unit == "day" else dict.fromkeys(day[:7] for day in days))


class UsageQuery(Query):
    """What was charged in a period, as far as the scheduler lets the console's user see it."""

    period: Literal["month", "last-month", "week", "quarter", "year"] = "month"
    first: _Day | None = None  # these two replace the ends of `period`
    last: _Day | None = None
    by: _Group = "user"
    measure: _Measure = "cpu_seconds"  # what the chart shows, and the groups are ranked by
    user: str | None = None
    project: str | None = None
    partition: str | None = None
    slow = True

    def ask(self, client: Client) -> object:
        period = self.days(today=client.now().date())
        usage = client.usage(
            since=datetime.combine(period.first, time(), UTC),
            until=datetime.combine(period.last + _DAY, time(), UTC),
            by=[period.unit, self.by],
            user=self.user,
            project=self.project,
            partition=self.partition,
        )
        about = {"unit": period.unit, "cluster": usage.cluster, "partial": usage.partial}
        return period._asdict() | about | summarise(usage.rows, period, self.by, self.measure)

    def days(self, today: date) -> Period:
        usual = self._named_period(today)
        first, last = self.first or usual.first, self.last or usual.last
        if first > last:
            raise InvalidInput(f"the period cannot end on {last}, because it starts on {first}")
        if (last - first).days > _MOST_YEARS * 366:
            raise InvalidInput(
                f"the console shows {_MOST_YEARS} years at most; `hopq usage` reports any period"
            )
        return Period(first, last)

    def _named_period(self, today: date) -> Period:
        month = today.replace(day=1)
        match self.period:
            case "month":
                return Period(month, today)
            case "last-month":
                return Period((month - _DAY).replace(day=1), month - _DAY)
            case "week":
                return Period(today - 6 * _DAY, today)
            case "quarter":
                return Period(today - 89 * _DAY, today)
            case "year":
                next_month = (month + 31 * _DAY).replace(day=1)
                return Period(next_month.replace(year=next_month.year - 1), today)
            case _:
                assert_never(self.period)


def summarise(
    rows: Iterable[UsageRow], period: Period, by: _Group, measure: _Measure
) -> dict[str, object]:
    """Returns each group's totals, the largest first, and the chart's columns and series.

    The series whose name is None adds up the groups that have no series of their own.
    """
    totals: dict[str, dict[str, float]] = defaultdict(lambda: dict.fromkeys(_AMOUNTS, 0))
    charted: dict[str, Counter[str]] = defaultdict(Counter)  # by group, and then by column
    for row in rows:
        name = getattr(row, by)
        for amount in _AMOUNTS:
            totals[name][amount] += getattr(row, amount)
        charted[name][getattr(row, period.unit)] += getattr(row, measure)
    ranked = sorted(totals, key=lambda name: (-totals[name][measure], name))
    drawn, columns = [name for name in ranked if totals[name][measure]], period.columns()

    def series_of(name: str | None, groups: Sequence[str]) -> dict[str, object]:
        values = [sum(charted[group][column] for group in groups) for column in columns]
        return {"name": name, "values": values}

    series = [series_of(name, [name]) for name in drawn[:_MOST_SERIES]]
    if rest := drawn[_MOST_SERIES:]:
        series.append(series_of(None, rest))
    groups = [{"name": name, **totals[name]} for name in ranked]
    return {"groups": groups, "columns": columns, "series": series}
