"""Local least squares: a fit from a good start, for the hundreds of refits that judge an answer."""

from typing import Protocol

import numpy as np
from scipy.optimize import least_squares


class Residual(Protocol):
    bounds: np.ndarray

    def residuals(self, x: np.ndarray) -> np.ndarray: ...

    def condensed_jacobian(self, x: np.ndarray) -> np.ndarray: ...


def descend(problem: Residual, x: np.ndarray, tolerance: float) -> np.ndarray:
    """Stops when a step gains less than `tolerance` of the value. Leaves the answer as the point last evaluated."""
    low, high = problem.bounds.T
    free, start = low < high, np.clip(x, low, high)
    size, norm = (high - low)[free], np.linalg.norm(problem.residuals(start))
    if not free.any() or norm == 0:
        return start
    u0 = np.full(len(size), 0.1)  # the solver's first step is as long as its start: a tenth of the box

    def point(u: np.ndarray) -> np.ndarray:
        moved = start.copy()
        moved[free] += size * (u - u0)
        return np.clip(moved, low, high)

    answer = least_squares(
        lambda u: problem.residuals(point(u)) / norm,
        u0,
        lambda u: problem.condensed_jacobian(point(u))[:, free] * (size / norm),
        ((low - start)[free] / size + u0, (high - start)[free] / size + u0),
        "dogbox",
        ftol=tolerance,
        xtol=tolerance**0.5 * 1e-3,
        gtol=1e-14,
        max_nfev=20 + 5 * len(size),
    )
    problem.residuals(best := point(answer.x))
    return best
