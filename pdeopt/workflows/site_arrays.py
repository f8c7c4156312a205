"""What the report needs to draw a study's site, whatever its model and its job. docs/results.md lists the arrays."""

from datetime import datetime
from typing import Any

import numpy as np

from pdeopt.readings.case import Case
from pdeopt.readings.maps import distortion
from pdeopt.tables.column_units import Kind
from pdeopt.tables.groups import first_rows


def site_arrays(case: Case, box: np.ndarray) -> dict[str, Any]:
    """Return the sensors, the dates, the wind, north and the map's scale around a box, as far as they are known."""
    arrays: dict[str, Any] = {}
    study, readings, turn = case.study, case.readings, np.eye(2)
    if study.site and study.site.crs:
        turn, stretch = distortion(study.site, box[:, :2].mean(axis=0))
        arrays["ground_length"] = np.linalg.norm(np.linalg.inv(stretch)[:, 0]) / study.site.metres
    if study.site or (study.wind and study.wind.convention != "anticlockwise-from-x"):
        arrays["north"] = turn[:, 1]
    if readings is None:
        return arrays
    arrays |= {"start": readings.start, "end": readings.end, "sensor_at": readings.sensor[first_rows(readings.place)]}
    if clock := (readings.unbinned or readings).clock:
        first, last = np.nanmin(clock.seconds), np.nanmax(clock.seconds)
        offset = datetime.fromtimestamp(first, clock.zone).utcoffset() if clock.zone else None
        arrays |= {"period": [first, last], "timestamps": clock.timestamps, "time_unit": case.frame.seconds}
        arrays["utc_offset"] = np.nan if offset is None else offset.total_seconds()
    if readings.wind is not None:
        east, north = (readings.wind @ turn).astype(np.float32).T
        arrays["wind_speed"], arrays["wind_from"] = np.hypot(east, north), np.degrees(np.arctan2(-east, -north)) % 360
        arrays["wind_unit"] = str(case.frame.unit_of(Kind.SPEED))
    return arrays
