"""The conditions under which readings were taken: the values of the columns that formulas use."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from pdeopt.errors import InputError
from pdeopt.readings.records import Records
from pdeopt.readings.wind import Columns, bin_means, bins, fixed_wind, read_wind, velocity
from pdeopt.study.data_sections import WindSection
from pdeopt.tables.cells import TextCells
from pdeopt.tables.groups import distinct, renumbered
from pdeopt.tables.table import Table

MAX_CONDITIONS = 20_000


@dataclass(frozen=True)
class Quantity:
    """A column that conditions depend on."""

    table: Table
    column: int
    values: np.ndarray  # for each row of the table
    row: np.ndarray  # each record's row of the table

    @property
    def header(self) -> str:
        return self.table.headers[self.column].text

    def by_record(self) -> np.ndarray:
        return self.values[self.row]

    def one_row_per_time(self) -> np.ndarray:
        """A row for each time at which the quantity is known, in order. Rows of one time must agree."""
        rows = np.flatnonzero(~np.isnan(self.values))
        first, group = distinct([self.table.times.values[rows]], len(rows))
        values = self.values[rows]
        if (differs := values != values[first][group]).any():
            other = self.table.rows[rows[first[group[differs.argmax()]]]]
            problem = f"but row {other} has another value for the same time; keep one value a time"
            raise self.table.wrong(rows[differs.argmax()], self.column, problem)
        return rows[first]


@dataclass(frozen=True)
class Conditions:
    """Those of the m records that are kept. See the fields of `Readings`."""

    distinct: list[dict[str, float]]
    index: np.ndarray  # (m,)
    carried: dict[str, np.ndarray | TextCells]
    time: np.ndarray | None = None
    schedule: list[tuple[float, int]] = field(default_factory=list)


def find_quantities(records: Records, variables: Mapping[str, str], wind: WindSection | None) -> dict[str, Quantity]:
    found = {}
    for key, name in wind.measured.items() if wind else ():
        table, row = records.holder(name)
        column = table.column(name, f"[wind] {key}")
        found[key] = Quantity(table, column, read_wind(table, column, key), row)
    for name in sorted(variables.keys() - found.keys() - set(wind.names if wind else ())):
        table, row = records.holder(name)
        column = table.column(name, variables[name])
        if name in ("X", "Y", "Z", "T") and not table.headers[column].text.startswith(name):
            raise InputError(f"{variables[name]}: {table.label} has no column {name!r}; did you mean {name.lower()}?")
        found[name] = Quantity(table, column, table.measurements(column), row)
    return found


def steady_conditions(
    records: Records, quantities: dict[str, Quantity], names: list[str], wind: WindSection | None, sensor: np.ndarray
) -> Conditions:
    """Each record has the values of its own row. Leaves out those with a blank, and those that fit no wind bin."""
    for quantity in quantities.values():
        if records.wind and quantity.table is records.wind.table:
            quantity.one_row_per_time()
        records.drop(np.isnan(quantity.values)[quantity.row], f"{quantity.header} is blank")

    # Many records share a state, which is one set of the quantities' values. The work is done on those.
    first, state = distinct((quantity.by_record() for quantity in quantities.values()), len(records))
    states = {name: quantity.values[quantity.row[first]] for name, quantity in quantities.items()}
    fixed = fixed_columns(wind, len(first), records.table.notes)
    if wind and wind.bin_degrees:
        _drop_unbinnable(records, wind, states | fixed, state, sensor)
    used, state = renumbered(records.kept(state))
    states = with_wind_columns(_rows(states, used), _rows(fixed, used), wind, np.bincount(state))

    conditions, index = distinct_conditions(records.table.label, states, names, len(used))
    carried: dict[str, np.ndarray | TextCells] = {"t": records.kept_times()} if records.wind else {}
    carried |= {quantity.header: states[name][state] for name, quantity in quantities.items()}
    return Conditions(conditions, index[state], carried)


def fixed_columns(wind: WindSection | None, count: int, notes: list[str]) -> Columns:
    """What is the same in all of the wind, so many times over."""
    return {name: np.full(count, value) for name, value in fixed_wind(wind, notes).items()} if wind else {}


def with_wind_columns(measured: Columns, fixed: Columns, wind: WindSection | None, counts: np.ndarray) -> Columns:
    """The columns, binned if that is asked for, and with all that the wind gives to formulas."""
    if wind is None:
        return measured
    if wind.bin_degrees:
        measured = bin_means(wind, measured | fixed, counts)
    columns = measured | fixed
    return columns | velocity(wind, columns["speed"], columns["direction"])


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


def _rows(columns: Columns, chosen: np.ndarray) -> Columns:
    return {name: values[chosen] for name, values in columns.items()}


def _drop_unbinnable(
    records: Records, wind: WindSection, states: Columns, state: np.ndarray, sensor: np.ndarray
) -> None:
    records.drop((states["speed"] == 0)[state], "a calm has no direction to be binned by")
    if wind.min_count > 1:
        _, group = distinct([bins(wind, states)[state], sensor], len(records))
        rare = np.bincount(group, records.keep)[group] < wind.min_count
        records.drop(rare, f"the sensor has fewer than min_count = {wind.min_count} in that wind bin")
