"""The descents of a run. Each is running, set aside because it cannot win for now, or ended at a minimum."""

import numpy as np

from pdeopt.engine.constrained_descent import CHOSEN_RADIUS, FIRST_RADIUS, ConstrainedDescent
from pdeopt.engine.descent import Descent
from pdeopt.engine.ending import SETTLED, has_converged, has_settled, is_blocked, is_stationary
from pdeopt.engine.explorer import Explorer
from pdeopt.engine.presets import Preset
from pdeopt.engine.stopping import Progress
from pdeopt.engine.strategy import Task
from pdeopt.engine.symmetry import near
from pdeopt.engine.unconstrained_descent import UnconstrainedDescent

REACH = 2.0  # a descent is set aside if this many times its promised decrease would not beat the best
SAME_BASIN = 0.02  # a distance in the unit cube
# So that the cost of a step stops growing. These many descents may be set aside, or be running besides two for each
# worker, and a step is compared with the ends of the latest:
MOST_ASIDE, MOST_RUNNING, MOST_COMPARED = 32, 128, 500


class Pool:
    """Starts descents, picks the one to take the next step, and sees that the best point is polished."""

    def __init__(self, task: Task, preset: Preset, explorer: Explorer, progress: Progress) -> None:
        self.task = task
        self.preset = preset
        self.history = task.history
        self._explorer = explorer
        self._progress = progress
        self.unstarted: list[int] = []  # rows of the history from which a descent may start
        self.running: list[Descent] = []
        self.ended: list[int] = []  # rows at which one has ended
        self._aside: list[Descent] = []  # lowest first
        self._revived: Descent | None = None  # runs to its end, whatever it promises
        self._settled: Descent | None = None  # the last one to end at the best point
        self._polisher: Descent | None = None  # one that takes the best point to the objective's precision
        self._second_opinion = False  # the polisher started afresh, from the end of another descent
        self._polished: int | None = None  # the last row at which no descent could gain more
        self._blocked = False  # that row is on a slope all the same

    @property
    def best_is_polished(self) -> bool:
        if self._polished is None:
            return len(self.history) > self.history.dim + 1 and self.history.is_flat()
        if self.history.infeasibility[self._polished]:
            return self._polished == self.history.best
        value = self.history.y[self._polished]
        return value - self.history.lowest <= self._progress.scale(value).significant

    @property
    def best_is_stationary(self) -> bool:
        return self.best_is_polished and not self._blocked

    def next_descent(self) -> Descent | None:
        """Return the lowest descent with a step to offer. Lower ones that turn out to have none are retired."""
        self._start()
        for descent in sorted(self.running, key=lambda descent: descent.value):
            # One that crawls, as along a kink, leaves every other turn to the rest of the search.
            gives_way = descent.steps > 20 * (self.history.dim + 2) and len(self.history) % 2 and not self.task.scouted
            if not descent.waiting and not gives_way and self._review(descent):
                return descent
        return None

    def has_finished_starts(self) -> bool:
        """Whether no descent from an initial point, or at the best, has a step left."""
        self._start()
        for descent in list(self.running):
            matters = descent.holds(self.history.best) or self.history.evaluations[descent.start].kind == "initial"
            if matters and (descent.waiting or self._review(descent)):
                return False
        return True

    def polish(self) -> bool:
        """Unless the best point is polished, see that a descent is at work on it. Returns whether one is."""
        self._start()
        while (best := self.history.best) is not None and not self.best_is_polished:
            descent = next((descent for descent in self.running if descent.holds(best)), None)
            if descent is None and self._polisher in self.running and self._polisher.waiting:
                return True
            if descent is None:
                settled = self._settled if self._settled and self._settled.holds(best) else None
                self._settled, self._second_opinion = None, settled is None
                descent = settled or self._new_descent(best, SETTLED, wary=True)
                self._polisher = descent
                self.running.append(descent)
                self.ended = [row for row in self.ended if row != descent.centre]
            if descent.waiting or self._review(descent):
                return True
        return False

    def revive(self) -> bool:
        """Run the lowest descent that was set aside to its end, since a model may have misjudged a long valley."""
        if self._revived in self.running or not self._aside:
            return False
        self._revived = self._aside.pop(0)
        self.running.append(self._revived)
        return True

    def minima(self) -> list[int]:
        """The best row, and those where descents have ended in other basins, lowest first."""
        distinct = [] if self.history.best is None else [self.history.best]
        for row in sorted(self.ended, key=self.history.y.item):
            if not self._shares_basin(self.history.X[row], distinct):
                distinct.append(row)
        return distinct

    def _start(self) -> None:
        """Start descents from the lowest new points. The paper has one, from the best, with the process's Hessian."""
        history = self.history
        rows = sorted(self.unstarted, key=history.y.item)
        self.unstarted = []
        if self.preset.restarts:
            for row in rows[: self.task.workers + 16]:
                radius = (0.15 if history.evaluations[row].jacobian is None else 0.3) * (history.dim / 2) ** 0.3
                self.running.append(self._new_descent(row, radius))
            while len(self.running) > MOST_RUNNING + 2 * self.task.workers:
                if not (idle := [descent for descent in self.running if not descent.waiting]):
                    break
                self.running.remove(max(idle, key=lambda descent: descent.value))
        elif history.best in rows:
            best = history.evaluations[rows[0]]
            has_process = self.task.affords_processes and best.jacobian is None
            hessian = self._explorer.hessian(best.x) if has_process else None
            radius = min(self._explorer.length / 2, np.sqrt(history.dim) / 8)
            self.running = [self._new_descent(rows[0], radius, hessian)]

    def _new_descent(self, row: int, radius: float, hessian: np.ndarray | None = None, wary: bool = False) -> Descent:
        if self.task.constraints:
            usual = CHOSEN_RADIUS if self.history.evaluations[row].kind == "global" else FIRST_RADIUS
            return ConstrainedDescent(self.task, self.preset, row, radius if wary else usual)
        return UnconstrainedDescent(self.task, self.preset, row, radius, hessian, wary)

    def _review(self, descent: Descent) -> bool:
        """Whether the descent takes its next step. If not, it is retired: ended, dropped or set aside."""
        at_best = descent.holds(self.history.best)
        polishing = descent is self._polisher
        if (has_converged if polishing else has_settled)(descent, self._progress.scale(descent.value)):
            self._note_end(descent)
        elif at_best or polishing or not self.preset.restarts:
            return True
        elif self._follows_another(descent):
            pass  # dropped
        elif descent is self._revived or not self.preset.set_aside or self._can_win(descent):
            return True
        else:
            self._aside = sorted([*self._aside, descent], key=lambda descent: descent.value)[:MOST_ASIDE]
        self.running.remove(descent)
        return False

    def _note_end(self, descent: Descent) -> None:
        """Record its minimum. The best point is polished once its gradient, or a fresh descent, confirms the end."""
        scale = self._progress.scale(descent.value)
        history = self.history
        if not history.infeasibility[descent.centre] and (descent is self._polisher or not self._on_plateau(descent)):
            self.ended.append(descent.centre)
        if descent is self._polisher:
            confirmed = self._second_opinion and self.history.y[descent.start] - descent.value <= scale.significant
            if (stationary := is_stationary(descent, scale)) or confirmed or not history.is_feasible:
                self._polished, self._blocked = descent.centre, not stationary and is_blocked(descent, scale)
                if descent.holds(history.best) and (confirmed or not history.is_feasible):
                    self._polished = history.best  # Under constraints, the centre may have left it to no gain.
        elif descent.holds(self.history.best):
            self._settled = descent

    def _on_plateau(self, descent: Descent) -> bool:
        """Whether it ended without having gone downhill, and without a slope against a bound."""
        descended = self.history.y[descent.start] - descent.value
        steepest = np.nan_to_num(np.abs(self.history.G[descent.centre]).max())
        return max(descended, steepest) <= 1e-6 * self._progress.spread

    def _can_win(self, descent: Descent) -> bool:
        """Whether a few times the decrease that it promises would take it below the best point."""
        if not self.history.is_feasible:
            return True
        behind = descent.value - self.history.lowest
        reach = REACH * descent.plan().promised
        if not self.task.affords_processes:  # quadratic models see less far, and a wasted step costs little
            return descent.steps < 4 or 10 * reach > behind
        return reach > behind

    def _follows_another(self, descent: Descent) -> bool:
        """Whether the step leads to where another descent is or has ended, and promises little more than that found.

        Descents that head for the same new place all go on: side by side, they measure its curvature in one round.
        """
        plan, y = descent.plan(), self.history.y
        target = descent.value - 0.7 * min(plan.promised, self._progress.spread)
        rows = self.ended[-MOST_COMPARED:] + [other.centre for other in self.running if other is not descent]
        return self._shares_basin(plan.u, [row for row in rows if y[row] <= target])

    def _shares_basin(self, u: np.ndarray, rows: list[int]) -> bool:
        return bool(rows) and bool(near(self.history.X[rows], u, SAME_BASIN, self.task.blocks).any())
