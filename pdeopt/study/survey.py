"""From the tables of a study to its `Readings`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np

from pdeopt.errors import InputError
from pdeopt.study import conditions
from pdeopt.study.conditions import Quantity
from pdeopt.study.data_sections import ReadingsSection, SiteSection, WindSection
from pdeopt.study.formula import KNOWN_NUMBERS, ON_ARRAYS, Formula
from pdeopt.study.groups import distinct, total
from pdeopt.study.positions import read_positions
from pdeopt.study.readings import Readings
from pdeopt.study.records import Records, read_records
from pdeopt.study.table import Table
from pdeopt.study.table_finder import read_table
from pdeopt.study.values import read_values, read_weights
from pdeopt.study.wind import Columns, bins, fixed_wind


def read_readings(path: str | Path, dim: int, timed: bool = False) -> Readings:
    """The readings of a table with positions in `dim` dimensions and, if `timed`, a column `t` of numbers."""
    return load_readings(ReadingsSection.model_construct(file=Path(path)), dim=dim, variables={}, timed=timed)


def load_readings(
    section: ReadingsSection,
    *,
    dim: int,
    variables: Mapping[str, str],
    wind: WindSection | None = None,
    site: SiteSection | None = None,
    timed: bool = False,
    start: date | str | None = None,
    values: bool = True,
    numbers: Iterable[str] = (),
) -> Readings:
    """Read, join, select and group the readings.

    `variables` maps each name that formulas need to where it is used. With `timed`, timestamps count from `start`.
    Without `values`, only the places and conditions are read. `numbers` are the names, such as e, that formulas use
    for known numbers.
    """
    records = _read_tables(section, variables, wind, timed)
    table, size = records.table, len(records.row)
    for name in filter(records.has, numbers):
        raise InputError(
            f"{table.label}: in a formula {name} is {KNOWN_NUMBERS[name]:.4f}, not the column; rename the column"
        )
    placed, row = records.sensors or (table, records.row)
    ends = np.hstack(read_positions(placed, dim, site))
    spot = distinct(ends.T, len(ends))[1][row]
    quantities = conditions.find_quantities(records, variables, wind)
    if section.select:
        _select(records, section.select, quantities)
    value, below = np.full(size, np.nan), np.zeros(size, bool)
    if values:
        value, below = read_values(records, section.detection_limit)
    weight, absolute = read_weights(records)
    if timed:
        time, schedule, states, condition, carried = _in_time(records, quantities, sorted(variables), wind, start)
    else:
        time, schedule = None, []
        owner = spot if records.sensor is None else records.sensor
        states, condition, carried = _steady(records, quantities, sorted(variables), wind, owner)
    _account_for_columns(records, (wind.columns if wind and not wind.profile else {}) | section.columns, values)

    keep = records.keep
    places, place, names, sensor, labels = _places(records, placed, ends, row[keep], spot[keep])
    readings = Readings(
        path=section.file,
        start=places[:, :dim],
        end=places[:, dim:],
        labels=labels,
        names=names,
        conditions=states,
        place=place,
        sensor=sensor,
        condition=condition,
        rows=table.rows[records.row[keep]],
        value=value[keep],
        weight=weight[keep],
        absolute=absolute,
        below=below[keep],
        time=time,
        schedule=schedule,
        notes=table.notes,
        carried=carried,
    )
    return _merged(readings) if wind and wind.bin_degrees and not timed else readings


def _read_tables(
    section: ReadingsSection, variables: Mapping[str, str], wind: WindSection | None, timed: bool
) -> Records:
    notes: list[str] = []
    wanted = [*(wind.measured.values() if wind else ()), *variables]
    if wind and not wind.file:  # the wind's columns are among the readings, so its keys describe that table
        given = {key: getattr(wind, key) for key in ("decimal", "date_order") if getattr(wind, key)}
        missing = None if section.missing is wind.missing is None else (section.missing or []) + (wind.missing or [])
        section = section.model_copy(update=given | {"columns": wind.columns | section.columns, "missing": missing})
    records = read_records(section, wanted, notes)
    if wind and wind.file:
        conditions.join_wind(records, read_table(wind.file, ["t", *wanted, "date"], wind, notes), timed)
    return records


def _select(records: Records, formula: Formula, quantities: dict[str, Quantity]) -> None:
    columns = {
        name: quantities[name].values[quantities[name].row]
        if name in quantities
        else records.numbers(name, "[readings] select")
        for name in sorted(formula.names - KNOWN_NUMBERS.keys())
    }
    with np.errstate(all="ignore"):
        chosen = np.broadcast_to(formula.expression(columns, ON_ARRAYS, np.float64), len(records.row))
    records.drop(~(abs(chosen) > 0), f"select = {formula} does not hold")


def _steady(
    records: Records,
    quantities: dict[str, Quantity],
    names: list[str],
    wind: WindSection | None,
    sensor: np.ndarray,
) -> tuple[list[dict[str, float]], np.ndarray, Columns]:
    """The distinct conditions, each kept reading's index among them, and its columns."""
    columns = {name: quantity.values[quantity.row] for name, quantity in quantities.items()}
    for name, quantity in quantities.items():
        if records.wind and quantity.table is records.wind[0]:
            conditions.one_per_time(quantity)
        records.drop(np.isnan(columns[name]), f"{quantity.table.headers[quantity.column].text} is blank")
    fixed = fixed_wind(wind, records.table.notes) if wind else {}
    if wind and wind.bin_degrees:
        _drop_unbinnable(
            records, wind, columns | {name: np.full(len(sensor), value) for name, value in fixed.items()}, sensor
        )
    count = int(records.keep.sum())
    columns = conditions.with_wind({name: values[records.keep] for name, values in columns.items()}, count, wind, fixed)
    states, index = conditions.distinct_conditions(records.table.label, columns, names, count)
    carried = _carried(quantities, columns)
    if records.wind:
        carried = {"t": records.table.time_cells[1][records.row[records.keep]]} | carried
    return states, index, carried


