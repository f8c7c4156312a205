"""From the tables of a study to its `Readings`.

One reading passes through these modules:

    text_files, workbooks,
    parquet                 the file becomes cells of text
    table_finder            its header is found, and the rows that are no data are skipped
    table                   a column, found by its name, becomes numbers, timestamps or names
    records, wind_table     each row, or each cell of a wide table, is joined to its sensor and its wind
    frame                   its numbers are converted to the study's units, which all headers together decide
    positions, values       it gets its place, its value and its weight
    conditions, schedule    and its condition, in a steady study or in time
    weather                 or, in the open air, its weather
    pooling                 readings in one wind bin become their mean
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pdeopt.errors import InputError
from pdeopt.formula import KNOWN_NUMBERS
from pdeopt.readings.clock import Clock, has_times, read_clock
from pdeopt.readings.conditions import Conditions, Wind, find_quantities, steady_conditions
from pdeopt.readings.frame import Column, Frame, choose_frame
from pdeopt.readings.kinds import kind_of
from pdeopt.readings.pooling import averaged_by_bin
from pdeopt.readings.positions import position_columns, read_positions
from pdeopt.readings.readings import Readings
from pdeopt.readings.records import Joined, Records, read_records
from pdeopt.readings.schedule import Start, timed_conditions
from pdeopt.readings.selecting import selected
from pdeopt.readings.values import Measured, read_measured
from pdeopt.readings.weather import weather_conditions
from pdeopt.readings.wind import KINDS, fixed_wind, open_profile, profile_columns
from pdeopt.readings.wind_record import wind_record
from pdeopt.readings.wind_table import join_wind, of_one_station, refuse_several_stations, stamp_of
from pdeopt.study.atmosphere_section import AtmosphereSection
from pdeopt.study.data_sections import ReadingsSection, SiteSection, UnitsSection, WindSection
from pdeopt.tables.column_units import Kind, stated_unit
from pdeopt.tables.groups import distinct, first_rows, renumbered
from pdeopt.tables.table import Table
from pdeopt.tables.table_finder import read_table
from pdeopt.tables.times import NUMBERS, counting_column, dated_like


@dataclass(frozen=True)
class Places:
    """The p distinct points and beams of m records."""

    source: Joined  # the table that gives them
    start: np.ndarray  # (p, d)
    end: np.ndarray  # (p, d)
    index: np.ndarray  # (m,)


@dataclass(frozen=True)
class ReadingsTables:
    """Tables that have been found, but whose numbers wait until the study's units are known."""

    section: ReadingsSection
    dim: int
    variables: Mapping[str, str]
    kinds: Mapping[str, Kind]  # of the variables that are converted
    wind: WindSection | None
    timed: bool
    records: Records  # its wind is not paired yet
    profile: Table | None
    atmosphere: AtmosphereSection | None = None
    monitored: bool = False  # each reading's time matters, so those in one wind bin are not averaged
    candidates: Table | None = None  # The keys of [readings] describe this table too.

    def columns(self, site: SiteSection | None) -> list[Column]:
        """Return the columns that may state units."""
        records, table = self.records, self.records.table
        columns = position_columns(self._placed.table, self.dim, site) + profile_columns(self.profile)
        columns += [Column(table, column, Kind.VALUE) for column in records.wide or table.matches("value")[:1]]
        of_wind = {name: KINDS[key] for key, name in self.wind.measured.items()} if self.wind else {}
        for name, kind in {**self.kinds, **of_wind}.items():
            holder = records.holder(name).table
            columns += [Column(holder, column, kind) for column in holder.matches(name)[:1]]
        clocks = [table, records.wind.table] if records.wind else [table] * self.timed
        return columns + [Column(each, each.times.column, Kind.TIME) for each in clocks if each.times.kind == NUMBERS]

    def points(self, frame: Frame) -> np.ndarray:
        """Return the sensors' positions, which tell where on its map a mesh lies."""
        start, _ = read_positions(self._placed.table, self.dim, frame, may_lack=True)
        return start[~np.isnan(start[:, 0])]

    def read(self, frame: Frame, start: Start = None, values: bool = True) -> Readings:
        """Join, select and group the readings. In time, timestamps count from `start`.

        Without `values`, only the places and conditions are read.
        """
        records, section, keys, names = replace(self.records), self.section, self.wind, sorted(self.variables)
        if self.monitored and (has_times(records.table) or counting_column(records.table) is not None):
            _ = records.table.times  # A fault in them is an error that names its row.
        if keys and records.wind:
            refuse_several_stations(records.wind.table, keys)
            join_wind(records, records.wind.table, frame, self.timed)
        places = _read_places(records, self._placed, self.dim, frame)
        quantities = find_quantities(records, self.variables, self.kinds, keys, frame)
        if select := section.select:
            known = {name: quantities[name].by_record() for name in select.names & quantities.keys()}
            records.drop(
                ~selected(records, select, frame, known, "[readings] select"), f"select = {select} does not hold"
            )
        records.refuse_unlisted()
        measured = read_measured(records, frame, section.detection_limit, values)
        wind = Wind(keys, frame, fixed_wind(keys, frame, self.profile)) if keys else None
        if wind and self.atmosphere:
            conditions = weather_conditions(records, quantities, wind, self.atmosphere)
        elif self.timed:
            conditions = timed_conditions(records, quantities, names, wind, start, frame)
        else:
            sensor = places.index if records.sensor is None else records.sensor
            conditions = steady_conditions(records, quantities, names, wind, sensor)
        tables = [*(table for table, _ in records.tables()), *filter(None, [self.profile])]
        self._refuse_keys_without_column([*tables, *filter(None, [self.candidates])], values)
        _note_unused_columns(records, values)
        clock = _clock_if_readable(records, frame)
        readings = replace(
            _kept_readings(section.file, records, places, measured, conditions),
            headers={name: quantity.header for name, quantity in quantities.items()},
            wind=wind_record(records, quantities, wind, self.timed),
            stamp=stamp_of(records.table) if self.timed or (self.monitored and clock) else None,
            clock=clock,
            units=frame.labels,
            changes=sorted({change for table in tables for change in table.changes}),
        )
        if self.timed or not (keys and keys.bin_degrees):
            return readings
        if not self.monitored:
            return averaged_by_bin(readings)
        own = {quantity.header: records.kept(quantity.by_record()) for quantity in quantities.values()}
        return replace(readings, carried=readings.carried | own)

    def _refuse_keys_without_column(self, tables: list[Table], values: bool) -> None:
        """A misspelt name under `columns` or `units` must not pass unseen, even if its column is optional."""
        for section in filter(None, [self.section, self.wind]):
            wanted = [(name, header, "columns") for name, header in section.columns.items()]
            for name, header, key in wanted + [(name, name, "units") for name in section.units]:
                if (values or name != "value") and not any(table.has(header) for table in tables):
                    lacking = tables[0] if section is self.wind else self.records.table
                    raise lacking.lacks(header, f"{key}.{name}")

    @property
    def _placed(self) -> Joined:
        """The table that has the positions."""
        return self.records.sensors or Joined(self.records.table, self.records.row)


