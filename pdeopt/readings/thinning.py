"""Fewer readings that stand for very many."""

from dataclasses import replace

import numpy as np

from pdeopt.readings.readings import Readings
from pdeopt.tables.groups import renumbered

MOST_PAIRS = 2000  # of place and condition
MOST_READINGS = 10_000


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
    places, place = renumbered(readings.place[keep])
    sensors, sensor = renumbered(readings.sensor[keep])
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
