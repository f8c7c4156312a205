"""How likely it is that the bounds hold a lower minimum than the best one found.

The odds rise with the number w of distinct minima that have been found, and fall with the number n of probes: the
points that the global search has chosen since the best was last beaten. The constants are from a logistic regression
on the benchmark's tuning half:

    odds = 0.43 d^0.74 w^1.11 / (1 + n)^1.23

docs/benchmarks.md has their calibration on the other half. No sample can rule out a narrow well.
"""

from typing import NamedTuple

import numpy as np

from pdeopt.engine.history import History
from pdeopt.engine.row_models import Table

DIMENSIONS = (2, 16)  # the regression saw hardly any others
FEWEST_PROBES = 3  # before these, the objective has been seen in one basin alone
MOST_PLANES = 200  # Convexity is tested against so many first points, so that the cost of a step stops growing.
# Factors on the odds, from the same regression:
CONVEX = 0.03
VANISHING = 0.008  # a minimum that is zero to twelve digits is nearly always that of a sum of squares
RUGGED_FIT = 4.0  # the rule without this stopped short four times as often as it said, on fits with close minima
ON_VALUES = 3.0  # probes without a gradient that count as one with it. This one is a judgement


class Evidence(NamedTuple):
    dim: int
    minima: int  # with distinct values
    probes: float  # points that the global search chose since the best was last beaten
    has_gradients: bool
    convex: bool  # no value of the objective or of a constraint has been seen below a tangent plane
    vanishes: bool  # the best value is zero
    is_rugged_fit: bool = False  # the objective is a sum of squares, and `is_close_run`

    @property
    def chance(self) -> float:
        probes = self.probes if self.has_gradients else self.probes / ON_VALUES
        odds = 0.43 * float(np.clip(self.dim, *DIMENSIONS)) ** 0.74 * self.minima**1.11 / (1 + probes) ** 1.23
        odds *= RUGGED_FIT if self.is_rugged_fit else 1
        if self.probes >= FEWEST_PROBES:
            odds *= (CONVEX if self.convex else 1) * (VANISHING if self.vanishes else 1)
        return odds / (1 + odds)


def distinct(values: np.ndarray, spread: float, noise: float) -> np.ndarray:
    """Return the values, lowest first. Equal ones count once: they lie in a flat valley, or mirror each other."""
    values = np.sort(values)
    tolerance = np.maximum(1e-6 * np.maximum(np.abs(values[1:]), 1e-6 * spread), 10 * noise)
    return values[np.append(True, np.diff(values) > tolerance)]


def is_close_run(minima: np.ndarray) -> bool:
    """Whether a fit's second minimum is near its best. With a third of that misfit, the best is the right model."""
    return len(minima) > 1 and bool(minima[1] < 3 * minima[0])


def stays_convex(history: History, row: int, noise: float) -> bool:
    """Whether this row lies above the tangent planes of the other rows, and they lie above its plane.

    That must hold for the objective and for each side of a constraint, and for an equality in both directions. Every
    local minimum of such a problem is a global one.
    """
    if history.evaluations[row].failure:
        return True
    rows = np.append(row, np.flatnonzero(~np.isnan(history.y[:MOST_PLANES])))
    if (sides := history.sides[row]) is None:
        return _is_convex(
            Table(history.X[rows] - history.X[row], history.y[rows, None], history.G[rows, :, None]), noise
        )
    table, errors = Table.of(history, rows, sides.keys), np.append(noise, sides.tolerances)
    equal = np.append(False, sides.equal)
    mirrored = Table(table.steps, -table.values[:, equal], -table.gradients[..., equal])
    return _is_convex(table, errors) and _is_convex(mirrored, errors[equal])


def _is_convex(table: Table, errors: np.ndarray | float) -> bool:
    """Compare the first point with each other one, in every column. What is unknown, and so NaN, proves nothing."""
    steps, values, gradients = table
    rises, slack = values - values[0], errors + 1e-9 * (np.abs(values) + np.abs(values[0]))
    with np.errstate(over="ignore", invalid="ignore"):
        by_own_plane, by_theirs = steps @ gradients[0], np.einsum("nd,ndm->nm", steps, gradients)
        # A gradient may be wrong by a thousandth.
        above = by_own_plane - rises > slack + 1e-3 * np.abs(by_own_plane)
        below = rises - by_theirs > slack + 1e-3 * np.abs(by_theirs)
    return not (above | below).any()
