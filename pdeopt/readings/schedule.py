"""Conditions in a study with [time], where each holds from its time until the next one's."""

from datetime import date

import numpy as np

from pdeopt.errors import InputError
from pdeopt.readings.conditions import Conditions, Quantity, distinct_conditions, fixed_columns, with_wind_columns
from pdeopt.readings.records import Records
from pdeopt.readings.wind import Columns
from pdeopt.study.data_sections import WindSection
from pdeopt.tables.cells import TextCells
from pdeopt.tables.table import Table
from pdeopt.tables.timestamps import read_moments

type Start = date | str | None


def timed_conditions(
    records: Records, quantities: dict[str, Quantity], names: list[str], wind: WindSection | None, start: Start
) -> Conditions:
    """Each record has the condition that holds at its time. Leaves out those from before the start."""
    table = records.table
    time = _elapsed(table, start)[records.row]
    records.drop(time < 0, "the time is before the start")
    time = records.kept(time)

    changes, states = _history(quantities, start, time.max())
    states = with_wind_columns(states, fixed_columns(wind, len(changes), table.notes), wind, np.ones(len(changes)))
    conditions, index = distinct_conditions(table.label, states, names, len(changes))
    schedule = [(float(changes[i]), int(index[i])) for i in np.flatnonzero(np.diff(index, prepend=-1))]

    state = np.searchsorted(changes, time, side="right") - 1
    carried: dict[str, np.ndarray | TextCells] = {"t": time if start is None else records.kept_times()}
    carried |= {quantity.header: states[name][state] for name, quantity in quantities.items()}
    return Conditions(conditions, index[state], carried, time, schedule)


def _elapsed(table: Table, start: Start) -> np.ndarray:
    """Each row's time since the start."""
    times = table.times
    if start is None:
        if times.kind != "numbers":
            fix = "say when the study begins, as [time] start = 2024-05-31 14:30:00"
            raise table.wrong(0, times.column, f"a timestamp; {fix}")
        return times.values
    by_order = read_moments(TextCells.of([str(start).strip()]), table.format.date_order)
    readings = {moments.seconds[0]: moments.kind for moments in by_order.values() if moments.readable}
    if len(readings) != 1:
        raise InputError(f"[time] start: {str(start)!r} is not one clear moment; write it like 2024-05-31 14:30:00")
    seconds, kind = readings.popitem()
    if times.kind != kind:
        fix = "give the zone in both or in neither"
        if times.kind == "numbers":
            fix = "write timestamps, or remove `start`"
        raise table.wrong(0, times.column, f"but [time] start is {start}; {fix}")
    return (times.values - seconds).round(6)


def _history(quantities: dict[str, Quantity], start: Start, end: float) -> tuple[np.ndarray, Columns]:
    """The times from 0 to `end` at which a quantity may change, and each one's values from then on."""
    series = {name: _series(quantity, start) for name, quantity in quantities.items()}
    changes = np.unique(np.concatenate([[0.0], *(times for times, _ in series.values())]).clip(0, None))
    changes = changes[changes <= end]
    return changes, {
        name: values[(np.searchsorted(times, changes, side="right") - 1).clip(0)]
        for name, (times, values) in series.items()
    }


def _series(quantity: Quantity, start: Start) -> tuple[np.ndarray, np.ndarray]:
    """The times at which the quantity is known, in order, and its values then."""
    table, blank = quantity.table, np.isnan(quantity.values)
    if blank.all():
        raise table.wrong(0, quantity.column, "as on every row; fill it in")
    table.note(np.flatnonzero(blank), f"{quantity.header} is blank, so its last value holds")
    rows = quantity.one_row_per_time()
    times = _elapsed(table, start)[rows]
    if times[0] > 0:
        table.note(rows[:1], f"the first {quantity.header} also holds from the start until then")
    return times, quantity.values[rows]
