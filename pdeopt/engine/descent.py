"""One trust-region descent, in the unit cube.

Two models compete for each step, by how well they predicted the last one:

    what the centre has    the quadratic model              its rival
    a gradient             SR1                              a local process on values and gradients
    a Jacobian             JᵀJ plus an SR1 second part      a local process on the residuals; if cheap, JᵀJ alone
    neither                none                             a local process on values, or on residuals
"""

import math
from typing import NamedTuple

import numpy as np

from pdeopt.engine import surrogates
from pdeopt.engine.history import Sample
from pdeopt.engine.presets import Preset
from pdeopt.engine.records import Evaluation
from pdeopt.engine.strategy import Task
from pdeopt.engine.surrogates import Lengths, ResidualSurrogate, Surrogate, ValueSurrogate
from pdeopt.engine.symmetry import aligned
from pdeopt.engine.trust_region import box_step, decrease, next_radius, sr1_update

ACCEPT = 5e-4  # the least share of its promise that moves the paper's centre
LEAD = 10  # how much better the quadratic model must have predicted to take a step from a local process


class Plan(NamedTuple):
    """A step from the centre to u."""

    u: np.ndarray
    length: float
    promised: float  # the decrease
    forecasts: tuple[float, float] | None = None  # the decrease by the quadratic model and by its rival

    @property
    def fills_gap(self) -> bool:
        """Whether the point only shows the model a new direction. It promises infinitely much, so that it is taken."""
        return self.promised == math.inf


