"""The conditions under which readings were taken: the values of the columns that formulas use."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from pdeopt.errors import InputError
from pdeopt.readings.frame import Frame
from pdeopt.readings.records import Records
from pdeopt.readings.wind import KINDS, Columns, bin_means, bins, read_wind, says_calm, velocity
from pdeopt.study.data_sections import WindSection
from pdeopt.tables.cells import TextCells
from pdeopt.tables.column_units import Kind
from pdeopt.tables.groups import distinct, renumbered
from pdeopt.tables.table import Table

MAX_CONDITIONS = 20_000  # On a mesh, each costs an operator and its factorisation.


@dataclass(frozen=True)
class Quantity:
    """A column that conditions depend on."""

    table: Table
    column: int
    values: np.ndarray  # for each row of the table
    row: np.ndarray  # each record's row of the table
    header: str  # with the unit that the values now have

    def by_record(self) -> np.ndarray:
        return self.values[self.row]

    def one_row_per_time(self) -> np.ndarray:
        """A row for each time at which the quantity is known, in order. Rows of one time must agree."""
        rows = np.flatnonzero(~np.isnan(self.values))
        first, group = distinct([self.table.times.values[rows]], len(rows))
        values = self.values[rows]
        if (differs := values != values[first][group]).any():
            other = self.table.rows[rows[first[group[differs.argmax()]]]]
            problem = f"but row {other} has another value for the same time; keep one value a time, as with `select`"
            raise self.table.wrong(rows[differs.argmax()], self.column, problem)
        return rows[first]


@dataclass(frozen=True)
class Conditions:
    """The conditions of the m records that are kept. The last four fields become those of `Readings`."""

    distinct: list[dict[str, float]]  # Each has a value for every name that formulas use.
    index: np.ndarray  # (m,), into `distinct` or the columns of `weather`
    carried: dict[str, np.ndarray | TextCells]
    time: np.ndarray | None = None
    schedule: list[tuple[float, int]] = field(default_factory=list)
    weather: Columns = field(default_factory=dict)


@dataclass(frozen=True)
class Wind:
    """The study's wind, as far as no table of times gives it."""

    keys: WindSection
    frame: Frame
    fixed: dict[str, float]  # what is the same for every reading

    def fixed_columns(self, count: int) -> Columns:
        return {name: np.full(count, value) for name, value in self.fixed.items()}

    def completed(self, measured: Columns, counts: np.ndarray) -> Columns:
        """The columns, binned if that is asked for, and with all that the wind gives to formulas."""
        fixed = self.fixed_columns(len(counts))
        if self.keys.bin_degrees:
            measured = bin_means(self.keys, measured | fixed, counts)
        columns = measured | fixed
        return columns | velocity(self.keys, self.frame, columns["speed"], columns["direction"])


def find_quantities(
    records: Records, variables: Mapping[str, str], kinds: Mapping[str, Kind], wind: WindSection | None, frame: Frame
) -> dict[str, Quantity]:
    """Read the columns of the wind and of the other variables. A variable with an entry in `kinds` is converted."""
    found = _wind_quantities(records, wind, frame) if wind else {}
    for name in sorted(variables.keys() - found.keys() - set(wind.names if wind else ())):
        table, row = records.holder(name)
        column = table.column(name, variables[name])
        values, header = table.measurements(column), table.headers[column].text
        if name in ("X", "Y", "Z", "T") and not header.startswith(name):
            raise InputError(f"{variables[name]}: {table.label} has no column {name!r}; did you mean {name.lower()}?")
        if kind := kinds.get(name):
            values, header = frame.converted(values, table, column, kind), frame.header_of(table, column, kind)
        found[name] = Quantity(table, column, values, row, header)
    return found


def _wind_quantities(records: Records, wind: WindSection, frame: Frame) -> dict[str, Quantity]:
    """Read the speed and the direction. The word "calm" in either column sets both to 0."""
    found = {}
    for key, name in wind.measured.items():
        table, row = records.holder(name)
        column = table.column(name, f"[wind] {key}")
        values = read_wind(table, column, key, wind, frame)
        found[key] = Quantity(table, column, values, row, frame.header_of(table, column, KINDS[key]))
    for said in list(found.values()):
        if (calm := says_calm(said.table, said.column, said.values)).any():
            beside = {key: each for key, each in found.items() if each.table is said.table}
            found |= {key: replace(each, values=np.where(calm, 0, each.values)) for key, each in beside.items()}
    return found


def refuse_two_winds_at_once(records: Records, quantities: dict[str, Quantity]) -> None:
    for quantity in quantities.values():
        if records.wind and quantity.table is records.wind.table:
            quantity.one_row_per_time()


def steady_conditions(
    records: Records, quantities: dict[str, Quantity], names: list[str], wind: Wind | None, sensor: np.ndarray
) -> Conditions:
    """Each record has the values of its own row. Leaves out those with a blank, and those that fit no wind bin."""
    refuse_two_winds_at_once(records, quantities)
    for quantity in quantities.values():
        records.drop(
            np.isnan(quantity.values)[quantity.row], f"{quantity.table.headers[quantity.column].text} is blank"
        )

    # Many records share a state, which is one set of the quantities' values. The work is done on those.
    first, state = distinct((quantity.by_record() for quantity in quantities.values()), len(records))
    states = {name: quantity.values[quantity.row[first]] for name, quantity in quantities.items()}
    if wind and wind.keys.bin_degrees:
        _drop_unbinnable(records, wind.keys, states | wind.fixed_columns(len(first)), state, sensor)
    used, state = renumbered(records.kept(state))
    states = {name: values[used] for name, values in states.items()}
    if wind:
        states = wind.completed(states, np.bincount(state))

    conditions, index = distinct_conditions(records.table.label, states, names, len(used))
    carried: dict[str, np.ndarray | TextCells] = records.kept_times() if records.wind else {}
    carried |= {quantity.header: states[name][state] for name, quantity in quantities.items()}
    return Conditions(conditions, index[state], carried)


def distinct_conditions(
    label: str, columns: Columns, names: list[str], count: int
) -> tuple[list[dict[str, float]], np.ndarray]:
    """The distinct values of the named columns, and each row's index among them."""
    first, index = distinct([columns[name] for name in names], count)
    if len(first) > MAX_CONDITIONS:
        raise InputError(
            f"{label}: {', '.join(names)} take {len(first):,} sets of values, and the limit is {MAX_CONDITIONS:,}; "
            "round them, or group the wind with [wind] bin_degrees = 10"
        )
    return [{name: float(columns[name][row]) + 0.0 for name in names} for row in first], index  # + 0.0: no -0.0


def _drop_unbinnable(
    records: Records, wind: WindSection, states: Columns, state: np.ndarray, sensor: np.ndarray
) -> None:
    records.drop((states["speed"] == 0)[state], "a calm has no direction to be binned by")
    wind_bin = bins(wind, states, np.bincount(state, records.keep) + 1e-9)  # a bin of dropped rows needs a mean too
    if wind_bin.max() > bins(wind, states, None).max():
        records.table.changes.add(change := "winds far lighter or stronger than the rest of a bin get their own")
        records.table.notes.append(f"{records.table.label}: {change}")
    if wind.min_count > 1:
        _, group = distinct([wind_bin[state], sensor], len(records))
        rare = np.bincount(group, records.keep)[group] < wind.min_count
        records.drop(rare, f"the sensor has fewer than min_count = {wind.min_count} in that wind bin")
