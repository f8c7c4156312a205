"""Whether a fit explains its readings: are the residuals as small as they should be, and free of any pattern?"""

from collections.abc import Callable

import numpy as np
from scipy.special import chdtri, ndtri, stdtrit

from pdeopt.inference.misfit import Misfit
from pdeopt.problem import Fit

FALSE_ALARMS = 0.001  # The share of right models that each test rejects.
MESH_MARGIN = 2  # times the estimate of the mesh's error, which is itself only that good.
SPIKE = 6  # standard deviations are beyond Gaussian noise, even in a million readings.
GROSS = 0.5  # of the readings' variation. Plumes always leave patterns, and the intervals allow for smaller ones.
MOST_CORRELATION = 0.9  # At 1, no two readings would count as independent.

type Pairs = tuple[np.ndarray, np.ndarray]  # Some readings, and the neighbour of each.


def agrees_with_sigma(squares: float, dof: int) -> bool:
    """Return whether a sum of squared residuals, each of unit variance, passes the χ² test."""
    return bool(squares <= chdtri(max(dof, 1), FALSE_ALARMS))


def correlation(residuals: np.ndarray, pairs: Pairs) -> float:
    """Return the correlation between neighbours' residuals, or zero if it is negative."""
    a, b = (residuals[some] / (np.abs(residuals).max() or 1.0) for some in pairs)
    return float(np.clip(2 * a @ b / (a @ a + b @ b or 1.0), 0, MOST_CORRELATION))


def is_patterned(residuals: np.ndarray, pairs: Pairs) -> bool:
    """Return whether neighbours' residuals are more alike than noise would make them."""
    independent = len(pairs[0]) / 2  # Two readings are often each other's neighbours.
    return bool(np.arctanh(correlation(residuals, pairs)) * independent**0.5 > ndtri(1 - FALSE_ALARMS))


def nearest_readings(coordinates: np.ndarray) -> Pairs:
    """Pair each reading with the nearest other one, with every coordinate measured in its own spread."""
    from scipy.spatial import KDTree  # It is slow to import, and most runs have no need of it.

    spread = coordinates.std(axis=0)
    points, own = coordinates / np.where(spread > 0, spread, 1), np.arange(len(coordinates))
    first, second = KDTree(points).query(points, 2)[1].T % len(points)  # A lone reading is its own neighbour.
    return own, np.where(first == own, second, first)


def is_noise(residuals: np.ndarray, pairs: Callable[[], Pairs]) -> bool:
    """Return whether the residuals have no spike, no offset and no pattern."""
    counted = residuals[residuals != 0]
    if len(counted) < 2:
        return len(counted) == 0
    has_spike = np.abs(counted).max() > SPIKE * 1.48 * np.median(np.abs(counted))  # 1.48 is right for Gaussian noise.
    has_offset = abs(counted.mean()) * len(counted) ** 0.5 > stdtrit(
        len(counted) - 1, 1 - FALSE_ALARMS / 2
    ) * counted.std(ddof=1)
    return not (has_spike or has_offset or is_patterned(residuals, pairs()))


def excess(residuals: np.ndarray, known_error: np.ndarray) -> float:
    """Return the part of the residuals' norm that the estimated errors of the mesh cannot account for."""
    return float(max(np.linalg.norm(residuals) - MESH_MARGIN * np.linalg.norm(known_error), 0))


def variation(fit: Fit, misfit: Misfit) -> float:
    """Return the norm of the residuals that a constant field would leave."""
    is_reading = misfit.place >= 0
    level = np.median((misfit.measured - misfit.background)[is_reading]) / misfit.scale
    return float(np.linalg.norm(misfit.fit(fit.x, np.where(is_reading, level, misfit.measured)).residuals))
