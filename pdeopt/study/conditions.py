"""The conditions under which readings were taken: the columns that formulas use, by reading or by time."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime

import numpy as np

from pdeopt.errors import InputError
from pdeopt.study import timestamps
from pdeopt.study.data_sections import WindSection
from pdeopt.study.groups import distinct
from pdeopt.study.records import Records
from pdeopt.study.table import Table
from pdeopt.study.wind import Columns, bin_means, read_wind, velocity

MAX_CONDITIONS = 20_000
MAX_WIND_AGE = 1.5  # how long a row of a wind table serves steady readings, in usual intervals between its rows


@dataclass(frozen=True)
class Quantity:
    """A column that conditions depend on."""

    table: Table
    column: int
    values: np.ndarray  # for each row of the table
    row: np.ndarray  # each record's row of the table


def find_quantities(records: Records, variables: Mapping[str, str], wind: WindSection | None) -> dict[str, Quantity]:
    found = {}
    for key, name in wind.measured.items() if wind else ():
        table, column, row = records.find(name, f"[wind] {key}")
        found[key] = Quantity(table, column, read_wind(table, column, key), row)
    for name in sorted(variables.keys() - found.keys() - set(wind.names if wind else ())):
        table, column, row = records.find(name, variables[name])
        if name in ("X", "Y", "Z", "T") and not table.headers[column].text.startswith(name):
            raise InputError(f"{variables[name]}: {table.label} has no column {name!r}; did you mean {name.lower()}?")
        found[name] = Quantity(table, column, table.measurements(column), row)
    return found


def join_wind(records: Records, table: Table, timed: bool) -> None:
    """Give each reading the latest row of the wind table that is not after it."""
    (times, kind), (wind_times, wind_kind) = records.table.times, table.times
    if kind != wind_kind:
        raise InputError(f"{table.label}: has {wind_kind}, but {records.table.label} has {kind}; write both alike")
    times, order = times[records.row], np.argsort(wind_times, kind="stable")
    latest = np.searchsorted(wind_times[order], times, side="right") - 1
    row = order[latest.clip(0)]
    records.wind = table, row
    if len(steps := np.diff(np.unique(wind_times))):
        stale = times - wind_times[row] > MAX_WIND_AGE * np.median(steps)
        if timed:
            records.table.note(records.row[stale], f"{table.label} has no recent row, so an older one holds")
        records.drop((latest < 0) | (stale & (not timed)), f"{table.label} has no wind for that time")


def elapsed(table: Table, start: date | str | None) -> np.ndarray:
    """Each row's time since the start."""
    times, kind = table.times
    column = table.time_cells[0]
    if start is None:
        if kind != "numbers":
            raise table.wrong(
                0, column, "a timestamp; say when the study begins, as [time] start = 2024-05-31 14:30:00"
            )
        return times
    readings = timestamps.readings_of([str(start).strip()], table.format.date_order)
    moments: set[datetime] = {found[0] for found in readings.values() if found[0]}
    if len(moments) != 1:
        raise InputError(f"[time] start: {str(start)!r} is not one clear moment; write it like 2024-05-31 14:30:00")
    if kind != timestamps.kind(moment := moments.pop()):
        fix = "write timestamps, or remove `start`" if kind == "numbers" else "give the zone in both or in neither"
        raise table.wrong(0, column, f"but [time] start is {moment}; {fix}")
    return (times - timestamps.seconds(moment)).round(6)


def history(quantities: dict[str, Quantity], start: date | str | None, end: float) -> tuple[np.ndarray, Columns]:
    """The times from 0 to `end` at which a quantity may change, and each one's values from then on."""
    series = {name: _series(quantity, start) for name, quantity in quantities.items()}
    changes = np.unique(np.concatenate([[0.0], *(times for times, _ in series.values())]).clip(0, None))
    changes = changes[changes <= end]
    return changes, {
        name: values[(np.searchsorted(times, changes, side="right") - 1).clip(0)]
        for name, (times, values) in series.items()
    }


def _series(quantity: Quantity, start: date | str | None) -> tuple[np.ndarray, np.ndarray]:
    table, known = quantity.table, ~np.isnan(quantity.values)
    table.refuse(~known & ~known.any(), quantity.column, "as on every row; fill it in")
    table.note(np.flatnonzero(~known), f"{table.headers[quantity.column].text} is blank, so its last value holds")
    first = one_per_time(quantity)
    times = elapsed(table, start)[first]
    if times[0] > 0:
        table.note(first[:1], f"the first {table.headers[quantity.column].text} also holds from the start until then")
    return times, quantity.values[first]


def one_per_time(quantity: Quantity) -> np.ndarray:
    """A row for each time at which the quantity is known, in order. Rows of one time must agree."""
    rows = np.flatnonzero(~np.isnan(quantity.values))
    _, first, group = np.unique(quantity.table.times[0][rows], return_index=True, return_inverse=True)
    values = quantity.values[rows]
    if (differs := values != values[first][group]).any():
        other = quantity.table.rows[rows[first[group[differs.argmax()]]]]
        problem = f"but row {other} has another value for the same time; keep one value a time"
        raise quantity.table.wrong(rows[differs.argmax()], quantity.column, problem)
    return rows[first]


def with_wind(columns: Columns, count: int, wind: WindSection | None, fixed: dict[str, float]) -> Columns:
    """The columns, binned if that is asked for, and with all that the wind gives to formulas."""
    if wind is None:
        return columns
    constant = {name: np.full(count, value) for name, value in fixed.items()}
    columns = (bin_means(wind, columns | constant) if wind.bin_degrees else columns) | constant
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
    return [{name: float(columns[name][row]) + 0.0 for name in names} for row in first], index
