"""One trust-region descent, in the unit cube.

Two models compete for each step, by how well they predicted the last one:

    what the centre has    the quadratic model              its rival
    a gradient             SR1                              a local process on values and gradients
    a Jacobian             JᵀJ plus an SR1 second part      a local process on the residuals; if cheap, JᵀJ alone
    neither                none                             a local process on values, or on residuals
"""

from dataclasses import dataclass
from math import hypot

import numpy as np

from pdeopt.engine import surrogates
from pdeopt.engine.history import Sample
from pdeopt.engine.presets import Settings
from pdeopt.engine.records import Evaluation
from pdeopt.engine.strategy import Task
from pdeopt.engine.surrogates import Lengths, ResidualSurrogate, Surrogate, ValueSurrogate
from pdeopt.engine.symmetry import aligned
from pdeopt.engine.trust_region import box_step, decrease, next_radius, sr1_update

ACCEPT = 5e-4  # the least share of its promise that moves the paper's centre
LEAD = 10  # how much better the quadratic model must have predicted to take a step from a local process


@dataclass(frozen=True)
class Plan:
    """A step from the centre."""

    x: np.ndarray
    length: float
    promised: float  # the decrease; infinite for a point that only fills a gap in the model
    forecasts: tuple[float, float] | None = None  # the decrease by the quadratic model and by its rival


