"""Models of the objective and of the paid constraints around the centre of a descent.

There are m columns: the objective, and then the sides of the constraints. A model maps a step from the centre to the
change of each column (m,), and to their Jacobian (m, d). It matches the centre exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pdeopt.engine import neighbours, surrogates
from pdeopt.engine.gp import GaussianProcess
from pdeopt.engine.history import History
from pdeopt.engine.sides import ROUNDING, Sides

RIDGES = (1e9, 1, 0.1, 1e-2, 1e-6)  # from one curvature for all axes to one for each
WILD = 100  # A point whose gradient differs this many times more than is usual near the centre would spoil a process.
SHORT = 1e-4  # of the span of the points. Over a shorter step values drown in rounding, so the slopes give the change.

type Model = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Table(NamedTuple):
    """The columns at n points, of which the first is the centre. NaN stands for what is unknown."""

    steps: np.ndarray  # (n, d), from the centre
    values: np.ndarray  # (n, m)
    gradients: np.ndarray  # (n, d, m)

    @staticmethod
    def of(history: History, rows: np.ndarray, keys: np.ndarray) -> "Table":
        """Return the table at these rows of the history, for the sides that have these keys."""
        values = np.full((len(rows), 1 + len(keys)), np.nan)
        gradients = np.full((len(rows), history.dim, 1 + len(keys)), np.nan)
        for i, row in enumerate(rows):
            evaluation, sides = history.evaluations[row], history.sides_at(row)
            values[i, 0] = evaluation.value
            gradients[i, :, 0] = np.nan if evaluation.gradient is None else evaluation.gradient
            _, columns, own = np.intersect1d(keys, sides.keys, assume_unique=True, return_indices=True)
            values[i, 1 + columns], gradients[i][:, 1 + columns] = sides.excess[own], sides.jacobian[own].T
        return Table(history.X[rows] - history.X[rows[0]], values, gradients)


class Part(NamedTuple):
    """A process on some columns, each divided by its size."""

    process: GaussianProcess
    columns: np.ndarray
    sizes: np.ndarray
    at_centre: tuple[np.ndarray, np.ndarray]  # its values and slopes


class Processes:
    """Each column is its tangent plane, plus a parabola along each axis, plus a Gaussian process for the rest.

    So a linear constraint is exact at once. The processes share their length scales, which start from `lengths`.
    """

    def __init__(self, table: Table, lengths: np.ndarray | None) -> None:
        steps, has_slope = table.steps, ~np.isnan(table.gradients[0, 0])
        self._slopes = np.nan_to_num(table.gradients[0])
        values, gradients = table.values - table.values[0] - steps @ self._slopes, table.gradients - self._slopes
        gradients[neighbours.capacity(steps.shape[1], gradients=True) :] = np.nan
        wild = _wild(steps, gradients, self._slopes)
        values[wild] = gradients.transpose(0, 2, 1)[wild] = np.nan
        self._curvatures = _curvatures(steps[1:], gradients[1:]) * has_slope
        values -= steps**2 @ self._curvatures / 2
        gradients -= steps[..., None] * self._curvatures
        sizes = np.nanmax(np.abs(values), axis=0) + np.nan_to_num(np.abs(gradients * steps[..., None])).max(axis=(0, 1))
        is_left = sizes > ROUNDING * (np.abs(table.values[0]) + np.abs(self._slopes).sum(axis=0))
        self.lengths, self._span = lengths, np.abs(steps).max(initial=0.0)
        self._parts: list[Part] = []
        for points, columns in _groups(values, gradients, is_left):
            y, G = values[:points, columns] / sizes[columns], gradients[:points][..., columns] / sizes[columns]
            process = surrogates.local_process(steps[:points], y, G, self.lengths)
            if not self._parts:
                process = surrogates.fitted(process)
                self.lengths = process.lengths
            _, slopes = at_centre = process.linearise(steps[0])
            self._slopes[:, columns] -= slopes.T * sizes[columns] * has_slope[columns]  # what the nugget has blurred
            self._parts.append(Part(process, columns, sizes[columns], at_centre))

    def __call__(self, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bend = self._curvatures.T * step
        changes, jacobian = (self._slopes.T + bend / 2) @ step, self._slopes.T + bend
        is_short = np.abs(step).max(initial=0.0) < SHORT * self._span
        for process, columns, sizes, at_centre in self._parts:
            values, slopes = process.linearise(step)
            changes[columns] += sizes * ((at_centre[1] + slopes) @ step / 2 if is_short else values - at_centre[0])
            jacobian[columns] += sizes[:, None] * slopes
        return changes, jacobian


@dataclass(frozen=True)
class Quadratic:
    """The model of sequential quadratic programming: linear sides, and an objective that bends as the Lagrangian."""

    jacobian: np.ndarray  # (m, d)
    hessian: np.ndarray

    def __call__(self, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        changes, jacobian, bend = self.jacobian @ step, self.jacobian.copy(), self.hessian @ step
        changes[0] += bend @ step / 2
        jacobian[0] += bend
        return changes, jacobian


@dataclass(frozen=True)
class WithObjective:
    """A model whose first column comes from a surrogate of the objective alone."""

    objective: surrogates.Surrogate
    others: Model

    def __call__(self, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        changes, jacobian = self.others(step)
        changes[0], jacobian[0] = self.objective.change(step)
        return changes, jacobian


def estimated_slopes(history: History, row: int) -> tuple[np.ndarray, Sides]:
    """The objective's gradient and the sides at a row. The points nearby stand in for derivatives that it lacks."""
    sides = history.sides_at(row)
    table = Table.of(history, neighbours.for_constraints(history, row), sides.keys)
    slopes = table.gradients[0].T
    if history.dim and history.lacks_derivatives(row) and len(table.steps) > history.dim:
        slopes = Processes(table, None)(table.steps[0])[1]
    return slopes[0], sides._replace(jacobian=slopes[1:])


