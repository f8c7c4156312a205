"""What the `Optimizer` asks of a method, and what it gives it. All in unit-cube coordinates."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from pdeopt.engine.constraints import Constraints
from pdeopt.engine.history import History, Request

MANY = 40  # parameters. With more, a Gaussian process holds too few points to pay for its time.


class Task(NamedTuple):
    """The problem as a method sees it."""

    history: History  # kept up to date by the Optimizer
    rng: np.random.Generator
    starts: np.ndarray  # (n, d), best first. The method decides when to propose them
    blocks: np.ndarray | None  # (count, length) indices of interchangeable coordinates
    cheap: bool  # an evaluation costs less than choosing the next point
    scouted: bool  # the starts come from a global search, and only need finishing
    workers: int
    audited: bool  # the gradients may be wrong
    lower: np.ndarray | float  # (d,), the bounds: 0 and 1, or for a local search also infinite
    upper: np.ndarray | float
    constraints: Constraints | None

    @property
    def affords_processes(self) -> bool:
        """Whether Gaussian processes are worth their time, where there are derivatives."""
        return not self.cheap and self.history.dim <= MANY


class Findings(NamedTuple):
    """What a method has learnt about the objective. None stands for what it cannot tell."""

    minima: list[int]  # the rows of the history that are distinct local minima
    warnings: list[str]
    stationary: bool | None = None  # no step from the best point gains more than the objective's precision
    chance_of_better: float | None = None  # the probability that the bounds hold a lower minimum than the best


class Strategy(Protocol):
    """A method. The table in `optimizer.py` builds it as `method(task, **settings)`, with at least one dimension."""

    @property
    def converged(self) -> str | None:
        """Why the run may stop, if it may."""

    def propose(self, n: int) -> Iterator[Request]:
        """Yield n points. Each is in `history.pending` before the next is drawn.

        The Optimizer replaces a point that repeats an earlier one with a random one.
        """

    def absorb(self, row: int, request: Request | None) -> None:
        """Learn from a new row of the history, which answers `request` unless nobody asked for it."""

    def findings(self) -> Findings:
        """What the run has shown so far."""
