"""LAGO: trust-region descents and a global Gaussian process, with a selector between their candidates.

Van Dieren, Vanzan and Nobile, arXiv 2603.02970; docs/lago.md has the departures. All in unit-cube coordinates.
A descent has one point under way at a time, so further workers get other descents' steps, and then global points.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pdeopt.engine.audit import GradientAudit
from pdeopt.engine.descent import Descent
from pdeopt.engine.explorer import Explorer
from pdeopt.engine.pool import Pool
from pdeopt.engine.presets import PAPER, Settings
from pdeopt.engine.records import Proposal
from pdeopt.engine.settings import override
from pdeopt.engine.stopping import Progress
from pdeopt.engine.strategy import Task
from pdeopt.space import latin_hypercube

SAME = 1e-9  # starting points this near are one point
MIDDLE = 0.3  # the width of the central box that holds the first point
REVIVE_EVERY = 4  # global points


def default_lago(task: Task, **settings: Any) -> "Lago":
    return Lago(task, override(Settings(), settings))


def paper_lago(task: Task, **settings: Any) -> "Lago":
    return Lago(task, override(PAPER, settings))


class Lago:
    """A `Strategy`."""

    def __init__(self, task: Task, settings: Settings) -> None:
        self.task, self.settings, self.history = task, settings, task.history
        self.explorer = Explorer(task, settings)
        self._progress, self._audit = Progress(task, settings), GradientAudit()
        self.pool = Pool(task, settings, self.explorer, self._progress)
        missing = max(settings.initial * self.history.dim - len(task.starts), 0)
        self._design = [*task.starts, *latin_hypercube(task.rng, missing, self.history.dim)]
        self._starts_under_way, self._finished_starts = 0, False
        self._since_revival = 0
        self._region: tuple[np.ndarray, float] | None = None  # the trust region, as the selector last saw it
        self._explored: list[float] = []  # the values at points that no descent chose

    @property
    def converged(self) -> str | None:
        if self._finished_starts:
            return "the descents from the minima of the cheaper model have ended"
        return self._progress.verdict(self.pool.refines_best, len(self.pool.ended))

    @property
    def _gradients(self) -> bool:
        return self.task.gradients and not self._audit.complaint

    def propose(self, n: int) -> Iterator[Proposal]:
        for _ in range(n):
            proposal = self._initial() or self._next()
            yield replace(proposal, gradient_below=-np.inf) if self._audit.complaint else proposal

    def _initial(self) -> Proposal | None:
        history = self.history
        while self._design:
            if history.distance(x := self._design.pop(0)) > SAME:
                self._starts_under_way += 1
                return Proposal(x, "initial")
        if len(history):
            return None
        width = 1.0 if len(history.pending) else MIDDLE
        self._starts_under_way += 1
        return Proposal(0.5 + width * (self.task.rng.random(history.dim) - 0.5), "initial")

    def _next(self) -> Proposal:
        if self._since_revival >= REVIVE_EVERY and self.pool.revive():
            self._since_revival = 0
        flat = len(self.history) > self.history.dim and self.history.is_flat()
        if not flat and (descent := next(self.pool.ready(self._gradients), None)):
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

    def absorb(self, index: int, asked: np.ndarray | None) -> None:
        new, descent = self.history.evaluations[index], self.pool.waiting_for(asked)
        self._progress.observe(index, explored=descent is None)
        if descent and descent.asked:
            self._audit.observe(self.history.evaluations[descent.centre], new, self._progress.spread)
            descent.absorb(index, descent.asked)
        elif not np.isnan(new.value):
            self._explored.append(new.value)
            # Without a gradient, even the first step of a descent costs d more points.
            if (self._gradients and new.gradient is not None) or new.value <= self._quantile(0.25):
                self.pool.unstarted.append(index)
        self.explorer.admit(index, descent.centre if descent else None)
        self._starts_under_way -= asked is not None and new.kind == "initial"
        if self.task.scouted and not (self._finished_starts or self._design or self._starts_under_way):
            # Planning now lets the run stop before it pays for a global point.
            self._finished_starts = self.history.best is not None and self.pool.has_finished_starts(self._gradients)

    def minima(self) -> list[int]:
        return self.pool.minima()

    def warnings(self) -> list[str]:
        return [self._audit.complaint] if self._audit.complaint else []
