"""Bounds and a few linearised constraints e + A d <= 0, met through their k multipliers λ >= 0.

Only the multipliers are solved for, on every rank alike, so the cost in the field's size is that of a few products.
"""

import numpy as np
import scipy  # loads `optimize` on first use

from pdeopt.engine.nonnegative import nnls
from pdeopt.fields.space import ControlSpace

# Of a constraint's own diagonal entry. It lets constraints that repeat or contradict each other have multipliers: they
# are then met in the sense of least squares.
SOFTNESS = 1e-11
MOST_ROUNDS = 40  # The dual is piecewise quadratic, and Newton's method ends on it within ten rounds as a rule.


def multipliers_for(gram: np.ndarray, excess: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """Return the λ >= 0 that minimises λ·Gλ/2 - λ·excess. `diagonal` is the scale of each of G's rows."""
    if not (excess > 0).any():
        return np.zeros(len(excess))
    scale = np.sqrt(np.where(diagonal > 0, diagonal, np.inf))  # A constraint that nothing moves gets no multiplier.
    factor = np.linalg.cholesky(gram / scale / scale[:, None] + SOFTNESS * np.eye(len(excess)))
    right = np.linalg.solve(factor, excess / scale)
    size = np.abs(right).max() or 1.0
    return size * nnls(factor.T, right / size) / scale


def project(
    space: ControlSpace, target: np.ndarray, x: np.ndarray, excess: np.ndarray, normals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the point z nearest to the target in L², within the bounds and with e + A (z - x) <= 0; and its λ."""
    multipliers, nearest = np.zeros(len(excess)), space.clip(target)
    if not len(excess):
        return nearest, multipliers
    pulls = normals * space.compliance
    diagonal = space.total(np.einsum("kn,kn->k", pulls, normals))

    def slope(trial: np.ndarray) -> np.ndarray:
        """The gradient of the concave dual function."""
        return excess + space.dot(normals, space.clip(target - trial @ pulls) - x) - SOFTNESS * diagonal * trial

    for _ in range(MOST_ROUNDS):
        unclipped = target - multipliers @ pulls
        inside = (space.lower < unclipped) & (unclipped < space.upper)
        gram, rise = space.dot(pulls * inside, normals), slope(multipliers)
        newton = multipliers_for(gram, rise + gram @ multipliers + SOFTNESS * diagonal * multipliers, diagonal)
        change, unclipped = newton - multipliers, target - newton @ pulls
        if not space.any(inside != ((space.lower < unclipped) & (unclipped < space.upper))) and (
            slope(newton) @ change >= -1e-9 * abs(rise @ change)
        ):
            multipliers = newton
            break
        if rise @ change <= 0:
            break
        share = 1.0
        if slope(newton) @ change < 0:  # Newton's step has passed the maximum along its line.
            line = (multipliers, change)
            share = scipy.optimize.brentq(lambda t, a, d: slope(a + t * d) @ d, 0, 1, line, 1e-300, 1e-3, disp=False)
        multipliers = multipliers + share * change
    return space.clip(target - multipliers @ pulls), multipliers
