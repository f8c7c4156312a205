"""Conditions in a study with [time], where each holds from its time until the next one's."""

from datetime import date

import numpy as np

from pdeopt.readings.conditions import Conditions, Quantity, Wind, distinct_conditions
from pdeopt.readings.frame import Frame
from pdeopt.readings.records import Records
from pdeopt.readings.wind import Columns
from pdeopt.readings.wind_table import period_starts, stamp_of
from pdeopt.tables.cells import TextCells
from pdeopt.tables.column_units import Kind
from pdeopt.tables.table import Table
from pdeopt.tables.times import NUMBERS, moment_on_clock_of

type Start = date | str | None


def timed_conditions(
    records: Records, quantities: dict[str, Quantity], names: list[str], wind: Wind | None, start: Start, frame: Frame
) -> Conditions:
    """Each record has the condition that holds at its time. Leaves out those from before the start."""
    table, origin = records.table, _origin(records.table, start)
    time = _elapsed(table, origin, frame)[records.row]
    records.drop(time < 0, "the time is before the start")
    time = records.kept(time)

    series = {name: _series(each, _elapsed(each.table, origin, frame)) for name, each in quantities.items()}
    # A reading at the end of a period was taken in it, and not in the next.
    at_end = (stamp_of(table) or (records.wind and stamp_of(records.wind.table))) == "end"
    changes, states = _history(series, time.max())
    if wind:
        states = wind.completed(states, np.ones(len(changes)))
    conditions, index = distinct_conditions(table.label, states, names, len(changes))
    schedule = [(float(changes[i]), int(index[i])) for i in np.flatnonzero(np.diff(index, prepend=-1))]

    state = (np.searchsorted(changes, time, side="left" if at_end else "right") - 1).clip(0)
    carried: dict[str, np.ndarray | TextCells] = {"t": time} if start is None else records.kept_times()
    carried |= {quantity.header: states[name][state] for name, quantity in quantities.items()}
    return Conditions(conditions, index[state], carried, time, schedule)


def _origin(table: Table, start: Start) -> float | None:
    """The start, as a time of the readings' table."""
    if start is not None:
        return moment_on_clock_of(table, str(start), "[time] start")
    if table.times.kind != NUMBERS:
        fix = "say when the study begins, as [time] start = 2024-05-31 14:30:00"
        if table.times.cells.text(0).isdigit():
            fix += ', or else that it is a plain number, as units = { t = "s" }'
        raise table.wrong(0, table.times.column, f"a timestamp; {fix}")
    return None


def _elapsed(table: Table, origin: float | None, frame: Frame) -> np.ndarray:
    """Each row's time since the start, in the study's unit."""
    times = table.times
    if origin is None:
        return frame.converted(times.values, table, times.column, Kind.TIME)
    if frame.seconds != 1:
        table.changes.add(f"timestamps count in {frame.time}")
    if times.zone and np.ptp((times.values - times.written).round()) > 0:
        table.changes.add(f"timestamps follow the clocks of {times.zone}")
    return (times.values - origin).round(6) / frame.seconds


def _history(series: dict[str, tuple[np.ndarray, np.ndarray]], end: float) -> tuple[np.ndarray, Columns]:
    """The times from 0 to `end` at which a quantity may change, and each one's values from then on."""
    changes = np.unique(np.concatenate([[0.0], *(times for times, _ in series.values())]).clip(0, None))
    changes = changes[changes <= end]
    return changes, {
        name: values[(np.searchsorted(times, changes, side="right") - 1).clip(0)]
        for name, (times, values) in series.items()
    }


def _series(quantity: Quantity, elapsed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The times from which the quantity's values hold, in order, and those values."""
    table, blank = quantity.table, np.isnan(quantity.values)
    if blank.all():
        raise table.wrong(0, quantity.column, "as on every row; fill it in")
    table.note(np.flatnonzero(blank), f"{quantity.header} is blank, so its last value holds")
    rows = quantity.one_row_per_time()
    times = elapsed[rows]
    if stamp_of(table) == "end":
        ends = np.unique(elapsed)
        times = period_starts(ends)[np.searchsorted(ends, times)]
        table.changes.add(f"{quantity.header} holds up to its time")
    if times[0] > 0:
        table.note(rows[:1], f"the first {quantity.header} also holds from the start until then")
    return times, quantity.values[rows]
