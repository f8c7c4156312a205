"""Constraints in the one form that the methods use, in unit-cube coordinates: excess <= 0, or = 0 for an equality."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pdeopt.engine.nonnegative import nnls
from pdeopt.engine.records import Rows
from pdeopt.problem import Limit

# A row is met within ABSOLUTE, but within no more than RELATIVE of its size, so that small units mean no loose limits.
ABSOLUTE, RELATIVE = 1e-6, 1e-7
# Large units need this share of the size. An inequality can be met from inside, and an equality only to its noise.
ROUNDING, NOISE = 1e-14, 1e-11
ACTIVE = 1e-5  # A row or a bound that is nearer than this, in the unit cube, may have a multiplier.


class Sides(NamedTuple):
    """m sides of constraints at one point. A row that has two different finite limits has two sides."""

    constraint: np.ndarray  # (m,), the place of each among the constraints
    row: np.ndarray  # (m,), its row there
    sign: np.ndarray  # (m,), 1 for an upper limit or an equality, and -1 for a lower limit
    equal: np.ndarray  # (m,), whether it is an equality
    limit: np.ndarray  # (m,)
    excess: np.ndarray  # (m,), sign (value - limit)
    jacobian: np.ndarray  # (m, d), of the excess; NaN where it is unknown
    widest: np.ndarray  # (m,), its constraint's largest |excess| at earlier points: its size, if no slope tells that

    @staticmethod
    def of(place: int, limit: Limit, rows: Rows, dim: int) -> "Sides":
        lower, upper = (np.broadcast_to(end, rows.size)[rows.kept] for end in (limit.lower, limit.upper))
        above, below = np.flatnonzero(upper < np.inf), np.flatnonzero((lower > -np.inf) & (lower < upper))
        which = np.concatenate([above, below])
        sign = np.repeat([1, -1], [len(above), len(below)])
        ends = np.concatenate([upper[above], lower[below]])
        jacobian = np.full((len(which), dim), np.nan) if rows.jacobian is None else sign[:, None] * rows.jacobian[which]
        excess = sign * (rows.values[which] - ends)
        places, equal = np.full(len(which), place), (lower == upper)[which]
        return Sides(places, rows.kept[which], sign, equal, ends, excess, jacobian, widest=0 * ends)

    @staticmethod
    def joined(parts: Sequence["Sides"], dim: int) -> "Sides":
        if len(parts) == 1:
            return parts[0]
        whole = np.empty(0, int)
        none = Sides(whole, whole, whole, np.empty(0, bool), np.empty(0), np.empty(0), np.empty((0, dim)), np.empty(0))
        return Sides(*map(np.concatenate, zip(none, *parts, strict=True)))

    def only(self, which: np.ndarray) -> "Sides":
        return Sides(*(array[which] for array in self))

    @property
    def keys(self) -> np.ndarray:
        """A number for each side, which is the same at every point."""
        return (self.constraint << 40) + 2 * self.row + (self.sign < 0)

    @property
    def violations(self) -> np.ndarray:
        return np.where(self.equal, np.abs(self.excess), np.maximum(self.excess, 0))

    @property
    def slopes(self) -> np.ndarray:
        """The length of each side's gradient, or 0 if that is unknown."""
        return np.fmax(np.linalg.norm(self.jacobian, axis=1), 0)

    @property
    def scales(self) -> np.ndarray:
        """The units in which a small excess is the distance to the limit, and no excess is above 1."""
        scales = np.where(np.isnan(self.jacobian).any(axis=1), np.abs(self.limit), self.slopes) + np.abs(self.excess)
        return np.where(scales > 0, scales, 1.0)

    def scales_for(self, other: "Sides") -> np.ndarray:
        """These scales, for the sides at another point. A row that is not kept here takes its constraint's largest."""
        largest = np.zeros(1 + max(self.constraint.max(initial=0), other.constraint.max(initial=0)))
        np.maximum.at(largest, self.constraint, self.scales)
        scales = largest[other.constraint]
        _, there, here = np.intersect1d(other.keys, self.keys, assume_unique=True, return_indices=True)
        scales[there] = self.scales[here]
        return scales

    @property
    def tolerances(self) -> np.ndarray:
        """How far each side may be violated and still count as met."""
        slopes = self.slopes
        size = np.maximum(np.abs(self.limit), slopes)
        loosest = RELATIVE * np.where(slopes > 0, size, np.maximum(size, self.widest))
        return np.clip(ABSOLUTE, np.where(self.equal, NOISE, ROUNDING) * size, loosest)

    @property
    def violated(self) -> np.ndarray:
        return self.violations > self.tolerances

    @property
    def infeasibility(self) -> float:
        """0 if every side is met, and otherwise the largest violation."""
        return float(self.violations[self.violated].max(initial=0.0))

    def violation_in(self, reference: "Sides") -> float:
        """Return the violation of the worst side, in the scales that the sides have at another point."""
        return float((self.violations / reference.scales_for(self)).max(initial=0.0))

    def reaching(self, distance: float) -> "Sides":
        """Return the sides as if each that lies within this distance were at its limit."""
        return self._replace(excess=np.where(self.excess > -distance * self.slopes, 0, self.excess))

    def rank(self, value: float, gradient: np.ndarray | None) -> tuple[float, float]:
        """Orders points from best to worst: the feasible by their values, and then the others.

        What a point has gained by a violation within the tolerance is held against it, or else it would win over the
        more exact points that follow it.
        """
        distance = (self.violations / self.scales)[self.slopes > 0].max(initial=0.0)
        return self.infeasibility, value + (0 if gradient is None else 10 * distance * float(np.linalg.norm(gradient)))

    def multipliers(self, gradient: np.ndarray, room_below: np.ndarray, room_above: np.ndarray) -> np.ndarray:
        """The λ that brings gradient + λ·jacobian nearest to zero, given the room to the bounds. 0 for inactive sides.

        Nocedal and Wright, Numerical Optimization, theorem 12.1, in the sense of least squares.
        """
        active = np.flatnonzero(self.equal | (self.excess >= -ACTIVE * np.maximum(self.slopes, self.tolerances)))
        multipliers = np.zeros(len(self.excess))
        normals = self.jacobian[active] / self.scales[active, None]
        if not (np.isfinite(normals).all() and np.isfinite(gradient).all()):
            multipliers[active] = np.nan
        elif len(active) and (size := np.abs(gradient).max(initial=0.0)) > 0:
            axes, equal = np.eye(len(gradient)), self.equal[active]
            columns = np.vstack([normals, -normals[equal], axes[room_above < ACTIVE], -axes[room_below < ACTIVE]])
            weights = size * nnls(columns.T, -gradient / size)
            multipliers[active] = weights[: len(active)]
            multipliers[active[equal]] -= weights[len(active) : len(active) + equal.sum()]
        return multipliers / self.scales

    def unbalanced(self, gradient: np.ndarray, room_below: np.ndarray, room_above: np.ndarray) -> np.ndarray:
        """What is left of the gradient after those multipliers and the bounds'. It vanishes at a stationary point."""
        g = gradient + self.multipliers(gradient, room_below, room_above) @ np.nan_to_num(self.jacobian)
        return np.where(((room_below < ACTIVE) & (g > 0)) | ((room_above < ACTIVE) & (g < 0)), 0, g)
