"""A model's own errors, as nuisance parameters that are fitted together with the sources.

They are constants θ of a response that cost no solve, each with a normal prior about 0. The objective is half of

    |r|² + τ² Σ (θ / std)²,        τ² = |r|² / n + (PATTERN |s|)²

n counts the readings that are independent, and s is what the sources add to r. So τ is the noise that independent
readings would need to say as little as these do. It is held during a descent, and then updated.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pdeopt.inference.independence import independent_readings
from pdeopt.inference.sources import Descend, SourceFit, SourceProblem
from pdeopt.inference.verdict import Pairs
from pdeopt.problem import Adjustable, Constant, Fit, Hints

# No number of readings pins a plume's pattern down to better than this share. Without it, long records drive the
# constants far from their priors, and measured rates came out up to twice the true ones.
PATTERN = 0.03
# A real plume bends, and so points past its source by this share of its width at the sensors. Without it, the regions
# held only half of the measured sources.
BEND = 0.3
# What is left of a measured plume by its best fit is up to about this share of it, and is no sign of a further source.
UNMODELLED = 0.15
ROUNDS, SAME_NOISE = 8, 0.03  # τ usually settles in two rounds, and a smaller change of it hardly moves a fit.
SCOUTING, SETTLING = 1e-2, 1e-4  # tolerances of a descent: enough to rank starts, and well within the intervals.
STARTS, APART = 3, 0.1  # So many starts are tried, which differ by this share of the region's diagonal.


@dataclass(frozen=True)
class Nuisance:
    """The nuisance parameters, where they stand, and the weight of the readings against their priors."""

    priors: Mapping[str, Constant]
    values: np.ndarray
    pairs: Pairs  # Of readings that see much the same, whose residuals tell how many are independent.
    height: tuple[float, float] = (0.0, np.inf)  # The mean and the deviation of a prior on each source's z.
    noise: float = 1.0  # τ

    @property
    def named(self) -> dict[str, float]:
        return dict(zip(self.priors, map(float, self.values), strict=True))

    @property
    def std(self) -> np.ndarray:
        return np.array([prior.std for prior in self.priors.values()])

    @property
    def bounds(self) -> np.ndarray:
        return np.array([prior.bounds for prior in self.priors.values()], float)

    def noise_of(self, problem: SourceProblem, fit: SourceFit) -> float:
        """Return the τ that a fit calls for."""
        scatter = np.sqrt(2 * fit.value / independent_readings(fit, self.pairs))
        return float(np.hypot(scatter, PATTERN * problem.size_of_signal(fit)))


@dataclass(frozen=True, kw_only=True)
class JointFit(Fit):
    """Its x and its residuals are those of the `sources`, followed by those of the priors."""

    sources: SourceFit
    by_nuisance: np.ndarray  # (n, m) derivatives of the field at the sensors.


@dataclass(frozen=True)
class JointProblem:
    """A `Fitting` over the sources and the nuisance parameters. Strengths and backgrounds are still solved for."""

    problem: SourceProblem
    nuisance: Nuisance

    @classmethod
    def before_any_source(cls, problem: SourceProblem, nuisance: Nuisance) -> Self:
        """Return the problem to start from. It expects the sources to halve what is unexplained without them."""
        empty = cls(problem.with_count(0), nuisance)
        empty = empty.adapted(empty.fit(empty.nuisance.values))
        nuisance = replace(empty.nuisance, noise=empty.nuisance.noise / 2)
        return cls(empty.problem.with_count(problem.count), nuisance)

    @property
    def bounds(self) -> np.ndarray:
        return np.vstack([self.problem.bounds, self.nuisance.bounds])

    @property
    def hints(self) -> Hints:
        hints = self.problem.hints
        return replace(hints, names=[*(hints.names or ()), *self.nuisance.priors])

    @cached_property
    def _priors(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean of each entry of x, and τ over its standard deviation, which is zero where it has no prior."""
        (mean, std), count, nuisance = self.nuisance.height, self.problem.count, self.nuisance
        means = np.r_[np.tile([0, 0, mean], count), 0 * nuisance.std]
        return means, nuisance.noise / np.r_[np.tile([np.inf, np.inf, std], count), nuisance.std]

    def fit(self, x: np.ndarray) -> JointFit:
        """Nearly every point of a descent needs its derivatives, so they are taken in the same pass as the values."""
        own, values = np.split(x, [len(self.problem.bounds)])
        response = self.problem.response.at(replace(self.nuisance, values=values).named)
        assert isinstance(response, Adjustable)
        rows, by_nuisance = np.split(response.linearise(response.space.sources(own)[0]), [-len(values)], axis=1)
        fit = self.problem.fit(own, rows)
        shared = {name: getattr(fit, name) for name in ("strengths", "backgrounds", "predicted", "derivative", "dof")}
        residuals = np.r_[fit.residuals, (x - self._priors[0]) * self._priors[1]]
        by_nuisance = np.tensordot(fit.strengths, by_nuisance, 1)
        return JointFit(x=x, **shared, residuals=residuals, sources=fit, by_nuisance=by_nuisance)

    def linearised(self, fit: JointFit) -> JointFit:
        problem, sources = self.problem, self.problem.linearised(fit.sources)
        assert sources.jacobian is not None
        effects = problem.misfit.effect(fit.by_nuisance, fit.derivative, problem.misfit.held(fit))
        of_readings = np.c_[sources.jacobian, problem.unexplained(sources, effects).T]
        return replace(fit, jacobian=np.vstack([of_readings, np.diag(self._priors[1])]))

    def gradient(self, fit: JointFit) -> np.ndarray:
        return fit.residuals @ self.linearised(fit).jacobian

    def adapted(self, fit: JointFit) -> Self:
        """Return the problem with the τ, and the ceilings on the backgrounds, that this fit calls for."""
        noise = self.nuisance.noise_of(self.problem, fit.sources)
        return replace(self._with_ceilings(fit.sources), nuisance=replace(self._at(fit).nuisance, noise=noise))

    def searched(self, starts: Sequence[np.ndarray], descend: Descend) -> tuple[Self, list[SourceFit]]:
        """Return the problem at the best minimum that some starts for the sources lead to, and all those minima."""
        found = []
        for start in _best_apart(self.problem, starts):
            joint = self._with_ceilings(start)
            found.append((joint, descend(joint, np.r_[start.x, self.nuisance.values], SCOUTING)))
        (joint, fit), *others = sorted(found, key=lambda pair: pair[1].value)
        joint, best = joint.adapted(fit).settled(fit.sources.x, descend)
        return joint, [best, *(other.sources for _, other in others)]

    def settled(self, x: np.ndarray, descend: Descend) -> tuple[Self, SourceFit]:
        """Descend from the sources at x and adapt, until τ stays. Return the problem at the minimum, and its fit."""
        following = self
        for _ in range(ROUNDS):
            joint, fit = following, descend(following, np.r_[x, following.nuisance.values], SETTLING)
            x, following = fit.sources.x, joint.adapted(fit)
            if np.isclose(following.nuisance.noise, joint.nuisance.noise, rtol=SAME_NOISE, atol=0):
                break
        return joint._at(fit), fit.sources

    def _at(self, fit: JointFit) -> Self:
        return replace(self, nuisance=replace(self.nuisance, values=fit.x[len(fit.sources.x) :]))

    def _with_ceilings(self, fit: SourceFit) -> Self:
        return replace(self, problem=replace(self.problem, misfit=self.problem.misfit.with_ceilings(fit.signal)))


def bend(sensitivities: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """Return the standard deviation that a bent plume adds to each source's x and y.

    The plume's width at the sensors is taken as the shortest move that changes the source's readings by 100%.
    """
    sizes = np.linalg.norm(sensitivities[:, -1], axis=1) * np.abs(strengths)
    return BEND * sizes / np.array([max(np.linalg.norm(rows[:2], 2), 1e-300) for rows in sensitivities])


def _best_apart(problem: SourceProblem, starts: Sequence[np.ndarray]) -> list[SourceFit]:
    """Return the fits at the best few starts, each of which has a source far from all those of every better one."""
    space, kept = problem.response.space, list[SourceFit]()
    reach = APART * np.linalg.norm(np.ptp(space.box, axis=0))
    for fit in sorted(map(problem.fit, starts), key=lambda fit: fit.value):
        distances = (np.linalg.norm(fit.sources[:, None] - other.sources, axis=2) for other in kept)
        if len(kept) < STARTS and all(each.min(axis=1).max() > reach for each in distances):
            kept.append(fit)
    return kept
