"""What each sensor would read without a source, how noisy it is, and when it is faulty.

Plumes only add, and come and go within minutes as the wind swings, while a background drifts over tens of minutes or
more. So the background is the lower envelope of the readings: their morphological opening. A plume that stays on a
sensor lifts the envelope too. It is told from drift by rising steeply, and much further above the day's low level
than the envelope usually does, and the background is then interpolated beneath it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np
from scipy import ndimage

from pdeopt.inference.events.record import block_means, block_sums, runs

ENVELOPE = 21  # Steps, or two blocks if that is more. Few plumes stay on a sensor for twenty minutes without a break.
DAY = 145  # Blocks over which the low level is taken: a day, and so a whole cycle of the weather.
LOW = 15  # The percentile that is the low level. A sensor may be in a plume for most of the rest of the time.
STRAYS = 4.0  # A drift keeps within this many times its median distance from the low level.
STEEP = 8.0  # A plume arrives or leaves by this many times the drift of a block, within the envelope's width.
LARGE = 85  # The percentile of its changes that stands for a background's drift, which comes in spurts.
STUCK = 6  # Blocks of one and the same value.
LIVELY = 0.2  # Equal values show a fault only if the typical sensor changes in at least this share of its steps.
SPIKE, BRIEF = 10.0, 3  # A puff of under 3 steps is never ten times the next highest, as puffs come in all sizes.
SAMPLE = 1000  # Steps that give a median closely enough.
NOISIER = 3.0  # The sensors of one network differ in their noise by less than this factor.
SEVERAL = 4  # With fewer sensors, one plume may well cover them all.
FLICKERS = 10  # So many equal, smallest changes show a sensor's resolution.
PRECISION = 1e-4  # The least noise, as a share of the high readings. It serves records that have no noise at all.

type Kind = Literal["drifting", "constant", "zero"]


@dataclass(frozen=True)
class Background:
    level: np.ndarray  # (T, N)
    noise: np.ndarray  # (N,): the standard deviation of a block's mean about it.
    faulty: np.ndarray  # (T, N): the sensor was stuck, had a spike, or dropped far below its background.


def find_background(value: np.ndarray, block: int, kind: Kind, surrounded: bool = False) -> Background:
    """Return the background of the (T, N) readings, which are NaN in gaps.

    If the sensors have the sources `surrounded` in a wind, a rise that they all share comes from off the site.
    """
    faulty = stuck(value, STUCK * block)
    faulty |= spikes(np.where(faulty, np.nan, value), min(block + 1, BRIEF))
    series = np.where(faulty, np.nan, value).T.copy()
    working = np.flatnonzero(np.isfinite(series).sum(axis=1) > 1)
    level, noise, high = np.zeros_like(series), np.zeros(len(series)), 0.0
    own = np.array([_white_noise(series[n], block) for n in working])
    whites = _alike(own)
    envelopes = [_envelope(series[n], block) for n in working]
    strays = _alike([_straying(series[n], each, block) for n, each in zip(working, envelopes, strict=True)])
    for n, envelope, white, stray in zip(working, envelopes, whites, strays, strict=True):
        if kind == "drifting":
            level[n], drift, dropped = _drifting(series[n], envelope, block, white, max(stray, np.median(strays)))
            faulty[:, n] |= dropped
        else:  # Whatever drift there is counts as noise.
            level[n], drift = np.nanpercentile(block_means(series[n], block), 25) * (kind == "constant"), stray
        noise[n] = np.hypot(white / np.sqrt(block), drift)
        high = max(high, np.nanmax(np.abs(block_means(series[n] - level[n], block))))
    noise[:], noise[working] = noise.max(), _alike(noise[working])
    noise = np.maximum(noise, max(np.median(noise), PRECISION * high) or 1.0)  # None is better than the typical one.
    if kind != "zero" and len(value) < DAY * block and len(working):
        # In a short record, a plume may never leave a sensor. That one's background is no higher than the others'.
        restless, others = working[own > whites], working[own <= whites]
        level[restless] = np.minimum(level[restless], level[others].max(axis=0))
    if surrounded and kind == "drifting":
        level += _shared(np.where(faulty.T, np.nan, series - level), np.median(noise))
    return Background(np.ascontiguousarray(level.T), noise, faulty)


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


def spikes(value: np.ndarray, length: int) -> np.ndarray:
    """Return the (T, N) flags of the readings that last under so many steps, and tower over the whole record.

    The likelihood copes with smaller spikes. These would set the scale of the noise and of the rates.
    """
    excess = value - np.ma.median(np.ma.masked_invalid(value[:: len(value) // SAMPLE + 1]), axis=0).filled(np.nan)
    lasting = reduce(np.minimum, (excess[i : len(excess) - length + 1 + i] for i in range(length)))
    highest = np.fmax.reduce(lasting, axis=None, initial=0) or np.inf
    peaks = np.r_[highest, np.sort(excess[excess > highest]), np.inf]
    return excess > peaks[(peaks[1:] >= SPIKE * peaks[:-1]).argmax()]


def _drifting(
    series: np.ndarray, envelope: np.ndarray, block: int, white: float, stray: float
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return one sensor's background, its drift in a block, and the flags of the readings that dropped far below it."""
    width, known, noise = _width(block), np.isfinite(series), white / np.sqrt(block)
    allowance = STRAYS * max(stray, noise)
    low, lower = (np.repeat(each, block)[: len(series)] for each in _daily_levels(envelope[::block]))
    dropped = series < lower - 2 * allowance
    if dropped.any():
        envelope = _envelope(np.where(dropped, np.nan, series), block)

    high = ndimage.maximum_filter1d(envelope > low + allowance, 4 * width + 1)  # With the flanks of a plume.
    drift = max(_drift(envelope, known & ~high, block), noise)
    steep = ndimage.morphological_gradient(envelope, width) > STEEP * drift
    lifted = ndimage.binary_propagation(high & steep, mask=high)  # The high stretches that are steep anywhere.
    beneath = low + _filled(np.where(lifted, np.nan, envelope - low))
    level = ndimage.uniform_filter1d(np.minimum(envelope, beneath), width // 3)
    # The envelope runs along the bottom of the noise, and is lifted to its middle. A quartile is 0.67 deviations.
    lift = min(np.nanpercentile(block_means(series - level, block), 25) + 0.67 * noise, 2 * white)
    return level + lift, _drift(level, known & ~lifted, block), dropped


def _width(block: int) -> int:
    return max(ENVELOPE, 2 * block + 1)


def _envelope(series: np.ndarray, block: int) -> np.ndarray:
    return ndimage.grey_opening(_filled(series), _width(block))


def _straying(series: np.ndarray, envelope: np.ndarray, block: int) -> float:
    """Return how far a sensor's envelope typically lies from its low level."""
    samples = envelope[::block]
    distance = np.abs(samples - _daily_levels(samples)[0])
    return float(np.median(distance[block_sums(np.isfinite(series), block) > 0]))


def _daily_levels(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the higher and the lower of the low levels of the day before and the day after each block.

    The higher one follows a lasting jump, as when a sensor is calibrated anew.
    """
    first, last = (np.full(DAY, np.percentile(day, LOW)) for day in (samples[:DAY], samples[-DAY:]))
    levels = ndimage.percentile_filter(np.r_[first, samples, last], LOW, DAY)
    before, after = (levels[start : start + len(samples)] for start in (DAY - DAY // 2, DAY + DAY // 2))
    return np.maximum(before, after), np.minimum(before, after)


def _shared(excess: np.ndarray, noise: float) -> np.ndarray:
    """Return the (T,) median of the (N, T) excess where every sensor has at least half of it, and else zero."""
    shared, least = np.zeros(excess.shape[1], excess.dtype), np.fmin.reduce(excess)
    steps = np.flatnonzero((least > 2 * noise) & (np.isfinite(excess).sum(axis=0) >= SEVERAL))
    median = np.nanmedian(excess[:, steps], axis=0) if len(steps) else 0
    shared[steps] = np.where(median < 2 * least[steps], median, 0)
    return shared


def _alike(deviations: Sequence[float] | np.ndarray) -> np.ndarray:
    """Limit each sensor's noise by the typical one's. One that seems much noisier is mostly in a plume."""
    typical = np.median(deviations) if len(deviations) else 0
    return np.minimum(deviations, NOISIER * typical)


def _drift(level: np.ndarray, known: np.ndarray, block: int) -> float:
    """Return a large change of a background within one block. An envelope cannot tell as much from a plume."""
    changes = np.abs(level[block:] - level[:-block])[known[block:]]
    return float(np.percentile(changes, LARGE)) if len(changes) else 0.0


def _white_noise(series: np.ndarray, block: int) -> float:
    """Return the standard deviation that the smaller changes between readings imply, since plumes spare those.

    A coarse sensor seldom changes, but flickers between two neighbouring values. Half of that step is an error even
    of the mean over a block.
    """
    changes = np.abs(np.diff(series[np.isfinite(series)]))
    step = changes[changes > 0].min(initial=np.inf)
    flickers = np.count_nonzero((changes > 0) & (changes < 1.1 * step)) >= FLICKERS
    normal = np.percentile(changes, 40) / (0.524 * np.sqrt(2))  # 40% of a normal variable lies within 0.524 deviations.
    return float(max(normal, step / 2 * np.sqrt(block) if flickers else 0))


def _filled(series: np.ndarray) -> np.ndarray:
    """Return the series with straight lines across its gaps, or zeros if it is all one gap."""
    is_known = np.isfinite(series)
    filled, gaps = np.where(is_known, series, 0).astype(float, copy=False), np.flatnonzero(~is_known)
    if 0 < len(gaps) < len(series):
        edges = np.flatnonzero(is_known & ~(np.r_[True, is_known[:-1]] & np.r_[is_known[1:], True]))
        filled[gaps] = np.interp(gaps, edges, series[edges])
    return filled
