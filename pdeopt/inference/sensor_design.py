"""What the sensors could have missed, and where one more would help most."""

import numpy as np

from pdeopt.inference.count import THRESHOLD
from pdeopt.inference.projection import squares_left_over
from pdeopt.inference.sources import SourceFit
from pdeopt.inference.uncertainty import Uncertainty
from pdeopt.problem import SourceSpace


def smallest_seen(responses: np.ndarray, uncertainty: Uncertainty, derivative: np.ndarray | None = None) -> np.ndarray:
    """Return the strength at which each of n further sources, with these (n, m) responses, would have been believed."""
    effects = uncertainty.misfit.effect(responses, uncertainty.fit.derivative if derivative is None else derivative)
    visible = np.sqrt(squares_left_over(effects, uncertainty.unknowns.J[:, uncertainty.prior > 0]))
    needed = uncertainty.detectable(THRESHOLD)
    seen = visible > 1e-12 * np.sqrt(np.vecdot(effects, effects).max())  # Anything less is rounding.
    return np.divide(needed, visible, np.full(len(visible), np.inf), where=seen)


def next_sensor(
    space: SourceSpace, fit: SourceFit, uncertainty: Uncertainty, points: np.ndarray, fields: np.ndarray
) -> tuple[np.ndarray, float] | None:
    """Return the point where a sensor would shrink the positions' standard deviations most, and by what factor.

    `fields` is (conditions, points, 1 + k (1 + d)): the field without sources, then each source's and its derivatives.
    """
    k, d = len(fit.strengths), space.dim
    index = np.arange(fit.sources.size + k).reshape(k, -1)
    covariance = uncertainty.covariance[np.ix_(*[index[:, [-1, *range(d)]].ravel()] * 2)]
    position = np.tile([False] + [True] * d, k)
    units = fields[..., 1 :: 1 + d]
    derivative = uncertainty.misfit.typical_derivative(fields[..., 0] + units @ fit.strengths)
    weight = derivative / (uncertainty.noise * np.sqrt(uncertainty.inflation))
    S = fields[..., 1:] * np.where(position, np.repeat(fit.strengths, 1 + d), 1) * weight[..., None]
    # Upwind of a source the field wiggles about zero. What is no larger than that says nothing.
    S = (S * np.repeat(units > -2 * units.min(axis=1, keepdims=True), 1 + d, axis=2)).swapaxes(0, 1)
    gain = S @ covariance  # (points, conditions, n)
    answered = np.linalg.solve(np.eye(S.shape[1]) + gain @ S.swapaxes(1, 2), gain[..., position])
    saved = np.einsum("pcn,pcn->p", gain[..., position], answered)
    # Close to a source the reading depends on its shape and its exact place, which the model does not know.
    variances = np.diag(covariance)[position].reshape(k, d)
    nearest = np.maximum(2 * np.sqrt(variances.sum(axis=1)), max(3 * space.width, 0.02 * np.ptp(points, axis=0).max()))
    clear = (np.linalg.norm(points[:, None] - fit.sources[:, :d], axis=2) > nearest).all(axis=1)
    if not clear.any() or not variances.any():
        return None
    best = np.flatnonzero(clear)[saved[clear].argmax()]
    return points[best], float(np.sqrt(max(1 - saved[best] / variances.sum(), 0)))
