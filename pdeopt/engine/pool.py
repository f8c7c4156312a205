"""The descents of a run. Each is running, set aside because it cannot win for now, or ended at a minimum."""

from collections.abc import Iterator

import numpy as np

from pdeopt.engine.descent import Descent, Plan
from pdeopt.engine.explorer import Explorer
from pdeopt.engine.presets import Settings
from pdeopt.engine.stopping import Progress
from pdeopt.engine.strategy import Task
from pdeopt.engine.symmetry import distances

SHORTEST = 1e-7  # a descent ends at a step this short, as in the paper
SETTLED = 1e-4  # or at one this short that promises next to nothing
POLISHED = 1e-9  # but one that is revived at the best point goes on to this
SAME_BASIN = 0.02
MOST_ASIDE, MOST_COMPARED = 32, 500


class Pool:
    """Wherever a method takes `gradients`, that says whether they can be trusted."""

    def __init__(self, task: Task, settings: Settings, explorer: Explorer, progress: Progress) -> None:
        self.task, self.settings, self.history = task, settings, task.history
        self._explorer, self._progress = explorer, progress
        self.unstarted: list[int] = []  # rows of the history from which a descent may start
        self.ended: list[int] = []  # rows at which one has ended
        self._running: list[Descent] = []
        self._aside: list[Descent] = []
        self._revived: Descent | None = None  # runs to its end, whatever it promises
        self._unpolished: int | None = None  # the last row at which a descent ended as the best

    @property
    def refines_best(self) -> bool:
        best = self.history.best
        return best in self.unstarted or any(descent.centre == best for descent in self._running)

    def waiting_for(self, x: np.ndarray | None) -> Descent | None:
        """The descent that asked for this very array."""
        return next((descent for descent in self._running if descent.asked and descent.asked.x is x), None)

    def ready(self, gradients: bool) -> Iterator[Descent]:
        """Those with a step to offer, lowest first."""
        self._start(gradients)
        for descent in sorted(self._running, key=lambda descent: descent.value):
            # One that crawls, as along a kink, leaves every other turn to the rest of the search.
            yields = descent.steps > 20 * (self.history.dim + 2) and len(self.history) % 2
            if descent.asked is None and not yields and self._goes_on(descent, gradients):
                yield descent

    def has_finished_starts(self, gradients: bool) -> bool:
        """Whether no descent from an initial point, or at the best, has a step left."""
        self._start(gradients)
        return not any(
            descent.asked or self._goes_on(descent, gradients)
            for descent in list(self._running)
            if descent.centre == self.history.best or self.history.evaluations[descent.start].kind == "initial"
        )

    def revive(self) -> bool:
        """Run one descent to its very end: a fresh one at a new best minimum, else the lowest set aside.

        Huge values on the way down can leave both models too stiff, and a model may have misjudged a long valley.
        """
        if self._revived in self._running:
            return False
        best = self.history.best
        if best is not None and best == self._unpolished:
            self._revived, self._unpolished = Descent(self.task, self.settings, best, SETTLED, None), None
            self.ended = [row for row in self.ended if row != best]
        elif self._aside:
            self._revived = self._aside.pop(0)
        else:
            return False
        self._running.append(self._revived)
        return True

    def minima(self) -> list[int]:
        """The best row, and those where descents have ended in other basins."""
        history, distinct = self.history, [] if self.history.best is None else [self.history.best]
        for row in sorted(self.ended, key=lambda row: history.y[row]):
            if distances(history.X[distinct], history.X[row], self.task.blocks).min() > SAME_BASIN:
                distinct.append(row)
        return distinct

    def _start(self, gradients: bool) -> None:
        """From the lowest new points. The paper has one descent, at the best point, with the process's Hessian."""
        history, rows = self.history, sorted(self.unstarted, key=lambda row: self.history.y[row])
        self.unstarted = []
        if self.settings.restarts:
            for row in rows[: self.task.workers + 16]:
                radius = (0.15 if history.evaluations[row].jacobian is None else 0.3) * (history.dim / 2) ** 0.3
                self._running.append(Descent(self.task, self.settings, row, radius, None))
        elif history.best in rows:
            from_scratch = self.task.cheap or history.evaluations[rows[0]].jacobian is not None
            hessian = None if from_scratch else self._explorer.hessian(history.X[rows[0]], gradients)
            radius = min(self._explorer.length / 2, np.sqrt(history.dim) / 8)
            self._running = [Descent(self.task, self.settings, rows[0], radius, hessian)]

    def _goes_on(self, descent: Descent, gradients: bool) -> bool:
        """If not, the descent is ended, dropped or set aside."""
        plan = descent.plan(gradients)
        at_best, revived = descent.centre == self.history.best, descent is self._revived
        polishing = at_best and revived
        if self._has_ended(descent, plan, polishing):
            if polishing or not self._on_plateau(descent):
                self.ended.append(descent.centre)
            if at_best and not polishing and self.settings.restarts:
                self._unpolished = descent.centre
        elif at_best or not self.settings.restarts:
            return True
        elif not self._follows_another(descent, plan):
            if revived or self._can_win(descent, plan):
                return True
            self._aside = sorted([*self._aside, descent], key=lambda descent: descent.value)[:MOST_ASIDE]
        self._running.remove(descent)
        return False

    def _has_ended(self, descent: Descent, plan: Plan, polishing: bool) -> bool:
        if plan.promised <= 4 * np.spacing(abs(descent.value)):
            return True
        if polishing:
            return plan.length < POLISHED
        negligible = plan.promised <= self.settings.tolerance * self._progress.spread
        return plan.length < (SETTLED if negligible else SHORTEST)

    def _on_plateau(self, descent: Descent) -> bool:
        """Whether it ended without having gone downhill, and without a slope against a bound."""
        descended, slopes = self.history.y[descent.start] - descent.value, np.abs(self.history.G[descent.centre])
        return np.fmax.reduce(slopes, initial=descended) <= 1e-6 * self._progress.spread

    def _can_win(self, descent: Descent, plan: Plan) -> bool:
        behind = descent.value - self.history.y[self.history.best]
        if self.task.cheap:  # quadratic models see less far, and a wasted step costs little
            return descent.steps < 4 or 10 * self.settings.reach * plan.promised > behind
        return self.settings.reach * plan.promised > behind

    def _follows_another(self, descent: Descent, plan: Plan) -> bool:
        """Whether the step leads to where another descent is or has ended, and promises little more than that found.

        Descents that head for the same new place all go on: side by side, they measure its curvature in one round.
        """
        others = [other.centre for other in self._running if other is not descent]
        rows = np.array(self.ended[-MOST_COMPARED:] + others, int)
        rows = rows[self.history.y[rows] <= descent.value - 0.7 * min(plan.promised, self._progress.spread)]
        return bool(len(rows) and distances(self.history.X[rows], plan.x, self.task.blocks).min() < SAME_BASIN)
