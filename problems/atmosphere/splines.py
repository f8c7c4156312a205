"""Interpolation in tables, for many points at once."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Axis:
    """The evenly spaced nodes of a table's last axis."""

    start: float
    step: float
    count: int

    @property
    def nodes(self) -> np.ndarray:
        return self.start + self.step * np.arange(self.count)

    def locate(self, x: np.ndarray) -> "Spline":
        """Return the spline at x. A table is taken as constant beyond its second and its last but one node."""
        place = (x - self.start) / self.step
        inside = np.clip(place, 1, self.count - 2)
        nearest = np.rint(inside)
        return Spline(nearest.astype(np.intp) - 1, inside - nearest, (inside == place) / self.step)


@dataclass(frozen=True)
class Spline:
    """The quadratic B-spline whose coefficients are a table's values.

    It has a continuous derivative, never overshoots, and is off by step² / 8 times the second derivative.
    """

    first: np.ndarray  # The first of each point's three nodes.
    offset: np.ndarray  # From the middle one, in steps.
    scale: np.ndarray  # The derivative of `offset` by x.

    def evaluate(self, table: np.ndarray, start: np.ndarray | int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return the values and derivatives. `table` is flat, and each point's row of it begins at `start`."""
        first = self.first + start
        left, middle, right = table.take(first), table[1:].take(first), table[2:].take(first)
        slope, curvature = (right - left) / 2, left + right - 2 * middle
        change = self.offset * curvature
        return middle + curvature / 8 + self.offset * (slope + change / 2), (slope + change) * self.scale


@dataclass(frozen=True)
class Levels:
    """The values of one quantity for which a table has rows. Unless they are `exact`, others lie between them."""

    values: np.ndarray
    exact: bool

    @classmethod
    def covering(cls, values: np.ndarray, step: float, between: bool = False) -> "Levels":
        """Return the distinct values, or a grid of this step if that is smaller or must serve all `between` them."""
        distinct = np.unique(values)
        count = int(np.ceil((distinct[-1] - distinct[0]) / step)) + 1
        if len(distinct) <= (1 if between else count):
            return cls(distinct, True)
        return cls(np.linspace(distinct[0], distinct[-1], count), False)

    def blend(self, x: np.ndarray) -> list[tuple[np.ndarray | int, np.ndarray | float]]:
        """Return the rows and weights that interpolate linearly at x."""
        if self.exact:
            return [(np.searchsorted(self.values, x) if len(self.values) > 1 else 0, 1.0)]
        place = (x - self.values[0]) / (self.values[1] - self.values[0])
        below = np.clip(place.astype(np.intp), 0, len(self.values) - 2)
        return [(below, 1 + below - place), (below + 1, place - below)]