class Descent:
    """Plans a step, and judges it once it has been evaluated. `hessian` is where SR1 starts, if that is known."""

    def __init__(self, task: Task, settings: Settings, centre: int, radius: float, hessian: np.ndarray | None) -> None:
        self.task, self.settings, self.history = task, settings, task.history
        self.start = self.centre = centre  # rows of the history
        self.radius = radius
        self.steps = 0  # taken so far
        self.asked: Plan | None = None  # the step under way
        self._hessian = hessian  # SR1's; with a Jacobian, only what JᵀJ leaves out
        self._lengths = Lengths()
        self._plan: Plan | None = None
        self._quadratic_leads = False
        self._misses = 0  # poor steps in a row
        self._gap: np.ndarray | None = None  # without gradients: a direction that no nearby point has explored

    @property
    def value(self) -> float:
        return float(self.history.y[self.centre])

    def plan(self, gradients: bool) -> Plan:
        """The next step. `gradients` says whether they can be trusted."""
        if self._plan is None:
            centre = self.history.evaluations[self.centre]
            if gradients and centre.gradient is not None:
                self._plan = self._plan_with_gradient(centre, centre.gradient)
            else:
                self._plan = self._plan_from_values(centre, gradients)
        return self._plan

    def _towards(self, step: np.ndarray, promised: float, forecasts: tuple[float, float] | None = None) -> Plan:
        x = (self.history.X[self.centre] + step).clip(0, 1)
        return Plan(x, float(np.sqrt(step @ step)), promised, forecasts)

    def _plan_with_gradient(self, centre: Evaluation, g: np.ndarray) -> Plan:
        region = (self.radius, -centre.x, 1 - centre.x)
        gauss_newton = None if centre.jacobian is None else centre.jacobian.T @ centre.jacobian
        if self._hessian is None:  # as if the minimum were at the edge of the trust region
            self._hessian = np.eye(len(g)) * (hypot(*g) / self.radius if gauss_newton is None else 0)
        H = self._hessian if gauss_newton is None else gauss_newton + self._hessian
        if self.settings.local_gp and not self.task.cheap and len((sample := self._nearby(True)).rows) > 1:
            rival = self._fit(sample, gradients=True)
            step, promised = surrogates.minimise(rival, *region)
            # An outlier among the values can blind the process. Even the stiffest model would then promise far more.
            stiff = np.abs(H).max() * len(g) * np.eye(len(g))
            if self._quadratic_leads or not promised > 0.01 * decrease(g, stiff, box_step(g, stiff, *region)):
                step = box_step(g, H, *region)
                promised = decrease(g, H, step)
            return self._towards(step, promised, (decrease(g, H, step), -rival.change(step)[0]))
        if gauss_newton is None:
            step = box_step(g, H, *region)
            return self._towards(step, decrease(g, H, step))
        step = box_step(g, H if self._quadratic_leads else gauss_newton, *region)
        forecasts = decrease(g, H, step), decrease(g, gauss_newton, step)
        return self._towards(step, forecasts[0 if self._quadratic_leads else 1], forecasts)

    def _plan_from_values(self, centre: Evaluation, gradients: bool) -> Plan:
        """A model from values is trusted to fail, or to promise nothing, only if nearby points span every direction."""
        sample, rival = self._nearby(gradients), None
        known = aligned(self.history.X[np.isfinite(self.history.y)], centre.x, self.task.blocks) - centre.x
        while True:
            self._gap = _unexplored(known, self.radius)
            if self._gap is None or (self.steps and not self._misses and len(sample.rows) > len(centre.x)):
                rival = rival or self._fit(sample, gradients)
                step, promised = surrogates.minimise(rival, self.radius, -centre.x, 1 - centre.x)
                if np.linalg.norm(step) > 0.02 * self.radius or self.radius < 1e-7:
                    return self._towards(step, promised)
            if self._gap is not None:
                steps = (centre.x + np.outer([1, -1], self.radius * self._gap)).clip(0, 1) - centre.x
                return self._towards(steps[np.abs(steps @ self._gap).argmax()], np.inf)
            self.radius /= 10

    def _nearby(self, gradients: bool) -> Sample:
        """The centre, then the points nearest to it in the local length scales."""
        history, x = self.history, self.history.X[self.centre]
        steps = aligned(history.X, x, self.task.blocks) - x
        lengths = self._lengths.local
        gaps = np.linalg.norm(steps if lengths is None else steps @ np.linalg.inv(lengths), axis=1)
        gaps[np.isnan(history.y) | (np.abs(steps).max(axis=1) < 1e-10)] = np.inf
        count = surrogates.neighbours(history.dim, gradients and not np.isnan(history.G[self.centre, 0]))
        rows = np.argsort(gaps, kind="stable")[: count - 1]
        return history.sample(np.append(self.centre, rows[np.isfinite(gaps[rows])]), x, self.task.blocks, gradients)

    def _fit(self, sample: Sample, gradients: bool) -> Surrogate:
        evaluations = [self.history.evaluations[row] for row in sample.rows]
        residuals = [e.residuals for e in evaluations if e.residuals is not None]
        surrogate: Surrogate
        if len(residuals) == len(evaluations) and len({len(r) for r in residuals}) == 1:
            J = np.full((*sample.X.shape, len(residuals[0])), np.nan)
            for i, evaluation in enumerate(evaluations):
                if gradients and evaluation.jacobian is not None:
                    J[i] = evaluation.jacobian.T[sample.order[i]]
            surrogate = ResidualSurrogate(sample.X, np.array(residuals), J, self.task.blocks, self._lengths)
        else:
            surrogate = ValueSurrogate(sample, self._lengths, self.settings.warp)
        self._lengths = surrogate.lengths
        return surrogate

    def absorb(self, row: int, plan: Plan) -> None:
        """Judge the step that was under way."""
        old, new = self.history.evaluations[self.centre], self.history.evaluations[row]
        self.asked = self._plan = None
        self.steps += 1
        gain = old.value - new.value
        ratio = -np.inf if np.isnan(gain) else gain / plan.promised
        if plan.forecasts and not np.isnan(gain):
            quadratic, rival = (abs(forecast - gain) for forecast in plan.forecasts)
            self._quadratic_leads = (1 if self.task.cheap else LEAD) * quadratic < rival
        self._update_hessian(old, new)
        if plan.promised < np.inf or np.isnan(gain):
            self._resize(ratio, plan.length)
        if ratio > ACCEPT or (gain > 0 and (self.settings.restarts or plan.promised == np.inf)):
            self.centre = row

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
        if self._gap is not None and -np.inf < ratio <= 0:
            return  # the fault may lie in the gap, which the next point fills
        if self.settings.shrink_to_step and ratio <= 0:
            self.radius = min(length, self.radius) * 0.7 * 0.6 ** min(self._misses - 1, 4)
        elif self.settings.shrink_to_step and ratio < 0.25:
            self.radius = max(length, self.radius / 2)
        else:
            self.radius = next_radius(self.radius, ratio, length, np.sqrt(self.history.dim) / 2)


def _unexplored(steps: np.ndarray, radius: float) -> np.ndarray | None:
    """A unit direction along which the steps within a few radii hardly vary, if there is one."""
    lengths = np.linalg.norm(steps, axis=1)
    near = lengths <= 4 * radius
    scaled = steps[near] / np.maximum(lengths[near, None], radius)
    cover, directions = np.linalg.eigh(scaled.T @ scaled)
    return directions[:, 0] if cover[0] < 1e-3 else None
