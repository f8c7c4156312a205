"""What values alone say about a function near a point u of the unit cube: its noise, its slopes, its Taylor order.

A `Line` is t -> f(u + t v) - f(u) for one direction v, and NaN where f fails.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

type Line = Callable[[float], float]

EPS = float(np.finfo(float).eps)
RATIO = 3.0  # between the steps of a ladder
LONGEST = 0.1
SIGMAS = 6.0  # an uncertainty is this many estimated errors: the estimates rest on few samples
# Uneven, so that the samples do not fall in step with the rounding of a value.
_NOISE_SAMPLES = np.array([0, 0.83, 2.09, 3.31, 3.94, 5.17, 5.78, 7.23, 8.11, 8.87, 10.03])


class _Cubic(NamedTuple):
    deviation: float  # of the values from it
    slope: float  # its size, at t = 0


class Slope(NamedTuple):
    value: float
    uncertainty: float
    step: float


def measure_noise(line: Line, centre: float, shortest: float) -> tuple[float, float]:
    """Return the deviation of f from a cubic over a short stretch, and the size of that cubic's slope.

    The idea is that of Moré and Wild, "Estimating computational noise" (2011), with a fit in place of their table.
    """
    noise = EPS * abs(centre)
    for spacing in np.minimum(max(4e-6, shortest) * np.array([1, 30, 1000]), LONGEST / 21):
        t = spacing * _NOISE_SAMPLES
        values = np.array([0.0, *map(line, t[1:])])
        if fit := _fit_cubic(t, values):
            if fit.deviation > 1e-10 * fit.slope + noise:  # perhaps a kink, which the next stretch would be free of
                further = _fit_cubic(t, np.array([*map(line, t + t[-1])]))
                if further and further.deviation < fit.deviation / 20:
                    fit = further
            return max(noise, fit.deviation), fit.slope
        if len(levels := np.unique(values[np.isfinite(values)])) > 1:  # a staircase: the value is rounded
            noise = max(noise, np.diff(levels).min() / 2)
    return noise, 0.0


def _fit_cubic(t: np.ndarray, values: np.ndarray) -> _Cubic | None:
    """Return None if too many values have failed or are equal."""
    t, values = t[np.isfinite(values)], values[np.isfinite(values)]
    if len(np.unique(values)) < len(_NOISE_SAMPLES) - 2:
        return None
    cubic = np.polynomial.Polynomial.fit(t, values, 3)
    return _Cubic(np.hypot.reduce(values - cubic(t)) / np.sqrt(len(t) - 4), abs(cubic.deriv()(0)))


def best_step(noise: float, variation: float, shortest: float) -> float:
    """Return the step at which a central difference loses as much to noise as to an f''' of size `variation`."""
    return float(np.clip(np.cbrt(noise / variation) if variation else 0, max(2e-6, 10 * shortest), LONGEST / RATIO))


def measure_slope(
    line: Line, position: float, step: float, shortest: float, noise: float, agrees: Callable[[float], bool]
) -> Slope:
    """Return f' along an axis: from two values if it `agrees` at once, or else from a ladder of steps around `step`."""
    seen = {0.0: 0.0}

    def differentiate(*steps: float) -> Slope:
        nodes = sorted({0.0, *(t for h in steps for t in _nodes(position, h))})
        seen.update({t: line(t) for t in nodes if t not in seen})
        powers = np.vander(np.array(nodes) / steps[0], increasing=True)
        weights = np.linalg.inv(powers)[1] / steps[0]
        return Slope(weights @ [seen[t] for t in nodes], SIGMAS * noise * np.linalg.norm(weights), steps[0])

    if agrees((first := differentiate(step)).value):
        return first
    ladder = [h for h in step * RATIO ** np.arange(-4, 12) if shortest <= h <= LONGEST * 1.001]
    slopes = []
    for pair in pairwise(ladder):
        slopes.append(differentiate(*pair))
        if agrees(slopes[-1].value):
            return slopes[-1]
    best = _steadiest([slope for slope in slopes if np.isfinite(slope.value)])
    return Slope(best.value, best.uncertainty + 2 * _kink(seen, ladder, noise), best.step)


def _nodes(position: float, h: float) -> tuple[float, float]:
    """Return the two offsets of a difference, which is central where the bounds allow."""
    if h <= position <= 1 - h:
        return -h, h
    return (h, 2 * h) if position < 0.5 else (-h, -2 * h)


def _steadiest(slopes: list[Slope]) -> Slope:
    """Among slopes at growing steps, return the one that its neighbours and all shorter steps bear out best.

    Long steps can agree with each other merely because they all jump over a narrow feature.
    """
    if len(slopes) < 2:
        return Slope(np.nan, np.inf, np.nan)
    values, errors = np.array([(slope.value, slope.uncertainty) for slope in slopes]).T
    changes = np.abs(np.diff(values))
    errors += SIGMAS * np.maximum(np.r_[changes[0], changes / RATIO], np.r_[changes / RATIO**2, changes[-1]])
    for k in range(1, len(errors)):
        if (conflict := np.abs(values[k] - values[:k]) > errors[k] + errors[:k]).any():
            errors[k] = np.max(np.abs(values[k] - values[:k])[conflict] + errors[:k][conflict])
    best = int(errors.argmin())
    return Slope(values[best], errors[best], slopes[best].step)


def _kink(seen: dict[float, float], ladder: list[float], noise: float) -> float:
    """Return the slope's jump at t = 0: a gap between the one-sided slopes that does not shrink with the step."""
    steps = np.array([h for h in ladder if h in seen and -h in seen])
    bends = np.array([abs(seen[h] + seen[-h]) for h in steps])
    if len(clear := np.flatnonzero(bends > 10 * SIGMAS * noise)) < 2:
        return 0.0
    jump = bends[clear[0]] / steps[clear[0]]
    fits = np.abs(bends - jump * steps) <= 0.3 * jump * steps + 2 * SIGMAS * noise
    return jump if fits[: clear[1] + 1].all() else 0.0


def taylor_remainders(
    line: Line, slope: float, floor: Callable[[float], float], shortest: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return shrinking steps h and |f(u + h v) - f(u) - h slope|, for as long as that stands clear of `floor(h)`."""
    rows: list[tuple[float, float]] = []
    buried = 0
    for h in LONGEST / RATIO ** np.arange(11):
        if h < shortest or buried == 2:  # one alone may be a change of sign
            break
        remainder = abs(line(h) - h * slope)
        buried = buried + 1 if remainder <= floor(h) else 0
        if remainder > floor(h):
            rows.append((h, remainder))
    steps, remainders = np.array(rows).reshape(-1, 2).T
    return steps, remainders


def taylor_order(steps: np.ndarray, remainders: np.ndarray) -> float:
    """Return the rate at the shortest steps, or infinity if there is no remainder, as for a linear function."""
    if len(steps) < 2:
        return np.inf
    return float(np.median((np.diff(np.log(remainders)) / np.diff(np.log(steps)))[-3:]))
