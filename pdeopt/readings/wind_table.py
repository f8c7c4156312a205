"""A separate table of the wind: its station, and the row that serves each reading."""

import re

import numpy as np

from pdeopt.errors import InputError
from pdeopt.readings.frame import Frame
from pdeopt.readings.records import Joined, Records
from pdeopt.readings.selecting import selected
from pdeopt.study.data_sections import WindSection
from pdeopt.tables.column_units import Kind, stated_unit
from pdeopt.tables.groups import distinct
from pdeopt.tables.table import Table
from pdeopt.tables.times import NUMBERS, UNZONED, ZONED

MAX_WIND_AGE = 1.5  # how long a row of a wind table serves steady readings, in usual intervals between its rows
SLACK = 1e-3  # of an interval. A time in other units is rounded: 0.6667 min must not come after 40 s
_STATION = re.compile(
    r"(?:station|stations|stn|stid|site|mast|tower|sensor|location|icao|wban|name)(?:_?(?:id|name|code|no))?"
)


def of_one_station(table: Table, wind: WindSection) -> Table:
    """The rows that `[wind] select` chooses. It sees the columns as they are written."""
    if wind.select is None:
        return table
    rows = Records(table, np.arange(len(table.rows)), np.ones(len(table.rows), bool))
    chosen = selected(rows, wind.select, None, {}, "[wind] select")
    if not chosen.any():
        raise InputError(f"{table.label}: [wind] select = {wind.select} holds on no row; correct it")
    table.note(np.flatnonzero(~chosen), f"left out, as select = {wind.select} does not hold")
    return table.only(chosen)


def refuse_several_stations(table: Table, wind: WindSection) -> None:
    """Stations may follow each other in time, or repeat one wind, but their own winds must not alternate."""
    for column, header in enumerate(table.headers):
        if not (_STATION.fullmatch(header.stem) or column in table.matches("sensor")):
            continue
        cells, time = table.cells[column], table.times.values
        station = cells.of(cells.to_arrow())
        turns = np.count_nonzero(np.diff(station.index[np.lexsort([station.index, time])]))
        winds = [
            cells.of(table.cells[table.column(name)].to_arrow()).index
            for name in wind.measured.values()
            if table.has(name)
        ]
        shared = len(distinct([time, *winds], len(time))[0]) == len(np.unique(time)) <= len(time) / 2
        if turns >= len(station.texts) and not shared:
            names = sorted(station.texts.to_pylist())
            raise InputError(
                f"{table.label}: the column {header.text!r} holds several stations ({', '.join(names[:10])}); "
                f"choose one with [wind] select = '{header.key} == \"{names[0]}\"'"
            )


def stamp_of(table: Table) -> str | None:
    """Which end of its period a row's time marks, if the key or the header says."""
    words = table.headers[table.times.column].key.split("_")
    return table.format.stamp or ("end" if {"end", "ending", "stop"} & set(words) else None)


def comparable_times(table: Table, frame: Frame) -> np.ndarray:
    """The table's times: numbers in the study's unit, or timestamps in seconds."""
    times = table.times
    factor = frame.conversion_of(table, times.column, Kind.TIME).factor if times.kind == NUMBERS else 1
    return times.values if factor == 1 else times.values * factor


def period_starts(ends: np.ndarray) -> np.ndarray:
    """The starts of the periods with these sorted ends. After a gap, a period has the usual length."""
    moments, index = np.unique(ends, return_inverse=True)
    if len(moments) < 2:
        return ends
    steps = np.diff(moments, prepend=-np.inf)
    usual = np.median(steps[1:])
    return np.where(steps <= MAX_WIND_AGE * usual, np.roll(moments, 1), moments - usual)[index]


