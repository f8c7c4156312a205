"""A limited-memory BFGS model, for so many parameters that a local process no longer pays.

    S, Y (m, d)   the latest steps and changes of the gradient, oldest first, scaled so that each s·y is 1
    D (d,)        the diagonal from which the updates start
    B             the model's Hessian, D - Wᵀ M⁻¹ W (Nocedal and Wright, Numerical Optimization, eq. 7.24)

A step costs m² d operations. Two things save evaluations over L-BFGS-B. Each pair is made conjugate to the one
before, so that a quadratic is solved as fast as with exact line searches. And D is estimated for each parameter.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from pdeopt.engine.records import Evaluation
from pdeopt.engine.trust_region import pressed

MEMORY = 40  # pairs. Ten need a tenth more evaluations.
RECENT = 20  # The diagonal is estimated from so many, since older ones come from elsewhere.
ASYMMETRY = 0.1  # Two pairs that miss s₁·y₂ = s₂·y₁ by more than this share are not from one quadratic.
ACTIVE_SETS = 8  # A step need not be exact, and nearly all of its gain comes in the first few.


@dataclass(frozen=True)
class LimitedMemory:
    S: np.ndarray
    Y: np.ndarray
    D: np.ndarray

    @staticmethod
    def blank(curvature: float, dim: int) -> "LimitedMemory":
        return LimitedMemory(np.empty((0, dim)), np.empty((0, dim)), np.full(dim, curvature))

    def updated(self, old: Evaluation, new: Evaluation) -> "LimitedMemory":
        """The model after one more step. Where the objective curves downwards, it only becomes softer."""
        assert old.gradient is not None and new.gradient is not None
        step, gradient_change = new.x - old.x, new.gradient - old.gradient
        curvature = step @ gradient_change
        if not curvature > 1e-10 * np.linalg.norm(step) * np.linalg.norm(gradient_change):
            return LimitedMemory(self.S, self.Y, self.D / 3)
        s, y = self._conjugate(step / np.sqrt(curvature), gradient_change / np.sqrt(curvature))
        S, Y = np.vstack([self.S, s])[-MEMORY:], np.vstack([self.Y, y])[-MEMORY:]
        moved = np.where(S[-RECENT:] != 0, Y[-RECENT:], 0)  # The slope against a bound says nothing about a step.
        shape = _diagonal_shape(S[-RECENT:], moved)
        return LimitedMemory(S, Y, shape * (moved[-1] @ (moved[-1] / shape)))

    def times(self, step: np.ndarray) -> np.ndarray:
        """Return B s."""
        W, _, factors = self._compact
        return self.D * step - scipy.linalg.lu_solve(factors, W @ step, check_finite=False) @ W

    def decrease(self, g: np.ndarray, step: np.ndarray) -> float:
        return float(-step @ (g + self.times(step) / 2))

    def step(self, centre: Evaluation, radius: float, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, float]:
        """Nearly the minimiser within the box, cut back to the radius, and what it promises.

        The parameters on their bounds are found by a primal-dual active-set method.
        """
        g = centre.gradient
        assert g is not None
        downhill = (-g / self.D).clip(lower, upper)
        steps = [downhill * min(1, -(g @ downhill) / max(downhill @ self.times(downhill), 1e-300))]
        sides = np.where(pressed(g, lower, upper), -np.sign(g), 0)  # -1 on the lower bound, and 1 on the upper
        for _ in range(ACTIVE_SETS):
            step = self._held_step(g, np.select([sides < 0, sides > 0], [lower, upper]), free=sides == 0)
            steps.append(step.clip(lower, upper))
            pulled = step - np.where(sides == 0, 0, (g + self.times(step)) / self.D)
            sides, last_sides = (pulled > upper).astype(int) - (pulled < lower), sides
            if (sides == last_sides).all():
                break
        step = max(steps, key=lambda step: self.decrease(g, step))
        step = step * (radius / max(float(np.linalg.norm(step)), radius))
        return step, self.decrease(g, step)

    @cached_property
    def _compact(self) -> tuple[np.ndarray, np.ndarray, tuple]:
        """W, M and the factors of M."""
        scaled, products = self.S * self.D, self.S @ self.Y.T
        earlier = np.tril(products, -1)
        M = np.block([[scaled @ self.S.T, earlier], [earlier.T, -np.eye(len(self.S))]])
        return np.vstack([scaled, self.Y]), M, scipy.linalg.lu_factor(M, check_finite=False)

    def _held_step(self, g: np.ndarray, held: np.ndarray, free: np.ndarray) -> np.ndarray:
        """The minimiser among the steps that equal `held` outside the free coordinates, by Woodbury's identity."""
        W, M, _ = self._compact
        plain = (g + self.times(held))[free] / self.D[free]
        scaled = W[:, free] / self.D[free]
        step = held.copy()
        step[free] = -plain - np.linalg.solve(M - scaled @ W[:, free].T, W[:, free] @ plain) @ scaled
        return step

    def _conjugate(self, s: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pair as it would be had the last step ended at the minimum along its line."""
        if not len(self.S):
            return s, y
        by_step, by_change = s @ self.Y[-1], y @ self.S[-1]
        left = 1 - by_step * by_change  # Of the curvature. If little is, the rest is mostly error.
        if abs(by_step - by_change) > ASYMMETRY * max(abs(by_step), 0.1) or left < 0.02:
            return s, y
        return (s - by_step * self.S[-1]) / np.sqrt(left), (y - by_step * self.Y[-1]) / np.sqrt(left)


def _diagonal_shape(S: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Each parameter's curvature relative to the median one, shrunk towards 1 as far as it may be chance.

    The variance of a logarithm follows from how badly a diagonal explains the pairs. It is taken fourfold, since
    successive pairs are far from independent. Where a parameter's steps and changes of slope correlate by less than a
    half, the parameters are tied in valleys, and any diagonal does harm.
    """
    steps, changes, products = (S * S).sum(axis=0), (Y * Y).sum(axis=0), (S * Y).sum(axis=0)
    known = (steps > 0) & (changes > 0)
    logs = np.zeros(S.shape[1])
    if len(S) < 2 or not known.any():
        return np.exp(logs)
    logs[known] = (np.log(changes[known]) - np.log(steps[known])) / 2
    logs[known] -= np.median(logs[known])
    correlations = products[known] / np.sqrt(steps[known]) / np.sqrt(changes[known])
    by_chance, seen = 4 * np.mean(1 - correlations**2) / (len(S) - 1), logs[known].var()
    real = 1 - by_chance / seen if seen > max(by_chance, 0) else 0
    return np.exp(logs * real * np.interp(correlations.mean(), [0.5, 0.7], [0, 1]))
