"""The answer of a search, under SciPy's names. docs/python.md explains them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult


class Minimum(NamedTuple):
    x: np.ndarray
    fun: float


class Standing(NamedTuple):
    """A constraint at one point. Of several rows, the value and the limits are those of the one with least margin."""

    name: str
    value: float
    multiplier: float  # what the objective would lose if the limit rose by 1; the sum of the `multipliers`
    lower: float
    upper: float
    margin: float  # to the nearer limit; negative if that is violated
    multipliers: np.ndarray  # one for each row


def largest_violation(standings: list[Standing]) -> float:
    """SciPy's `maxcv`."""
    return max([0.0, *(-standing.margin for standing in standings)])


class Start(NamedTuple):
    """The first point that was evaluated successfully: the design before the search."""

    x: np.ndarray
    fun: float
    constraints: list[Standing]


@dataclass(frozen=True)
class Result:
    """Plain data, so that a command need not import `scipy.optimize`."""

    x: np.ndarray
    fun: float
    jac: np.ndarray | None
    nfev: int
    njev: int
    nfailed: int
    success: bool
    converged: bool  # the method itself would stop here
    stop: str
    warnings: list[str]
    minima: list[Minimum]  # other than the best
    stationary: bool | None = None  # no step from x gains more than the objective's precision
    chance_of_better: float | None = None  # the probability that the bounds hold a lower minimum
    constraints: list[Standing] = field(default_factory=list)
    maxcv: float = 0.0  # the largest violation of any
    start: Start | None = None
    solves: int | None = None  # known to the driver alone

    def for_scipy(self) -> "OptimizeResult":
        result = scipy.optimize.OptimizeResult(vars(self), message="; ".join([self.stop, *self.warnings]))
        result.minima = [scipy.optimize.OptimizeResult(minimum._asdict()) for minimum in self.minima]
        result.constraints = [scipy.optimize.OptimizeResult(standing._asdict()) for standing in self.constraints]
        result.multipliers = [standing.multipliers for standing in self.constraints]
        del result.start
        if self.solves is None:
            del result.solves
        return result
