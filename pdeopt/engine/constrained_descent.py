"""A descent under constraints. Its trust region is a box.

A step is judged by the merit f + ρ v. The violation v is that of the worst paid side, as a distance, and the penalty ρ
exceeds the sum of the multipliers, so that the merit's minima are the problem's (Nocedal and Wright, theorem 17.3).
Two models compete for each step, by how well they predicted the Lagrangian at the last one:

    Processes   a local process on each row, as in Marchildon and Zingg, arXiv 2506.00648
    Quadratic   sequential quadratic programming with BFGS; alone where processes cost too much
"""

import math
from typing import NamedTuple

import numpy as np

from pdeopt.engine import neighbours, surrogates
from pdeopt.engine.bundle import damped_bfgs_update
from pdeopt.engine.constrained_step import Step, Subproblem
from pdeopt.engine.descent import Descent, Plan, Taken
from pdeopt.engine.presets import Preset
from pdeopt.engine.row_models import Model, Processes, Quadratic, Table, WithObjective
from pdeopt.engine.sides import Sides
from pdeopt.engine.strategy import Task
from pdeopt.errors import SolveFailed

FIRST_RADIUS = 0.25
CHOSEN_RADIUS = 0.12  # from a point that the global search has chosen, whose basin the descent should not leave
LEAD = 5  # how much better the quadratic model must have predicted to take a step from the processes
MARGIN = 1.5  # of the penalty over the multipliers
LEAST_PENALTY = 0.1  # of the objective's slope, so that a side which has no multiplier yet counts too
STALLED = 1e-3  # Restoration ends where a step across the cube would remove only this share of the violation.
NOISIEST = 1e-5  # A larger miss of a limit, as a distance, is not put down to noise.
SMALLEST = 1e-9  # radius
MOST_MISSES = 6  # in a row, after which a violation counts as beyond mending


class Basis(NamedTuple):
    """What a planned step rests on, and is judged by."""

    sides: Sides  # the paid ones at the centre, with the model's slopes
    models: list[Model]  # the processes first, if there are two
    step: Step


