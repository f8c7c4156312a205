"""Every evaluation of a run, and the points that are still being evaluated, in unit-cube coordinates."""

import math
from typing import Any, NamedTuple

import numpy as np

from pdeopt.engine.records import Evaluation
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

    The `Optimizer` adds to it and the methods read it.
    """

    def __init__(self, dim: int, keeps_derivatives: bool = True) -> None:
        self.dim = dim
        self.keeps_derivatives = keeps_derivatives
        self.evaluations: list[Evaluation] = []
        self.requests: dict[bytes, Request] = {}  # not yet answered, by the point that was handed out
        self.best: int | None = None  # the row of the lowest value
        self.failures = 0
        self.lowest = math.inf
        self._highest = -math.inf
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
        return self._y[: len(self.evaluations)]

    @property
    def G(self) -> np.ndarray:
        return self._G[: len(self.evaluations)]

    @property
    def pending(self) -> np.ndarray:
        """The points of `requests`, oldest first."""
        return np.array([request.u for request in self.requests.values()]).reshape(len(self.requests), self.dim)

    def append(self, evaluation: Evaluation) -> int:
        """Returns the new row."""
        row = len(self.evaluations)
        if row == len(self._y):
            self._X, self._y, self._G = (np.concatenate([full, full]) for full in (self._X, self._y, self._G))
        if not self.keeps_derivatives:
            evaluation = _without_derivatives(evaluation)
        self.evaluations.append(evaluation)
        self._X[row] = evaluation.x
        self._y[row] = evaluation.value
        self._G[row] = np.nan if evaluation.gradient is None else evaluation.gradient
        self.failures += math.isnan(evaluation.value)
        if evaluation.value < self.lowest:
            self.best, self.lowest = row, evaluation.value
        if evaluation.value > self._highest:
            self._highest = evaluation.value
        return row

    def discard_derivatives(self) -> None:
        """Those that it holds, and all that come later."""
        self.keeps_derivatives = False
        self.evaluations = [_without_derivatives(evaluation) for evaluation in self.evaluations]
        self._G[:] = np.nan

    def sample(self, rows: np.ndarray, like: np.ndarray, blocks: np.ndarray | None) -> Sample:
        """These rows, with their blocks ordered as in the point `like`."""
        order = nearest_order(self.X[rows], like, blocks)
        return Sample(rows, order, self.X[rows[:, None], order], self.y[rows], self.G[rows[:, None], order])

    def distance(self, u: np.ndarray) -> float:
        """From u to the nearest evaluated or pending point."""
        return min(float(np.linalg.norm(X - u, axis=1).min(initial=np.inf)) for X in (self.X, self.pending))

    def is_flat(self) -> bool:
        """Whether there are several values and all agree up to rounding."""
        size = max(abs(self.lowest), abs(self._highest))
        return len(self) - self.failures > 1 and self._highest - self.lowest <= 4 * math.ulp(size)


def _without_derivatives(evaluation: Evaluation) -> Evaluation:
    return evaluation._replace(gradient=None, jacobian=None)
