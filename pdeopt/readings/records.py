"""One record a reading, from a long or a wide table, with the tables that are joined to it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pdeopt.errors import InputError, suggest
from pdeopt.readings import positions
from pdeopt.study.data_sections import ReadingsSection
from pdeopt.tables.arrow import pa
from pdeopt.tables.cells import TextCells
from pdeopt.tables.column_units import Kind, stated_unit
from pdeopt.tables.groups import first_rows
from pdeopt.tables.numbers import read_numbers
from pdeopt.tables.table import Table
from pdeopt.tables.table_finder import read_table
from pdeopt.tables.times import NUMBERS
from pdeopt.wording import number_of

QUALITY = ["sigma", "weight", "detected", "detection_limit"]  # never taken from a wind table, which has its own


class Joined(NamedTuple):
    """A table, and each record's row of it."""

    table: Table
    row: np.ndarray


@dataclass
class Records:
    """m possible readings. Those that are left out stay in every array, and only `keep` changes."""

    table: Table
    row: np.ndarray  # (m,) index into the table's rows
    keep: np.ndarray  # (m,)
    names: list[str] = field(default_factory=list)  # of the sensors, if they have any
    sensor: np.ndarray | None = None  # (m,) index into `names`
    wide: list[int] = field(default_factory=list)  # the table's column for each sensor, if it has one each
    sensors: Joined | None = None
    wind: Joined | None = None
    unlisted: np.ndarray | None = None  # (m,) true where the sensor is not in `sensors`. Those must be left out

    def __len__(self) -> int:
        return len(self.row)

    def kept(self, values: np.ndarray) -> np.ndarray:
        return values if self.keep.all() else values[self.keep]

    def kept_times(self) -> dict[str, np.ndarray | TextCells]:
        """The times as the user wrote them, under a header that has their zone or their unit."""
        times = self.table.times
        unit = str(stated_unit(self.table, times.column, Kind.TIME)) if times.kind == NUMBERS else times.epoch
        header = f"t, {times.clock} ({unit})" if times.clock and unit else f"t ({unit or times.clock})"
        return {header.removesuffix(" ()"): times.cells[self.kept(self.row)]}

    def tables(self, name: str = "") -> list[Joined]:
        """Return the tables in which to look for a column, in order."""
        wind = None if name in QUALITY else self.wind
        return [joined for joined in (wind, Joined(self.table, self.row), self.sensors) if joined]

    def has(self, name: str) -> bool:
        return any(table.has(name) for table, _ in self.tables(name))

    def holder(self, name: str) -> Joined:
        """The table that has this column, or else the first that should."""
        return next((joined for joined in self.tables(name) if joined.table.has(name)), self.tables(name)[0])

    def numbers(self, name: str, purpose: str = "") -> np.ndarray:
        table, row = self.holder(name)
        return table.measurements(table.column(name, purpose))[row]

    def refuse(self, bad: np.ndarray, name: str, problem: str) -> None:
        if (bad := bad & self.keep).any():
            table, row = self.holder(name)
            raise table.wrong(row[bad.argmax()], table.column(name), problem)

    def refuse_unlisted(self) -> None:
        if self.unlisted is not None and self.sensors and (bad := self.unlisted & self.keep).any():
            column = self.table.column("sensor")
            hint = suggest(self.table.cells.text(column, int(bad.argmax())), self.names[:200])
            fix = f"{hint} To leave such rows out, use `select`" if hint.endswith("?") else f"{hint}, or use `select`"
            self.table.refuse(bad, column, f"which is not in {self.sensors.table.label}; {fix}")

    def drop(self, bad: np.ndarray, why: str) -> None:
        """Leave records out, and note their rows with the reason. Leaving out the last is an error."""
        bad = bad & self.keep
        if not (count := int(np.count_nonzero(bad))):
            return
        self.keep = self.keep & ~bad
        self.table.note(self.row[bad], f"{number_of(count, 'reading')}{self._whose(bad)} left out, as {why}")
        if not self.keep.any():
            raise InputError(f"{self.table.notes[-1]}. That leaves no readings; correct the table or the study")

    def _whose(self, chosen: np.ndarray) -> str:
        """Name the sensors of these records, where a row of a wide table does not say which are meant."""
        if not self.wide:
            return ""
        some = np.flatnonzero(chosen.reshape(-1, len(self.wide)).any(axis=0))
        if len(some) == len(self.wide):
            return ""
        return f" of {', '.join(self.names[i] for i in some[:10])}{' and others' if len(some) > 10 else ''}"


