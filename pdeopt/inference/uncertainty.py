"""How sure a fit is, for any model. docs/uncertainty.md gives the method in full.

z holds the n unknowns, each as it is searched: a logarithm where it has one. J = dr/dz is (m, n).
"""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.special import chdtri, fdtri, ndtri, stdtrit

from pdeopt.inference.misfit import Misfit
from pdeopt.inference.verdict import MESH_MARGIN, agrees_with_sigma
from pdeopt.problem import Fit

LEVEL = 0.95
OPEN = 0.7  # A standard deviation over this share of the prior's means that the readings add less than the bounds did.
SINGULAR = 1e-10  # An eigenvalue of JᵀJ, for unit columns, that the error of the solves could account for.
FEWEST_CLUSTERS, MOST_CLUSTERS = 4, 200  # Fewer give no usable variance, and more no better one.
STRAIGHT = 0.1  # standard deviations. Over so short a move even a curved fit is linear, and needs no refit.
KNOWN = 1e9  # degrees of freedom stand for a variance that is known.


@dataclass(frozen=True)
class Unknowns:
    z: np.ndarray
    bounds: np.ndarray
    log: np.ndarray
    J: np.ndarray
    std: np.ndarray  # Of a Gaussian prior on z, which is infinite where there is none.

    @classmethod
    def of(
        cls, x: np.ndarray, bounds: np.ndarray, log: np.ndarray, jacobian: np.ndarray, std: np.ndarray | None = None
    ) -> Self:
        """Convert from the parameters' own values."""
        z, bounds = np.array(x, float), np.array(bounds, float)
        z[log], bounds[log] = np.log(z[log]), np.log(bounds[log])
        return cls(z, bounds, log, jacobian * np.where(log, x, 1), np.full(len(z), np.inf) if std is None else std)


class Interval(NamedTuple):
    value: float
    std: float
    ends: np.ndarray


class Refits(Protocol):
    """Real refits, which take the place of the linearised ones where they are cheap."""

    def without(self, rows: np.ndarray, linear: np.ndarray) -> np.ndarray:
        """Return the move of z when some readings are left out, given its linear estimate."""

    def samples(self, uncertainty: "Uncertainty") -> np.ndarray:
        """Return z for many draws of the errors, in rows."""


class StatedErrors(NamedTuple):
    """The errors of a model whose own faults are among the unknowns, which needs no jackknife."""

    noise: float  # Of one residual, were the readings independent.
    blur: np.ndarray  # A standard deviation of each unknown that no readings remove.


