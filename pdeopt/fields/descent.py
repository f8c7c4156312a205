"""One descent: steps and their line searches, until a stationary point.

A step has to lower the merit function Φ + Σ ρₖ max(eₖ, 0), whose weights ρ stay above the multipliers (Powell, 1978).
"""

from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pdeopt.errors import SolveFailed
from pdeopt.fields.limits import project
from pdeopt.fields.memory import Memory
from pdeopt.fields.newton import LOOSEST, NewtonStep, forcing_after, newton_step
from pdeopt.fields.objective import Objective, Point
from pdeopt.fields.steps import Step, free_entries
from pdeopt.fields.stopping import STATIONARY, Progress

HALTED = "halted"  # by the watcher, which knows why
NO_DESCENT = "no step lowers the objective"
AT_FAILURES = "every further step fails"
INFEASIBLE = "no step lowers the violation of the constraints"

ARMIJO = 1e-4  # The share of its promised decrease that a step has to achieve: the usual value.
MOST_TRIALS = 20  # They shorten a step by a factor of at least a million.
STRETCH = 3.0  # A step that has met no positive curvature is followed by one that is so much longer.
HOPELESS = 1e-3  # of a negligible gain. A step that promises less is not shortened any further.
FEASIBLE = 1e-8  # of a constraint's size, which leaves room under the 1e-6 that an answer may have
STUCK, MOST_STUCK = 1e-3, 5  # So many steps in a row that change a violation by under this share show that it stays.


class Iterate(NamedTuple):
    point: Point
    multipliers: np.ndarray  # of the rows of e
    ahead: np.ndarray | None = None  # Where the Newton step under way has come to. It has not been evaluated.


