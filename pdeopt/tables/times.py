"""A table's times, from one column or several, in the zone that its header or the key `timezone` gives."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from typing import TYPE_CHECKING

import numpy as np

from pdeopt.errors import InputError
from pdeopt.tables.arrow import pa
from pdeopt.tables.cells import TextCells
from pdeopt.tables.groups import distinct
from pdeopt.tables.headers import key
from pdeopt.tables.numbers import read_numbers
from pdeopt.tables.numeric_times import DAY, from_calendar, from_clock, from_compact, from_unix
from pdeopt.tables.timestamps import UNZONED, ZONED, read_moments
from pdeopt.tables.units import SECOND, Unit, conversion
from pdeopt.tables.zones import in_utc, zone_in_header, zone_named

if TYPE_CHECKING:
    from pdeopt.tables.table import Table

NUMBERS = "numbers"
# Names of the time that count only in a table with neither a time nor a date, since loggers write them beside those.
LESSER_NAMES = ["time_stamp", "timestamp_start", "timestamp_end", "epoch_time", "epoch", "unix_time", "utc", "valid"]
COUNTERS = ["second", "seconds", "minute", "minutes", "hour", "hours", "day", "days"]
PARTS = {
    "year": ["year", "yyyy", "yy", "yr"],
    "month": ["month", "mon", "mo", "MM"],
    "day": ["day", "dd", "dy"],
    "day of the year": ["doy", "day_of_year", "jday", "julian_day"],
    "hour": ["hour", "hh", "hr"],
    "minute": ["minute", "min", "mn", "mm"],
    "second": ["second", "sec", "ss"],
    "hhmm": ["hhmm", "hour_minute", "hrmn"],
}
SERIAL, SERIAL_OF_1970 = "days since 1899-12-30", 25569  # how spreadsheets count
# Python's dates end a year beyond these, which leaves room for any zone. A clock that is not set writes the year 1.
CALENDAR = [datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (2, 9999)]
_SINCE = re.compile(r"(\w+) since (\d{4}.*)")


@dataclass(frozen=True)
class Times:
    """The times of n rows."""

    values: np.ndarray  # numbers as written, or timestamps as seconds since 1970
    kind: str  # NUMBERS, ZONED or UNZONED
    column: int
    cells: TextCells  # one text for each row, which is read as the same time again
    written: np.ndarray  # the values before a zone, a calendar or an epoch was applied
    epoch: str = ""  # such as "hours since 2024-05-31", if the cells count from one
    clock: str = ""  # the zone that the header names, known or not
    zone: tzinfo | None = None  # of the header or the key, if the cells have none


def read_times(table: Table) -> Times:
    column = _time_column(table)
    times = _in_parts(table, column)
    if times is None:
        times = _in_one_column(table, table.column("t", "the time") if column is None else column)
    if times.kind == NUMBERS:
        return times
    is_outside = (times.values < CALENDAR[0]) | (times.values >= CALENDAR[1])
    table.refuse(is_outside, times.column, "which is not in the years 2 to 9998; correct it or remove the row")
    return _in_zone(table, times)


def moment_on_clock_of(table: Table, text: str, purpose: str) -> float:
    """A moment of the study, comparable with the table's times. One without a zone is in the table's."""
    times = table.times
    by_order = read_moments(TextCells.of([text.strip()]), table.format.date_order)
    found = {moments.seconds[0]: moments.kind for moments in by_order.values() if moments.readable}
    seconds, kind = found.popitem() if len(found) == 1 else (np.nan, "")
    if kind == UNZONED and times.zone:
        seconds, kind = in_utc(np.array([seconds]), times.zone)[0], ZONED
    if np.isnan(seconds):
        raise InputError(f"{purpose}: {text!r} is not one clear moment; write it like 2024-05-31 14:30:00")
    if times.kind != kind:
        fix = 'give the zone in both or in neither, or set the table\'s timezone = "..."'
        if times.kind == NUMBERS:
            fix = f"write timestamps, or remove `{purpose.split()[-1]}`"
            fix += f'; for a spreadsheet\'s day numbers, set units = {{ t = "{SERIAL}" }}'
        raise table.wrong(0, times.column, f"but {purpose} has {text}; {fix}")
    return float(seconds)


def dated_like(table: Table, other: Table) -> Table:
    """The table, with its times as a spreadsheet's day numbers if only that makes them meet the other's timestamps."""
    times, moments = table.times, other.times
    if times.kind != NUMBERS or moments.kind == NUMBERS or table.unit_by_key(times.column) is not None:
        return table
    seconds = (times.values - SERIAL_OF_1970) * DAY
    if seconds.min() > moments.values.max() + DAY or seconds.max() < moments.values.min() - DAY:
        return table
    units = {table.headers[times.column].text: SERIAL} | table.format.units
    return replace(table, format=table.format.model_copy(update={"units": units}))


def _time_column(table: Table) -> int | None:
    names = ["t", "date", *([] if "t" in table.format.columns else LESSER_NAMES)]
    named = next((table.column(name) for name in names if table.has(name)), None)
    return counting_column(table) if named is None and "t" not in table.format.columns else named


def counting_column(table: Table) -> int | None:
    """Return the column that is named after a unit of time, unless others beside it make it part of a date or clock."""
    counts = {column for name in COUNTERS for column in table.matches(name)}
    is_alone = len(counts) == 1 and counts.issuperset(_part_columns(table).values())
    return table.column(table.headers[counts.pop()].text) if is_alone else None


def _in_one_column(table: Table, column: int) -> Times:
    cells = table.cells[column].compact()
    table.refuse(cells.equal(""), column, "but a time is needed; fill it in or remove the row")
    if table.has("date") and _is_clock(cells):
        cells = table.cells[table.column("date")].joined(cells, " ")
    elif any(read_numbers(cells[:1].to_arrow()).fits.values()):
        return _from_numbers(table, column, cells)
    return _timestamps(table, column, cells)


def _is_clock(cells: TextCells) -> bool:
    return bool(re.match(r"\d{1,2}:", cells.text(0)))


def _from_numbers(table: Table, column: int, cells: TextCells) -> Times:
    """A unit under the key `units` says that the numbers are plain ones, whatever they look like."""
    numbers, by_key = table.filled(column), table.unit_by_key(column)
    plain = Times(numbers, NUMBERS, column, cells, numbers)
    if since := _SINCE.fullmatch(by_key or table.headers[column].unit):
        step, epoch = conversion(Unit.of(since[1]), SECOND), read_moments(TextCells.of([since[2]]), None)["year-first"]
        if step and epoch.readable:
            seconds = (epoch.seconds[0] + step.factor * numbers).round(6)
            if step.factor > 60 and len(np.unique(seconds.round())) == len(np.unique(seconds)):
                seconds = seconds.round()  # 10:10 is 0.42361 of a day, which is just before it
            return replace(
                plain, values=seconds, kind=ZONED if epoch.zoned[0] or not epoch.seconds[0] else UNZONED, epoch=since[0]
            )
    if by_key is not None:
        return plain
    if (compact := from_compact(numbers)) is not None:
        return replace(plain, values=compact, kind=UNZONED)
    if (unix := from_unix(numbers)) is not None:
        return replace(plain, values=unix, kind=ZONED)
    return plain


def _timestamps(table: Table, column: int, cells: TextCells) -> Times:
    by_order, count = read_moments(cells, table.format.date_order), len(table.rows)
    best = max(by_order.values(), key=lambda moments: moments.readable)
    if best.readable < count:
        fix = "write every time as a number, or every one with its date, like 2024-05-31 14:30:00"
        raise table.wrong(best.readable, column, f"which is not a time like the others; {fix}")
    fitting = [order for order, moments in by_order.items() if moments.readable == count]
    differs = np.any([by_order[order].seconds != best.seconds for order in fitting], axis=0)
    fix = " or ".join(f'"{order}"' for order in fitting)
    table.refuse(differs, column, f"whose day and month can be read in two ways; set date_order = {fix}")
    table.refuse(best.zoned != best.zoned[0], column, f"among {best.kind}; give the zone on every row or on none")
    return Times(best.seconds, best.kind, column, cells, best.seconds)


def _in_parts(table: Table, column: int | None) -> Times | None:
    """The times, if their date or clock is spread over columns such as year, month, day and hour.

    `column` is that of the time or the date, if the table has one.
    """
    parts = _part_columns(table)
    is_clock = column is not None and _is_clock(table.cells[column])
    if column is not None and not is_clock and key(table.headers[column].unit) == "hhmm":
        parts["hhmm"], column = column, table.column("date") if table.has("date") else None
    has_calendar = "year" in parts and parts.keys() & {"day", "day of the year"}

    if column is None and has_calendar:
        day = _days(table, parts)
    elif column is not None and has_calendar and is_clock and not table.has("date"):
        return _timestamps(table, column, _as_text(_days(table, parts), "D").joined(table.cells[column], " "))
    elif column is not None and table.matches("date") == [column] and parts.keys() & {"hour", "hhmm"}:
        dates = _in_one_column(table, column)
        if dates.kind != UNZONED or (dates.values % DAY).any():
            return None
        day = dates.values
        table.changes.add("the hour is added to the date")
    else:
        return None

    hour, minute, second, hhmm = (_part(table, parts, name) for name in ("hour", "minute", "second", "hhmm"))
    if "hhmm" in parts:
        hour, minute = np.divmod(hhmm, 100)
    seconds = day + from_clock(hour, minute, second)
    named = next(parts[name] for name in ("hhmm", "hour", "year") if name in parts)
    table.refuse(np.isnan(seconds), named, "in a row whose parts are no time of day; correct the row")
    return Times(seconds, UNZONED, named, _as_text(seconds, "ms" if (seconds % 1).any() else "s"), day)


def _days(table: Table, parts: dict[str, int]) -> np.ndarray:
    """The start of each row's day. A day without a month is counted through the year."""
    year = _part(table, parts, "year")
    year = np.where(year < 100, (year - 69) % 100 + 1969, year)  # as in strptime, 68 is 2068 and 69 is 1969
    if {"month", "day"} <= parts.keys():
        day = from_calendar(year, _part(table, parts, "month"), _part(table, parts, "day"))
    else:
        count = _part(table, parts, "day of the year" if "day of the year" in parts else "day")
        if parts.keys() & {"hour", "hhmm"}:  # otherwise its fraction is the time of day
            count = np.floor(count)
        day = np.where((count >= 1) & (count < 367), from_calendar(year, 1, 1) + ((count - 1) * DAY).round(), np.nan)
    table.refuse(np.isnan(day), parts["year"], "in a row whose parts are no date; correct the row")
    return day


