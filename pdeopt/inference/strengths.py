"""Strengths enter linearly, so they are solved for and never searched."""

import numpy as np

RIDGE = 1e-13  # on a unit diagonal: keeps the answer defined when two sources coincide


def best_strengths(gram: np.ndarray, right: np.ndarray, low: float, high: float) -> np.ndarray:
    """Minimise q·gram q / 2 - right·q for low <= q <= high. A strength on a bound equals it exactly."""
    if low == high or not len(right):
        return np.full(len(right), float(low))
    size = np.sqrt(np.diag(gram))
    size = np.where(size > 1e-140, size, 1.0)
    unit = gram / np.outer(size, size) + RIDGE * np.eye(len(size))
    q = np.linalg.solve(unit, right / size) / size
    if len(q) == 1 or ((low <= q) & (q <= high)).all():
        return np.clip(q, low, high)
    from scipy.optimize import lsq_linear  # It is slow to import, and most runs have no need of it.

    L, pull = np.linalg.cholesky(unit), right / size
    largest = np.abs(pull).max() or 1.0  # the solver's tolerance is absolute
    size = size / largest
    answer = lsq_linear(L.T, np.linalg.solve(L, pull / largest), (low * size, high * size), "bvls", tol=1e-14)
    return np.choose(answer.active_mask.astype(int) + 1, [low, np.clip(answer.x / size, low, high), high])