class ConstrainedDescent(Descent):
    """It starts from a point that meets the free constraints, and may violate the paid ones."""

    def __init__(self, task: Task, preset: Preset, start: int, radius: float) -> None:
        super().__init__(task, preset, start, radius)
        assert task.constraints
        self._constraints = task.constraints
        self._visited = {start}
        self._basis: Basis | None = None  # of the latest plan that was no mere filling of a gap
        self._reference: Sides | None = None
        self._penalty = 0.0
        self._noise = 0.0  # of the paid sides, as a distance
        self._merit: float | None = None  # of the centre, once a step from there has been planned
        self._hessian: np.ndarray | None = None  # of the Lagrangian, by BFGS
        self._shared_lengths: np.ndarray | None = None  # of the processes on the rows
        self._residual_lengths = surrogates.Lengths()  # of a process on the objective's residuals

    @property
    def value(self) -> float:
        """The merit of the centre."""
        return float(self.history.y[self.centre]) if self._merit is None else self._merit

    @property
    def steepest_slope(self) -> float:
        """The slope is that of the Lagrangian. It is NaN without derivatives, or where a constraint is violated."""
        if (g := self.history.evaluations[self.centre].gradient) is None or self.history.infeasibility[self.centre]:
            return math.nan
        room = self._constraints.space.room(self.history.X[self.centre])
        return math.hypot(*self.history.sides_at(self.centre).unbalanced(g, *room))

    def holds(self, row: int | None) -> bool:
        """The best of its points is feasible, and so may lie some steps behind the centre."""
        return row in self._visited

    def adopt(self, row: int) -> None:
        """A point beside a step is in the history, and so reaches the next model."""
        self._visited.add(row)

    def _new_plan(self) -> Plan:
        while True:
            try:
                return self._plan_in_box()
            except SolveFailed:  # a free constraint is not finite somewhere in the box
                self.radius /= 4
                if self.radius <= SMALLEST:
                    return self._towards(np.zeros(self.history.dim), 0.0)

    def _judge(self, plan: Plan, row: int) -> None:
        failed = self.history.evaluations[row].failure
        self._visited.add(row)
        if plan.fills_gap:
            self.radius /= 2 if failed else 1
            return
        ratio = -1.0 if failed else self._ratio(plan, row)
        self.taken.append(Taken(plan.length, max(ratio, 0) * plan.promised, bool(failed)))
        self._misses = 0 if ratio > 0 else self._misses + 1
        self.radius = self._next_radius(ratio, float(np.abs(plan.u - self.history.X[self.centre]).max()))
        if ratio > 0:
            self.centre, self._merit = row, self.value - ratio * plan.promised

    def _paid(self, row: int) -> Sides:
        sides = self.history.sides_at(row)
        return sides.only(np.isin(sides.constraint, self._constraints.paid))

    @property
    def _on_values(self) -> bool:
        return self.history.lacks_derivatives(self.centre)

    def _plan_in_box(self) -> Plan:
        centre, paid = self.history.X[self.centre], self._paid(self.centre)
        models = self._models(paid)
        paid = paid._replace(jacobian=models[0](0 * centre)[1][1:])
        self._reference = self._rescaled(paid)
        model, scales = models[-1 if self._quadratic_leads else 0], self._reference.scales_for(paid)
        while True:
            subproblem = Subproblem(model, paid, scales, self._constraints, centre, self.radius, self._inset)
            gap = self._gap(subproblem) if self._on_values else None
            self._has_gap = gap is not None
            if gap is not None and (self._misses or not self.taken):
                return self._towards(gap, math.inf)
            step = subproblem.solve()
            # A step far inside its box is solved for again in a smaller one, where the model is checked more closely.
            if np.abs(step.offset).max() > (0.02 if self._on_values else 1e-3) * self.radius or self.radius < 1e-6:
                self._basis = Basis(paid, models, step)
                return self._promise(self._basis, scales)
            if gap is not None:
                return self._towards(gap, math.inf)
            self.radius /= 10 if self._on_values else 100

    @property
    def _inset(self) -> float:
        """How far inside a limit to aim: by the noise, and by what costs 1e-8 of the value, for a tight tolerance."""
        affordable = 1e-8 * abs(self.history.evaluations[self.centre].value) / (self._penalty or np.inf)
        return self._noise + float(np.clip(affordable, 1e-13, 1e-8))

    def _models(self, paid: Sides) -> list[Model]:
        history, centre, models = self.history, self.history.evaluations[self.centre], list[Model]()
        if self._on_values or self.task.affords_processes:
            rows = neighbours.for_constraints(history, self.centre)
            table = Table.of(history, rows, paid.keys)
            is_fit = len(rows) > 1 and centre.residuals is not None
            if is_fit:  # A sum of squares is better modelled by its residuals.
                table.values[:, 0] = 0
                table.gradients[..., 0] *= 0
            processes = Processes(table, self._shared_lengths)
            self._shared_lengths = processes.lengths
            models.append(WithObjective(self._residual_process(), processes) if is_fit else processes)
        if centre.gradient is not None and not self._on_values:
            if self._hessian is None:
                # As if the minimum were a few radii away.
                self._hessian = np.eye(history.dim) * 0.3 * (np.linalg.norm(centre.gradient) or 1) / self.radius
            models.append(Quadratic(np.vstack([centre.gradient, paid.jacobian]), self._hessian))
        return models

    def _residual_process(self) -> surrogates.Surrogate:
        sample = neighbours.for_objective(self.task, self.centre, self._residual_lengths.local)
        process = surrogates.on_sample(self.task, sample, self._residual_lengths, self.preset.warp)
        self._residual_lengths = process.lengths
        return process

    def _gap(self, subproblem: Subproblem) -> np.ndarray | None:
        """A step in a direction that no nearby point has explored, unless the free constraints bar them all."""
        known = self.history.X[~np.isnan(self.history.y)] - self.history.X[self.centre]
        while (direction := neighbours.unexplored(known, self.radius)) is not None:
            step = subproblem.furthest(direction)
            if abs(step @ direction) > 0.2 * self.radius:
                return step
            known = np.vstack([known, self.radius * direction])
        return None

    def _promise(self, basis: Basis, scales: np.ndarray) -> Plan:
        """Choose the penalty, and return the step with its decrease of the merit."""
        sides, models, step = basis
        before, after = self._violation(sides), self._violation(sides._replace(excess=sides.excess + step.changes[1:]))
        steepness = float(np.linalg.norm(models[0](0 * step.offset)[1][0])) or 1.0
        self._penalty = max(MARGIN * np.abs(step.multipliers) @ scales, LEAST_PENALTY * steepness)
        if step.restores:
            self._penalty = steepness
            if before - after <= STALLED * before * self.radius:
                return self._towards(0 * step.offset, 0.0)
        if before - after > 1e-12:
            self._penalty = max(self._penalty, 2 * step.changes[0] / (before - after))
        self._merit = float(self.history.evaluations[self.centre].value + self._penalty * before)
        plan = self._towards(step.offset, float(self._penalty * (before - after) - step.changes[0]))
        mends = self.history.infeasibility[self.centre] > 0 and after < before and self._misses < MOST_MISSES
        return plan._replace(mends=mends)

    def _violation(self, sides: Sides) -> float:
        assert self._reference is not None
        return sides.violation_in(self._reference)

    def _rescaled(self, paid: Sides) -> Sides:
        """The sides whose scales measure the violation. They stay until it has halved, or else steps could cycle."""
        old = self._reference
        if old is None or not old.violated.any() or paid.violation_in(old) <= old.violation_in(old) / 2:
            return paid
        return old

    def _ratio(self, plan: Plan, row: int) -> float:
        """Learn from a step, and return the share of its promise that it has kept."""
        assert self._basis
        (sides, _, step), new = self._basis, self._paid(row)
        self._compare_models(self._basis, row)
        before, after = self._violation(sides), self._violation(new)
        # A distance grows by no more than the step. Otherwise a constraint has turned steep, or by its own scale flat.
        # That scale changes along any step, hence the factor of two.
        growth = max(after - before, new.only(new.slopes > 0).violation_in(new) - 2 * sides.violation_in(sides))
        if growth > max(plan.length, NOISIEST) and not self._on_values:
            return -1.0
        # A smooth model errs by far less than the length of a very short step.
        is_noisy = not step.restores and not self._on_values and 0.1 * plan.length < after < NOISIEST
        self._noise = after if is_noisy else self._noise / 2
        if step.restores or plan.promised <= 0:
            expected = before - self._violation(sides._replace(excess=sides.excess + step.changes[1:]))
            return (before - after) / expected if expected > 0 else -1.0
        gain = self.history.evaluations[self.centre].value - self.history.evaluations[row].value
        return (gain + self._penalty * (before - after)) / plan.promised

    def _compare_models(self, basis: Basis, row: int) -> None:
        """See which model has best predicted the change of the Lagrangian, and update the quadratic one."""
        table = Table.of(self.history, np.array([self.centre, row]), basis.sides.keys)
        weights, step = np.append(1, basis.step.multipliers), table.steps[1]
        used = (weights != 0) & ~np.isnan(table.values[1])
        change = np.diff(table.values, axis=0)[0, used] @ weights[used]
        misses = [abs(model(step)[0][used] @ weights[used] - change) for model in basis.models]
        self._quadratic_leads = LEAD * misses[-1] < misses[0]
        bend = np.diff(table.gradients, axis=0)[0][:, used] @ weights[used]
        if self._hessian is not None and np.isfinite(bend).all():
            self._hessian = damped_bfgs_update(self._hessian, step, bend)

    def _next_radius(self, ratio: float, length: float) -> float:
        """The radius follows the step's length, within ten times which SLSQP's subproblem is well scaled."""
        if ratio < 0.25:
            if self._on_values:
                return self.radius if ratio > 0 else self._radius_after_miss_on_values(length)
            return length * (0.7 if ratio > 0 else 0.5)
        growth = 4 if abs(ratio - 1) < 0.1 else 2 if ratio > 0.6 else 1
        return min(max(self.radius, growth * length), 10 * length, 1 if self._constraints.space.is_finite else math.inf)
