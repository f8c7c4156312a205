"""One record a reading, from a long or a wide table, with the tables that are joined to it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pdeopt.errors import InputError, suggest
from pdeopt.readings import positions
from pdeopt.study.data_sections import ReadingsSection
from pdeopt.tables.cells import TextCells
from pdeopt.tables.groups import first_rows
from pdeopt.tables.table import Table
from pdeopt.tables.table_finder import read_table

QUALITY = ["sigma", "weight", "detected", "detection_limit"]  # never taken from a wind table, which has its own
MAX_WIND_AGE = 1.5  # how long a row of a wind table serves steady readings, in usual intervals between its rows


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

    def __len__(self) -> int:
        return len(self.row)

    def kept(self, values: np.ndarray) -> np.ndarray:
        return values if self.keep.all() else values[self.keep]

    def kept_times(self) -> TextCells:
        """As the user wrote them."""
        return self.table.times.cells[self.kept(self.row)]

    def tables(self, name: str = "") -> list[Joined]:
        """Where to look for a column, in order."""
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

    def drop(self, bad: np.ndarray, why: str) -> None:
        bad = bad & self.keep
        if not (count := np.count_nonzero(bad)):
            return
        self.keep = self.keep & ~bad
        readings = f"{count:,} reading{'s' if count > 1 else ''}{self._whose(bad)}"
        self.table.note(self.row[bad], f"{readings} left out, as {why}")
        if not self.keep.any():
            raise InputError(f"{self.table.notes[-1]}. That leaves no readings; correct the table or the study")

    def _whose(self, chosen: np.ndarray) -> str:
        """In a wide table, a row does not say which sensors are meant."""
        if not self.wide:
            return ""
        some = np.flatnonzero(chosen.reshape(-1, len(self.wide)).any(axis=0))
        if len(some) == len(self.wide):
            return ""
        return f" of {', '.join(self.names[i] for i in some[:10])}{' and others' if len(some) > 10 else ''}"


class SensorList(NamedTuple):
    """A table with one row a sensor."""

    table: Table
    names: list[str]
    row: np.ndarray  # of each name


def read_records(section: ReadingsSection, variables: list[str], notes: list[str]) -> Records:
    """`variables` are further columns that the readings' table may have."""
    others = ["value", "sensor", "t", *QUALITY, *variables]
    if section.sensors is None:
        return _long(read_table(section.file, ["x", "y", *others, *positions.NAMES], section, notes))
    format = section.model_copy(update={"sheet": section.sensors_sheet})
    listed = _sensor_list(read_table(section.sensors, ["sensor", *positions.NAMES], format, notes))
    table = read_table(section.file, [*listed.names, *others], section, notes)
    if table.has("sensor") and (table.has("value") or not any(map(table.has, listed.names))):
        return _long_with_list(table, listed)
    return _wide(table, listed)


def join_wind(records: Records, table: Table, timed: bool) -> None:
    """Give each record the latest row of the wind table that is not after it."""
    own, wind = records.table.times, table.times
    if own.kind != wind.kind:
        raise InputError(f"{table.label}: has {wind.kind}, but {records.table.label} has {own.kind}; write both alike")
    order = np.argsort(wind.values, kind="stable")
    latest = np.searchsorted(wind.values[order], own.values, side="right") - 1
    row = order[latest.clip(0)]
    records.wind = Joined(table, row[records.row])
    steps = np.diff(np.unique(wind.values))
    if not len(steps):
        return
    unserved, stale = latest < 0, own.values - wind.values[row] > MAX_WIND_AGE * np.median(steps)
    if timed:
        records.table.note(np.flatnonzero(stale), f"{table.label} has no recent row, so an older one holds")
    else:
        unserved |= stale
    records.drop(unserved[records.row], f"{table.label} has no wind for that time")


def _sensor_list(table: Table) -> SensorList:
    """The names may be in the first column, under any header."""
    unnamed = not table.has("sensor") and not any(0 in table.matches(name) for name in positions.NAMES)
    column = 0 if unnamed else table.column("sensor")
    table.used.add(column)
    names, index = table.names(column)
    row = first_rows(index)
    table.refuse(row[index] != np.arange(len(index)), column, "which is listed twice; keep one row a sensor")
    return SensorList(table, names, row)


def _long(table: Table) -> Records:
    records = Records(table, np.arange(len(table.rows)), np.ones(len(table.rows), bool))
    if table.has("sensor"):
        records.names, records.sensor = table.names(table.column("sensor"))
    return records


def _long_with_list(table: Table, listed: SensorList) -> Records:
    """Names are looked up in any letter case, if that is clear."""
    column = table.column("sensor")
    names, index = table.names(column)
    exact = {name: i for i, name in enumerate(listed.names)}
    loose = {name.casefold(): i for name, i in exact.items()}
    if len(loose) < len(exact):
        loose = {}
    found = np.array([exact.get(name, loose.get(name.casefold(), -1)) for name in names])
    if found.min() < 0:
        unknown = int(found.argmin())
        hint = suggest(names[unknown], listed.names[:200])
        table.refuse(index == unknown, column, f"which is not in {listed.table.label}; {hint}")
    sensor, count = found[index], len(index)
    sensors = Joined(listed.table, listed.row[sensor])
    return Records(table, np.arange(count), np.ones(count, bool), listed.names, sensor, sensors=sensors)


def _wide(table: Table, listed: SensorList) -> Records:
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
            rivals = f"{owners[column]!r} and {name!r}"
            raise InputError(f"{table.label}: one column fits the sensors {rivals}; give each a column of its name")
    if len(units := {table.headers[column].unit for column in columns} - {""}) > 1:
        table.notes.append(f"{table.label}: the sensors' units differ ({', '.join(sorted(units))}); none is converted")
    row, sensor = np.divmod(np.arange(len(table.rows) * len(names)), len(names))
    sensors = Joined(listed.table, listed.row[present][sensor])
    return Records(table, row, np.ones(len(row), bool), names, sensor, columns, sensors)