def _part(table: Table, parts: dict[str, int], name: str) -> np.ndarray:
    """Return a part of each row's time, which is 0 if it has no column."""
    if name not in parts:
        return np.zeros(len(table.rows))
    table.used.add(parts[name])
    return table.filled(parts[name])


def _part_columns(table: Table) -> dict[str, int]:
    """Return the column of each part of a date or a clock. Only letter case tells the month MM from the minute mm."""
    found = {}
    for column, header in enumerate(table.headers):
        name = header.name.strip("# ") if header.stem == "mm" else header.stem
        for part, names in PARTS.items():
            if name in names or table.format.columns.get(part) == header.text:
                found[part] = column
    return found


def _as_text(seconds: np.ndarray, precision: str) -> TextCells:
    first, index = distinct([seconds], len(seconds))
    moments = (seconds[first] * 1000).round().astype(int).astype("datetime64[ms]").astype(f"datetime64[{precision}]")
    return TextCells(pa.array(moments).cast(pa.string()), index)


def _in_zone(table: Table, times: Times) -> Times:
    """Apply the zone. One in the cells counts first, then the key `timezone`, and then the header."""
    headers = [table.headers[column] for column in (times.column, *table.matches("date"))]
    stated = zone_in_header(" ".join(f"{header.text} ({header.unit})" for header in headers))
    name = table.format.timezone or stated
    zone = zone_named(name) if name else None
    if table.format.timezone and zone is None:
        fix = 'give a place, such as "America/Chicago", or an offset, such as "-06:00"'
        raise InputError(f"{table.label}: timezone = {name!r} is not one known zone; {fix}")
    times = replace(times, clock="" if table.format.timezone else stated, zone=zone)
    if zone is None or times.kind == ZONED:
        return times
    seconds = in_utc(times.values, zone)
    fix = 'remove the row, or set an offset, such as timezone = "+01:00", if the logger kept one all year'
    table.refuse(np.isnan(seconds), times.column, f"which the clocks of {name} skip or show twice; {fix}")
    table.notes.append(f"{table.label}: times are taken to be in {zone}")
    return replace(times, values=seconds, kind=ZONED)
