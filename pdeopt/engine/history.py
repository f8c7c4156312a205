"""Every evaluation of a run, and the points that are still being evaluated, in unit-cube coordinates."""

import math
from typing import Any, NamedTuple

import numpy as np

from pdeopt.engine.merit import Merit
from pdeopt.engine.records import Evaluation
from pdeopt.engine.sides import Sides
from pdeopt.engine.symmetry import nearest_order


class Request(NamedTuple):
    """A point that a method wants evaluated. Outside the engine it is a `Proposal`."""

    u: np.ndarray
    kind: str
    gradient_below: float = np.inf
    author: Any = None  # the part of the method that waits for the answer


class Sample(NamedTuple):
    """Some rows of the history, with the coordinates of each in the given `order` (n, d)."""

    rows: np.ndarray
    order: np.ndarray
    X: np.ndarray
    y: np.ndarray
    G: np.ndarray


class History:
    """`X` (n, d), `y` (n,) and `G` (n, d), with NaN for a failed value or an absent gradient.

    With constraints, `y` and `G` are those of the `Merit`, and change as the run goes.
    The `Optimizer` adds to the history, and the methods read it.
    """

    def __init__(self, dim: int, keeps_derivatives: bool = True) -> None:
        self.dim = dim
        self.keeps_derivatives = self._may_keep_derivatives = keeps_derivatives
        self.told: list[Evaluation] = []  # with their derivatives, trusted or not
        self.evaluations: list[Evaluation] = []
        self.requests: dict[bytes, Request] = {}  # not yet answered, by the point that was handed out
        self.best: int | None = None  # the row of the lowest feasible value, or else of the least infeasibility
        self.sides: list[Sides | None] = []  # of the constraints at each row, if there are any and it has not failed
        self.infeasibility: list[float] = []  # of each row; 0 if it is feasible
        self.failures = 0
        self.lowest = math.inf  # the value of the best row
        self._least, self._highest = math.inf, -math.inf  # of all values
        self._rank = (math.inf, math.inf)  # of the best row
        self._merit = Merit(dim)
        # These take the place of the objective's values and gradients once a point is infeasible.
        self._merits: tuple[np.ndarray, np.ndarray] | None = None
        self._X = np.empty((64, dim))  # these three have room for more rows
        self._y = np.empty(64)
        self._G = np.empty((64, dim))

    def __len__(self) -> int:
        return len(self.evaluations)

    @property
    def X(self) -> np.ndarray:
        return self._X[: len(self.evaluations)]

    @property
    def y(self) -> np.ndarray:
        return self._merits[0] if self._merits else self._y[: len(self.evaluations)]

    @property
    def G(self) -> np.ndarray:
        return self._merits[1] if self._merits else self._G[: len(self.evaluations)]

    @property
    def pending(self) -> np.ndarray:
        """The points of `requests`, oldest first."""
        return np.array([request.u for request in self.requests.values()]).reshape(len(self.requests), self.dim)

    def append(self, evaluation: Evaluation, sides: Sides | None = None) -> int:
        """Add an evaluation, and return its row."""
        row = len(self.evaluations)
        if row == len(self._y):
            self._X, self._y, self._G = (np.concatenate([full, full]) for full in (self._X, self._y, self._G))
        self.told.append(evaluation)
        self.sides.append(sides)
        self.infeasibility.append(0.0 if sides is None else sides.infeasibility)
        if not self.keeps_derivatives:
            evaluation = _without_derivatives(evaluation)
        self.evaluations.append(evaluation)
        self._X[row] = evaluation.x
        self._y[row] = evaluation.value
        self._G[row] = np.nan if evaluation.gradient is None else evaluation.gradient
        if math.isnan(evaluation.value):
            self.failures += 1
        else:
            if (rank := self.rank(row)) < self._rank:
                self.best, self.lowest, self._rank = row, evaluation.value, rank
            self._least, self._highest = min(self._least, evaluation.value), max(self._highest, evaluation.value)
        if self._merits or self.infeasibility[row]:
            self._update_merits()
        return row

    def rank(self, row: int) -> tuple[float, float]:
        """Orders the successes from best to worst: by their infeasibility, and then by their values."""
        told, sides = self.told[row], self.sides[row]
        return (0.0, told.value) if sides is None else sides.rank(told.value, told.gradient)

    def _update_merits(self) -> None:
        assert self.best is not None
        self._merits = self._merit.of(self.sides, self._y[: len(self)], self._G[: len(self)], self.best)
        self.lowest = float(self._merits[0][self.best])

    def sides_at(self, row: int) -> Sides:
        """Return the sides of the constraints at a row that has not failed."""
        sides = self.sides[row]
        assert sides is not None
        return sides

    def lacks_derivatives(self, row: int) -> bool:
        """Whether the objective or a constraint has none at a row that has not failed."""
        return self.evaluations[row].gradient is None or bool(np.isnan(self.sides_at(row).jacobian).any())

    @property
    def is_feasible(self) -> bool:
        """Whether some success meets every constraint."""
        return self.best is not None and not self.infeasibility[self.best]

    def trust_derivatives(self, trusted: bool) -> None:
        """Show or hide the objective's derivatives, both of the rows so far and of all later ones."""
        if (trusted := trusted and self._may_keep_derivatives) == self.keeps_derivatives:
            return
        self.keeps_derivatives = trusted
        self.evaluations = [told if trusted else _without_derivatives(told) for told in self.told]
        for row, evaluation in enumerate(self.evaluations):
            self._G[row] = np.nan if evaluation.gradient is None else evaluation.gradient
        if self._merits:
            self._update_merits()

    def sample(self, rows: np.ndarray, like: np.ndarray, blocks: np.ndarray | None) -> Sample:
        """These rows, with their blocks ordered as in the point `like`."""
        order = nearest_order(self.X[rows], like, blocks)
        return Sample(rows, order, self.X[rows[:, None], order], self.y[rows], self.G[rows[:, None], order])

    def distance(self, u: np.ndarray) -> float:
        """Return the distance from u to the nearest evaluated or pending point."""
        return min(float(np.linalg.norm(X - u, axis=1).min(initial=np.inf)) for X in (self.X, self.pending))

    def is_flat(self) -> bool:
        """Whether there are several values and all agree up to rounding, at points that are all feasible."""
        size = max(abs(self._least), abs(self._highest))
        return not self._merits and len(self) - self.failures > 1 and self._highest - self._least <= 4 * math.ulp(size)


def _without_derivatives(evaluation: Evaluation) -> Evaluation:
    return evaluation._replace(gradient=None, jacobian=None)
