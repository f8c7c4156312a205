"""The subproblem of a constrained descent: the best step within a box around the centre, by a model.

Free constraints are met as they are, and paid ones as the model has them. If the box holds no step that meets those,
the step *restores*: it removes most of the violation that can be removed, and lowers the objective with what is left
(Byrd and Omojokun's composite step; Nocedal and Wright, Numerical Optimization, section 18.5).
"""

from typing import NamedTuple

import numpy as np

from pdeopt.engine import programs
from pdeopt.engine.constraints import Constraints
from pdeopt.engine.row_models import Model
from pdeopt.engine.sides import ROUNDING, Sides

MET = 1e-6  # A violation below this share of the radius is within the accuracy of a model.
MENDED = 1e-3  # So is one below this share of the violation at the centre.
LEAST_SHARE = 0.03  # of the gradient, as the scale of the objective. With less, SLSQP chases rounding errors.
LEFT = 0.2  # of the violation that could be removed, for the sake of the objective


class Step(NamedTuple):
    offset: np.ndarray  # from the centre
    changes: np.ndarray  # of the model's columns
    multipliers: np.ndarray  # of the paid sides
    restores: bool


class Subproblem:
    """Its unknown z is the step over the radius. The paid sides have these `scales`, and aim at `inset` inside."""

    def __init__(
        self,
        model: Model,
        paid: Sides,
        scales: np.ndarray,
        constraints: Constraints,
        centre: np.ndarray,
        radius: float,
        inset: float,
    ) -> None:
        self._model, self._paid, self._constraints = programs.remembering(model), paid, constraints
        self._centre, self._radius = centre, radius
        self._sides = sides = Sides.joined([paid, constraints.free_sides(centre)], len(centre))
        self._is_free = np.arange(len(sides.excess)) >= len(paid.excess)
        self._scales = np.append(scales, sides.scales[self._is_free])
        self._insets = np.maximum(inset * sides.slopes - sides.tolerances / 2, 0) * ~(sides.equal | self._is_free)
        below, above = constraints.space.room(centre)
        # SLSQP ends once its gradient is small, so it is scaled by what the limits within reach do not hold against.
        g = model(0 * centre)[1][0]
        left = sides.reaching(radius).unbalanced(g, below, above)
        self._steepness = float(max(np.linalg.norm(left), LEAST_SHARE * np.linalg.norm(g))) or 1.0
        box = -(below / radius).clip(0, 1), (above / radius).clip(0, 1)
        self._region = programs.Region(programs.remembering(self._rows), sides.equal, *box)

    def solve(self) -> Step:
        region, here = self._region, 0 * self._centre
        z, met = programs.mended(region, here), max(MET, MENDED * self._violation(region, here))
        if self._violation(region, z) > met:
            z = programs.least_violating(region, here, hard=self._is_free)
        least = self._violation(region, z)
        if restores := least > met:
            slack = least + LEFT * max(self._violation(region, here) - least, 0)
            region, here = programs.relaxed(region, self._is_free, slack), z
        lowest = programs.lowest(self._objective, region, here)
        if self._violation(region, lowest) <= met and self._objective(lowest)[0] <= self._objective(z)[0] + met:
            z = lowest
        changes, jacobian = self._model(self._radius * z)
        excess, normals = self._region.rows(z)
        there = self._sides._replace(excess=excess, jacobian=normals)
        multipliers = there.multipliers(jacobian[0], z - region.lower, region.upper - z) / self._scales
        return Step(self._radius * z, changes, multipliers[~self._is_free], restores)

    def furthest(self, direction: np.ndarray) -> np.ndarray:
        """The step nearest to radius times ±direction that meets the free constraints, and goes further along it."""

        def rows(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            excess, jacobian = self._rows(z)
            return excess[self._is_free], jacobian[self._is_free]

        region = self._region._replace(rows=rows, equal=self._region.equal[self._is_free])
        ends = [programs.mended(region, z.clip(region.lower, region.upper)) for z in (direction, -direction)]
        met = [z for z in ends if self._violation(region, z) <= MET]
        return self._radius * max(met, key=lambda z: abs(z @ direction), default=0 * direction)

    def _objective(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        changes, jacobian = self._model(self._radius * z)
        return changes[0] / (self._steepness * self._radius), jacobian[0] / self._steepness

    def _rows(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        changes, slopes = self._model(self._radius * z)
        excess, jacobian = self._paid.excess + changes[1:], slopes[1:]
        if self._is_free.any():
            free = self._constraints.free_sides(self._centre + self._radius * z)
            excess, jacobian = np.append(excess, free.excess), np.vstack([jacobian, free.jacobian])
        return (excess + self._insets) / (self._scales * self._radius), jacobian / self._scales[:, None]

    def _violation(self, region: programs.Region, z: np.ndarray) -> float:
        """Return the largest violation, less the rounding error, which is a large share of a small radius."""
        return float(region.violations(z).max(initial=0.0)) - ROUNDING / self._radius
