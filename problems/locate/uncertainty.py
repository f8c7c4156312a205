"""How sure a fit is. docs/uncertainty.md gives the method in full.

z holds every source's site and strength, (k, p + 1) flattened, and then the fitted constants. J = dr/dz, (m, n).
"""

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
MAX_CLUSTERS = 500


@dataclass(frozen=True)
class Constants:
    """The fitted constants, each as searched: a logarithm where its range is positive."""

    z: np.ndarray
    bounds: np.ndarray
    effects: np.ndarray  # (constants, m)


class Uncertainty:
    """Of the layout that `problem` has at x. `method` says in words what was done."""

    def __init__(self, problem: Localisation, x: np.ndarray, constants: Constants, mesh_error: np.ndarray) -> None:
        self._problem, self._x, r = problem, x, problem.residuals(x)
        self._own = problem.count * (len(problem.site_names) + 1)  # how many of z are the sources'
        self.z = np.r_[np.c_[problem.sites, problem.fit.strengths].ravel(), constants.z]
        each = np.vstack([problem.site_bounds, problem.strength_range])
        self.bounds = np.vstack([np.tile(each, (problem.count, 1)), constants.bounds])
        self.J = np.vstack([problem.slopes().reshape(self._own, len(r)), constants.effects]).T
        # The bounds act as a weak prior, so that what the readings leave open gets the deviation of its whole range.
        unbounded = 1e3 * (np.abs(problem.fit.strengths).max(initial=0) or 1.0)
        self._prior = np.minimum(np.diff(self.bounds)[:, 0], np.where(np.isinf(self.bounds).any(1), unbounded, np.inf))
        self._prior /= np.sqrt(12)

        self.freedom = problem.freedom - len(constants.z) - np.count_nonzero(problem.fit.slope == 0)
        absolute = problem.misfit.readings.absolute
        self.as_given = absolute and agrees_with_sigma(r @ r, self.freedom)
        measured = np.sqrt(r @ r / self.freedom) if self.freedom > 0 else self._signal() / np.sqrt(len(r))
        self.noise = 1.0 if self.as_given else max(measured, 1e-12 * self._signal(), 1e-150)  # the deviation of r
        scaled = self.J * (self._prior / self.noise)
        information = scaled.T @ scaled
        information += np.diag(1 + 1e-13 * np.diag(information))
        self.covariance = self._unscale(np.linalg.inv(information))
        self.mesh_shift = -self._prior * np.linalg.solve(information, scaled.T @ mesh_error / self.noise)
        self.method, self._degrees = (
            ("from the given sigma", 1e9) if self.as_given else ("from the residuals", self.freedom)
        )
        self.inflation = 1.0  # of the variances, by model error
        if not self.as_given:
            self._allow_for_model_error(scaled, r / self.noise, information)
        self._degrees = max(self._degrees, 2)
        self.quantile = float(stdtrit(self._degrees, (1 + LEVEL) / 2))
        self.samples = self._sample() if problem.cheap and problem.count and self._needs_sampling() else None
        problem.value(x)

    def of(self, weights: np.ndarray) -> tuple[float, float, float]:
        """The deviation of weights·z, and the distances from its estimate to the two ends of its interval."""
        deviation = np.sqrt(max(weights @ self.covariance @ weights, 0))
        down = up = self.quantile * deviation
        if self.samples is not None and deviation < 0.7 * np.linalg.norm(weights * self._prior):
            offsets = (self.samples - self.z) @ weights
            deviation = np.sqrt(np.mean(offsets**2)) / self._widening
            down, up = np.maximum(np.quantile(offsets, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]) * [-1, 1], 0)
        mesh = 2 * weights @ self.mesh_shift
        return float(deviation), float(np.hypot(down, mesh)), float(np.hypot(up, mesh))

    def region(self, axes: np.ndarray) -> np.ndarray:
        """S, such that the true values of z[axes] lie where d·S⁻¹d <= 1 for d their distance to the estimate."""
        spread, free = self.covariance[np.ix_(axes, axes)], max(np.count_nonzero(self._prior[axes]), 1)
        if self.samples is not None and (np.diag(spread) <= (0.7 * self._prior[axes]) ** 2).all():
            offsets = (self.samples - self.z)[:, axes] / self._widening
            spread = offsets.T @ offsets / len(offsets)
        shift = 2 * self.mesh_shift[axes]
        return (
            free * fdtri(free, self._degrees, LEVEL) * spread
            + np.outer(shift, shift)
            + shift @ shift / 16 * np.diag(self._prior[axes] > 0)
        )

    def fits_as_well(self, value: float) -> bool:
        """Whether another layout's objective is within what the errors could make up."""
        excess = 2 * (value - self._problem.fit.value) / (self.noise**2 * self.inflation)
        return bool(excess < chdtri(max(np.count_nonzero(self._prior), 1), 1 - LEVEL))

    def matched(self, problem: Localisation) -> np.ndarray:
        """z of the layout that `problem` last evaluated, with its sources in the order of this one's."""
        layout, d = np.c_[problem.sites, problem.fit.strengths], problem.transport.dim
        own = self.z[: self._own].reshape(layout.shape)
        order = linear_sum_assignment(np.sum((own[:, None, :d] - layout[:, :d]) ** 2, axis=2))[1]
        return np.r_[layout[order].ravel(), self.z[self._own :]]

    @property
    def _widening(self) -> float:
        return self.quantile / ndtri((1 + LEVEL) / 2)

    def _signal(self) -> float:
        fit = self._problem.fit
        return float(np.linalg.norm(fit.slope * self._problem.misfit.readings.value))

    def _unscale(self, covariance: np.ndarray) -> np.ndarray:
        return covariance * np.outer(self._prior, self._prior)

    def _allow_for_model_error(self, J: np.ndarray, r: np.ndarray, information: np.ndarray) -> None:
        """Leave out each place, and each condition, in turn (the jackknife). Keep the larger deviation."""
        readings, total, used = self._problem.misfit.readings, np.zeros_like(information), []
        for name, labels in (("sensors", readings.place), ("conditions", readings.condition)):
            labels = labels * min(labels.max() + 1, MAX_CLUSTERS) // (labels.max() + 1)
            clusters = np.split(np.argsort(labels), np.flatnonzero(np.diff(np.sort(labels))) + 1)
            if len(clusters) >= 4:
                moves = np.array([np.linalg.solve(information - J[c].T @ J[c], J[c].T @ r[c]) for c in clusters])
                total += moves.T @ moves * (1 - 1 / len(clusters))
                self._degrees = min(self._degrees, len(clusters) - 1)
                used.append(name)
        if used and (free := self._prior > 0).any():
            resampled = self._unscale(total)
            plain = np.diag(self.covariance)
            variance = np.clip(np.diag(resampled), plain, np.maximum(plain, self._prior**2))
            both = self.covariance + resampled
            factor = np.sqrt(variance / np.where(free, np.diag(both), 1))
            self.inflation = float(np.median(variance[free] / plain[free]))
            self.covariance = both * np.outer(factor, factor)
            self.method += f" and from leaving out {' and '.join(used)} in turn"

    def _sites(self, z: np.ndarray) -> np.ndarray:
        return z[: self._own].reshape(self._problem.count, -1)[:, :-1].ravel()

    def _roots(self) -> np.ndarray:
        """Columns whose outer products add up to the covariance, largest last."""
        deviation = np.sqrt(np.diag(self.covariance))
        size = np.where(deviation > 0, deviation, 1)
        values, vectors = np.linalg.eigh(self.covariance / np.outer(size, size))
        return deviation[:, None] * vectors * np.sqrt(np.maximum(values, 0))

    def _needs_sampling(self) -> bool:
        """Whether an interval reaches a bound, or the residuals bend within it."""
        problem, own = self._problem, slice(self._own)
        reach = self.quantile * np.sqrt(np.diag(self.covariance))
        if ((self.z - reach < self.bounds[:, 0]) | (self.z + reach > self.bounds[:, 1]))[own].any():
            return True
        sites, r, floor = self._sites(self.z), problem.fit.residuals, 1e-6 * self._signal()
        J = problem.linearise(sites)
        steps = [2 * self._sites(root) for root in self._roots().T[-4:]]
        bends = [(problem.residuals(np.clip(sites + step, *problem.bounds.T)) - r - J @ step) for step in steps]
        scale = max(2 * self.noise * np.sqrt(self.inflation), floor)
        problem.value(self._x)
        return bool(max(np.linalg.norm(bend) for bend in bends) > CURVED * scale)

    def _sample(self) -> np.ndarray:
        """Refit to readings that are the fitted ones plus an error. In a linear fit, the error moves z by the draw."""
        problem, rng, own = self._problem, np.random.default_rng(0), slice(self._own)
        draws = self._widening * rng.standard_normal((SAMPLES // 2, len(self.z))) @ self._roots().T
        r, counted, basis = problem.fit.residuals, problem.fit.slope != 0, np.linalg.qr(self.J[:, self._prior > 0])[0]
        trial, samples = problem.with_count(problem.count), []
        for draw in np.r_[draws, -draws]:
            noise = self.noise * rng.standard_normal(len(r)) * counted
            trial.shift = r + self.J[:, own] @ draw[own] + noise - basis @ (basis.T @ noise)
            trial.value(start := np.clip(self._sites(self.z + draw), *trial.bounds.T))
            descend(trial, start, 1e-3)
            samples.append(np.r_[self.matched(trial)[own], (self.z + draw)[self._own :]])
        self.method += f", with {SAMPLES} refits because the fit is curved or near a bound"
        return np.array(samples)
