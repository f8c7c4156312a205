"""Every evaluation of a run, and the points that are still being evaluated, in unit-cube coordinates."""

from typing import NamedTuple

import numpy as np

from pdeopt.engine.records import Evaluation
from pdeopt.engine.symmetry import nearest_order


class Sample(NamedTuple):
    """Some rows of the history, with the coordinates of each in the given `order` (n, d)."""

    rows: np.ndarray
    order: np.ndarray
    X: np.ndarray
    y: np.ndarray
    G: np.ndarray


class History:
    """`X` (n, d), `y` (n,) and `G` (n, d), with NaN for a failed value or an absent gradient.

    The `Optimizer` writes it and the methods read it.
    """

    def __init__(self, dim: int) -> None:
        self.dim = dim
        self.evaluations: list[Evaluation] = []
        self.pending = np.empty((0, dim))
        self.best: int | None = None  # the index of the lowest value
        self._rows = np.empty((64, 2 * dim + 1))

    def __len__(self) -> int:
        return len(self.evaluations)

    @property
    def X(self) -> np.ndarray:
        return self._rows[: len(self), : self.dim]

    @property
    def y(self) -> np.ndarray:
        return self._rows[: len(self), self.dim]

    @property
    def G(self) -> np.ndarray:
        return self._rows[: len(self), self.dim + 1 :]

    def append(self, evaluation: Evaluation) -> None:
        index = len(self)
        if index == len(self._rows):
            self._rows = np.vstack([self._rows, np.empty_like(self._rows)])
        self.evaluations.append(evaluation)
        self.X[index], self.y[index] = evaluation.x, evaluation.value
        self.G[index] = np.nan if evaluation.gradient is None else evaluation.gradient
        if evaluation.value < (np.inf if self.best is None else self.y[self.best]):
            self.best = index

    def sample(self, rows: np.ndarray, like: np.ndarray, blocks: np.ndarray | None, gradients: bool) -> Sample:
        """These rows, with their blocks ordered as in the point `like`, and with their gradients or none."""
        order = nearest_order(self.X[rows], like, blocks)
        G = self.G[rows[:, None], order] if gradients else np.full(order.shape, np.nan)
        return Sample(rows, order, self.X[rows[:, None], order], self.y[rows], G)

    def distance(self, u: np.ndarray) -> float:
        """From u to the nearest evaluated or pending point."""
        return min(float(np.linalg.norm(X - u, axis=1).min(initial=np.inf)) for X in (self.X, self.pending))

    def is_flat(self) -> bool:
        """Whether there are several values and all agree up to rounding."""
        values = self.y[np.isfinite(self.y)]
        return len(values) > 1 and bool(np.ptp(values) <= 4 * np.spacing(np.abs(values).max()))
