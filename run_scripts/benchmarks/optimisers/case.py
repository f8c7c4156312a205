"""A benchmark case, and the meter that charges an optimiser for what it asks of one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Case:
    """A run hits at the first value within `tolerance` of the global minimum."""

    evaluate: Callable[[np.ndarray], tuple[float, np.ndarray]]  # value and gradient
    bounds: np.ndarray
    minimum: float | None = None  # None: the best of many local searches
    tolerance: float = 1e-6
    fit: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]] | None = None  # residuals and Jacobian
    blocks: list[list[int]] | None = None

    @property
    def budget(self) -> int:
        """In solves."""
        return 200 * min(len(self.bounds), 8)


class Finished(BaseException):
    """Ends a run from inside its objective. No optimiser catches it, as it might an Exception."""


class Meter:
    """Charges one solve for a value or the residuals, and one more for the gradient or the Jacobian there."""

    def __init__(self, case: Case, budget: int | None = None, stop_at_hit: bool = True) -> None:
        self.case, self.budget, self.stop_at_hit = case, budget or case.budget, stop_at_hit
        self.solves = self.points = 0
        self.hit: int | None = None
        self.trace: list[tuple[int, float]] = []  # solves and error at each new best value
        self._x, self._result = np.empty(0), (np.nan, np.empty(0))

    def _charge(self) -> None:
        if self.solves >= self.budget or (self.hit and self.stop_at_hit):
            raise Finished
        self.solves += 1

    def value(self, x: np.ndarray) -> float:
        if not np.array_equal(x, self._x):
            self._charge()
            self.points += 1
            self._x = np.array(x, float)
            self._result = self.case.evaluate(self._x)
            error = self._result[0] - self.case.minimum
            if not self.trace or error < self.trace[-1][1]:
                self.trace.append((self.solves, error))
            if error <= self.case.tolerance and not self.hit:
                self.hit = self.solves
                if self.stop_at_hit:
                    raise Finished
        return self._result[0]

    def gradient(self, x: np.ndarray) -> np.ndarray:
        self.value(x)
        self._charge()
        return self._result[1].copy()

    def residuals(self, x: np.ndarray) -> np.ndarray:
        self.value(x)
        return self.case.fit(x)[0]

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        self.gradient(x)
        return self.case.fit(x)[1]
