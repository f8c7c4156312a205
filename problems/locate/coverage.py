"""What the sensors could have missed, and where one more would help most."""

import numpy as np

from pdeopt.problems.locate.count import THRESHOLD
from pdeopt.problems.locate.problem import Localisation
from pdeopt.problems.locate.projection import squares_left_over
from pdeopt.problems.locate.routes import Stored
from pdeopt.problems.locate.uncertainty import Uncertainty


def smallest_seen(problem: Localisation, route: Stored, uncertainty: Uncertainty) -> np.ndarray:
    """On the route's lattice: the strength at which one more source, always on, would have been believed."""
    sites, responses = route.catalogue
    if (last := route.model.experiment.last_time) is not None:
        responses = responses[(sites[:, -2] == 0) & (sites[:, -1] == last)]
    effects = problem.effect(responses)
    free = np.diff(uncertainty.bounds)[:, 0] > 0
    visible = np.sqrt(squares_left_over(effects, uncertainty.J[:, free]))
    needed = np.sqrt(THRESHOLD * uncertainty.noise**2 * uncertainty.inflation + 4 * np.sum(uncertainty.mesh_error**2))
    seen = visible > 1e-12 * np.sqrt(np.vecdot(effects, effects).max())
    strengths = np.full(route.lattice.allowed.shape, np.nan)
    strengths[route.lattice.allowed] = np.divide(needed, visible, np.full(len(visible), np.inf), where=seen)
    return strengths.reshape([len(axis) for axis in route.lattice.axes])


def next_sensor(
    problem: Localisation, uncertainty: Uncertainty, points: np.ndarray, fields: np.ndarray
) -> tuple[np.ndarray, float] | None:
    """The point where a sensor would shrink the positions' deviations most, and their size then over their size now.

    `fields` is (conditions, points, 1 + k (1 + d)): the field without sources, then each source's and its slopes.
    """
    k, d = problem.count, problem.transport.dim
    index = np.arange(k * (len(problem.site_names) + 1)).reshape(k, -1)
    covariance = uncertainty.covariance[np.ix_(*[index[:, [-1, *range(d)]].ravel()] * 2)]
    position = np.tile([False] + [True] * d, k)
    strengths = problem.fit.strengths
    field = fields[..., 0] + fields[..., 1 :: 1 + d] @ strengths
    slope = problem.misfit.typical_slope(field) / (uncertainty.noise * np.sqrt(uncertainty.inflation))
    S = (fields[..., 1:] * np.where(position, np.repeat(strengths, 1 + d), 1) * slope[..., None]).swapaxes(0, 1)
    # Upwind of a source the field wiggles about zero. What is no larger than that says nothing.
    units = fields[..., 1 :: 1 + d]
    S *= np.repeat(units > -2 * units.min(axis=1, keepdims=True), 1 + d, axis=2).swapaxes(0, 1)
    gain = S @ covariance  # (points, conditions, n)
    answered = np.linalg.solve(np.eye(S.shape[1]) + gain @ S.swapaxes(1, 2), gain[..., position])
    saved = np.einsum("pcn,pcn->p", gain[..., position], answered)
    # Close to a source the reading depends on its shape, which the model does not know.
    variances = np.diag(covariance)[position].reshape(k, d)
    nearest = np.maximum(2 * np.sqrt(variances.sum(axis=1)), 3 * problem.transport.study.sources.width)
    nearest = np.maximum(nearest, 0.02 * np.ptp(points, axis=0).max())
    clear = (np.linalg.norm(points[:, None] - problem.sites[:, :d], axis=2) > nearest).all(axis=1)
    if not clear.any() or not variances.any():
        return None
    best = np.flatnonzero(clear)[saved[clear].argmax()]
    return points[best], float(np.sqrt(max(1 - saved[best] / variances.sum(), 0)))