def read_readings(path: str | Path, dim: int, timed: bool = False) -> Readings:
    """The readings of a table with positions in `dim` dimensions and, if `timed`, a column `t` of numbers.

    Nothing tells the units of the caller's model, so positions, times and values stay in those of the table.
    """
    tables = open_readings(ReadingsSection.model_construct(file=Path(path)), dim=dim, variables={}, timed=timed)
    columns = tables.columns(None)
    lengths = {str(stated_unit(*column)) for column in columns if column.kind is Kind.POSITION} - {""}
    if len(lengths) > 1:
        raise InputError(f"{path}: has coordinates in {' and '.join(sorted(lengths))}; give all in the mesh's unit")
    frame = choose_frame(UnitsSection(), columns)
    return tables.read(Frame(value=frame.value))


def open_readings(
    section: ReadingsSection,
    *,
    dim: int,
    variables: Mapping[str, str],
    wind: WindSection | None = None,
    timed: bool = False,
    reserved: Iterable[str] = (),
    kinds: Mapping[str, Kind] | None = None,
    notes: list[str] | None = None,
) -> ReadingsTables:
    """Find the tables of the readings, their sensors and their wind.

    `variables` maps each name that formulas need to where it is used, and `kinds` has what that use says of some. No
    column may have a `reserved` name, such as e, that a formula uses for a known number.
    """
    notes = [] if notes is None else notes
    if wind:  # under `units`, "speed" and "direction" stand for whichever columns hold those
        wind = wind.model_copy(update={"units": {wind.measured.get(name, name): u for name, u in wind.units.items()}})
    wanted = [*(wind.measured.values() if wind else ()), *variables]
    records = read_records(_with_format_of(wind, section) if wind and not wind.file else section, wanted, notes)
    if wind and wind.file:
        table = of_one_station(read_table(wind.file, ["t", *wanted, "date"], wind, notes), wind)
        records.table = dated_like(records.table, table)
        records.wind = Joined(dated_like(table, records.table), np.zeros(0, int))
    _refuse_columns_named(records, reserved)
    converted = {}
    for name in sorted(variables.keys() - set(wind.names if wind else ())):
        holder = records.holder(name).table
        speeds = [column for column in holder.matches(name) if kind_of(holder, column) is Kind.SPEED]
        if kind := Kind.SPEED if speeds else (kinds or {}).get(name):
            converted[name] = kind
    return ReadingsTables(section, dim, variables, converted, wind, timed, records, open_profile(wind, notes))


