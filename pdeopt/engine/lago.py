"""LAGO: trust-region descents and a global Gaussian process, with a selector between their candidates.

Van Dieren, Vanzan and Nobile, arXiv 2603.02970; docs/lago.md has the departures. All in unit-cube coordinates.
A descent is running, set aside because it cannot win for now, or ended at a minimum.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pdeopt.engine.audit import GradientAudit
from pdeopt.engine.descent import Descent, Plan
from pdeopt.engine.explorer import Explorer
from pdeopt.engine.presets import PAPER, Settings
from pdeopt.engine.records import Proposal
from pdeopt.engine.settings import override
from pdeopt.engine.stopping import Progress
from pdeopt.engine.strategy import Task
from pdeopt.engine.symmetry import distances

SAME = 1e-9  # starting points this near are one point
SHORTEST = 1e-7  # a descent ends at a step this short, as in the paper
SETTLED = 1e-4  # or at one this short that promises next to nothing
SAME_BASIN = 0.02
MOST_ASIDE = 32
REVIVE_EVERY = 4  # global points


def default_lago(task: Task, **settings: Any) -> "Lago":
    return Lago(task, override(Settings(), settings))


def paper_lago(task: Task, **settings: Any) -> "Lago":
    return Lago(task, override(PAPER, settings))


class Lago:
    def __init__(self, task: Task, settings: Settings) -> None:
        self.task, self.settings, self.history = task, settings, task.history
        self.explorer = Explorer(task, settings)
        self._progress, self._audit = Progress(task, settings), GradientAudit()
        self._design = [*task.starts, *self._latin_hypercube(settings.initial * self.history.dim - len(task.starts))]
        self._unstarted: list[int] = []  # rows from which a descent may start
        self._running: list[Descent] = []
        self._aside: list[Descent] = []
        self._revived: Descent | None = None  # runs to its end, whatever it promises
        self._since_revival = 0
        self._ended: list[int] = []
        self._region: tuple[np.ndarray, float] | None = None  # the leading trust region, as the selector last saw it
        self._explored: list[float] = []  # the values at points that no descent chose

    @property
    def converged(self) -> str | None:
        best = self.history.best
        descending = best in self._unstarted or any(descent.centre == best for descent in self._running)
        return self._progress.verdict(descending, len(self._ended))

    @property
    def _gradients(self) -> bool:
        return self.task.gradients and not self._audit.complaint

    def propose(self, n: int) -> Iterator[Proposal]:
        for _ in range(n):
            proposal = self._next()
            yield replace(proposal, gradient_below=-np.inf) if self._audit.complaint else proposal

    def _next(self) -> Proposal:
        history = self.history
        while self._design:
            if history.distance(x := self._design.pop(0)) > SAME:
                return Proposal(x, "initial")
        if not len(history):
            width = 1.0 if len(history.pending) else 0.3
            return Proposal(0.5 + width * (self.task.rng.random(history.dim) - 0.5), "initial")
        self._start_descents()
        self._revive()
        flat = len(history) > history.dim and history.is_flat()
        for descent in [] if flat else sorted(self._running, key=self._value):
            crawls = (
                descent.steps > 20 * (history.dim + 2) and len(history) % 2
            )  # and leaves every other turn to others
            if descent.asked is None and not crawls and self._goes_on(descent):
                return self._select(descent)
        candidate = self.explorer.candidate(self._gradients, self._region)
        self._progress.expects(candidate.improvement)
        return self._explore(candidate.x)

    def _select(self, descent: Descent) -> Proposal:
        """The selector: the descent's step, unless the global candidate expects gamma times what that promises."""
        plan = descent.plan(self._gradients)
        if self.settings.gamma < np.inf and plan.promised < np.inf and not self.task.cheap:
            self._region = self.history.X[descent.centre], descent.radius
            candidate = self.explorer.candidate(self._gradients, self._region)
            self._progress.expects(max(candidate.improvement, plan.promised))
            if candidate.improvement > self.settings.gamma * plan.promised:
                return self._explore(candidate.x)
        descent.asked = plan
        return Proposal(plan.x, "local")

    def _explore(self, x: np.ndarray) -> Proposal:
        self._since_revival += 1
        if self.settings.gradient_share >= 1 or len(self._explored) < 3 or self.task.cheap:
            return Proposal(x, "global")
        return Proposal(x, "global", self._quantile(self.settings.gradient_share))

    def _quantile(self, share: float) -> float:
        return float(np.quantile(self._explored[-100:], share))

    def _value(self, descent: Descent) -> float:
        return float(self.history.y[descent.centre])

    def _start_descents(self) -> None:
        """From the lowest of the new points. The paper has one descent, at the best point, with the GP's Hessian."""
        history, rows = self.history, sorted(self._unstarted, key=lambda row: self.history.y[row])
        self._unstarted = []
        if self.settings.restarts:
            for row in rows[: self.task.workers + 16]:
                radius = (0.15 if history.evaluations[row].jacobian is None else 0.3) * (history.dim / 2) ** 0.3
                self._running.append(Descent(self.task, self.settings, row, radius, None))
        elif history.best in rows:
            from_scratch = self.task.cheap or history.evaluations[rows[0]].jacobian is not None
            hessian = None if from_scratch else self.explorer.hessian(history.X[rows[0]], self._gradients)
            radius = min(np.sqrt(5 / 3) * self.explorer.length / 2, np.sqrt(history.dim) / 8)
            self._running = [Descent(self.task, self.settings, rows[0], radius, hessian)]

    def _revive(self) -> None:
        """Now and then finish the lowest descent that was set aside: its model may have misjudged a long valley."""
        if self._aside and self._since_revival >= REVIVE_EVERY and self._revived not in self._running:
            self._revived, self._since_revival = self._aside.pop(0), 0
            self._running.append(self._revived)

    def _goes_on(self, descent: Descent) -> bool:
        """If not, the descent is ended, dropped or set aside."""
        history, plan, value = self.history, descent.plan(self._gradients), self._value(descent)
        settled = plan.promised <= self.settings.tolerance * self._progress.spread and plan.length < SETTLED
        if settled or plan.length < SHORTEST or plan.promised <= 4 * np.spacing(abs(value)):
            if not self._on_plateau(descent):
                self._ended.append(descent.centre)
        elif descent.centre == history.best or not self.settings.restarts:
            return True
        elif not self._follows_another(descent, plan):
            if descent is self._revived or self._can_win(descent, plan):
                return True
            self._aside = sorted([*self._aside, descent], key=self._value)[:MOST_ASIDE]
        self._running.remove(descent)
        return False

    def _on_plateau(self, descent: Descent) -> bool:
        """Whether it ended without having gone downhill, and without a slope against a bound."""
        history = self.history
        relief = np.fmax.reduce(
            np.abs(history.G[descent.centre]), initial=history.y[descent.start] - self._value(descent)
        )
        return relief <= 1e-6 * self._progress.spread

    def _can_win(self, descent: Descent, plan: Plan) -> bool:
        behind = self._value(descent) - self.history.y[self.history.best]
        if self.task.cheap:  # quadratic models see less far, and a wasted step costs little
            return descent.steps < 4 or 10 * self.settings.reach * plan.promised > behind
        return self.settings.reach * plan.promised > behind

    def _follows_another(self, descent: Descent, plan: Plan) -> bool:
        """Whether the step leads to where another descent is or has ended, and promises little more than that found."""
        rows = np.array(self._ended[-500:] + [other.centre for other in self._running if other is not descent], int)
        rows = rows[self.history.y[rows] <= self._value(descent) - 0.7 * min(plan.promised, self._progress.spread)]
        return bool(len(rows) and distances(self.history.X[rows], plan.x, self.task.blocks).min() < SAME_BASIN)

    def absorb(self, index: int, asked: np.ndarray | None) -> None:
        history, new = self.history, self.history.evaluations[index]
        descent = next((d for d in self._running if d.asked and d.asked.x is asked), None)
        self._progress.observe(index, descent is None)
        if descent is None or descent.asked is None:
            self.explorer.admit(index)
            if not np.isnan(new.value):
                self._explored.append(new.value)
                has_gradient = self._gradients and new.gradient is not None
                if has_gradient or new.value <= self._quantile(0.25):
                    self._unstarted.append(index)
            return
        self._audit.observe(history.evaluations[descent.centre], new, self._progress.spread)
        descent.absorb(index, descent.asked)
        self.explorer.admit(index, descent.centre)

    def minima(self) -> list[int]:
        history, distinct = self.history, [] if self.history.best is None else [self.history.best]
        for row in [] if history.is_flat() else sorted(self._ended, key=lambda row: history.y[row]):
            if distances(history.X[distinct], history.X[row], self.task.blocks).min() > SAME_BASIN:
                distinct.append(row)
        return distinct

    def warnings(self) -> list[str]:
        return [self._audit.complaint] if self._audit.complaint else []

    def _latin_hypercube(self, count: int) -> np.ndarray:
        shape, rng = (max(count, 0), self.history.dim), self.task.rng
        return (rng.random(shape).argsort(axis=0) + rng.random(shape)) / max(count, 1)
