"""Readings on a regular clock: T steps by N sensors."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Self

import numpy as np

from pdeopt.errors import InputError
from pdeopt.readings.clock import Clock
from pdeopt.readings.readings import Readings
from pdeopt.wording import number_of

BLOCK = 600.0  # s, over which readings are averaged. It is the usual period of a mean wind.
PLAIN_BLOCK = 10  # Steps, where the times have no unit.
FEWEST_BLOCKS = 3  # With fewer, a background cannot be told from a plume.
EMPTIEST, SMALL = 50, 1e7  # Cells for each reading, past so many cells. An emptier grid comes from a wrong time.
MAX_GRID = 200_000_000  # Steps times sensors: five times the cells of the largest table, and 0.8 GB.
LARGEST_VALUE = 1e18  # The grid is in single precision, in which the square of a larger value is not finite.
SAMPLE = 200_000  # Readings that show the usual interval.


@dataclass(frozen=True)
class Timeline:
    clock: Clock
    origin: float  # The time of the first step, in the clock's seconds.
    step: float  # s
    block: int  # Steps in a block.
    value: np.ndarray  # (T, N): the mean of a sensor's readings in each step, or NaN.
    cell: np.ndarray  # (m,): each reading's index into the flat (T, N) grid.

    @classmethod
    def of(cls, readings: Readings, has_time_unit: bool) -> Self:
        """The step is the usual interval between a sensor's readings. Each reading goes to the nearest step."""
        if (clock := readings.clock) is None or not np.isfinite(clock.seconds).all():
            raise InputError(f"{readings.path}: sources.intermittent needs a time in every row; add a column `time`")
        origin, step, sensors = float(clock.seconds.min()), _interval(readings, clock), len(readings.names)
        block = max(round(BLOCK / step), 1) if has_time_unit or not clock.assumed else PLAIN_BLOCK
        steps = round((clock.seconds.max() - origin) / step) + 1
        if steps < FEWEST_BLOCKS * block:
            raise InputError(
                f"{readings.path}: the record has {number_of(steps, 'time step')}, and sources.intermittent needs "
                f"at least {FEWEST_BLOCKS * block}; give a longer record, or replace that key with sources.count"
            )
        if steps * sensors > np.clip(EMPTIEST * len(readings.value), SMALL, MAX_GRID):
            first, last = readings.rows[[clock.seconds.argmin(), clock.seconds.argmax()]]
            raise InputError(
                f"{readings.path}: rows {first} and {last} lie {steps:,} time steps apart, and most of those are "
                "empty; correct their times, or split the record"
            )
        if (huge := np.abs(readings.value) > LARGEST_VALUE).any():
            raise InputError(
                f"{readings.path}, row {readings.rows[huge.argmax()]}: sources.intermittent takes readings up to "
                f"{LARGEST_VALUE:g}, not {readings.value[huge][0]:g}; list it in `missing`, or use a larger unit"
            )
        cell = np.rint((clock.seconds - origin) / step).astype(np.int32)
        cell *= sensors
        cell += readings.sensor
        value = np.bincount(cell, readings.value, steps * sensors).astype(np.float32)
        with np.errstate(invalid="ignore"):
            value /= np.bincount(cell, minlength=steps * sensors)
        return cls(clock, origin, step, block, value.reshape(steps, sensors), cell)

    def arranged(self, entries: np.ndarray) -> np.ndarray:
        """Return the (T, N) grid of an entry for each reading, with zeros in the gaps."""
        grid = np.zeros(self.value.size, entries.dtype)
        grid[self.cell] = entries
        return grid.reshape(self.value.shape)

    def digests(self, readings: Readings, *lengths: int) -> list[str]:
        """Return a hash of the first so many steps, with their wind, for each length. Appending rows changes none."""
        contents = [hashlib.sha256(repr((self.origin, self.step, readings.names)).encode()) for _ in lengths]
        winds = (each for each in readings.carried.values() if isinstance(each, np.ndarray) and each.dtype.kind == "f")
        values = np.where(np.isnan(self.value), np.float32(np.inf), self.value)
        for grid in chain([values], (self.arranged(_in_single_precision(column)) for column in winds)):
            for content, steps in zip(contents, lengths, strict=True):
                content.update(grid[:steps])
        return [content.hexdigest() for content in contents]

    def spelt(self, seconds: float, time_unit: float) -> str | float:
        """Return a time in ISO 8601 if the table has timestamps, and else in a unit of so many seconds."""
        if not self.clock.timestamps:
            return seconds / time_unit
        moment = datetime.fromtimestamp(0, UTC) + timedelta(seconds=round(seconds))
        local = moment.astimezone(self.clock.zone) if self.clock.zone else moment.replace(tzinfo=None)
        return local.isoformat().replace("+00:00", "Z")


@np.errstate(over="ignore")
def _in_single_precision(column: np.ndarray) -> np.ndarray:
    """A huge number, such as the Obukhov length of neutral air, becomes infinite."""
    return column.astype(np.float32)


def _interval(readings: Readings, clock: Clock) -> float:
    """Return the median time between two readings of a sensor, rounded so that jitter does not move it."""
    seconds, sensor = clock.seconds[:SAMPLE], readings.sensor[:SAMPLE]
    order = np.lexsort((seconds, sensor))
    gaps = np.diff(seconds[order])[np.diff(sensor[order]) == 0]
    if not gaps.any():
        raise InputError(f"{readings.path}: sources.intermittent needs sensors that read again and again; none does")
    median = float(np.percentile(gaps[gaps > 0], 50, method="lower"))
    return float(round(median)) if median >= 10 and clock.timestamps else float(f"{median:.6g}")
