"""The descents of a run. Each is running, set aside because it cannot win for now, or ended at a minimum."""

import math

import numpy as np

from pdeopt.engine.descent import Descent
from pdeopt.engine.explorer import Explorer
from pdeopt.engine.presets import Preset
from pdeopt.engine.stopping import Progress
from pdeopt.engine.strategy import Task
from pdeopt.engine.symmetry import near

SHORTEST = 1e-7  # a descent ends at a step this short, as in the paper
SETTLED = 1e-4  # with restarts, also at one this short that promises next to nothing:
NEXT_TO_NOTHING = 1e-11  # this share of the values' spread
POLISHED = 1e-9  # but one that is revived at the best point goes on to steps this short
REACH = 2.0  # a descent is set aside if this many times its promised decrease would not beat the best
SAME_BASIN = 0.02
MOST_ASIDE = 32
MOST_COMPARED = 500


class Pool:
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
        self._unpolished: int | None = None  # the last row at which a descent ended as the best

    @property
    def refines_best(self) -> bool:
        best = self.history.best
        return best in self.unstarted or any(descent.centre == best for descent in self.running)

    def next_descent(self) -> Descent | None:
        """The lowest with a step to offer. Lower ones that turn out to have none are retired."""
        self._start()
        for descent in sorted(self.running, key=lambda descent: descent.value):
            # One that crawls, as along a kink, leaves every other turn to the rest of the search.
            gives_way = descent.steps > 20 * (self.history.dim + 2) and len(self.history) % 2 == 1
            if not descent.waiting and not gives_way and self._review(descent):
                return descent
        return None

    def has_finished_starts(self) -> bool:
        """Whether no descent from an initial point, or at the best, has a step left."""
        self._start()
        for descent in list(self.running):
            matters = descent.centre == self.history.best or self.history.evaluations[descent.start].kind == "initial"
            if matters and (descent.waiting or self._review(descent)):
                return False
        return True

    def revive(self) -> bool:
        """Run one descent to its very end: a fresh one at a new best minimum, else the lowest set aside.

        Huge values on the way down can leave both models too stiff, and a model may have misjudged a long valley.
        """
        if self._revived in self.running:
            return False
        best = self.history.best
        if best is not None and best == self._unpolished:
            self._revived = Descent(self.task, self.preset, best, radius=SETTLED)
            self._unpolished = None
            self.ended = [row for row in self.ended if row != best]
        elif self._aside:
            self._revived = self._aside.pop(0)
        else:
            return False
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
        """From the lowest new points. The paper has one descent, at the best point, with the process's Hessian."""
        history = self.history
        rows = sorted(self.unstarted, key=history.y.item)
        self.unstarted = []
        if self.preset.restarts:
            for row in rows[: self.task.workers + 16]:
                radius = (0.15 if history.evaluations[row].jacobian is None else 0.3) * (history.dim / 2) ** 0.3
                self.running.append(Descent(self.task, self.preset, row, radius))
        elif history.best in rows:
            best = history.evaluations[rows[0]]
            hessian = None if self.task.cheap or best.jacobian is not None else self._explorer.hessian(best.x)
            radius = min(self._explorer.length / 2, np.sqrt(history.dim) / 8)
            self.running = [Descent(self.task, self.preset, rows[0], radius, hessian)]

    def _review(self, descent: Descent) -> bool:
        """Whether the descent takes its next step. If not, it is retired: ended, dropped or set aside."""
        at_best = descent.centre == self.history.best
        polishing = at_best and descent is self._revived
        if self._has_ended(descent, polishing):
            self._note_end(descent, polishing)
        elif at_best or not self.preset.restarts:
            return True
        elif self._follows_another(descent):
            pass  # dropped
        elif descent is self._revived or not self.preset.set_aside or self._can_win(descent):
            return True
        else:
            self._aside = sorted([*self._aside, descent], key=lambda descent: descent.value)[:MOST_ASIDE]
        self.running.remove(descent)
        return False

    def _has_ended(self, descent: Descent, polishing: bool) -> bool:
        plan = descent.plan()
        if plan.promised <= 4 * math.ulp(descent.value):
            return True
        if polishing:
            return plan.length < POLISHED
        settled = self.preset.restarts and plan.promised <= NEXT_TO_NOTHING * self._progress.spread
        return plan.length < (SETTLED if settled else SHORTEST)

    def _note_end(self, descent: Descent, polishing: bool) -> None:
        if polishing or not self._on_plateau(descent):
            self.ended.append(descent.centre)
        if descent.centre == self.history.best and not polishing and self.preset.restarts:
            self._unpolished = descent.centre

    def _on_plateau(self, descent: Descent) -> bool:
        """Whether it ended without having gone downhill, and without a slope against a bound."""
        descended = self.history.y[descent.start] - descent.value
        steepest = np.nan_to_num(np.abs(self.history.G[descent.centre]).max())
        return max(descended, steepest) <= 1e-6 * self._progress.spread

    def _can_win(self, descent: Descent) -> bool:
        behind = descent.value - self.history.lowest
        reach = REACH * descent.plan().promised
        if self.task.cheap:  # quadratic models see less far, and a wasted step costs little
            return descent.steps < 4 or 10 * reach > behind
        return reach > behind

    def _follows_another(self, descent: Descent) -> bool:
        """Whether the step leads to where another descent is or has ended, and promises little more than that found.

        Descents that head for the same new place all go on: side by side, they measure its curvature in one round.
        """
        plan, evaluations = descent.plan(), self.history.evaluations
        target = descent.value - 0.7 * min(plan.promised, self._progress.spread)
        rows = self.ended[-MOST_COMPARED:] + [other.centre for other in self.running if other is not descent]
        return self._shares_basin(plan.u, [row for row in rows if evaluations[row].value <= target])

    def _shares_basin(self, u: np.ndarray, rows: list[int]) -> bool:
        return bool(rows) and bool(near(self.history.X[rows], u, SAME_BASIN, self.task.blocks).any())
