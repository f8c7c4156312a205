"""The constraints of a search. Those that are *paid* come with each evaluation; the *free* ones need no solve."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pdeopt.engine import programs
from pdeopt.engine.records import Evaluation, Rows
from pdeopt.engine.result import Standing
from pdeopt.engine.rows import condensed, rows_of, split, with_jacobian
from pdeopt.engine.sides import ROUNDING, Sides
from pdeopt.engine.stated import Stated
from pdeopt.errors import InputError, SolveFailed
from pdeopt.space import Space

EXACTLY = 1e-3  # A point is moved onto the free constraints if it misses them by this share of their tolerance.


class Constraints:
    """`free_constraints(x)` gives the values and the Jacobian of the free rows that have no function of their own."""

    def __init__(self, stated: Sequence[Stated], space: Space, free_constraints: Callable | None = None) -> None:
        self.stated, self.space = list(stated), space
        self.names = [constraint.limit.name for constraint in stated]
        self.paid = [i for i, constraint in enumerate(stated) if not constraint.limit.free]
        self.free = [i for i, constraint in enumerate(stated) if constraint.limit.free]
        self._shared = [i for i in self.free if stated[i].fun is None]
        self._free_constraints = free_constraints
        if self._shared and free_constraints is None:
            raise InputError(f"{self.names[self._shared[0]]} is free, so free_constraints(x) must give its rows")

    def free_rows(self, x: np.ndarray) -> dict[int, Rows]:
        """Return all rows of each free constraint, by its place in `stated`."""
        returned = {i: (c.fun(x), c.jac(x)) for i in self.free if (c := self.stated[i]).fun and c.jac}
        if self._shared and self._free_constraints:
            limits = [self.stated[i].limit for i in self._shared]
            values, jacobian = (split(limits, part, "free constraints") for part in self._free_constraints(x.copy()))
            returned |= zip(self._shared, zip(values, jacobian, strict=True), strict=True)
        rows = {}
        for i, (values, jacobian) in returned.items():
            limit = self.stated[i].limit
            rows[i] = with_jacobian(limit, rows_of(limit, values), jacobian, len(x))
        return rows

    def told(self, x: np.ndarray, values: Any, jacobian: Any) -> tuple[Rows, ...]:
        """The paid rows at a point that a caller has evaluated: as given, or else from their own functions."""
        paid = [self.stated[i] for i in self.paid]
        limits = [constraint.limit for constraint in paid]
        if values is None and (silent := [c.limit.name for c in paid if c.fun is None]):
            raise InputError(f"{silent[0]} has no function, so tell needs its values as `constraints`")
        if values is None:
            parts = [(c.fun and c.fun(x.copy()), c.jac and c.jac(x.copy())) for c in paid]
        elif not paid:
            raise InputError("tell was given constraints, but the Optimizer has none that are not linear")
        else:
            slopes = [None] * len(paid) if jacobian is None else split(limits, jacobian, "constraints' Jacobians")
            parts = list(zip(split(limits, values, "constraints"), slopes, strict=True))
        told = []
        for limit, (part, slope) in zip(limits, parts, strict=True):
            rows = rows_of(limit, part)
            told.append(condensed(limit, rows if slope is None else with_jacobian(limit, rows, slope, len(x)), len(x)))
        return tuple(told)

    def rows(self, evaluation: Evaluation) -> dict[int, Rows]:
        """Return the kept rows of each constraint at a successful evaluation, by its place in `stated`."""
        if len(evaluation.constraints) != len(self.paid):
            raise InputError(f"an evaluation has {len(evaluation.constraints)} constraints, and not {len(self.paid)}")
        free = self.free_rows(evaluation.x).items()
        kept = {i: condensed(self.stated[i].limit, rows, len(evaluation.x)) for i, rows in free}
        return dict(zip(self.paid, evaluation.constraints, strict=True)) | kept

    def sides(self, x: np.ndarray, rows: dict[int, Rows]) -> Sides:
        parts = [Sides.of(i, self.stated[i].limit, part, len(x)) for i, part in rows.items()]
        sides = Sides.joined(parts, len(x))
        return sides._replace(jacobian=self.space.derivative_to_unit(x, sides.jacobian))

    def free_sides(self, u: np.ndarray) -> Sides:
        x = self.space.from_unit(u)
        return self.sides(x, self.free_rows(x))

    def meeting_free(self, u: np.ndarray, thorough: bool = False) -> np.ndarray | None:
        """Return u or a point near it that meets the free constraints, or None if none is found from there.

        Newton's steps fail where the linearised rows contradict each other, as in a tight packing. To be `thorough` is
        to go on from the least violating point nearby, which costs far more.
        """
        start = u
        try:
            for _ in range(3):  # each pass scales the rows afresh
                sides = self.free_sides(u)
                if not len(u) or (sides.violations <= EXACTLY * sides.tolerances).all():
                    break
                if (moved := programs.mended(self._free_region(sides), u)) is u:
                    break
                u = moved
            if not self.free_sides(u).violated.any():
                return u
            return self.meeting_free(self._least_violating(start)) if thorough else None
        except SolveFailed:  # they are not finite there
            return None

    def moved(self, U: np.ndarray) -> np.ndarray:
        """Move each row of U to where it would be evaluated, so that a candidate can be judged there."""
        return np.array([u if (met := self.meeting_free(u)) is None else met for u in U]) if self.free else U

    def free_conflict(self, u: np.ndarray) -> str:
        """Why no point meets the free constraints, judging by the least violation near u."""
        try:
            u = self._least_violating(u)
            sides = self.free_sides(u)
            return self.conflict(u, sides, sides.violated)
        except SolveFailed as error:
            return f"no feasible point was found: {error}"

    def conflict(self, u: np.ndarray, sides: Sides, is_violated: np.ndarray) -> str:
        """Name the constraints that are violated at u, and those that stand in the way of mending them."""
        violated = sides.only(is_violated)
        met = sides.only(~is_violated).reaching((violated.violations / violated.scales).max(initial=0.0))
        worse = (np.sign(violated.excess) / violated.scales) @ violated.jacobian
        in_the_way = np.abs(met.multipliers(worse, *self.space.room(u))) * met.scales > 1e-3 * np.linalg.norm(worse)
        misses = {i: violated.violations[violated.constraint == i].max() for i in np.unique(violated.constraint)}
        missed = " and ".join(f"{self.names[i]} by {miss:.3g}" for i, miss in misses.items())
        others = " and ".join(self.names[i] for i in np.unique(met.constraint[in_the_way]) if i not in misses)
        return f"no feasible point was found: the nearest violates {missed}" + f", against {others}" * bool(others)

    def standings(self, evaluation: Evaluation, sides: Sides, multipliers: np.ndarray) -> list[Standing]:
        """How each constraint stands at an evaluation, given its `sides` and a multiplier for each."""
        standings = []
        for i, rows in sorted(self.rows(evaluation).items()):
            limit, mine = self.stated[i].limit, sides.constraint == i
            lower, upper = (np.broadcast_to(end, rows.size)[rows.kept] for end in (limit.lower, limit.upper))
            excess = np.maximum(rows.values - upper, lower - rows.values)
            by_row = np.bincount(sides.row[mine], (sides.sign * multipliers)[mine], rows.size)
            value, low, high, margin = np.nan, -np.inf, np.inf, np.inf  # if it has no rows
            if rows.size:
                value, low, high, margin = (float(a[excess.argmax()]) for a in (rows.values, lower, upper, -excess))
            standings.append(Standing(limit.name, value, float(by_row.sum()), low, high, margin, by_row))
        return standings

    def _least_violating(self, u: np.ndarray) -> np.ndarray:
        sides = self.free_sides(u)
        return programs.least_violating(self._free_region(sides), u, hard=np.zeros_like(sides.equal)) if len(u) else u

    def _free_region(self, at_start: Sides) -> programs.Region:
        scales, inset = at_start.scales, np.where(at_start.equal, 0, ROUNDING)

        def rows(u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            sides = self.free_sides(u)
            return sides.excess / scales + inset, sides.jacobian / scales[:, None]

        return programs.Region(rows, at_start.equal, self.space.unit_lower, self.space.unit_upper)
