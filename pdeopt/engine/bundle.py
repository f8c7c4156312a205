"""A model that survives kinks: the highest of the tangent planes at nearby points, plus a convex quadratic.

    m(s) = max_i (P_i·s - α_i) + s·H s / 2

P (k, d) holds the planes' slopes and α (k,) how far each lies below the value at the centre. With the centre's plane
alone this is damped BFGS. H learns only from pairs of points on the same smooth piece, so a kink does not stiffen it.
"""

from dataclasses import dataclass

import numpy as np

from pdeopt.engine.nonnegative import least_distance_residual
from pdeopt.engine.records import Evaluation

SMOOTH = 0.1  # the trapezoid rule's error over a step, as a share of the curvature's term. A kink makes it up to 0.5
CONCAVITY = 4.0  # A plane sinks by this many times the downward curvature that has been seen from it.
DAMPING = 0.2  # Powell's


@dataclass(frozen=True)
class Bundle:
    """The latest points with their values and gradients, oldest first, and H."""

    X: np.ndarray
    y: np.ndarray
    G: np.ndarray
    H: np.ndarray

    @staticmethod
    def blank(curvature: float, dim: int) -> "Bundle":
        return Bundle(np.empty((0, dim)), np.empty(0), np.empty((0, dim)), curvature * np.eye(dim))

    def updated(self, old: Evaluation, new: Evaluation) -> "Bundle":
        """The model after a step from `old` to `new`."""
        return (self if len(self.X) else self._with_point(old))._with_point(new)

    def _with_point(self, new: Evaluation) -> "Bundle":
        assert new.gradient is not None
        room = 2 * len(new.x) + 6  # A minimum needs up to d + 1 planes.
        X, y, G = np.vstack([self.X, new.x]), np.append(self.y, new.value), np.vstack([self.G, new.gradient])
        return Bundle(X[-room:], y[-room:], G[-room:], self._learnt(new.x, new.value, new.gradient))

    def _learnt(self, x: np.ndarray, value: float, gradient: np.ndarray) -> np.ndarray:
        """H after an update from the point with the nearest gradient, if the trapezoid rule holds between the two."""
        if not len(self.X):
            return self.H
        nearest = np.hypot.reduce(self.G - gradient, axis=1, initial=0).argmin()
        step, change = x - self.X[nearest], gradient - self.G[nearest]
        miss = value - self.y[nearest] - step @ (gradient - change / 2)
        if abs(miss) > SMOOTH * max(abs(step @ change), step @ self.H @ step):
            return self.H
        return damped_bfgs_update(self.H, step, change)

    def step(self, centre: Evaluation, radius: float, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, float]:
        """The model's minimiser within the box and with no component beyond the radius, and what it promises."""
        assert centre.gradient is not None
        P, below = np.vstack([centre.gradient, self.G]), np.append(0, self._below(centre))
        step = lowest_point(P, below, self.H, np.maximum(lower, -radius), np.minimum(upper, radius))
        return step, float(-(P @ step - below).max() - step @ self.H @ step / 2)

    def _below(self, centre: Evaluation) -> np.ndarray:
        """Return α. The plane of a concave piece passes above other points, and would block the way unless it sank."""
        between, offsets = self.X - self.X[:, None], centre.x - self.X
        above = self.y[:, None] + np.vecdot(self.G[:, None], between) - self.y
        concavity = (above / np.maximum(np.vecdot(between, between), 1e-300)).max(axis=1, initial=0)
        errors = centre.value - self.y - np.vecdot(self.G, offsets)
        return np.abs(errors + CONCAVITY * concavity * np.vecdot(offsets, offsets))


def lowest_point(P: np.ndarray, below: np.ndarray, H: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The minimiser of m within lower <= s <= upper.

    Let H = L Lᵀ and z = Lᵀ s, and let t bound the planes from above. With a small quadratic term in t, the problem is
    to find the shortest (z, t) that satisfies linear inequalities. The term only scales H, by at most 1%.
    """
    d = len(H)
    curvatures, axes = np.linalg.eigh(H)
    # With less curvature than this, rounding errors would decide the step.
    least = max(1e-15 * curvatures[-1], 1e-8 * np.abs(P[0]).max() / (upper - lower).max())
    to_step = axes / np.sqrt(np.maximum(curvatures, least))
    slopes = P @ to_step
    # No step gains more than the centre's plane offers. In units of that, -1 <= t <= 0.
    most = min(slopes[0] @ slopes[0], np.maximum(-P[0] * lower, -P[0] * upper).sum())
    if not most > 0:
        return np.zeros(d)
    to_step, slopes, offset = to_step * np.sqrt(most), slopes / np.sqrt(most), 10.0
    rows = np.block([[-slopes, np.full((len(P), 1), offset)], [np.vstack([to_step, -to_step]), np.zeros((2 * d, 1))]])
    limits = np.concatenate([offset**2 - below / most, lower, -upper])
    system = np.vstack([rows.T, limits / offset]) / np.linalg.norm(rows, axis=1)
    residual = least_distance_residual(system)
    return (to_step @ (-offset * residual[:d] / residual[-1])).clip(lower, upper)


def damped_bfgs_update(H: np.ndarray, step: np.ndarray, gradient_change: np.ndarray) -> np.ndarray:
    """Powell's update: it stays positive definite, and keeps at least a fifth of the curvature along the step."""
    expected = H @ step
    modelled, measured = step @ expected, step @ gradient_change
    if not modelled > 0:
        return H
    share = 1.0 if measured >= DAMPING * modelled else (1 - DAMPING) * modelled / (modelled - measured)
    change = share * gradient_change + (1 - share) * expected
    return H - np.outer(expected, expected / modelled) + np.outer(change, change / (step @ change))
