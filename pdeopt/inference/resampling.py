"""The uncertainty of sources, with real refits where the fit is curved or near a bound.

z holds each source's p parameters and its strength, and then the fitted constants. In a refit, the constants move as
they do in the linearised fit, since a change of them would need solves.
"""

from dataclasses import dataclass, replace

import numpy as np

from pdeopt.inference.estimate import Estimate, Models
from pdeopt.inference.minima import ROUGH
from pdeopt.inference.nuisance import JointProblem, bend
from pdeopt.inference.sources import Descend, SourceFit, SourceProblem
from pdeopt.inference.uncertainty import StatedErrors, Uncertainty, Unknowns

SAMPLES = 200  # put the ends of a 95% interval within about a tenth of its length.
CURVED = 0.25  # The departure from the linear model at two standard deviations, over that model's own change.
DIRECTIONS = 4  # of the largest variance are tried for curvature, which shows first where the steps are longest.
# Of ln(strength), for a source whose height only a prior gives. The strength is curved in the height, and flat at the
# sensors' own, so a linearised interval held only 7 of 10 measured rates.
UNKNOWN_HEIGHT = 0.3
ANY_RATE = 1e7  # A factor either way that bounds a strength's logarithm, and says next to nothing about it.
MOST_WORK = 2e6  # readings × parameters × sources, past which the refits would take minutes.


def source_uncertainty(
    models: Models, estimate: Estimate, fit: SourceFit, mesh_error: np.ndarray, converged: bool
) -> Uncertainty:
    """Return the linearised uncertainty of the estimate's linearised fit, given the mesh's error at the sensors."""
    if estimate.nuisance:
        return _joint_uncertainty(JointProblem(estimate.problem(models), estimate.nuisance), fit, converged)
    problem, ranges, m = estimate.problem(models), models.ranges, len(fit.residuals)
    space, own = problem.response.space, np.c_[fit.sources, fit.strengths].ravel()
    J = np.vstack([problem.sensitivities(fit).reshape(len(own), m), ranges.effects(estimate.constants, problem, fit)])
    unknowns = Unknowns.of(
        np.r_[own, list(estimate.constants.values())],
        np.vstack([space.limits(fit.sources).reshape(-1, 2), ranges.bounds]),
        np.r_[np.zeros(len(own), bool), ranges.log],
        J.T,
        np.r_[np.full(len(own), np.inf), ranges.std],
    )
    in_residuals = problem.misfit.effect(mesh_error[None], fit.derivative)[0] if len(mesh_error) else np.zeros(m)
    fit = replace(fit, dof=fit.dof - int(np.isinf(ranges.std).sum()))
    return Uncertainty(unknowns, fit, problem.misfit, in_residuals, doubted=True, converged=converged)


def _joint_uncertainty(joint: JointProblem, fit: SourceFit, converged: bool) -> Uncertainty:
    """The nuisance parameters follow the sources in z. They act as factors, so a strength enters by its logarithm."""
    problem, nuisance, m = joint.problem, joint.nuisance, len(fit.residuals)
    space, own, by_source = problem.response.space, np.c_[fit.sources, fit.strengths], problem.sensitivities(fit)
    bounds = space.limits(fit.sources)
    log, blur = np.zeros(own.shape, bool), np.zeros(own.shape)
    log[:, -1], blur[:, :2] = fit.strengths > 0, bend(by_source, fit.strengths)[:, None]
    blur[:, -1] = UNKNOWN_HEIGHT * np.isfinite(nuisance.height[1]) * log[:, -1]
    bounds[log] = np.clip(own[log][:, None] * [1 / ANY_RATE, ANY_RATE], *space.strength)
    by_nuisance = problem.misfit.effect(joint.fit(np.r_[fit.x, nuisance.values]).by_nuisance, fit.derivative)
    zeros = np.zeros(len(nuisance.values))
    unknowns = Unknowns.of(
        np.r_[own.ravel(), nuisance.values],
        np.vstack([bounds.reshape(-1, 2), nuisance.bounds]),
        np.r_[log.ravel(), zeros > 0],
        np.vstack([by_source.reshape(own.size, m), by_nuisance]).T,
        np.r_[np.tile([np.inf, np.inf, nuisance.height[1], np.inf], problem.count), nuisance.std],
    )
    stated = StatedErrors(nuisance.noise_of(problem, fit), np.r_[blur.ravel(), zeros])
    return Uncertainty(unknowns, fit, problem.misfit, np.zeros(m), False, converged, stated=stated)