def _drop_unbinnable(records: Records, wind: WindSection, columns: Columns, sensor: np.ndarray) -> None:
    records.drop(columns["speed"] == 0, "a calm has no direction to be binned by")
    kept = {name: values[records.keep] for name, values in columns.items()}
    group = distinct([bins(wind, kept), sensor[records.keep]], len(kept["speed"]))[1]
    rare = np.zeros(len(sensor), bool)
    rare[records.keep] = np.bincount(group)[group] < wind.min_count
    records.drop(rare, f"the sensor has fewer than min_count = {wind.min_count} in that wind bin")


def _in_time(
    records: Records,
    quantities: dict[str, Quantity],
    names: list[str],
    wind: WindSection | None,
    start: date | str | None,
) -> tuple[np.ndarray, list[tuple[float, int]], list[dict[str, float]], np.ndarray, Columns]:
    """The kept readings' times, the schedule, and then the same as `_steady`."""
    table = records.table
    time = conditions.elapsed(table, start)[records.row]
    records.drop(time < 0, "the time is before the start")
    time = time[records.keep]
    changes, columns = conditions.history(quantities, start, time.max())
    columns = conditions.with_wind(columns, len(changes), wind, fixed_wind(wind, table.notes) if wind else {})
    states, index = conditions.distinct_conditions(table.label, columns, names, len(changes))
    schedule = [(float(changes[i]), int(index[i])) for i in np.flatnonzero(np.diff(index, prepend=-1))]
    latest = np.searchsorted(changes, time, side="right") - 1
    carried = {name: values[latest] for name, values in _carried(quantities, columns).items()}
    stamps = time if start is None else table.time_cells[1][records.row[records.keep]]
    return time, schedule, states, index[latest], {"t": stamps} | carried


def _carried(quantities: dict[str, Quantity], columns: Columns) -> Columns:
    return {quantity.table.headers[quantity.column].text: columns[name] for name, quantity in quantities.items()}


def _account_for_columns(records: Records, renamed: dict[str, str], values: bool) -> None:
    """A misspelt optional column must not pass unseen."""
    for name, header_text in renamed.items():
        if not records.has(header_text) and (values or name != "value"):
            raise records.table.lacks(header_text, f"columns.{name}")
    for table, _ in records.tables():
        read = table.used | set([] if values else table.matches("value"))
        if unused := [header.text for i, header in enumerate(table.headers) if header.text and i not in read]:
            more = f" and {len(unused) - 20} more" if len(unused) > 20 else ""
            table.notes.append(f"{table.label}: columns not used: {', '.join(unused[:20])}{more}")


def _places(
    records: Records, table: Table, ends: np.ndarray, row: np.ndarray, spot: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[str], np.ndarray, list[str]]:
    """Distinct (p, 2d) places and each kept reading's, the sensors' names and each reading's, and p labels."""
    first, place = distinct([spot], len(row))
    names, sensor = [f"S{i + 1}" for i in range(len(first))], place
    if records.sensor is not None:
        present, sensor = np.unique(records.sensor[records.keep], return_inverse=True)
        names = [records.names[i] for i in present]
    pairs = zip(table.rows[row[first]].tolist(), sensor[first].tolist(), strict=True)
    labels = [f"{table.label}, row {number}: sensor {names[i]!r}" for number, i in pairs]
    return ends[row[first]] + 0.0, place, names, sensor, labels


def _merged(readings: Readings) -> Readings:
    """One reading for each sensor, place and condition: the weighted mean, with the sum of the weights.

    That changes a sum of squares by a constant only.
    """
    count = len(readings.value)
    first, group = distinct([readings.condition, readings.sensor, readings.place], count)
    below = np.bincount(group, ~readings.below) == 0
    halved = readings.below & ~below[group]
    weight = total(group, readings.weight)
    value = total(group, readings.weight * np.where(halved, 0.5, 1) * readings.value) / weight
    bins = len(readings.conditions)
    notes = [
        f"{readings.path}: {count:,} readings averaged into {len(first):,}, in {bins:,} wind bin{'s' * (bins > 1)}"
    ]
    if halved.any():
        notes.append(f"{readings.path}: {halved.sum():,} readings below detection enter those means as half the limit")
    order = np.argsort(first)
    kept = {key: getattr(readings, key)[first[order]] for key in ("place", "sensor", "condition", "rows")}
    carried = {name: values[first[order]] for name, values in readings.carried.items()}
    means = {"value": value[order], "weight": weight[order], "below": below[order]}
    return replace(readings, **kept, **means, carried=carried, notes=readings.notes + notes)
