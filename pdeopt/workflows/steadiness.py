"""The warning and the verdict for a study of steady sources whose readings show that their source came and went."""

from dataclasses import replace

import numpy as np

from pdeopt.inference.diagnosis import Diagnosis
from pdeopt.inference.intermittency import silence
from pdeopt.readings import Readings
from pdeopt.tables.groups import distinct

SECTOR = 10.0  # degrees. A plume is wider than this, so it covers much the same sensors under every wind of a sector.
OF_THE_WIND = {"wind_x", "wind_y", "speed", "u_star", "z0"}


def with_intermittency(diagnosis: Diagnosis) -> Diagnosis:
    """Return the diagnosis of a steady fit to readings that have the warning. Any other cause is then a guess."""
    cause = "it is not steady; set sources.intermittent = true"
    return replace(diagnosis, unexplained="the source seems to have come and gone", causes=[cause])


def intermittency_warning(readings: Readings) -> str | None:
    """A study with [time] says itself how its sources run, and readings without times show nothing."""
    readings = readings.unbinned or readings
    if readings.clock is None or readings.time is not None:
        return None
    is_known = np.isfinite(readings.clock.seconds)
    value = np.where(readings.below, 0, readings.value)
    columns = readings.clock.seconds, readings.place, _like_conditions(readings)[readings.condition], value
    if is_known.any() and (found := silence(*(column[is_known] for column in columns))).is_plain:
        return (
            f"The source seems to have come and gone. In {found.silent} of {found.judged} periods, sensors stayed at "
            "their background under winds that raised them at other times. A steady source's place and strength are "
            "then wrong; set sources.intermittent = true to find each event."
        )
    return None


def _like_conditions(readings: Readings) -> np.ndarray:
    """Number the conditions alike that differ only in the wind's speed, and in its direction within a sector."""
    if readings.weather:
        angle, others = readings.weather["direction"], []
    else:
        columns = {name: np.array([each[name] for each in readings.conditions]) for name in readings.conditions[0]}
        zeros = np.zeros(len(readings.conditions))
        angle = np.arctan2(columns.get("wind_y", zeros), columns.get("wind_x", zeros))
        others = [column for name, column in columns.items() if name not in OF_THE_WIND]
    sector = np.nan_to_num(np.round(np.degrees(angle) / SECTOR) % (360 / SECTOR), nan=-1)
    return distinct([sector, *others], len(sector))[1]