def with_refits(linear: Uncertainty, problem: SourceProblem, fit: SourceFit, descend: Descend) -> Uncertainty:
    """Return the uncertainty from real refits if they are needed and affordable, and else the linear one."""
    refits = SourceRefits(problem, fit, linear.unknowns, descend)
    if not linear.doubted or not (
        problem.response.free and 0 < linear.unknowns.J.size * problem.count <= MOST_WORK and refits.needed(linear)
    ):
        return linear
    return Uncertainty(linear.unknowns, linear.fit, linear.misfit, linear.mesh_error, True, linear.stationary, refits)


def matched(other: SourceFit, fit: SourceFit, dim: int) -> np.ndarray:
    """Return the other fit's sources and strengths, (k, p + 1), in the order that is nearest to this fit's."""
    from scipy.optimize import linear_sum_assignment  # It is slow to import, and most runs have no need of it.

    distances = np.sum((fit.sources[:, None, :dim] - other.sources[:, :dim]) ** 2, axis=2)
    return np.c_[other.sources, other.strengths][linear_sum_assignment(distances)[1]]


@dataclass(frozen=True)
class SourceRefits:
    problem: SourceProblem
    fit: SourceFit
    unknowns: Unknowns
    descend: Descend

    @property
    def _own(self) -> int:
        """How many of the unknowns belong to the sources."""
        return self.fit.sources.size + self.problem.count

    def needed(self, linear: Uncertainty) -> bool:
        """Return whether an interval reaches a bound, or the residuals bend within it."""
        reach, (low, high) = linear.quantile * np.sqrt(np.diag(linear.covariance)), linear.bounds.T
        if ((linear.z - reach < low) | (linear.z + reach > high))[: self._own].any():
            return True
        x = self._x(linear.z)
        floor = max(2 * linear.noise * linear.inflation**0.5, 1e-6 * linear.signal)  # Less is lost in the noise.
        for step in (2 * self._x(root) for root in _roots(linear.covariance).T[-DIRECTIONS:]):
            change = self.problem.fit(np.clip(x + step, *self.problem.bounds.T)).residuals - self.fit.residuals
            predicted = self.fit.jacobian @ step
            if np.linalg.norm(change - predicted) > CURVED * max(np.linalg.norm(predicted), floor):
                return True
        return False

    def without(self, rows: np.ndarray, linear: np.ndarray) -> np.ndarray:
        kept, own = np.ones(len(self.fit.residuals)), self._own
        kept[rows] = 0
        shift = -kept * (self.unknowns.J[:, own:] @ linear[own:])
        fewer = replace(self.problem, misfit=self.problem.misfit.times(kept), shift=shift)
        return np.r_[self._refit(fewer, self.unknowns.z, ROUGH) - self.unknowns.z[:own], linear[own:]]

    def samples(self, uncertainty: Uncertainty) -> np.ndarray:
        """Refit to readings that are the fitted ones plus an error. In a linear fit, the error moves z by the draw."""
        z, J, own, rng = self.unknowns.z, self.unknowns.J, self._own, np.random.default_rng(0)
        draws = rng.standard_normal((SAMPLES // 2, len(z))) @ _roots(uncertainty.covariance).T
        basis, samples = np.linalg.qr(J[:, uncertainty.prior > 0])[0], []
        for draw in uncertainty.t_over_normal * np.r_[draws, -draws]:
            noise = uncertainty.noise * rng.standard_normal(len(J)) * (self.fit.derivative != 0)
            shift = self.fit.residuals + J[:, :own] @ draw[:own] + noise - basis @ (basis.T @ noise)
            sources = self._refit(replace(self.problem, shift=shift), z + draw, 10 * ROUGH)
            samples.append(np.r_[sources, (z + draw)[own:]])
        return np.array(samples)

    def _refit(self, problem: SourceProblem, z: np.ndarray, tolerance: float) -> np.ndarray:
        return matched(self.descend(problem, self._x(z), tolerance), self.fit, problem.response.space.dim).ravel()

    def _x(self, z: np.ndarray) -> np.ndarray:
        return z[: self._own].reshape(self.problem.count, -1)[:, :-1].ravel()


def _roots(covariance: np.ndarray) -> np.ndarray:
    """Return columns whose outer products add up to the covariance, largest last. They vary smoothly with it."""
    std = np.sqrt(np.diag(covariance))
    size = np.where(std > 0, std, 1)
    values, vectors = np.linalg.eigh(covariance / np.outer(size, size))
    vectors *= np.where(np.cos(np.arange(len(values))) @ vectors < 0, -1, 1)
    return std[:, None] * vectors * np.sqrt(np.maximum(values, 0))
