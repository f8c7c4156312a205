"""What every trust-region descent has, in the unit cube: a centre, a radius, and one planned step at a time.

`unconstrained_descent.py` and `constrained_descent.py` choose the steps and judge them.
"""

import math
from abc import ABC, abstractmethod
from collections import deque
from typing import NamedTuple

import numpy as np

from pdeopt.engine.presets import Preset
from pdeopt.engine.strategy import Task


class Plan(NamedTuple):
    """A step from the centre to u."""

    u: np.ndarray
    length: float
    promised: float  # the decrease
    forecasts: tuple[float, float] | None = None  # the decrease by the quadratic model and by its competitor
    slope: np.ndarray | None = None  # the gradient that a smooth model expects at u
    mends: bool = False  # the centre violates a constraint, and the step is to reduce that

    @property
    def fills_gap(self) -> bool:
        """Whether the point only shows the model a new direction. It promises infinitely much, so that it is taken."""
        return self.promised == math.inf


class Taken(NamedTuple):
    """A step that has been evaluated."""

    length: float
    gain: float  # 0 if it was rejected
    failed: bool = False


class Descent(ABC):
    """Plans a step, and judges it once it has been evaluated. `start` and `centre` are rows of the history."""

    def __init__(self, task: Task, preset: Preset, start: int, radius: float) -> None:
        self.task = task
        self.preset = preset
        self.history = task.history
        self.start = self.centre = start
        self.radius = radius
        self.steps = 0  # taken so far
        self.taken: deque[Taken] = deque(maxlen=3)  # the latest of them
        self.waiting = False  # the planned step is being evaluated
        self._plan: Plan | None = None
        self._misses = 0  # steps in a row that gained nothing
        self._has_gap = False  # without gradients: there is a direction that no nearby point has explored
        self._quadratic_leads = False  # the quadratic model predicted the last step better than its competitor

    def plan(self) -> Plan:
        """Return the next step. It stays the same until it has been absorbed."""
        if self._plan is None:
            self._plan = self._new_plan()
        return self._plan

    def take_step(self) -> np.ndarray:
        """Return the planned point, and wait for its result."""
        self.waiting = True
        return self.plan().u

    def absorb(self, row: int) -> None:
        """Take in the result of the planned step, which is in this row."""
        plan = self.plan()
        self._plan, self.waiting = None, False
        self.steps += 1
        self._judge(plan, row)

    def most_to_gain(self, radius: float) -> float:
        """Return the largest gain within this radius if the objective is convex there, or NaN without a gradient."""
        return radius * self.steepest_slope

    @property
    @abstractmethod
    def value(self) -> float:
        """The number by which descents are compared: the objective at the centre, or its merit."""

    @property
    @abstractmethod
    def steepest_slope(self) -> float:
        """The steepest slope downhill from the centre that the limits allow, or NaN if that is unknown."""

    @abstractmethod
    def holds(self, row: int | None) -> bool:
        """Whether this row of the history is the descent's result so far."""

    @abstractmethod
    def adopt(self, row: int) -> None:
        """Learn from a point that was evaluated beside a step."""

    @abstractmethod
    def _new_plan(self) -> Plan: ...

    @abstractmethod
    def _judge(self, plan: Plan, row: int) -> None:
        """Update the models, the radius and the centre with the result of the plan."""

    def _towards(self, step: np.ndarray, promised: float, forecasts: tuple[float, float] | None = None) -> Plan:
        u = (self.history.X[self.centre] + step).clip(self.task.lower, self.task.upper)
        return Plan(u, math.sqrt(step @ step), promised, forecasts)

    def _radius_after_miss_on_values(self, length: float) -> float:
        """Return the radius after a model without gradients has gained nothing by a step of this length.

        The fault may lie in a gap, which the next point fills. Otherwise the radius shrinks slowly at first, since one
        value corrects a model little.
        """
        if self._has_gap:
            return self.radius
        return min(length, self.radius) * 0.7 * 0.6 ** min(self._misses - 1, 4)
