"""A descent within bounds alone. Its trust region is a ball.

Two models compete for each step, by how well they predicted the last one:

    what the centre has    the quadratic model              its competitor
    a gradient             SR1                              a local process on values and gradients
    a Jacobian             JᵀJ plus an SR1 second part      a local process on the residuals; if cheap, JᵀJ alone
    neither                none                             a local process on values, or on residuals

With a gradient, a BFGS model takes the place of both where they do not suit: a `Bundle` once the gradient has been
seen to jump, and a `LimitedMemory` if there are many parameters.
"""

import math
from collections import deque
from itertools import pairwise

import numpy as np

from pdeopt.engine import neighbours, surrogates
from pdeopt.engine.bundle import Bundle
from pdeopt.engine.descent import Descent, Plan, Taken
from pdeopt.engine.history import Sample
from pdeopt.engine.kinks import Signs
from pdeopt.engine.limited_memory import LimitedMemory
from pdeopt.engine.presets import Preset
from pdeopt.engine.records import Evaluation
from pdeopt.engine.strategy import MANY, Task
from pdeopt.engine.surrogates import Lengths, Surrogate
from pdeopt.engine.symmetry import aligned
from pdeopt.engine.trust_region import box_step, decrease, next_radius, pressed, sr1_update

ACCEPT = 5e-4  # the least share of its promise that moves the paper's centre
LEAD = 10  # how much better the quadratic model must have predicted to take a step from a local process
CLOSE = 1e-3  # the length of a Gauss-Newton step that needs no better model


