"""The map between a problem's parameters x and the unit cube u in which every method searches.

Parameters whose bounds coincide are left out of u. A log-scaled parameter is linear in u after taking its logarithm.
An infinite bound, which only a local search can have, is infinite in u too. A unit of u is then the size of the start.
"""

import math
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from pdeopt.errors import InputError


class Space:
    """Validated bounds, with the maps to and from the unit cube. Points lie along the last axis."""

    def __init__(self, bounds: Any, names: Sequence[str] | None = None, log: Any = None, around: Any = None) -> None:
        """`around` holds the starting points, the first of which scales the parameters that lack a bound."""
        self.bounds = _as_pairs(bounds)
        size = len(self.bounds)
        if names is not None and not np.iterable(names):
            raise InputError(f"names is {names!r}; give a list with one for each parameter")
        self.names = [f"x[{i}]" for i in range(size)] if names is None else list(names)
        if len(self.names) != size:
            raise InputError(f"names has {len(self.names)} entries for {size} parameters; give one for each")
        flags = np.asarray(False if log is None else log)
        if flags.shape not in ((), (size,)) or not np.isin(flags, (0, 1)).all():
            raise InputError(f"log is {log!r}; give True or False for each of the {size} parameters")
        flags = np.broadcast_to(flags.astype(bool), size)
        for name, (lower, upper), flag in zip(self.names, self.bounds.tolist(), flags, strict=True):
            _check_range(name, lower, upper, flag)
        self.free = np.flatnonzero(self.bounds[:, 0] < self.bounds[:, 1])
        self.dim = len(self.free)
        self._all_free = self.dim == size
        self._log = flags[self.free]
        self._any_log = bool(self._log.any())
        self._lower, self._upper = self.bounds[self.free].T.copy()
        below, above = np.isfinite(self._lower), np.isfinite(self._upper)
        self.unit_lower, self.unit_upper = np.where(below, 0, -np.inf), np.where(above, 1, np.inf)
        self.is_finite = bool((below & above).all())
        low, high = self._scaled(self._lower), self._scaled(self._upper)
        starts = self.points([] if around is None or self.is_finite else around, "x0")
        start = self._scaled(self._free_part(starts[0])) if len(starts) else np.clip(0, low, high)
        self._width = np.where(below & above, high - low, np.maximum(1, np.abs(start)))
        self._origin = np.where(below, low, np.where(above, high - self._width, start - self._width / 2))

    def require_finite(self) -> None:
        for name, (lower, upper) in zip(self.names, self.bounds.tolist(), strict=True):
            if math.isinf(upper - lower):
                raise InputError(
                    f"the bounds of {name} are ({lower:g}, {upper:g}); a global search needs two finite bounds, "
                    'and only the method "local" does not'
                )

    def room(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far u lies above its lower bounds, and below its upper ones."""
        return u - self.unit_lower, self.unit_upper - u

    def _free_part(self, array: np.ndarray) -> np.ndarray:
        return array if self._all_free else array[..., self.free]

    def _scaled(self, free: np.ndarray) -> np.ndarray:
        return np.log(free, out=np.array(free, float), where=self._log) if self._any_log else free

    def to_unit(self, x: np.ndarray) -> np.ndarray:
        return (self._scaled(self._free_part(x)) - self._origin) / self._width

    def from_unit(self, u: np.ndarray) -> np.ndarray:
        """The parameters at u. A face of the cube gives its bound exactly."""
        free = self._origin + u * self._width
        if self._any_log:
            np.exp(free, out=free, where=self._log)
        np.copyto(free, self._lower, where=(u <= self.unit_lower) | (free < self._lower))
        np.copyto(free, self._upper, where=(u >= self.unit_upper) | (free > self._upper))
        if self._all_free:
            return free
        x = np.tile(self.bounds[:, 0], (*u.shape[:-1], 1))
        x[..., self.free] = free
        return x

    def derivative_to_unit(self, x: np.ndarray, derivative: np.ndarray) -> np.ndarray:
        """A gradient or a Jacobian at x, with respect to u."""
        derivative = self._free_part(derivative) * self._width
        return derivative * np.where(self._log, x[self.free], 1.0) if self._any_log else derivative

    def points(self, points: Any, what: str) -> np.ndarray:
        """One point or several as an (n, d) array, checked to lie within the bounds up to rounding."""
        size = len(self.bounds)
        try:
            X = np.array(points, float, ndmin=2)
        except (TypeError, ValueError):
            raise InputError(f"{what} is {reprlib.repr(points)}; give {size} numbers for each point") from None
        if X.size == 0:
            return np.empty((0, size))
        if X.ndim != 2 or X.shape[1] != size:
            raise InputError(f"{what} has shape {np.shape(points)}; expected ({size},) or (n, {size})")
        lower, upper = self.bounds.T
        finite = np.where(np.isfinite(self.bounds), self.bounds, 0)
        slack = 1e-9 * np.ptp(finite, axis=1) + 4 * np.spacing(np.abs(finite).max(axis=1))
        inside = (lower - slack <= X) & (upper + slack >= X) & np.isfinite(X)
        if not inside.all():
            row, i = np.argwhere(~inside)[0]
            raise InputError(
                f"{what} has {self.names[i]} = {X[row, i]:g}, outside its bounds ({lower[i]:g}, {upper[i]:g}); "
                "move the point or widen the bounds"
            )
        return X.clip(lower, upper)

    def unit_blocks(self, blocks: Sequence[Sequence[int]] | None) -> np.ndarray | None:
        """Interchangeable blocks as a (count, length) array of indices into u, or None if there is nothing to swap."""
        if blocks is None:
            return None
        try:
            table = np.array(blocks, float, ndmin=1)
        except (TypeError, ValueError):
            table = np.array([np.nan])
        if not table.size:
            return None
        if table.ndim != 2 or len(np.intersect1d(table, np.arange(len(self.bounds)))) < table.size:
            raise InputError(f"blocks is {blocks!r}; give lists of equal length of distinct parameter indices")
        table = table.astype(int)
        log = np.isin(table, self.free[self._log])
        if (self.bounds[table] != self.bounds[table[0]]).any() or (log != log[0]).any():
            raise InputError(f"blocks {blocks!r} differ in their bounds or scaling, so they cannot be swapped")
        table = table[:, np.isin(table[0], self.free)]
        return np.searchsorted(self.free, table) if len(table) > 1 and table.size else None


def latin_hypercube(rng: np.random.Generator, count: int, dim: int) -> np.ndarray:
    """Points in the unit cube, one in each of `count` slices of every axis."""
    return (rng.random((count, dim)).argsort(axis=0) + rng.random((count, dim))) / max(count, 1)


def _as_pairs(bounds: Any) -> np.ndarray:
    advice = "give one (lower, upper) pair for each parameter, or scipy.optimize.Bounds"
    try:
        if hasattr(bounds, "lb"):
            bounds = np.column_stack(np.broadcast_arrays(bounds.lb, bounds.ub))
        pairs = np.array(bounds, float)
    except (TypeError, ValueError):
        raise InputError(f"bounds is {reprlib.repr(bounds)}; {advice}") from None
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs):
        raise InputError(f"bounds is {reprlib.repr(bounds)}; {advice}")
    absent = [[end is None for end in pair] for pair in bounds]  # as SciPy has it
    return np.where(absent, [-np.inf, np.inf], pairs)


def _check_range(name: str, lower: float, upper: float, log: bool) -> None:
    start = f"the bounds of {name} are ({lower:g}, {upper:g})"
    if not (lower < math.inf and upper > -math.inf):
        raise InputError(f"{start}, between which lies no finite number")
    if math.isfinite(lower) and math.isfinite(upper) and math.isinf(upper - lower):
        raise InputError(f"{start}, too far apart to compute with; narrow them to the plausible values")
    if lower > upper:
        raise InputError(f"{start}: the lower is above the upper; swap them")
    if log and lower <= 0:
        raise InputError(f"{start}; a log-scaled parameter needs positive bounds")
