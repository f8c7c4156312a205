"""From the tables of a study to its `Readings`.

One reading passes through these modules:

    text_files, workbooks   the file becomes cells of text
    table_finder            its header is found, and the rows that are no data are skipped
    table                   a column, found by its name, becomes numbers, timestamps or names
    records                 each row, or each cell of a wide table, is joined to its sensor and its wind
    positions, values       it gets its place, its value and its weight
    conditions, schedule    and its condition, in a steady study or in time
    pooling                 readings in one wind bin become their mean
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pdeopt.errors import InputError
from pdeopt.formula import KNOWN_NUMBERS, ON_ARRAYS, Formula
from pdeopt.readings.conditions import Conditions, Quantity, find_quantities, steady_conditions
from pdeopt.readings.pooling import averaged_by_bin
from pdeopt.readings.positions import read_positions
from pdeopt.readings.readings import Readings
from pdeopt.readings.records import Joined, Records, join_wind, read_records
from pdeopt.readings.schedule import Start, timed_conditions
from pdeopt.readings.values import Measured, read_measured
from pdeopt.study.data_sections import ReadingsSection, SiteSection, WindSection
from pdeopt.tables.groups import distinct, first_rows, renumbered
from pdeopt.tables.table_finder import read_table


@dataclass(frozen=True)
class Places:
    """The p distinct points and beams of m records."""

    source: Joined  # the table that gives them
    start: np.ndarray  # (p, d)
    end: np.ndarray  # (p, d)
    index: np.ndarray  # (m,)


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
    start: Start = None,
    values: bool = True,
    reserved: Iterable[str] = (),
) -> Readings:
    """Read, join, select and group the readings.

    `variables` maps each name that formulas need to where it is used. With `timed`, timestamps count from `start`.
    Without `values`, only the places and conditions are read. No column may have a `reserved` name, such as e,
    that a formula uses for a known number.
    """
    records = _read_tables(section, variables, wind, timed)
    _refuse_columns_named(records, reserved)
    places = _read_places(records, dim, site)
    quantities = find_quantities(records, variables, wind)
    if section.select:
        _select(records, section.select, quantities)
    measured = read_measured(records, section.detection_limit, values)
    if timed:
        conditions = timed_conditions(records, quantities, sorted(variables), wind, start)
    else:
        sensor = places.index if records.sensor is None else records.sensor
        conditions = steady_conditions(records, quantities, sorted(variables), wind, sensor)
    _account_for_columns(records, (wind.columns if wind and not wind.profile else {}) | section.columns, values)
    readings = _kept_readings(section.file, records, places, measured, conditions)
    return averaged_by_bin(readings) if wind and wind.bin_degrees and not timed else readings


def _read_tables(
    section: ReadingsSection, variables: Mapping[str, str], wind: WindSection | None, timed: bool
) -> Records:
    notes: list[str] = []
    if wind is None:
        return read_records(section, list(variables), notes)
    wanted = [*wind.measured.values(), *variables]
    if wind.file is None:
        return read_records(_with_format_of(wind, section), wanted, notes)
    records = read_records(section, wanted, notes)
    join_wind(records, read_table(wind.file, ["t", *wanted, "date"], wind, notes), timed)
    return records


def _with_format_of(wind: WindSection, section: ReadingsSection) -> ReadingsSection:
    """Where the wind's columns are among the readings, its keys describe that table too."""
    keys = {
        "columns": wind.columns | section.columns,
        "decimal": wind.decimal or section.decimal,
        "date_order": wind.date_order or section.date_order,
        "missing": section.missing if wind.missing is None else (section.missing or []) + wind.missing,
    }
    return section.model_copy(update=keys)


def _refuse_columns_named(records: Records, reserved: Iterable[str]) -> None:
    for name in reserved:
        if records.has(name):
            meaning = f"in a formula {name} is {KNOWN_NUMBERS[name]:.4f}, not the column"
            raise InputError(f"{records.table.label}: {meaning}; rename the column")


def _read_places(records: Records, dim: int, site: SiteSection | None) -> Places:
    source = records.sensors or Joined(records.table, records.row)
    start, end = read_positions(source.table, dim, site)
    first, place = distinct(start.T if end is start else [*start.T, *end.T], len(start))
    return Places(source, start[first] + 0.0, end[first] + 0.0, place[source.row])  # + 0.0: no -0.0


def _select(records: Records, formula: Formula, quantities: dict[str, Quantity]) -> None:
    columns = {
        name: quantities[name].by_record() if name in quantities else records.numbers(name, "[readings] select")
        for name in sorted(formula.names - KNOWN_NUMBERS.keys())
    }
    with np.errstate(all="ignore"):
        chosen = np.broadcast_to(formula.expression(columns, ON_ARRAYS, np.float64), len(records))
    records.drop((chosen == 0) | np.isnan(chosen), f"select = {formula} does not hold")


def _account_for_columns(records: Records, renamed: dict[str, str], values: bool) -> None:
    """A misspelt optional column must not pass unseen."""
    for name, header_text in renamed.items():
        if not records.has(header_text) and (values or name != "value"):
            raise records.table.lacks(header_text, f"columns.{name}")
    for table, _ in records.tables():
        read = table.used if values else table.used.union(table.matches("value"))
        if unused := [header.text for i, header in enumerate(table.headers) if header.text and i not in read]:
            more = f" and {len(unused) - 20} more" if len(unused) > 20 else ""
            table.notes.append(f"{table.label}: columns not used: {', '.join(unused[:20])}{more}")


def _kept_readings(
    path: Path, records: Records, places: Places, measured: Measured, conditions: Conditions
) -> Readings:
    """Without the records that were left out, nor the places and sensors that only they had."""
    kept = records.kept
    used, place = renumbered(kept(places.index))
    first = first_rows(place)
    if records.sensor is None:
        names, sensor = [f"S{i + 1}" for i in range(len(first))], place
    else:
        present, sensor = renumbered(kept(records.sensor))
        names = [records.names[i] for i in present]
    table, row = places.source
    firsts = zip(table.rows[kept(row)[first]].tolist(), sensor[first].tolist(), strict=True)
    return Readings(
        path=path,
        start=places.start[used],
        end=places.end[used],
        labels=[f"{table.label}, row {number}: sensor {names[i]!r}" for number, i in firsts],
        names=names,
        conditions=conditions.distinct,
        place=place,
        sensor=sensor,
        condition=conditions.index,
        rows=records.table.rows[kept(records.row)],
        value=kept(measured.value),
        weight=kept(measured.weight),
        absolute=measured.absolute,
        below=kept(measured.below),
        time=conditions.time,
        schedule=conditions.schedule,
        notes=records.table.notes,
        carried=conditions.carried,
    )