def join_wind(records: Records, table: Table, frame: Frame, timed: bool) -> None:
    """Give each record the row of the wind table whose period it lies in."""
    own = records.table
    _refuse_other_clocks(own, table, frame, timed)
    time, wind_time = comparable_times(own, frame), comparable_times(table, frame)
    stamps = stamp_of(own), stamp_of(table)
    rounded = table.times.kind == NUMBERS and len({stated_unit(t, t.times.column, Kind.TIME) for t in (own, table)}) > 1
    row, early, stale = pairs = _paired(time, wind_time, *stamps, SLACK * rounded)
    if "end" in stamps or time is not own.times.written or wind_time is not table.times.written:
        shifts = np.concatenate([time - own.times.written, wind_time - table.times.written])
        as_written = _paired(own.times.written, table.times.written, None, None, 0)
        if (timed and np.ptp(shifts) > 0) or not all(map(np.array_equal, pairs, as_written)):
            change = f"the readings, {_clock_of(own)}, are paired with the wind, {_clock_of(table)}"
            table.changes.add(change)
            table.notes.append(f"{table.label}: {change}")
    records.wind = Joined(table, row[records.row])
    if timed:
        own.note(np.flatnonzero(stale), f"{table.label} has no recent row, so an older one holds")
    records.drop((early if timed else early | stale)[records.row], f"{table.label} has no wind for that time")


def _clock_of(table: Table) -> str:
    times = table.times
    clock = stated_unit(table, times.column, Kind.TIME) if times.kind == NUMBERS else times.zone
    return f"in {clock or times.kind}" + " at the end of each period" * (stamp_of(table) == "end")


def _paired(
    time: np.ndarray, wind_time: np.ndarray, stamp: str | None, wind_stamp: str | None, slack: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each time: the wind's row, whether it is before the first, and whether that row's period is over.

    A time on the border of two periods belongs to the earlier one if it marks an end. If the readings do not say what
    their times mark, they are taken to do as the wind's.
    """
    order = np.argsort(wind_time, kind="stable")
    steps = np.diff(np.unique(wind_time))
    if not len(steps):
        return np.where(time < wind_time[0], order[0], order[-1]), *np.zeros((2, len(time)), bool)
    usual, at_end = np.median(steps), (stamp or wind_stamp) == "end"
    if slack:
        time = time + slack * usual * (-1 if at_end else 1)
    starts = period_starts(wind_time[order]) if wind_stamp == "end" else wind_time[order]
    latest = np.searchsorted(starts, time, side="left" if at_end else "right") - 1
    row = order[latest.clip(0)]
    age = time - wind_time[row]
    if wind_stamp == "end":
        return row, latest < 0, age > 0 if at_end else age >= 0
    return row, latest < 0, age > MAX_WIND_AGE * usual


def _refuse_other_clocks(own: Table, wind: Table, frame: Frame, timed: bool) -> None:
    first, second = own.times, wind.times
    if first.kind != second.kind:
        fix = "write both alike"
        if {first.kind, second.kind} == {ZONED, UNZONED}:
            section = "readings" if first.kind == UNZONED else "wind"
            fix = f'give the missing zone, such as [{section}] timezone = "UTC" or "Europe/Berlin"'
        raise InputError(f"{wind.label}: has {second.kind}, but {own.label} has {first.kind}; {fix}")
    if first.kind == UNZONED and first.clock and second.clock and first.clock != second.clock:
        found = f"has times in {second.clock}, but {own.label} in {first.clock}"
        raise InputError(f'{wind.label}: {found}; give each table its zone, such as timezone = "-06:00"')
    if first.kind == NUMBERS and not timed:  # in a steady study, nothing says that a bare time is in the study's unit
        for bare, other in ((own, wind), (wind, own)):
            unit = stated_unit(other, other.times.column, Kind.TIME)
            if unit and unit != frame.time and not stated_unit(bare, bare.times.column, Kind.TIME):
                fix = f'give its unit too, such as units = {{ t = "{unit}" }}'
                raise InputError(f"{bare.label}: the time has no unit, but that of {other.label} is in {unit}; {fix}")
