"""Weighted means of repeated readings. Each has the sum of their weights, so a sum of squares changes by a constant."""

from dataclasses import replace

import numpy as np

from pdeopt.readings.readings import Readings
from pdeopt.tables.groups import distinct, first_rows, renumbered, total
from pdeopt.wording import number_of

POOL_OVER = 2000  # readings. Fewer cost next to nothing beside a solve.
POOLS = 500  # how many means to keep at least, from which to judge the noise


def pooled(readings: Readings) -> tuple[Readings, np.ndarray]:
    """Return the means of repeated readings, if that at least halves very many, and each reading's index in those."""
    count = len(readings.value)
    if count <= POOL_OVER or readings.below.any():
        return readings, np.arange(count)
    first, group = _repeats(readings)
    if 2 * len(first) > count:
        return readings, np.arange(count)
    if len(first) < POOLS:
        stretches = -(-POOLS // len(first))  # of the file, rounded up
        _, group = renumbered(group * stretches + np.arange(count) * stretches // count)
        first = first_rows(group)
    return _means(readings, first, group), group


def averaged_by_bin(readings: Readings) -> Readings:
    """One reading for each sensor, place and wind bin, in the order of the file."""
    first, group = _repeats(readings)
    order = np.argsort(first)
    group = np.argsort(order)[group]
    means = _means(readings, first[order], group)
    given, bins = number_of(len(group), "reading"), number_of(len(readings.conditions), "wind bin")
    notes = [f"{readings.path}: {given} averaged into {len(first):,}, in {bins}"]
    if halved := int(np.count_nonzero(readings.below & ~means.below[group])):
        notes.append(f"{readings.path}: those means take half the limit for {number_of(halved, 'reading')} below it")
    return replace(means, notes=readings.notes + notes, unbinned=readings)


def _repeats(readings: Readings) -> tuple[np.ndarray, np.ndarray]:
    keys = [readings.condition, readings.sensor, readings.place]
    return distinct(keys if readings.time is None else [*keys, readings.time], len(readings.value))


def _means(readings: Readings, first: np.ndarray, group: np.ndarray) -> Readings:
    """A mean is below detection if all of its readings are. Otherwise those that are count as half their limit."""
    below = np.bincount(group[~readings.below], minlength=len(first)) == 0
    weighted = readings.weight * readings.value
    weighted[readings.below & ~below[group]] /= 2
    weight = total(group, readings.weight)
    return replace(
        readings,
        place=readings.place[first],
        sensor=readings.sensor[first],
        condition=readings.condition[first],
        rows=readings.rows[first],
        value=total(group, weighted) / weight,
        weight=weight,
        below=below,
        time=None if readings.time is None else readings.time[first],
        clock=readings.clock and readings.clock.only(first),
        carried={name: values[first] for name, values in readings.carried.items()},
    )
