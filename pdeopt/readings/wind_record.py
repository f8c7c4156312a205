"""The wind as it was measured, before any binning, for the report's wind rose."""

import numpy as np

from pdeopt.readings.conditions import Quantity, Wind
from pdeopt.readings.records import Records
from pdeopt.readings.wind import velocity
from pdeopt.tables.groups import first_rows


def wind_record(records: Records, quantities: dict[str, Quantity], wind: Wind | None, timed: bool) -> np.ndarray | None:
    """Return the (n, 2) velocities, in the site's axes, of those rows of the wind's table that the readings rest on.

    In time, these include the rows between two readings. Without [wind], columns `wind_x` and `wind_y` are a record
    too. A wind whose direction is one number is not.
    """
    names = list(wind.keys.measured) if wind else ["wind_x", "wind_y"]
    if not quantities.keys() >= {*names, "direction" if wind else "wind_x"}:
        return None
    leading = quantities[names[-1]]
    first = first_rows(leading.row)
    first = first[np.flatnonzero(np.bincount(leading.row, records.keep))]
    rows = leading.row[first]
    columns = {name: quantities[name].values[quantities[name].row[first]] for name in names}
    if timed and all(quantities[name].table is leading.table for name in names):
        times = leading.table.times.values
        between = (times >= times[rows].min()) & (times <= times[rows].max())
        columns = {name: quantities[name].values[between] for name in names}
    if wind:
        speed = columns["speed"] if "speed" in columns else np.array(wind.fixed["speed"])
        columns = velocity(wind.keys, wind.frame, speed, np.where(speed == 0, 0, columns["direction"]))
    record = np.column_stack([columns["wind_x"], columns["wind_y"]])
    return record[np.isfinite(record).all(axis=1)]
