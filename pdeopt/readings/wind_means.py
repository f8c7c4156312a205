"""The mean wind during each reading, where the wind is logged faster than the readings are."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pdeopt.readings.frame import Frame
from pdeopt.readings.records import Records
from pdeopt.readings.wind_table import comparable_times, stamp_of
from pdeopt.tables.times import NUMBERS

FASTER = 1.9  # A reading's period then holds two rows of the wind or more, whatever the rounding of their times.
LONGEST = 3600.0  # s. Readings that lie further apart are samples, and not means over the time between them.
ENOUGH = 30  # directions give their standard deviation to about 13%.


@dataclass(frozen=True)
class Periods:
    """For each of some readings, the rows `order[first:last]` of the wind's table that lie in its period."""

    order: np.ndarray
    first: np.ndarray
    last: np.ndarray

    @classmethod
    def of(cls, records: Records, rows: np.ndarray, frame: Frame) -> Self | None:
        """Return the periods of these rows of the readings' table, or None if each has only one wind."""
        if records.wind is None:
            return None
        tables = records.table, records.wind.table
        time, wind_time = (comparable_times(table, frame) for table in tables)
        steps = [np.diff(np.unique(each)) for each in (time, wind_time)]
        if not all(map(len, steps)):
            return None
        period, interval = map(np.median, steps)
        seconds = frame.seconds if records.table.times.kind == NUMBERS else 1
        if period < FASTER * interval or period * seconds > LONGEST:
            return None
        stamp, wind_stamp = map(stamp_of, tables)
        start = time[rows] - period * ((stamp or wind_stamp) == "end")
        middle = wind_time + interval / 2 * (-1 if (wind_stamp or stamp) == "end" else 1)
        order = np.argsort(middle)
        return cls(order, *np.searchsorted(middle[order], [start, start + period]))

    def count(self, values: np.ndarray) -> np.ndarray:
        return self._sum(~np.isnan(values))

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of a column of the wind's table in each period. It is NaN if all are blank there."""
        with np.errstate(invalid="ignore"):
            return self._sum(np.nan_to_num(values)) / self.count(values)

    def direction(self, degrees: np.ndarray, sigma_theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the circular mean, and each period's `sigma_theta` with the scatter of its rows' directions added.

        Where that is NaN, the scatter stands alone if there are enough directions.
        """
        mean = self.mean(np.exp(1j * np.radians(degrees)))
        scatter = np.degrees(np.sqrt(-2 * np.log(np.clip(np.abs(mean), 0.01, 1))))
        within = np.where(np.isnan(sigma_theta) & (self.count(degrees) >= ENOUGH), 0, sigma_theta)
        return np.degrees(np.angle(mean)) % 360, np.minimum(np.hypot(within, scatter), 180)

    def _sum(self, values: np.ndarray) -> np.ndarray:
        sums = np.r_[0, np.cumsum(values[self.order])]
        return sums[self.last] - sums[self.first]