class Descent:
    """Plans a step, and judges it once it has been evaluated. `hessian` is where SR1 starts, if that is known."""

    def __init__(
        self, task: Task, preset: Preset, start: int, radius: float, hessian: np.ndarray | None = None
    ) -> None:
        self.task = task
        self.preset = preset
        self.history = task.history
        self.start = self.centre = start  # rows of the history
        self.radius = radius
        self.steps = 0  # taken so far
        self.waiting = False  # the planned step is being evaluated
        self._plan: Plan | None = None
        self._hessian = hessian  # SR1's; with a Jacobian, only what JᵀJ leaves out
        self._lengths = Lengths()
        self._quadratic_leads = False
        self._misses = 0  # steps in a row that gained nothing
        self._has_gap = False  # without gradients: there is a direction that no nearby point has explored

    @property
    def value(self) -> float:
        return self.history.evaluations[self.centre].value

    def plan(self) -> Plan:
        """The next step. It stays the same until it has been absorbed."""
        if self._plan is None:
            centre = self.history.evaluations[self.centre]
            if centre.gradient is None:
                self._plan = self._plan_from_values(centre.x)
            else:
                self._plan = self._plan_with_gradient(centre.gradient, centre.jacobian)
        return self._plan

    def absorb(self, row: int) -> None:
        """Judge the planned step, whose result is in this row."""
        plan = self.plan()
        old, new = self.history.evaluations[self.centre], self.history.evaluations[row]
        self._plan = None
        self.waiting = False
        self.steps += 1
        if new.failure:
            self._misses += 1
            self.radius /= 2
            return
        gain = old.value - new.value
        ratio = gain / plan.promised
        if plan.forecasts:
            quadratic_error, rival_error = (abs(forecast - gain) for forecast in plan.forecasts)
            self._quadratic_leads = (1 if self.task.cheap else LEAD) * quadratic_error < rival_error
        self._update_hessian(old, new)
        if not plan.fills_gap:
            self._resize(ratio, plan.length)
        if ratio > ACCEPT or (gain > 0 and (self.preset.restarts or plan.fills_gap)):
            self.centre = row

    def _region(self) -> tuple[float, np.ndarray, np.ndarray]:
        """The limits of a step: its length, and its least and greatest components."""
        centre = self.history.X[self.centre]
        return self.radius, -centre, 1 - centre

    def _towards(self, step: np.ndarray, promised: float, forecasts: tuple[float, float] | None = None) -> Plan:
        u = (self.history.X[self.centre] + step).clip(0, 1)
        return Plan(u, math.sqrt(step @ step), promised, forecasts)

    def _plan_with_gradient(self, g: np.ndarray, J: np.ndarray | None) -> Plan:
        if self._hessian is None:  # as if the minimum were at the edge of the trust region
            self._hessian = np.eye(len(g)) * (math.hypot(*g) / self.radius if J is None else 0)
        gauss_newton = None if J is None else J.T @ J
        H = self._hessian if gauss_newton is None else gauss_newton + self._hessian
        if self.preset.local_gp and not self.task.cheap:
            sample = self._nearby()
            if len(sample.rows) > 1:
                return self._plan_against_process(g, H, self._fit(sample))
        if gauss_newton is not None:
            return self._plan_against_gauss_newton(g, H, gauss_newton)
        step = box_step(g, H, *self._region())
        return self._towards(step, decrease(g, H, step))

    def _plan_against_process(self, g: np.ndarray, H: np.ndarray, rival: Surrogate) -> Plan:
        region = self._region()
        step, promised = surrogates.minimise(rival, *region)
        # An outlier among the values can blind the process. Even the stiffest model would then promise far more.
        stiff = np.abs(H).max() * len(g) * np.eye(len(g))
        if self._quadratic_leads or not promised > 0.01 * decrease(g, stiff, box_step(g, stiff, *region)):
            step = box_step(g, H, *region)
            promised = decrease(g, H, step)
        return self._towards(step, promised, (decrease(g, H, step), -rival.change(step)[0]))

    def _plan_against_gauss_newton(self, g: np.ndarray, H: np.ndarray, rival: np.ndarray) -> Plan:
        step = box_step(g, H if self._quadratic_leads else rival, *self._region())
        by_quadratic, by_rival = decrease(g, H, step), decrease(g, rival, step)
        return self._towards(step, by_quadratic if self._quadratic_leads else by_rival, (by_quadratic, by_rival))

    def _plan_from_values(self, centre: np.ndarray) -> Plan:
        """A model from values is trusted to fail, or to promise nothing, only if nearby points span every direction."""
        sample = self._nearby()
        known = aligned(self.history.X[np.isfinite(self.history.y)], centre, self.task.blocks) - centre
        going_well = self.steps > 0 and not self._misses and len(sample.rows) > len(centre)
        model = None
        while True:
            gap = _unexplored(known, self.radius)
            self._has_gap = gap is not None
            if gap is None or going_well:
                model = model or self._fit(sample)
                step, promised = surrogates.minimise(model, *self._region())
                if np.linalg.norm(step) > 0.02 * self.radius or self.radius < 1e-7:
                    return self._towards(step, promised)
            if gap is not None:
                either_way = (centre + np.outer([1, -1], self.radius * gap)).clip(0, 1) - centre
                return self._towards(either_way[np.abs(either_way @ gap).argmax()], math.inf)
            self.radius /= 10

    def _nearby(self) -> Sample:
        """The centre, then the points nearest to it in the local length scales."""
        history, blocks, lengths = self.history, self.task.blocks, self._lengths.local
        centre = history.evaluations[self.centre]
        steps = aligned(history.X, centre.x, blocks) - centre.x
        gaps = np.linalg.norm(steps if lengths is None else steps @ np.linalg.inv(lengths), axis=1)
        usable = np.flatnonzero(~np.isnan(history.y) & (np.abs(steps).max(axis=1) >= 1e-10))
        count = surrogates.neighbours(history.dim, gradients=centre.gradient is not None)
        nearest = usable[np.argsort(gaps[usable], kind="stable")[: count - 1]]
        return history.sample(np.append(self.centre, nearest), centre.x, blocks)

    def _fit(self, sample: Sample) -> Surrogate:
        """On the residuals, if every point has equally many; else on the values."""
        evaluations = [self.history.evaluations[row] for row in sample.rows]
        residuals = [e.residuals for e in evaluations if e.residuals is not None]
        surrogate: Surrogate
        if len(residuals) == len(evaluations) and len({len(r) for r in residuals}) == 1:
            J = np.full((*sample.X.shape, len(residuals[0])), np.nan)
            for i, evaluation in enumerate(evaluations):
                if evaluation.jacobian is not None:
                    J[i] = evaluation.jacobian.T[sample.order[i]]
            surrogate = ResidualSurrogate(sample.X, np.array(residuals), J, self.task.blocks, self._lengths)
        else:
            surrogate = ValueSurrogate(sample, self._lengths, self.preset.warp)
        self._lengths = surrogate.lengths
        return surrogate

    def _update_hessian(self, old: Evaluation, new: Evaluation) -> None:
        if self._hessian is None or old.gradient is None or new.gradient is None:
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
        if not self._misses or self.history.evaluations[self.centre].gradient is not None:
            self.radius = next_radius(self.radius, ratio, length, largest=math.sqrt(self.history.dim) / 2)
        elif not self._has_gap:  # or else the fault may lie there, and the next point fills it
            # One value corrects the model little, so shrink from the step's own length, and ever faster.
            self.radius = min(length, self.radius) * 0.7 * 0.6 ** min(self._misses - 1, 4)


def _unexplored(steps: np.ndarray, radius: float) -> np.ndarray | None:
    """A unit direction along which the steps within a few radii hardly vary, if there is one."""
    lengths = np.linalg.norm(steps, axis=1)
    near = lengths <= 4 * radius
    scaled = steps[near] / np.maximum(lengths[near, None], radius)
    cover, directions = np.linalg.eigh(scaled.T @ scaled)
    return directions[:, 0] if cover[0] < 1e-3 else None
