"""Tells noise from a wrong gradient, and both from an objective that is only rough.

Over a short step the value should change by the mean of the slopes at its ends. Where it does not, up to two more
points are evaluated, small fractions of the way along the same step. This is a Taylor test:

    the mismatch there          so the cause is         and the search
    stays about as large        noise in the values     counts no smaller gain
    falls with the fraction     a wrong gradient        goes on with values alone, and tests it again later
    falls faster, or is equal   ripples, or a jump      goes on as it was
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from pdeopt.engine.history import Request
from pdeopt.engine.records import Evaluation
from pdeopt.engine.strategy import Task

SHORT = 0.02  # in the unit cube
FRACTIONS = (1 / 32, 1 / 512)
MISMATCH = 0.3  # of the change. A gradient that is right to this share still leads downhill
HARMLESS = 1e-3  # a slope's error, over the spread of the values. It costs about its square in the minimum
RETEST_STEP = 1e-4
RETEST_MISMATCH = 0.05


class Doubt(NamedTuple):
    """A step over which the value missed what the gradients implied."""

    start: Evaluation
    step: np.ndarray
    curvature: float  # the change of the slope over the step
    implied: float
    mismatch: float
    found: tuple[float, ...] = ()  # the mismatches at the fractions so far

    @property
    def next_point(self) -> np.ndarray:
        return self.start.x + FRACTIONS[len(self.found)] * self.step

    def after(self, new: Evaluation) -> "Doubt":
        assert self.start.gradient is not None
        # A free constraint may have moved the point off the step.
        implied = (new.x - self.start.x) @ self.start.gradient + self.curvature * FRACTIONS[len(self.found)] ** 2 / 2
        return self._replace(found=(*self.found, float(new.value - self.start.value - implied)))


class Audit:
    """Watches the descents' steps, asks for the points of a test, and keeps what the tests have found."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.history = task.history
        self.complaint: str | None = None  # while the gradients are distrusted
        self._short = SHORT
        self._errors: deque[tuple[float, float]] = deque(maxlen=4)  # the latest measured noise, and the values there
        self._doubt: Doubt | None = None
        self._retest_at = math.inf  # evaluations
        self._retest_start: Evaluation | None = None
        self._waiting = False

    def noise(self, value: float) -> float:
        """The least change of this value that can be believed. Noise may be a share of the value, and fall with it."""
        errors = [error * min(max(abs(value), error) / max(abs(there), error), 1) for error, there in self._errors]
        return max([4 * math.ulp(value), *errors])

    def observe(self, old: Evaluation, new: Evaluation) -> None:
        """Compare the values over a short step of a descent with its gradients, and open a test if they disagree."""
        step = new.x - old.x
        if self._doubt or old.gradient is None or new.gradient is None or step @ step > self._short**2:
            return
        first, last = float(old.gradient @ step), float(new.gradient @ step)
        implied, actual = (first + last) / 2, new.value - old.value
        # Curvature or a kink can put the change anywhere between the two slopes.
        explained = max(abs(last - first), MISMATCH * max(abs(implied), abs(actual)), 5 * self.noise(old.value))
        if abs(actual - implied) > explained:
            self._doubt = Doubt(old, step, last - first, implied, actual - implied)

    def request(self) -> Request | None:
        """The next point of a test, if one is due."""
        if self._waiting or not (self._doubt or len(self.history) >= self._retest_at):
            return None
        self._waiting = True
        if self._doubt:
            return Request(self._doubt.next_point, "local", gradient_below=self.history.lowest, author=self)
        # A retest takes two points with gradients. They lie a little way from the best, where the slope is not zero.
        direction = self.task.rng.standard_normal(self.history.dim)
        start = self._retest_start.x if self._retest_start else self.history.X[self.history.best]
        u = start + (RETEST_STEP if self._retest_start else SHORT) * direction / np.linalg.norm(direction)
        return Request(u.clip(self.task.lower, self.task.upper), "local", author=self)

    def absorb(self, row: int, spread: float) -> None:
        """Take in the result at that point. `spread` is a typical difference between values."""
        self._waiting = False
        doubt, self._doubt = self._doubt, None
        if doubt:
            self._judge(doubt.after(self.history.evaluations[row]), spread)
        else:
            self._retest(self.history.told[row])

    def _judge(self, doubt: Doubt, spread: float) -> None:
        """Ask for the next fraction, or else decide by the table above."""
        shares = np.array(doubt.found) / doubt.mismatch
        slopes = shares / FRACTIONS[: len(shares)]
        length, error, value = float(np.linalg.norm(doubt.step)), abs(doubt.mismatch), doubt.start.value
        if len(shares) == 1 and abs(slopes[0]) > 0.3:
            self._doubt = doubt
            return
        wrong = len(shares) == 2 and slopes[0] > 0 and abs(slopes[1] / slopes[0] - 1) < 0.3
        if wrong and self.task.audited and error > HARMLESS * spread * length:
            self.complaint = (
                f"the gradient contradicts the values (it implied a change of {doubt.implied:.3g} where the value "
                f"changed by {doubt.implied + doubt.mismatch:.3g}), so the search went on with values alone; test it "
                "with pdeopt.check_gradient"
            )
            self._retest_at = 2 * len(self.history) + 20
        elif wrong:  # an inexact gradient limits the precision as noise does
            self._errors.append((min(error, HARMLESS**2 * min(spread, abs(value))) / 2, value))
        elif abs(shares[-1]) > 0.05 and np.abs(shares - 1).max() > 0.05:
            self._errors.append((error * min(np.abs(shares).max(), 1) / 2, value))
        else:
            self._short = length / 4

    def _retest(self, new: Evaluation) -> None:
        old, self._retest_start = self._retest_start, new if self._retest_start is None else None
        if old is None:
            return
        self._retest_at = 2 * len(self.history)
        if old.gradient is not None and new.gradient is not None:
            implied, actual = (old.gradient + new.gradient) @ (new.x - old.x) / 2, new.value - old.value
            if abs(actual - implied) < RETEST_MISMATCH * abs(actual):
                self.complaint, self._retest_at = None, math.inf
