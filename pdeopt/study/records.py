"""One record a reading, from a long or a wide table, with the tables that are joined to it."""

from dataclasses import dataclass, field

import numpy as np

from pdeopt.errors import InputError, suggest
from pdeopt.study import positions
from pdeopt.study.data_sections import ReadingsSection
from pdeopt.study.table import Table
from pdeopt.study.table_finder import read_table

QUALITY = ["sigma", "weight", "detected", "detection_limit"]  # never taken from a wind table, which has its own


@dataclass
class Records:
    """m possible readings. Those that are left out stay in every array, and only `keep` changes."""

    table: Table
    row: np.ndarray  # (m,) index into the table's rows
    keep: np.ndarray  # (m,)
    names: list[str] = field(default_factory=list)  # of the sensors, if they have any
    sensor: np.ndarray | None = None  # (m,) index into `names`
    wide: list[int] = field(default_factory=list)  # the table's column for each sensor, if it has one each
    sensors: tuple[Table, np.ndarray] | None = None  # the sensor table, and each record's row of it
    wind: tuple[Table, np.ndarray] | None = None  # likewise

    def tables(self, name: str = "") -> list[tuple[Table, np.ndarray]]:
        """Where to look for a column, in order."""
        return [each for each in (None if name in QUALITY else self.wind, (self.table, self.row), self.sensors) if each]

    def has(self, name: str) -> bool:
        return any(table.has(name) for table, _ in self.tables(name))

    def find(self, name: str, purpose: str = "") -> tuple[Table, int, np.ndarray]:
        """The table with this column, the column, and each record's row there."""
        table, row = next((each for each in self.tables(name) if each[0].has(name)), self.tables(name)[0])
        return table, table.column(name, purpose), row

    def numbers(self, name: str, purpose: str = "") -> np.ndarray:
        table, column, row = self.find(name, purpose)
        return table.measurements(column)[row]

    def refuse(self, bad: np.ndarray, name: str, problem: str) -> None:
        if (bad := bad & self.keep).any():
            table, column, row = self.find(name)
            raise table.wrong(row[bad.argmax()], column, problem)

    def drop(self, bad: np.ndarray, why: str) -> None:
        bad = bad & self.keep
        self.keep = self.keep & ~bad
        if not (count := int(bad.sum())):
            return
        whose = ""
        if self.wide and self.sensor is not None and len(some := np.unique(self.sensor[bad])) < len(self.wide):
            whose = f" of {', '.join(self.names[i] for i in some[:10])}{' and others' * (len(some) > 10)}"
        self.table.note(self.row[bad], f"{count:,} reading{'s' * (count > 1)}{whose} left out, as {why}")
        if not self.keep.any():
            raise InputError(f"{self.table.notes[-1]}. That leaves no readings; correct the table or the study")


def read_records(section: ReadingsSection, expected: list[str], notes: list[str]) -> Records:
    names: list[str] = []
    listed, name_row = None, np.empty(0, int)
    if section.sensors:
        format = section.model_copy(update={"sheet": section.sensors_sheet})
        listed = read_table(section.sensors, ["sensor", *positions.NAMES], format, notes)
        names, name_row = _sensor_names(listed)
    expected = [*(names or "xy"), "value", "sensor", "t", *QUALITY, *expected, *(() if names else positions.NAMES)]
    table = read_table(section.file, expected, section, notes)
    count = len(table.rows)
    if listed and not (table.has("sensor") and (table.has("value") or not any(map(table.has, names)))):
        return _wide(table, listed, names, name_row)
    records = Records(table, np.arange(count), np.ones(count, bool))
    if table.has("sensor"):
        records.names, records.sensor = table.texts(table.column("sensor"))
    if listed and records.sensor is not None:
        index = _look_up(records, names, listed.label)[records.sensor]
        records.names, records.sensor, records.sensors = names, index, (listed, name_row[index])
    return records


def _sensor_names(table: Table) -> tuple[list[str], np.ndarray]:
    """The names in a sensor table, and the row of each. They may be in its first column, under any header."""
    unnamed = not table.has("sensor") and not any(0 in table.matches(name) for name in positions.NAMES)
    column = 0 if unnamed else table.column("sensor")
    table.used.add(column)
    names, index = table.texts(column)
    _, row = np.unique(index, return_index=True)
    table.refuse(row[index] != np.arange(len(index)), column, "which is listed twice; keep one row a sensor")
    return names, row


def _look_up(records: Records, known: list[str], where: str) -> np.ndarray:
    """The index of each of the records' names among the known ones, in any letter case if that is clear."""
    loose = {name.casefold(): i for i, name in enumerate(known)}
    exact = {name: i for i, name in enumerate(known)}
    loose = loose if len(loose) == len(exact) else {}
    index = np.array([exact.get(name, loose.get(name.casefold(), -1)) for name in records.names])
    if index.min() < 0:
        unknown = int(index.argmin())
        hint = suggest(records.names[unknown], known[:200])
        records.refuse(np.asarray(records.sensor == unknown), "sensor", f"which is not in {where}; {hint}")
    return index


def _wide(table: Table, listed: Table, names: list[str], name_row: np.ndarray) -> Records:
    present = np.array([table.has(name) for name in names])
    if not present.any():
        raise InputError(
            f"{table.label}: has no column 'sensor', nor one named after a sensor of {listed.label}, "
            f"such as {names[0]!r}; use the same names in both"
        )
    listed.note(name_row[~present], f"left out, as {table.label} has no column for the sensor")
    names = [name for name, there in zip(names, present, strict=True) if there]
    columns = [table.column(name) for name in names]
    owners: dict[int, str] = {}
    for name, column in zip(names, columns, strict=True):
        if owners.setdefault(column, name) != name:
            rivals = f"{owners[column]!r} and {name!r}"
            raise InputError(f"{table.label}: one column fits the sensors {rivals}; give each a column of its name")
    if len(units := {table.headers[column].unit for column in columns} - {""}) > 1:
        table.notes.append(f"{table.label}: the sensors' units differ ({', '.join(sorted(units))}); none is converted")
    row, sensor = np.divmod(np.arange(len(table.rows) * len(names)), len(names))
    return Records(table, row, np.ones(len(row), bool), names, sensor, columns, (listed, name_row[present][sensor]))