class Uncertainty:
    """The uncertainty of a fit. `method` says in words how it was found.

    `mesh_error` is the part of the residuals that the resolution causes. Unless the readings agree with their sigma,
    a model that is `doubted` gets the jackknife, which allows for its own errors. A search that has not `converged`
    may have stopped away from a minimum, where nothing can be said: the fit is then not `stationary`.
    """

    def __init__(
        self,
        unknowns: Unknowns,
        fit: Fit,
        misfit: Misfit,
        mesh_error: np.ndarray,
        doubted: bool,
        converged: bool,
        refits: Refits | None = None,
        stated: StatedErrors | None = None,
    ) -> None:
        self.unknowns, self.fit, self.misfit, self.mesh_error = unknowns, fit, misfit, mesh_error
        self.doubted = doubted
        self.z, self.bounds, r = unknowns.z, unknowns.bounds, fit.residuals
        self.dof = int(fit.dof - np.sum(fit.derivative == 0))
        self.as_given = misfit.absolute and agrees_with_sigma(r @ r, self.dof)
        self.signal = float(np.linalg.norm(misfit.derivative * misfit.measured))
        measured = np.sqrt(r @ r / self.dof) if self.dof > 0 else self.signal / np.sqrt(len(r))
        self.noise = 1.0 if self.as_given else max(measured, 1e-12 * self.signal, 1e-150)
        self._degrees = KNOWN if self.as_given else max(self.dof, 2)
        self.method = "from the given sigma" if self.as_given else "from the residuals"
        if stated:
            self.noise, self._degrees = max(stated.noise, 1e-150), KNOWN
            self.method = "from the residuals and from the model's own errors"

        # The bounds act as a weak, uniform prior. A strength without one may be a thousand times the largest found.
        ranges = np.diff(self.bounds)[:, 0]
        self.prior = np.where(np.isinf(ranges), 1e3 * (np.abs(fit.strengths).max(initial=0) or 1), ranges) / 12**0.5
        self.prior = np.where(np.isfinite(unknowns.std), unknowns.std, self.prior)
        self._scaled = unknowns.J * (self.prior / self.noise)
        self._information = self._scaled.T @ self._scaled
        self._information += np.diag(1 + 1e-13 * np.diag(self._information))
        self.covariance = np.linalg.inv(self._information) * np.outer(self.prior, self.prior)
        self.shifts = self.shift(mesh_error)[None]  # There is one for each systematic error, and first the mesh's.
        pull = self._scaled.T @ r / self.noise
        self.stationary = converged or bool(pull @ np.linalg.solve(self._information, pull) < 1)  # within a deviation
        self.inflation = 1.0  # of the variances, by the model's errors.
        if stated:
            self.covariance += np.diag(np.minimum(stated.blur, self.prior) ** 2)
        elif doubted and not self.as_given and self.prior.any():
            self._allow_for_model_error(refits)
        self.samples = refits.samples(self) if refits else None
        if self.samples is not None:
            self.method += f", with {len(self.samples)} refits because the fit is curved or near a bound"

    @property
    def quantile(self) -> float:
        """Half the length of an interval, in standard deviations."""
        return float(stdtrit(self._degrees, (1 + LEVEL) / 2))

    @property
    def t_over_normal(self) -> float:
        """The ratio of Student's quantile to the normal one."""
        return self.quantile / ndtri((1 + LEVEL) / 2)

    @cached_property
    def undetermined(self) -> np.ndarray:
        """A flag for each unknown that the readings leave open, alone or together with others.

        The bounds do not count here: they hold two unknowns to a part of their ranges even if only a ratio is known.
        Nor does a penalty beside readings without a sigma, since its weight then says nothing of what is known.
        """
        J = self._scaled if self.misfit.absolute else self._scaled[self.misfit.place >= 0]
        has_prior = np.isfinite(self.unknowns.std)
        J = np.vstack([J, np.eye(len(self.z))[has_prior]])
        sizes = np.maximum(np.linalg.norm(J, axis=0), 1e-100)
        values, vectors = np.linalg.eigh((J / sizes).T @ (J / sizes))
        null = values < SINGULAR
        variances = self.inflation * (vectors[:, ~null] ** 2 / values[~null]).sum(axis=1) / sizes**2
        takes_part = (vectors[:, null] ** 2).sum(axis=1) > SINGULAR**0.5
        return (self.prior > 0) & ~has_prior & (takes_part | (variances > OPEN**2))

    def shift(self, error: np.ndarray) -> np.ndarray:
        """Return how far an error in the residuals has moved the unknowns."""
        return -self.prior * np.linalg.solve(self._information, self._scaled.T @ error / self.noise)

    def widened(self, errors: Sequence[np.ndarray], factor: float, is_open: np.ndarray, remark: str = "") -> Self:
        """Return it with further systematic errors, its random part times a factor, and more unknowns left open."""
        other = copy(self)
        other.shifts = np.vstack([self.shifts, *map(self.shift, errors)])
        other.covariance, other.inflation = factor**2 * self.covariance, factor**2 * self.inflation
        other.samples = None if self.samples is None else self.z + factor * (self.samples - self.z)
        other.undetermined, other.method = self.undetermined | is_open, self.method + remark
        return other

    def refutes_sigma(self, norm: float) -> bool:
        """Return whether residuals of this norm are too large for the readings' sigma, if they have one."""
        return self.misfit.absolute and not agrees_with_sigma(norm**2, self.dof)

    def detectable(self, evidence: float) -> float:
        """Return the norm of the smallest change in the residuals that would have this much evidence."""
        return float(np.sqrt(evidence * self.noise**2 * self.inflation + np.sum((MESH_MARGIN * self.mesh_error) ** 2)))

    def of_sum(self, indices: np.ndarray) -> Interval:
        """Return the interval of the sum of some unknowns, in their own unit. With logarithms it is a factor wide."""
        if not (log := self.unknowns.log[indices]).any():
            return self._of_sum_of_z(indices)
        slopes = np.exp(self.z[indices] * log)
        value = np.where(log, slopes, self.z[indices]).sum()
        std = np.sqrt(slopes @ self.covariance[np.ix_(indices, indices)] @ slopes)
        return Interval(value, std, value * np.exp(np.array([-1, 1]) * min(self.quantile * std / value, 100)))

    def _of_sum_of_z(self, indices: np.ndarray) -> Interval:
        weights = np.isin(np.arange(len(self.z)), indices).astype(float)
        value, std = weights @ self.z, np.sqrt(max(weights @ self.covariance @ weights, 0))
        down = up = self.quantile * std
        if self.samples is not None and std < OPEN * np.linalg.norm(weights * self.prior):
            offsets = (self.samples - self.z) @ weights
            std = np.sqrt(np.mean(offsets**2)) / self.t_over_normal
            down, up = np.maximum(np.quantile(offsets, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]) * [-1, 1], 0)
        down, up = np.hypot([down, up], MESH_MARGIN * np.linalg.norm(self.shifts @ weights))
        return Interval(value, std, np.clip([value - down, value + up], *self.bounds[indices].sum(axis=0)))

    def of(self, index: int) -> Interval:
        """Return the interval of one unknown, in its own unit. One that is still open gets its whole range."""
        value, std, ends = self._of_sum_of_z(np.array([index]))
        if self.undetermined[index] or not self.stationary:
            std, bounds = self.prior[index], self.bounds[index]
            ends = np.where(np.isinf(bounds), value + np.sign(bounds) * std * 12**0.5, bounds)
        if self.unknowns.log[index]:
            return Interval(np.exp(value), std * np.exp(value), np.exp(ends))
        return Interval(value, std, ends)

    def correlations(self) -> np.ndarray:
        std = np.sqrt(np.diag(self.covariance))
        return np.divide(self.covariance, np.outer(std, std), np.eye(len(std)), where=np.outer(std, std) > 0)

    def region(self, axes: np.ndarray) -> np.ndarray:
        """Return S such that the true values of z[axes] lie where d·S⁻¹d <= 1, for their offset d from the estimate."""
        spread, free = self.covariance[np.ix_(axes, axes)], self.prior[axes] > 0
        if self.samples is not None and (np.diag(spread) <= (OPEN * self.prior[axes]) ** 2).all():
            offsets = (self.samples - self.z)[:, axes] / self.t_over_normal
            spread = offsets.T @ offsets / len(offsets)
        count, shifts = max(free.sum(), 1), MESH_MARGIN * self.shifts[:, axes]
        systematic = shifts.T @ shifts + np.sum(shifts**2) / 16 * np.diag(free)  # Directions are known to about 15°.
        anywhere = np.diag(self.undetermined[axes] * np.diff(self.bounds[axes])[:, 0] ** 2) * count
        return count * fdtri(count, self._degrees, LEVEL) * spread + systematic + anywhere

    def fits_as_well(self, value: float) -> bool:
        """Return whether another minimum's objective is within what the errors could make up."""
        excess = 2 * (value - self.fit.value) / (self.noise**2 * self.inflation)
        return bool(excess < chdtri(max(np.count_nonzero(self.prior), 1), 1 - LEVEL))

    def _clusterings(self) -> Iterator[tuple[str, list[np.ndarray]]]:
        (rows,) = np.nonzero(self.misfit.place >= 0)
        for name, labels in (("sensors", self.misfit.place[rows]), ("conditions", self.misfit.condition[rows])):
            labels = labels * min(labels.max() + 1, MOST_CLUSTERS) // (labels.max() + 1)
            clusters = np.split(rows[np.argsort(labels)], np.flatnonzero(np.diff(np.sort(labels))) + 1)
            if len(clusters) >= FEWEST_CLUSTERS:
                yield name, clusters

    def _allow_for_model_error(self, refits: Refits | None) -> None:
        """Leave out each sensor, and each condition, in turn (the jackknife). Keep the larger standard deviation."""
        if not (clusterings := dict(self._clusterings())):
            return
        resampled, free = np.zeros_like(self.covariance), self.prior > 0
        linear = [np.array([self._move_without(rows) for rows in clusters]) for clusters in clusterings.values()]
        std = np.sqrt(np.minimum(sum(np.sum(moves**2, axis=0) for moves in linear), self.prior**2))
        for clusters, moves in zip(clusterings.values(), linear, strict=True):
            if refits:
                for i in np.flatnonzero((np.abs(moves) > STRAIGHT * std).any(axis=1)):
                    moves[i] = refits.without(clusters[i], moves[i])
            resampled += moves.T @ moves * (1 - 1 / len(clusters))
            self._degrees = min(self._degrees, len(clusters) - 1)
        plain, both = np.diag(self.covariance), self.covariance + resampled
        variance = np.clip(np.diag(resampled), plain, np.maximum(plain, self.prior**2))
        factor = np.sqrt(variance / np.where(free, np.diag(both), 1))
        self.covariance = both * np.outer(factor, factor)
        self.inflation = float(np.median(variance[free] / plain[free]))
        self.method = f"from the residuals and from leaving out {' and '.join(clusterings)} in turn"

    def _move_without(self, rows: np.ndarray) -> np.ndarray:
        """Return how z would move in the linearised fit, were these readings left out."""
        J = self._scaled[rows]
        return self.prior * np.linalg.solve(self._information - J.T @ J, J.T @ self.fit.residuals[rows] / self.noise)
