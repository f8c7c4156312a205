"""Whether a fit explains its readings: are the residuals as small as they should be, and free of any pattern?"""

from collections.abc import Callable

import numpy as np
from scipy.special import chdtri, ndtri

from pdeopt.inference.misfit import Misfit
from pdeopt.problem import Fit

FALSE_ALARMS = 0.001  # The share of right models that each test rejects.
MESH_MARGIN = 2  # times the estimate of the mesh's error, which is itself only that good.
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


def is_unexplained(
    fit: Fit, misfit: Misfit, mesh_error: np.ndarray, tolerated: float, pairs: Callable[[], Pairs]
) -> bool:
    """Return whether the readings hold more than the model, its mesh's error and their noise account for.

    Readings with a sigma get the χ² test. Without one, only a pattern can show that the residuals are more than noise.
    It counts if they are larger than the `tolerated` share of the readings' own variation.
    """
    excess = max(np.linalg.norm(fit.residuals) - MESH_MARGIN * np.linalg.norm(mesh_error), 0)
    if misfit.absolute:
        return not agrees_with_sigma(excess**2, fit.dof)
    is_reading = misfit.place >= 0
    level = np.median((misfit.measured - misfit.background)[is_reading]) / misfit.scale
    variation = np.linalg.norm(misfit.fit(fit.x, np.where(is_reading, level, misfit.measured)).residuals)
    return bool(excess > tolerated * variation) and is_patterned(fit.residuals, pairs())