def _with_format_of(wind: WindSection, section: ReadingsSection) -> ReadingsSection:
    """Where the wind's columns are among the readings, its keys describe that table too."""
    keys = {
        "columns": wind.columns | section.columns,
        "units": wind.units | section.units,
        "timezone": wind.timezone or section.timezone,
        "stamp": wind.stamp or section.stamp,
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


def _read_places(records: Records, source: Joined, dim: int, frame: Frame) -> Places:
    """Read the points and beams, and leave out the records of a moving sensor that have no position."""
    start, end = read_positions(source.table, dim, frame, may_lack=records.sensors is None)
    records.drop(np.isnan(start[:, 0])[source.row], "there is no position")
    first, place = distinct(start.T if end is start else [*start.T, *end.T], len(start))
    return Places(source, start[first] + 0.0, end[first] + 0.0, place[source.row])  # + 0.0: no -0.0


def _clock_if_readable(records: Records, frame: Frame) -> Clock | None:
    """A study that needs the times has read them by now. In any other, a fault in them does no harm."""
    table = records.table
    with suppress(InputError):
        quiet = table if table.times_are_read else replace(table, notes=[], used=set(), changes=set())
        return read_clock(quiet, records.kept(records.row), frame)
    return None


def _note_unused_columns(records: Records, values: bool) -> None:
    """The notes list them, so that an optional column with a misspelt header is seen."""
    for table, _ in records.tables():
        read = table.used if values else table.used.union(table.matches("value"))
        if unused := [header.text for i, header in enumerate(table.headers) if header.text and i not in read]:
            more = f" and {len(unused) - 20} more" if len(unused) > 20 else ""
            table.notes.append(f"{table.label}: columns not used: {', '.join(unused[:20])}{more}")


def _kept_readings(
    path: Path, records: Records, places: Places, measured: Measured, conditions: Conditions
) -> Readings:
    """Return the readings, without the records that were left out and the places and sensors that only they had."""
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
        weather=conditions.weather,
    )
