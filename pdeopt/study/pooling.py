"""Weighted means of repeated readings."""

from dataclasses import replace

import numpy as np

from pdeopt.study.groups import distinct, total
from pdeopt.study.readings import Readings

POOL_OVER, POOLS = 2000, 500  # readings; and how many means to keep at least, from which to judge the noise


def pooled(readings: Readings) -> tuple[Readings, np.ndarray]:
    """Weighted means of repeated readings, and each reading's mean. A sum of squares changes by a constant only."""
    count = len(readings.value)
    keys = [readings.condition, readings.sensor, readings.place, *([] if readings.time is None else [readings.time])]
    if count <= POOL_OVER or readings.below.any() or 2 * len((groups := distinct(keys, count))[0]) > count:
        return readings, np.arange(count)
    stretch = np.arange(count) * -(-POOLS // len(groups[0])) // count
    first, group = distinct([groups[1], stretch], count)
    weight = total(group, readings.weight)
    kept = {name: getattr(readings, name)[first] for name in ("place", "sensor", "condition", "rows", "below")}
    time = None if readings.time is None else readings.time[first]
    value = total(group, readings.weight * readings.value) / weight
    return replace(readings, **kept, time=time, value=value, weight=weight, carried={}), group
