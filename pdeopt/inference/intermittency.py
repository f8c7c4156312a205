"""Whether the source of some readings plainly came and went.

The test needs no model, so that a wrong one cannot set it off. It compares like with like: a *situation* is one
sensor under much the same wind. The record is cut into periods. If a situation's readings were clearly raised in some
period, a steady source would raise them in every other. A period is *silent* if those readings stayed at their
background instead.
"""

from typing import NamedTuple

import numpy as np

TIMES, FEWEST_TIMES = 20, 3  # in a period: enough to average a meandering plume, or an eighth of a short record.
MOST_PERIODS = 200  # A longer record has longer periods, in which each situation comes up more often.
RAISED = 10.0  # standard deviations of a sensor's noise and drift are not reached by chance, even in a year.
CORE = 0.3  # of the highest readings. Lower ones may be from a plume's edge, which comes and goes with the wind.
CLEAN, UPWIND = (
    0.1,
    0.4,
)  # At least these shares of a sensor's periods, and of a period's sensors, are out of any plume.
FEWEST_RAISED, FEWEST_JUDGED = 3, 5  # readings: a median of three ignores a spike, and five outlast a lull.
SILENT = 0.1  # of what was expected. Changes of speed and stability alone seldom thin a plume that much.
SHARE, FEWEST_SILENT = 0.25, 2  # of the periods that can be judged must be silent. Fewer occur at a plume's edge.


class Silence(NamedTuple):
    silent: int  # periods
    judged: int  # The periods in which a steady source would have shown.

    @property
    def is_plain(self) -> bool:
        return self.silent >= max(SHARE * self.judged, FEWEST_SILENT)


def silence(time: np.ndarray, sensor: np.ndarray, wind: np.ndarray, value: np.ndarray) -> Silence:
    """Count the silent periods of m readings. `sensor` and `wind` count from 0, and like winds are one."""
    moments, moment = np.unique(time, return_inverse=True)
    length = max(min(TIMES, len(moments) // 8), FEWEST_TIMES, len(moments) // MOST_PERIODS)
    period = moment // length
    excess, drift = _excess(period, sensor, value)
    noise = _noise(time, sensor, value)
    threshold = np.maximum(RAISED * np.hypot(noise, drift), CORE * np.quantile(excess, 0.99))[sensor]

    situation = _numbered(sensor, wind)
    cell = _numbered(situation, period)
    is_raised = (_medians(cell, excess)[cell] > threshold) & (np.bincount(cell)[cell] >= FEWEST_RAISED)
    expected = _medians(situation[is_raised], excess[is_raised], situation.max() + 1)[situation]

    has_one = ~np.isnan(expected)
    count, seen, due = (np.bincount(period, np.where(has_one, each, 0)) for each in (1.0, excess, expected))
    allowance = np.bincount(period, np.where(has_one, noise[sensor], 0)) / np.sqrt(np.maximum(count, 1))
    judged = count >= min(FEWEST_JUDGED, length)
    return Silence(int(np.sum(judged & (seen < SILENT * due + allowance))), int(judged.sum()))


def _excess(period: np.ndarray, sensor: np.ndarray, value: np.ndarray) -> tuple[np.ndarray, float]:
    """Take off each sensor's background, and then the drift that the sensors have in common.

    Also return the size of a typical sensor's own drift. It is the gap between two low quantiles of its levels, which
    is 0.76 standard deviations of a Gaussian drift.
    """
    shape = period.max() + 1, sensor.max() + 1
    levels = _medians(period * shape[1] + sensor, value, shape[0] * shape[1]).reshape(shape)
    own = np.nanquantile(levels, CLEAN, axis=0, method="lower")
    common = np.nanquantile(levels - own, UPWIND, axis=1, method="lower") if shape[1] > 1 else np.zeros(shape[0])
    lowest, low = np.nanquantile(levels - common[:, None], [CLEAN, 3 * CLEAN], axis=0)
    return value - own[sensor] - common[period], float(np.median(low - lowest)) / 0.76


def _noise(time: np.ndarray, sensor: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Return each sensor's standard deviation, from the median step between its readings, which is 0.95 of that."""
    order = np.lexsort((time, sensor))
    is_same = np.diff(sensor[order]) == 0
    return _medians(sensor[order][1:][is_same], np.abs(np.diff(value[order]))[is_same], sensor.max() + 1)


def _numbered(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the distinct pairs of two labels."""
    return np.unique(first.astype(np.int64) * (second.max() + 1) + second, return_inverse=True)[1]


def _medians(group: np.ndarray, values: np.ndarray, size: int = 0) -> np.ndarray:
    """Return the median of each of at least `size` groups, or NaN for one that is empty."""
    counts = np.bincount(group, minlength=size)
    ranked, starts = np.append(values[np.lexsort((values, group))], np.nan), np.cumsum(counts) - counts
    return np.where(counts > 0, (ranked[starts + (counts - 1) // 2] + ranked[starts + counts // 2]) / 2, np.nan)
