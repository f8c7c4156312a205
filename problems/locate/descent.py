"""Local least squares: a fit from a good start, for the hundreds of refits that judge an answer."""

from typing import Protocol

import numpy as np
from scipy.optimize import least_squares

LONG = 200  # residuals


class Residual(Protocol):
    bounds: np.ndarray

    def residuals(self, x: np.ndarray) -> np.ndarray: ...

    def linearise(self, x: np.ndarray) -> np.ndarray: ...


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
        lambda u: problem.linearise(point(u))[:, free] * (size / norm),
        ((low - start)[free] / size + u0, (high - start)[free] / size + u0),
        "dogbox",
        ftol=tolerance,
        xtol=tolerance**0.5 * 1e-3,
        gtol=1e-14,
        max_nfev=20 + 5 * len(size),
    )
    problem.residuals(best := point(answer.x))
    return best


def condensed_residuals(r: np.ndarray, parameters: int) -> np.ndarray:
    """Long residuals, turned so that they have one entry more than there are parameters, and all but the first zero."""
    return r if len(r) <= max(LONG, parameters) else np.linalg.norm(r) * np.eye(parameters + 1)[0]


def condensed_jacobian(J: np.ndarray, r: np.ndarray) -> np.ndarray:
    """J, turned likewise. Jᵀr and JᵀJ stay as they are, so every step does, and the journal stays small."""
    if len(r) <= max(LONG, J.shape[1]):
        return J
    R = np.linalg.qr(np.column_stack([r, J]), "r")
    return (R * np.where(np.diag(R) < 0, -1, 1)[:, None])[:, 1:]


def left_over(effects: np.ndarray, J: np.ndarray) -> np.ndarray:
    """What is left of (n, m) changes of the residuals once the parameters with the (m, p) Jacobian J have adjusted."""
    basis = np.linalg.qr(J)[0]
    return effects - (effects @ basis) @ basis.T


def squares_left_over(effects: np.ndarray, J: np.ndarray) -> np.ndarray:
    """The sums of squares of `left_over`, without its copies. Those lost to rounding are tiny, but not zero."""
    explained, whole = effects @ np.linalg.qr(J)[0], np.vecdot(effects, effects)
    return np.maximum(whole - np.vecdot(explained, explained), 1e-14 * whole)