def _wild(steps: np.ndarray, changes: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Return (n, m) flags for the points towards which a column bends far more than is usual near the centre.

    What is usual is its bend towards the nearest point, plus one that would undo its slope within a tenth of the cube.
    """
    bends = np.linalg.norm(changes[1:], axis=1) / np.linalg.norm(steps[1:], axis=1)[:, None]
    return np.vstack(
        [np.zeros(slopes.shape[1], bool), bends > WILD * (bends[:1] + 10 * np.linalg.norm(slopes, axis=0))]
    )


def _groups(values: np.ndarray, gradients: np.ndarray, wanted: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """The columns that can share a process, each group with its number of points; those with the most come first.

    A condensed constraint's row is missing at some points. It takes the 1, 2, 4, ... nearest before the first of those,
    which keeps the groups few.
    """
    present = np.logical_and.accumulate(~np.isnan(values))
    groups: dict[tuple[int, bytes], list[int]] = {}
    for column in np.flatnonzero(wanted):
        points = int(present[:, column].sum())
        points = points if points == len(values) else 1 + 2 ** (points - 1).bit_length() // 2
        groups.setdefault((points, np.isnan(gradients[:points, 0, column]).tobytes()), []).append(int(column))
    return [(points, np.array(columns)) for (points, _), columns in sorted(groups.items())[::-1] if points > 1]


def _curvatures(steps: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The (d, m) second derivatives along the axes that best explain the (n, d, m) changes of the gradients.

    A ridge draws each column's towards their common value, as strongly as best predicts a point that is left out.
    """
    lengths = np.linalg.norm(steps, axis=1)
    weights = (lengths.min(initial=1.0) / lengths**2)[:, None, None]  # nearer points count more
    S, Y = weights * steps[..., None] * ~np.isnan(changes), weights * np.nan_to_num(changes)
    SY, SS = (S * Y).sum(axis=0), (S * S).sum(axis=0)
    best, least = _ridge(SY, SS, RIDGES[0]), np.full(SY.shape[1], np.inf)
    for ridge in RIDGES if len(steps) > 1 else ():
        miss = ((Y - S * _ridge(SY - S * Y, SS - S * S, ridge)) ** 2).sum(axis=(0, 1))
        best, least = np.where(miss < least, _ridge(SY, SS, ridge), best), np.minimum(miss, least)
    return best


def _ridge(SY: np.ndarray, SS: np.ndarray, ridge: float) -> np.ndarray:
    """Return the curvatures, drawn towards their mean over the parameters, which lie along the last axis but one."""
    mean = SS.mean(axis=-2, keepdims=True)
    total = SS + ridge * mean
    return (SY + ridge * SY.mean(axis=-2, keepdims=True)) / np.where(total > 0, total, np.inf)