class NamedRows(NamedTuple):
    """A table with one row for each name, such as that of the sensors."""

    table: Table
    names: list[str]
    row: np.ndarray  # of each name


def read_records(section: ReadingsSection, variables: list[str], notes: list[str]) -> Records:
    """Find the readings and their sensors. `variables` are further columns that the readings' table may have."""
    others = ["value", "sensor", "t", *QUALITY, *variables]
    if section.sensors is None:
        return _long(read_table(section.file, ["x", "y", *others, *positions.NAMES], section, notes))
    format = section.model_copy(update={"sheet": section.sensors_sheet})
    listed = named_rows(read_table(section.sensors, ["sensor", *positions.NAMES], format, notes), "sensor", "sensor")
    table = read_table(section.file, [*listed.names, *others], section, notes)
    if table.has("sensor") and (table.has("value") or not any(map(table.has, listed.names))):
        return _long_with_list(table, listed)
    return _wide(table, listed)


def named_rows(table: Table, header: str, noun: str) -> NamedRows:
    """The names are under `header`, or else in the first column, under any header. `noun` says what they name."""
    unnamed = not table.has(header) and not any(0 in table.matches(name) for name in positions.NAMES)
    column = 0 if unnamed else table.column(header)
    table.used.add(column)
    names, index = table.names(column)
    row = first_rows(index)
    table.refuse(row[index] != np.arange(len(index)), column, f"which is listed twice; keep one row a {noun}")
    return NamedRows(table, names, row)


def _long(table: Table) -> Records:
    """Each row is a reading, with its position."""
    records = Records(table, np.arange(len(table.rows)), np.ones(len(table.rows), bool))
    if table.has("sensor"):
        records.names, records.sensor = table.names(table.column("sensor"))
    return records


def _long_with_list(table: Table, listed: NamedRows) -> Records:
    """Each row names a listed sensor. Case does not count, and numbers match by value, unless two then coincide."""
    column = table.column("sensor")
    names, index = table.names(column)
    exact = {name: i for i, name in enumerate(listed.names)}
    loose = {name: i for i, name in enumerate(_loosely(listed.names))}
    if len(loose) < len(exact):
        loose = {}
    found = np.array([exact.get(name, loose.get(like, -1)) for name, like in zip(names, _loosely(names), strict=True)])
    sensor, count = found.clip(0)[index], len(index)
    sensors, unlisted = Joined(listed.table, listed.row[sensor]), (found < 0)[index] if found.min() < 0 else None
    rows, keep = np.arange(count), np.ones(count, bool)
    return Records(table, rows, keep, listed.names, sensor, sensors=sensors, unlisted=unlisted)


def _loosely(names: list[str]) -> list[str | float]:
    """Return the forms in which names are compared, so that a valve's position 1.000E+00 is the sensor 1."""
    numbers = read_numbers(pa.array(names, pa.string()))
    values = np.where(numbers.fits["."], numbers.value["."], numbers.value[","]).tolist()
    return [value if np.isfinite(value) else name.casefold() for name, value in zip(names, values, strict=True)]


def _wide(table: Table, listed: NamedRows) -> Records:
    """Each listed sensor has a column, and each cell of those is a reading."""
    present = np.array([table.has(name) for name in listed.names])
    if not present.any():
        raise InputError(
            f"{table.label}: has no column 'sensor', nor one named after a sensor of {listed.table.label}, "
            f"such as {listed.names[0]!r}; use the same names in both"
        )
    listed.table.note(listed.row[~present], f"left out, as {table.label} has no column for the sensor")
    names = [name for name, there in zip(listed.names, present, strict=True) if there]
    columns = [table.column(name) for name in names]
    owners: dict[int, str] = {}
    for name, column in zip(names, columns, strict=True):
        if owners.setdefault(column, name) != name:
            both = f"{owners[column]!r} and {name!r}"
            raise InputError(f"{table.label}: one column fits the sensors {both}; give each a column of its name")
    row, sensor = np.divmod(np.arange(len(table.rows) * len(names)), len(names))
    sensors = Joined(listed.table, listed.row[present][sensor])
    return Records(table, row, np.ones(len(row), bool), names, sensor, columns, sensors)
