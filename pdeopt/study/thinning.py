"""Fewer readings that stand for very many."""

from dataclasses import replace

import numpy as np

from pdeopt.study.groups import distinct, total
from pdeopt.study.readings import Readings

MOST_PAIRS = 2000  # of place and condition
MOST_READINGS = 10_000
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


def thinned(readings: Readings) -> Readings:
    """Evenly chosen conditions and places, and then a random share of what those have. Few readings stay whole."""
    rng = np.random.default_rng(0)
    keep, conditions, condition = np.arange(len(readings.value)), readings.conditions, readings.condition
    if len(np.unique(readings.place * len(conditions) + condition)) > MOST_PAIRS:
        if readings.time is None:  # in time, every condition acts on the later readings
            keep = keep[_evenly(condition, max(12, MOST_PAIRS // len(readings.start)))]
        pairs = len(np.unique(readings.place[keep] * len(conditions) + condition[keep]))
        keep = keep[_evenly(readings.place[keep], len(np.unique(readings.place[keep])) * MOST_PAIRS // pairs)]
    keep = np.sort(rng.permutation(keep)[:MOST_READINGS])
    if len(keep) == len(readings.value):
        return readings
    places, place = np.unique(readings.place[keep], return_inverse=True)
    sensors, sensor = np.unique(readings.sensor[keep], return_inverse=True)
    used = np.unique(condition[keep]) if readings.time is None else np.arange(len(conditions))
    return replace(
        readings,
        start=readings.start[places],
        end=readings.end[places],
        labels=[readings.labels[i] for i in places],
        names=[readings.names[i] for i in sensors],
        conditions=[conditions[i] for i in used],
        place=place,
        sensor=sensor,
        condition=np.searchsorted(used, condition[keep]),
        time=None if readings.time is None else readings.time[keep],
        carried={},
        **{name: getattr(readings, name)[keep] for name in ("rows", "value", "weight", "below")},
    )


def _evenly(labels: np.ndarray, count: int) -> np.ndarray:
    """Which entries have one of `count` labels, spread over all that occur."""
    present = np.unique(labels)
    return np.isin(labels, present[np.linspace(0, len(present) - 1, min(count, len(present))).round().astype(int)])