class Descent:
    """Iterate over it to descend. `last` is then the answer, and `stop` the reason."""

    def __init__(
        self, objective: Objective, point: Point, memory: Memory, progress: Progress, sizes: np.ndarray
    ) -> None:
        """`sizes` are those of the rows of e."""
        self._objective, self._memory, self._progress, self._sizes = objective, memory, progress, sizes
        self._space, self._weights = memory.space, np.zeros(len(point.excess))
        self._stretch, self._forcing, self._stuck = 1.0, LOOSEST, 0
        self._verdict: str | None = None  # Once there is one, the steps only restore the constraints.
        self._movable = self._space.lower < self._space.upper
        self._failed = self._restarted = False  # in the last line search, and after it
        self.last, self.stop = Iterate(point, np.zeros(len(point.excess))), ""

    def __iter__(self) -> Iterator[Iterate]:
        while not self.stop:
            self.stop = yield from self._iteration(self.last.point)
            yield self.last

    def _iteration(self, point: Point) -> Generator[Iterate, None, str]:
        """Take one step, and return the reason to stop, if there is one."""
        memory, objective = self._memory, self._objective
        free = free_entries(point, self._space, memory.length)
        memory.move_to(point.value, free)
        step = Step(point, memory)
        self.last = Iterate(point, step.multipliers)
        self._weights = np.maximum(2 * step.multipliers, (self._weights + 2 * step.multipliers) / 2)
        promised = self._stretch * abs(self._space.dot(point.gradient, step.direction)) / 2
        self._verdict = verdict = self._verdict or self._progress.verdict(promised)
        violation = self._violation(point)
        if verdict and violation <= FEASIBLE:
            return verdict
        newton = None
        # With active bounds, each new set of them would need a new Newton step, and L-BFGS takes fewer solves.
        if objective.has_hessian and not self._restarted and not self._space.any(~free & self._movable):
            newton = yield from self._newton_step(point)
        if newton:
            direction = newton.direction
        elif self._restarted and self._space.bounded and not verdict:
            # Only in L² is a projected descent sure to go downhill.
            direction = -memory.length * self._space.compliance * point.gradient
            promised = self._trial(point, direction, point.excess)[1]
        else:
            direction = step.towards(point.excess, 0.0 if verdict else self._stretch)[0]
        found = self._line_search(point, step, direction)
        if found is None:
            return HALTED if objective.watcher.halted() else verdict or self._after_failure(promised)
        self._learn(point, step, newton, *found)
        self._stuck = self._stuck + 1 if abs(self._violation(found[0]) - violation) < STUCK * violation else 0
        return INFEASIBLE if self._stuck >= MOST_STUCK and violation > FEASIBLE else ""

    def _newton_step(self, point: Point) -> Generator[Iterate, None, NewtonStep | None]:
        """Return nothing if the first direction has no positive curvature."""
        iterates = newton_step(self._objective, point, self._memory, self._forcing, self._progress)
        while True:
            try:
                yield self.last._replace(ahead=next(iterates))
            except StopIteration as end:
                return end.value if end.value.gains else None

    def _learn(self, old: Point, step: Step, newton: NewtonStep | None, new: Point, share: float) -> None:
        """Move to the new point, which lies at this share of the step."""
        # The gain is the Lagrangian's, which is blind to a trade of objective for violation.
        gains = [abs(old.value - new.value + step.multipliers @ (old.excess - new.excess))]
        is_convex = True
        if newton:
            self._forcing = forcing_after(self._memory, newton, old, new)
            if abs(gains[0] - sum(newton.gains)) <= self._progress.negligible(new.value):
                gains = newton.gains  # The model was exact, so its iterations count as steps.
        else:
            change = new.gradient - old.gradient + step.multipliers @ (new.normals - old.normals)
            is_convex = self._space.dot(new.x - old.x, change) > 0
            self._stretch = 1.0 if self._memory.add(new.x - old.x, change) else max(STRETCH * share * self._stretch, 1)
        self._progress.add(new.value, gains, is_convex)
        self.last, self._restarted = Iterate(new, step.multipliers), False

    def _after_failure(self, promised: float) -> str:
        """No step has helped. Start again from steepest descent, unless that is what was tried."""
        if self._progress.is_noise(promised):
            return STATIONARY
        if not self._restarted and (len(self._memory) or self._space.bounded):
            self._memory.forget()
            self._stretch, self._restarted = 1.0, True
            return ""
        return AT_FAILURES if self._failed else NO_DESCENT

    def _line_search(self, point: Point, step: Step, direction: np.ndarray) -> tuple[Point, float] | None:
        """Backtrack along the projected path. Return the accepted point, linearised, and its share of the step."""
        t, old, self._failed = 1.0, self._merit(point), False
        for trial in range(MOST_TRIALS):
            x, promised = self._trial(point, t * direction, np.minimum(point.excess, t * point.excess))
            if promised <= 0:  # The bounds have bent the step uphill.
                t /= 2
                continue
            if self._objective.watcher.halted() or (trial and promised < HOPELESS * self._progress.negligible()):
                return None
            try:
                new = self._objective.evaluate(x)
                if not trial and new.value < point.value and old - self._merit(new) < ARMIJO * promised:
                    new = self._corrected(point, step, new)
                if (gain := old - self._merit(new)) >= ARMIJO * promised:
                    return self._objective.linearised(new), t
                t *= np.clip(promised / (2 * (promised - gain)), 0.02, 0.5)  # to the minimum of a parabola
            except SolveFailed:
                t, self._failed = t / 3, True
        return None

    def _trial(self, point: Point, move: np.ndarray, excess: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the point that a move leads to, and the decrease of the merit function if all were linear.

        The move removes this `excess` of the constraints, even where bounds cut it short.
        """
        x = point.x + move
        if self._space.bounded:  # An entry that a bound holds stays on it, or the next step would take it for free.
            normals = point.normals if self._restarted else self._memory.masked(point.normals)
            x = project(self._space, x, point.x, excess, normals)[0]
        s = x - point.x
        left = np.maximum(point.excess + self._space.dot(point.normals, s), 0)
        return x, self._weights @ (np.maximum(point.excess, 0) - left) - self._space.dot(point.gradient, s)

    def _corrected(self, point: Point, step: Step, new: Point) -> Point:
        """The constraints' curvature has spoilt a good step. Aim again, allowing for it (a second-order correction)."""
        if self._violation(new) > FEASIBLE and not self._objective.watcher.halted():
            excess = new.excess - self._space.dot(point.normals, new.x - point.x)
            with suppress(SolveFailed):
                x, _ = self._trial(point, step.towards(excess, self._stretch)[0], excess)
                return self._objective.evaluate(x)
        return new

    def _violation(self, point: Point) -> float:
        return float(np.max(point.excess / self._sizes, initial=0))

    def _merit(self, point: Point) -> float:
        return point.value + float(self._weights @ np.maximum(point.excess, 0))
