"""What one descent minimises: the objective J, plus an augmented Lagrangian for the pointwise constraints.

    Φ(x) = J(x) + Σ wᵢ (νᵢ² - μᵢ²) / (2ρ),      νᵢ = ρ (zᵢ - clip(zᵢ, lower, upper)),      zᵢ = cᵢ(x) + μᵢ / ρ

cᵢ is a constraint's value at a node of weight wᵢ, μ is its multiplier as a field, and ν is the next estimate of that
(Nocedal and Wright, Numerical Optimization, section 17.4). One adjoint gives the gradient of Φ, for all nodes at once.
The other constraints are not in Φ. Each finite side of one is a row of e(x) <= 0, so an equality has two rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np

from pdeopt.design import Design, NodalLimit, Values
from pdeopt.errors import SolveFailed
from pdeopt.fields.space import ControlSpace


class Watcher(Protocol):
    """Is told of each solve, and says when to stop. Every rank calls it, and gets the same answer."""

    def paid(self, kind: str, value: float, failure: str | None = None) -> None: ...

    def halted(self, wanted: int = 1) -> str | None:
        """Return the reason, if there is no room for so many more evaluations."""


class Augmentation(NamedTuple):
    """The state of one pointwise constraint."""

    multiplier: np.ndarray  # μ
    penalty: float  # ρ

    def estimate(self, limit: NodalLimit, rows: np.ndarray) -> np.ndarray:
        """Return ν."""
        if not self.penalty:
            return self.multiplier
        shifted = rows + self.multiplier / self.penalty
        return self.penalty * (shifted - np.clip(shifted, limit.lower, limit.upper))


@dataclass(frozen=True)
class Point:
    x: np.ndarray
    values: Values
    value: float  # Φ
    excess: np.ndarray  # (k,), e
    # These two are there once the point has been linearised.
    gradient: np.ndarray = field(default_factory=lambda: np.zeros(0))  # (n,), of Φ
    normals: np.ndarray = field(default_factory=lambda: np.zeros(0))  # (k, n), the gradients of e


class Objective:
    """Φ and e, for given multipliers and penalties."""

    def __init__(
        self, design: Design, space: ControlSpace, watcher: Watcher, augmentations: Sequence[Augmentation]
    ) -> None:
        self._design, self._space, self.watcher, self._augmentations = design, space, watcher, augmentations
        bounds = np.array([[-limit.lower for limit in design.limits], [limit.upper for limit in design.limits]]).ravel()
        identity = np.eye(len(design.limits))
        self.sides = np.vstack([-identity, identity])[np.isfinite(bounds)]  # (k, m), with e = sides c - offsets
        self._offsets = bounds[np.isfinite(bounds)]
        self.is_stiff = bool(design.nodal_limits)
        is_plain = not (design.limits or design.nodal_limits or space.resolution)
        self.has_hessian = is_plain and design.hessian is not None

    def evaluate(self, x: np.ndarray) -> Point:
        """Solve at x, and tell the watcher. A failure is then raised as `SolveFailed`."""
        try:
            values = self._design.evaluate(x)
            if not np.isfinite([values.objective, *values.scalars]).all():
                raise SolveFailed("the objective or a constraint is not finite")
        except SolveFailed as error:
            self.watcher.paid("local", np.nan, str(error) or "the solve failed")
            raise
        self.watcher.paid("local", values.objective)
        return self.point_of(x, values)

    def point_of(self, x: np.ndarray, values: Values) -> Point:
        added = 0.0
        for limit, (old, penalty), new in zip(
            self._design.nodal_limits, self._augmentations, self.estimates(values), strict=True
        ):
            added += self._space.dot(limit.nodes.weights, new**2 - old**2) / (2 * penalty) if penalty else 0
        return Point(x, values, values.objective + added, self.sides @ values.scalars - self._offsets)

    def linearised(self, point: Point) -> Point:
        design, x = self._design, point.x
        estimates = zip(design.nodal_limits, self.estimates(point.values), strict=True)
        gradient = design.gradient(x, 1.0, None, [limit.nodes.weights * new for limit, new in estimates] or None)
        units = np.eye(len(design.limits))
        normals = self.sides @ np.reshape([design.gradient(x, 0.0, unit) for unit in units], (len(units), len(x)))
        if not np.isfinite(self._space.total(gradient.sum() + normals.sum())):
            raise SolveFailed("a gradient is not finite")
        return replace(point, gradient=gradient, normals=normals)

    def hessian_action(self, point: Point, v: np.ndarray) -> np.ndarray:
        assert self._design.hessian is not None
        return self._design.hessian(point.x, v)

    def estimates(self, values: Values) -> list[np.ndarray]:
        triples = zip(self._augmentations, self._design.nodal_limits, values.rows, strict=True)
        return [augmentation.estimate(limit, rows) for augmentation, limit, rows in triples]