class UnconstrainedDescent(Descent):
    """`hessian` is where SR1 starts, if that is known. A `wary` descent does not assume a smooth objective."""

    def __init__(
        self,
        task: Task,
        preset: Preset,
        start: int,
        radius: float,
        hessian: np.ndarray | None = None,
        wary: bool = False,
    ) -> None:
        super().__init__(task, preset, start, radius)
        self._hessian = hessian  # SR1's; with a Jacobian, only what JᵀJ leaves out
        self._bfgs: Bundle | LimitedMemory | None = None  # once that has taken over
        self._wary, self._wary_steps = wary, 0
        self._trail = deque([start], maxlen=2 * self.history.dim + 6)  # the latest rows that it has evaluated
        self._signs = Signs()  # of a kink
        self._companions: list[int] = []  # rows that were evaluated beside the planned step, and before it
        self._lengths = Lengths()

    @property
    def value(self) -> float:
        return self.history.evaluations[self.centre].value

    @property
    def steepest_slope(self) -> float:
        g = self.history.G[self.centre]
        return math.hypot(*g[~pressed(g, *self._region()[1:])])

    def most_to_gain(self, radius: float) -> float:
        """A sum of squares has a closer bound, which holds if its residuals are linear."""
        centre = self.history.evaluations[self.centre]
        if centre.gradient is None or centre.jacobian is None:
            return super().most_to_gain(radius)
        g, H = centre.gradient, centre.jacobian.T @ centre.jacobian
        return decrease(g, H, box_step(g, H, radius, *self._region()[1:]))

    def holds(self, row: int | None) -> bool:
        return row == self.centre

    def absorb(self, row: int) -> None:
        super().absorb(row)
        while self._companions:
            self.adopt(self._companions.pop(0))

    def adopt(self, row: int) -> None:
        """The descent also moves there if that is lower."""
        if self.waiting:
            self._companions.append(row)
            return
        old, new = self.history.evaluations[self.centre], self.history.evaluations[row]
        self._plan = None
        self._learn(old, new)
        if new.value < old.value:
            self.centre = row
            self.radius = max(self.radius, float(np.linalg.norm(new.x - old.x)))

    def _new_plan(self) -> Plan:
        centre = self.history.evaluations[self.centre]
        if centre.gradient is None:
            return self._plan_from_values(centre.x)
        if centre.jacobian is None and (self._wary or self.history.dim > MANY):
            self._bfgs = self._bfgs or self._new_bfgs(centre.gradient)
            return self._towards(*self._bfgs.step(centre, *self._region()))
        if centre.jacobian is None:
            return self._plan_with_gradient(centre.gradient)
        return self._plan_with_jacobian(centre.gradient, centre.jacobian)

    def _judge(self, plan: Plan, row: int) -> None:
        old, new = self.history.evaluations[self.centre], self.history.evaluations[row]
        gain = old.value - new.value
        self.taken.append(Taken(plan.length, gain if gain > 0 else 0.0, bool(new.failure)))
        if new.failure:
            self._misses += 1
            self.radius = min(self.radius, 2 * plan.length) / 2
            return
        ratio = gain / plan.promised
        if plan.forecasts:
            quadratic_error, other_error = (abs(forecast - gain) for forecast in plan.forecasts)
            self._quadratic_leads = (LEAD if self.task.affords_processes else 1) * quadratic_error < other_error
        if self.preset.kinks:
            self._watch_for_kinks(plan, old, new)
        self._trail.append(row)
        self._learn(old, new)
        if not plan.fills_gap:
            self._resize(ratio, plan.length)
        if ratio > ACCEPT or (gain > 0 and (self.preset.restarts or plan.fills_gap)):
            self.centre = row

    def _watch_for_kinks(self, plan: Plan, old: Evaluation, new: Evaluation) -> None:
        """The signs can deceive, so cutting planes that have had time to converge hand back to the smooth models."""
        if isinstance(self._bfgs, Bundle):
            self._wary_steps += 1
            if self._wary_steps > 20 + 4 * self.history.dim:
                self._bfgs, self._wary, self._wary_steps, self._signs = None, False, 0, Signs()
        elif plan.slope is not None and old.gradient is not None and new.gradient is not None and new.jacobian is None:
            curvature = math.hypot(*(new.gradient - old.gradient)) / plan.length
            self._signs = self._signs.after(new.gradient, plan.slope, self.history.G[list(self._trail)], curvature)
            self._wary = self._signs.show_a_kink

    def _region(self) -> tuple[float, np.ndarray, np.ndarray]:
        """The limits of a step: its length, and its least and greatest components."""
        centre = self.history.X[self.centre]
        return self.radius, self.task.lower - centre, self.task.upper - centre

    def _new_bfgs(self, g: np.ndarray) -> Bundle | LimitedMemory:
        """Start as if the minimum were at the edge of the trust region, and then learn from the trail."""
        model: Bundle | LimitedMemory
        curvature = (math.hypot(*g) or 1.0) / self.radius
        model = (LimitedMemory if len(g) > MANY else Bundle).blank(curvature, len(g))
        trail = [self.history.evaluations[row] for row in self._trail if not np.isnan(self.history.G[row, 0])]
        for old, new in pairwise(trail):
            model = model.updated(old, new)
        return model

    def _plan_with_gradient(self, g: np.ndarray) -> Plan:
        if self._hessian is None:  # as if the minimum were at the edge of the trust region
            self._hessian = np.eye(len(g)) * (math.hypot(*g) / self.radius)
        H = self._hessian
        if process := self._competing_process():
            return self._plan_against_process(g, H, process)
        step = box_step(g, H, *self._region())
        return self._towards(step, decrease(g, H, step))._replace(slope=g + H @ step)

    def _plan_with_jacobian(self, g: np.ndarray, J: np.ndarray) -> Plan:
        if self._hessian is None:
            self._hessian = np.zeros((len(g), len(g)))
        gauss_newton = J.T @ J
        H = gauss_newton + self._hessian
        step = box_step(g, gauss_newton, *self._region())
        # So near to a minimum the residuals are linear, and a process would only add error.
        is_closing_in = not self._misses and np.linalg.norm(step) < min(CLOSE, self.radius / 2)
        if not is_closing_in and (process := self._competing_process()):
            return self._plan_against_process(g, H, process)
        if self._quadratic_leads:
            step = box_step(g, H, *self._region())
        forecasts = decrease(g, H, step), decrease(g, gauss_newton, step)
        return self._towards(step, forecasts[0 if self._quadratic_leads else 1], forecasts)

    def _competing_process(self) -> Surrogate | None:
        if not (self.preset.local_gp and self.task.affords_processes):
            return None
        sample = neighbours.for_objective(self.task, self.centre, self._lengths.local)
        return self._fit(sample) if len(sample.rows) > 1 else None

    def _plan_against_process(self, g: np.ndarray, H: np.ndarray, process: Surrogate) -> Plan:
        region = self._region()
        step, promised = surrogates.minimise(process, *region)
        # An outlier among the values can mislead the process. Even the stiffest model would then promise far more.
        stiff = np.abs(H).max() * len(g) * np.eye(len(g))
        if self._quadratic_leads or not promised > 0.01 * decrease(g, stiff, box_step(g, stiff, *region)):
            step = box_step(g, H, *region)
            promised = decrease(g, H, step)
        change, slope = process.change(step)
        return self._towards(step, promised, (decrease(g, H, step), -change))._replace(slope=slope)

    def _plan_from_values(self, centre: np.ndarray) -> Plan:
        """A model from values is trusted to fail, or to promise nothing, only if nearby points span every direction."""
        sample = neighbours.for_objective(self.task, self.centre, self._lengths.local)
        known = aligned(self.history.X[np.isfinite(self.history.y)], centre, self.task.blocks) - centre
        going_well = self.steps > 0 and not self._misses and len(sample.rows) > len(centre)
        model = None
        while True:
            gap = neighbours.unexplored(known, self.radius)
            self._has_gap = gap is not None
            if gap is None or going_well:
                model = model or self._fit(sample)
                step, promised = surrogates.minimise(model, *self._region())
                if np.linalg.norm(step) > 0.02 * self.radius or self.radius < 1e-7:
                    return self._towards(step, promised)
            if gap is not None:
                either_way = np.outer([1, -1], self.radius * gap).clip(*self._region()[1:])
                return self._towards(either_way[np.abs(either_way @ gap).argmax()], math.inf)
            self.radius /= 10

    def _fit(self, sample: Sample) -> Surrogate:
        surrogate = surrogates.on_sample(self.task, sample, self._lengths, self.preset.warp)
        self._lengths = surrogate.lengths
        return surrogate

    def _learn(self, old: Evaluation, new: Evaluation) -> None:
        """Update the curvature."""
        if old.gradient is None or new.gradient is None:
            return
        if self._bfgs:
            self._bfgs = self._bfgs.updated(old, new)
        if self._hessian is None:
            return
        step = new.x - old.x
        if old.jacobian is None or new.jacobian is None or new.residuals is None:
            self._hessian = sr1_update(self._hessian, step, new.gradient - old.gradient)
        elif old.value > new.value and old.jacobian.shape == new.jacobian.shape:
            # The second part is Σ r_i ∇²r_i, so it shrinks with the residuals (Dennis, Gay and Welsch, 1981).
            shrunk = self._hessian * np.sqrt(new.value / old.value)
            self._hessian = sr1_update(shrunk, step, new.gradient - new.residuals @ old.jacobian)

    def _resize(self, ratio: float, length: float) -> None:
        self._misses = self._misses + 1 if ratio <= 0 else 0
        has_gradient = self.history.evaluations[self.centre].gradient is not None
        if self._bfgs and has_gradient:  # its steps have about the right length, so the radius only guards them
            shrunk = 0.7 ** min(self._misses, 3) * length
            if isinstance(self._bfgs, Bundle):  # a rejected step adds a plane, which bars it by itself
                shrunk = max(shrunk, self.radius / 3)
            self.radius = shrunk if self._misses else max(self.radius, 4 * length)
        elif not self._misses or has_gradient:
            bounded = np.isfinite(self.task.upper - self.task.lower).all()
            largest = math.sqrt(self.history.dim) / 2 if bounded else math.inf
            self.radius = next_radius(self.radius, ratio, length, largest)
            if self.preset.restarts and self._misses:  # or else a step inside the region could be tried again
                self.radius = min(self.radius, 0.7 * length)
            if self.preset.restarts and abs(ratio - 1) < 0.3:  # a model this good may go twice as far again
                self.radius = min(max(self.radius, 4 * length), largest)
        else:
            self.radius = self._radius_after_miss_on_values(length)
