"""How sure a fit is. docs/uncertainty.md gives the method in full.

z holds every source's site and strength, (k, p + 1) flattened, and then the fitted constants. J = dr/dz, (m, n).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import chdtri, fdtri, ndtri, stdtrit

from pdeopt.problems.locate.count import agrees_with_sigma
from pdeopt.problems.locate.descent import descend
from pdeopt.problems.locate.problem import Localisation

LEVEL = 0.95
SAMPLES = 200
CURVED = 0.25  # departure from the linear model at two deviations, over the linear model's own change
OPEN = 0.7  # a deviation over this share of the prior's means that the readings say next to nothing
MAX_CLUSTERS = 200
MAX_WORK = 2e6  # readings × parameters × sources, past which the refits would take minutes


@dataclass(frozen=True)
class Constants:
    """The fitted constants, each as searched: a logarithm where its range is positive."""

    z: np.ndarray
    bounds: np.ndarray
    effects: np.ndarray  # (constants, m)


class Uncertainty:
    """Of the layout that `problem` has at x. `method` says in words what was done."""

    def __init__(self, problem: Localisation, x: np.ndarray, constants: Constants, mesh_error: np.ndarray) -> None:
        problem.ensure(x)
        self._problem, self._r, self.mesh_error = problem, problem.fit.residuals, mesh_error
        self._own = problem.count * (len(problem.site_names) + 1)  # how many of z are the sources'
        self.z = np.r_[np.c_[problem.sites, problem.fit.strengths].ravel(), constants.z]
        each = np.vstack([problem.site_bounds, problem.strength_range])
        self.bounds = np.vstack([np.tile(each, (problem.count, 1)), constants.bounds])
        self.J = np.vstack([problem.slopes().reshape(self._own, len(self._r)), constants.effects]).T
        self.freedom = problem.freedom - len(constants.z) - int(np.sum(problem.fit.slope == 0))
        self.as_given = problem.misfit.readings.absolute and agrees_with_sigma(self._r @ self._r, self.freedom)
        self._set_covariance()
        self.method = "from the given sigma" if self.as_given else "from the residuals"
        self.inflation = 1.0  # of the variances, by model error
        self._allow_for_model_error(refit=False)
        self.samples = None
        if problem.stored and 0 < self.J.size * problem.count <= MAX_WORK and self._needs_refits():
            self._allow_for_model_error(refit=True)
            self.samples = self._sample()
            self.method += f", with {SAMPLES} refits because the fit is curved or near a bound"

    def of(self, weights: np.ndarray) -> tuple[float, float, float]:
        """The deviation of weights·z, and the distances from its estimate to the two ends of its interval."""
        deviation = np.sqrt(max(weights @ self.covariance @ weights, 0))
        down = up = self._quantile * deviation
        if self.samples is not None and deviation < OPEN * np.linalg.norm(weights * self._prior):
            offsets = (self.samples - self.z) @ weights
            deviation = np.sqrt(np.mean(offsets**2)) / self._widening
            down, up = np.maximum(np.quantile(offsets, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]) * [-1, 1], 0)
        mesh = 2 * weights @ self.mesh_shift
        return float(deviation), float(np.hypot(down, mesh)), float(np.hypot(up, mesh))

    def region(self, axes: np.ndarray) -> np.ndarray:
        """S, such that the true values of z[axes] lie where d·S⁻¹d <= 1, for d their distance to the estimate."""
        spread, free = self.covariance[np.ix_(axes, axes)], self._prior[axes] > 0
        if self.samples is not None and (np.diag(spread) <= (OPEN * self._prior[axes]) ** 2).all():
            offsets = (self.samples - self.z)[:, axes] / self._widening
            spread = offsets.T @ offsets / len(offsets)
        count, shift = max(free.sum(), 1), 2 * self.mesh_shift[axes]
        mesh = np.outer(shift, shift) + shift @ shift / 16 * np.diag(free)  # its direction is only roughly known
        return count * fdtri(count, self._degrees, LEVEL) * spread + mesh

    def fits_as_well(self, value: float) -> bool:
        """Whether another layout's objective is within what the errors could make up."""
        excess = (2 * value - self._r @ self._r) / (self.noise**2 * self.inflation)
        return bool(excess < chdtri(max(np.count_nonzero(self._prior), 1), 1 - LEVEL))

    def matched(self, problem: Localisation) -> np.ndarray:
        """z of the layout that `problem` last evaluated, with its sources in the order of this one's."""
        layout, d = np.c_[problem.sites, problem.fit.strengths], problem.transport.dim
        own = self.z[: self._own].reshape(layout.shape)
        order = linear_sum_assignment(np.sum((own[:, None, :d] - layout[:, :d]) ** 2, axis=2))[1]
        return np.r_[layout[order].ravel(), self.z[self._own :]]

    @property
    def _quantile(self) -> float:
        return float(stdtrit(self._degrees, (1 + LEVEL) / 2))

    @property
    def _widening(self) -> float:
        """Of Student's interval over Gauss's."""
        return self._quantile / ndtri((1 + LEVEL) / 2)

    def _set_covariance(self) -> None:
        """The deviation `noise` of the residuals, and what it and the mesh do to z in a linear fit."""
        fit, misfit, r = self._problem.fit, self._problem.misfit, self._r
        self._signal = float(np.linalg.norm(misfit.compare(misfit.readings.value)[1] * misfit.readings.value))
        measured = np.sqrt(r @ r / self.freedom) if self.freedom > 0 else self._signal / np.sqrt(len(r))
        self.noise = 1.0 if self.as_given else max(measured, 1e-12 * self._signal, 1e-150)
        self._degrees = 1e9 if self.as_given else max(self.freedom, 2)
        # The bounds act as a weak prior, so that what the readings leave open gets the deviation of its whole range.
        ranges = np.diff(self.bounds)[:, 0]
        self._prior = np.where(np.isinf(ranges), 1e3 * (np.abs(fit.strengths).max(initial=0) or 1), ranges) / 12**0.5
        self._scaled = self.J * (self._prior / self.noise)
        self._information = self._scaled.T @ self._scaled
        self._information += np.diag(1 + 1e-13 * np.diag(self._information))
        self.covariance = self._plain = np.linalg.inv(self._information) * np.outer(self._prior, self._prior)
        pull = self._scaled.T @ self.mesh_error / self.noise
        self.mesh_shift = -self._prior * np.linalg.solve(self._information, pull)

    def _clusterings(self) -> Iterator[tuple[str, list[np.ndarray]]]:
        readings = self._problem.misfit.readings
        for name, labels in (("sensors", readings.place), ("conditions", readings.condition)):
            labels = labels * min(labels.max() + 1, MAX_CLUSTERS) // (labels.max() + 1)
            clusters = np.split(np.argsort(labels), np.flatnonzero(np.diff(np.sort(labels))) + 1)
            if len(clusters) >= 4:
                yield name, clusters

    def _allow_for_model_error(self, refit: bool) -> None:
        """Leave out each sensor, and each condition, in turn (the jackknife). Keep the larger deviation."""
        free = self._prior > 0
        if self.as_given or not free.any() or not (clusterings := dict(self._clusterings())):
            return
        resampled = np.zeros_like(self._plain)
        for clusters in clusterings.values():
            moves = np.array([self._move_without(rows, refit) for rows in clusters])
            resampled += moves.T @ moves * (1 - 1 / len(clusters))
            self._degrees = min(self._degrees, len(clusters) - 1)
        plain, both = np.diag(self._plain), self._plain + resampled
        variance = np.clip(np.diag(resampled), plain, np.maximum(plain, self._prior**2))
        factor = np.sqrt(variance / np.where(free, np.diag(both), 1))
        self.covariance = both * np.outer(factor, factor)
        self.inflation = float(np.median(variance[free] / plain[free]))
        self.method = f"from the residuals and from leaving out {' and '.join(clusterings)} in turn"

    def _move_without(self, rows: np.ndarray, refit: bool) -> np.ndarray:
        J = self._scaled[rows]
        move = self._prior * np.linalg.solve(self._information - J.T @ J, J.T @ self._r[rows] / self.noise)
        if not refit:
            return move
        trial = self._problem.trial()
        trial.misfit = trial.misfit.without(rows)
        trial.shift = shift = -self.J[:, self._own :] @ move[self._own :]  # the constants move as in the linear fit
        shift[rows] = 0
        descend(trial, self._sites(self.z), 1e-4)
        return np.r_[(self.matched(trial) - self.z)[: self._own], move[self._own :]]

    def _sites(self, z: np.ndarray) -> np.ndarray:
        return z[: self._own].reshape(self._problem.count, -1)[:, :-1].ravel()

    def _roots(self) -> np.ndarray:
        """Columns whose outer products add up to the covariance, largest last. They vary smoothly with it."""
        deviation = np.sqrt(np.diag(self.covariance))
        size = np.where(deviation > 0, deviation, 1)
        values, vectors = np.linalg.eigh(self.covariance / np.outer(size, size))
        vectors *= np.where(np.cos(np.arange(len(values))) @ vectors < 0, -1, 1)
        return deviation[:, None] * vectors * np.sqrt(np.maximum(values, 0))

    def _needs_refits(self) -> bool:
        """Whether an interval reaches a bound, or the residuals bend within it."""
        reach = self._quantile * np.sqrt(np.diag(self.covariance))
        if ((self.z - reach < self.bounds[:, 0]) | (self.z + reach > self.bounds[:, 1]))[: self._own].any():
            return True
        trial, sites = self._problem.trial(), self._sites(self.z)
        J, floor = trial.full_jacobian(sites), max(2 * self.noise * self.inflation**0.5, 1e-6 * self._signal)
        for step in (2 * self._sites(root) for root in self._roots().T[-4:]):
            trial.value(np.clip(sites + step, *trial.bounds.T))
            if np.linalg.norm(trial.fit.residuals - self._r - J @ step) > CURVED * max(np.linalg.norm(J @ step), floor):
                return True
        return False

    def _sample(self) -> np.ndarray:
        """Refit to readings that are the fitted ones plus an error. In a linear fit, the error moves z by the draw."""
        problem, rng, own = self._problem, np.random.default_rng(0), slice(self._own)
        draws = self._widening * rng.standard_normal((SAMPLES // 2, len(self.z))) @ self._roots().T
        basis = np.linalg.qr(self.J[:, self._prior > 0])[0]
        trial, samples = problem.trial(), []
        for draw in np.r_[draws, -draws]:
            noise = self.noise * rng.standard_normal(len(self._r)) * (problem.fit.slope != 0)
            trial.shift = self._r + self.J[:, own] @ draw[own] + noise - basis @ (basis.T @ noise)
            trial.value(start := np.clip(self._sites(self.z + draw), *trial.bounds.T))
            descend(trial, start, 1e-3)
            samples.append(np.r_[self.matched(trial)[own], (self.z + draw)[self._own :]])
        return np.array(samples)
