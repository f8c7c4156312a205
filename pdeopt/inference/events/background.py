"""What each sensor would read without a source, how noisy it is, and when it is faulty.

Plumes only add, and come and go within minutes as the wind swings, while a background drifts over tens of minutes or
more. So the background is the lower envelope of the readings: their morphological opening. A plume that stays on a
sensor lifts the envelope too. It is told from drift by rising steeply, and much further above the day's low level than the
envelope usually does, and the background is then interpolated beneath it.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage

from pdeopt.inference.events.record import block_means, runs

ENVELOPE = 21  # Steps, or two blocks if that is more. Few plumes stay on a sensor for twenty minutes without a break.
DAY = 145  # Blocks over which the low level is taken: a day, and so a whole cycle of the weather.
LOW = 25  # The percentile that is the low level. A sensor may be in a plume for most of the rest of the time.
DRIFTS = 8.0  # The envelope strays from the low level by less than this many times its lower quartile of straying.
STEEP = 8.0  # A plume arrives or leaves by this many times the drift of a block, within the envelope's width.
LARGE = 85  # The percentile of its changes that stands for a background's drift, which comes in spurts.
STUCK = 6  # Blocks of one and the same value.
LIVELY = 0.2  # Equal values show a fault only if the typical sensor changes in at least this share of its steps.
PRECISION = 1e-4  # The least noise, as a share of the high readings. It serves records that have no noise at all.

type Kind = Literal["drifting", "constant", "zero"]


@dataclass(frozen=True)
class Background:
    level: np.ndarray  # (T, N)
    noise: np.ndarray  # (N,): the standard deviation of a block's mean about it.
    faulty: np.ndarray  # (T, N): the sensor was stuck, or dropped far below its background.


def find_background(value: np.ndarray, block: int, kind: Kind) -> Background:
    """Return the background of the (T, N) readings, which are NaN in gaps."""
    faulty = stuck(value, STUCK * block)
    level, noise, high = np.zeros(value.shape, value.dtype), np.zeros(value.shape[1]), 0.0
    for n in range(value.shape[1]):
        series = np.where(faulty[:, n], np.nan, value[:, n])
        if np.isfinite(series).sum() < 2:
            continue
        noise[n] = _white_noise(series) / np.sqrt(block)
        if kind == "constant":
            level[:, n] = np.nanpercentile(block_means(series, block), LOW)
        elif kind == "drifting":
            level[:, n], dropped = _drifting(series, block, noise[n])
            faulty[:, n] |= dropped
            noise[n] = np.hypot(noise[n], _drift(level[:, n], np.isfinite(series), block))
        high = max(high, np.nanpercentile(np.abs(series - level[:, n]), 99.9))
    # A sensor that seems quieter than the others is no better at telling a plume from its drift.
    return Background(level, np.maximum(noise, max(np.median(noise), PRECISION * high) or 1.0), faulty)


def stuck(value: np.ndarray, length: int) -> np.ndarray:
    """Return the (T, N) flags of the readings that lie in a run of at least so many equal ones."""
    flags, same = np.zeros(value.shape, bool), value[1:] == value[:-1]
    pairs = (np.isfinite(value[1:]) & np.isfinite(value[:-1])).sum(axis=0)
    if np.median(1 - same.sum(axis=0) / np.maximum(pairs, 1)) >= LIVELY:
        for n in range(value.shape[1]):
            spans = runs(same[:, n])
            for first, last in spans[spans[:, 1] - spans[:, 0] >= length]:
                flags[first : last + 1, n] = True
    return flags


def _drifting(series: np.ndarray, block: int, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """Return one sensor's background, and the flags of the readings that dropped far below it."""
    width = max(ENVELOPE, 2 * block + 1)
    envelope = ndimage.grey_opening(_filled(series), width)
    daily = ndimage.percentile_filter(envelope[::block], LOW, min(DAY, len(envelope[::block])))
    low = np.interp(np.arange(len(series)), np.arange(0, len(series), block), daily)
    known = np.isfinite(series)
    allowance = DRIFTS * max(np.percentile(np.abs(envelope - low)[known], LOW), noise)
    dropped = series < low - 2 * allowance
    if dropped.any():
        envelope = ndimage.grey_opening(_filled(np.where(dropped, np.nan, series)), width)
    rises = ndimage.morphological_gradient(envelope, width) > STEEP * max(_drift(envelope, known, block), noise)
    high = ndimage.maximum_filter1d(envelope > low + allowance, 2 * width + 1)  # With the flanks of the plume.
    lifted = ndimage.binary_propagation(high & rises, mask=high)
    beneath = low + _filled(np.where(lifted, np.nan, envelope - low))
    level = ndimage.uniform_filter1d(np.minimum(envelope, beneath), width // 3)
    # The envelope runs along the bottom of the noise. This lifts it to the middle.
    return level + np.nanpercentile(block_means(series - level, block), LOW) + 0.67 * noise, dropped


def _drift(level: np.ndarray, known: np.ndarray, block: int) -> float:
    """Return a large change of a background within one block. An envelope cannot tell as much from a plume."""
    changes = np.abs(level[block:] - level[:-block])[known[block:]]
    return float(np.percentile(changes, LARGE)) if len(changes) else 0.0


def _white_noise(series: np.ndarray) -> float:
    """Return the standard deviation that the smaller differences of successive readings imply, as plumes spare those."""
    return float(np.percentile(np.abs(np.diff(series[np.isfinite(series)])), 40)) / (0.524 * np.sqrt(2))


def _filled(series: np.ndarray) -> np.ndarray:
    """Return the series with straight lines across its gaps, or zeros if it is all one gap."""
    known = np.flatnonzero(np.isfinite(series))
    return np.interp(np.arange(len(series)), known, series[known]) if len(known) else np.zeros(len(series))
