"""When LAGO may stop: once the evidence makes a better minimum unlikely, or the search for one has gone on too long."""

import math
import statistics

import numpy as np

from pdeopt.engine.audit import Audit
from pdeopt.engine.ending import Scale
from pdeopt.engine.evidence import FEWEST_PROBES, Evidence, distinct, is_close_run, stays_convex
from pdeopt.engine.presets import Settings
from pdeopt.engine.strategy import Task

QUIET = 5  # iterations in a row, as in the paper
SAMPLE = 15  # explored values, whose median is the typical one
RISK = 0.05  # the chance of a better minimum at which a run stops
ELSEWHERE = 0.02  # a lower point this far from the last, in the unit cube, is a discovery however little it gains
NEARBY = 1e-3  # a point this near the best only refines it


class Progress:
    """Follows the best value, the search since it was last beaten, and what the models expect to gain."""

    def __init__(self, task: Task, settings: Settings, audit: Audit) -> None:
        self.task = task
        self.settings = settings
        self.history = task.history
        self._audit = audit
        self._sample: list[int] = []  # rows
        self._gained: int | None = None  # the last row to make a significant gain
        self._discovered: int | None = None  # the last row whose gain was more than a refinement
        self._idle = 0  # evaluations since then, away from the best
        self._probes = 0  # those of them that no descent chose
        # Whether the problem is convex as far as the history can tell. A search that only finishes is spared the test.
        self._convex = not task.scouted
        self._quiet = 0  # iterations in a row that expected nothing

    @property
    def spread(self) -> float:
        """From a typical value down to the best: the unit of every threshold on the objective."""
        return statistics.median(self.history.y[self._sample].tolist()) - self.history.lowest if self._sample else 0.0

    @property
    def has_stalled(self) -> bool:
        """Whether the last gain is so long ago that even a descent which has not ended is given up."""
        then = self._gained or 0
        return len(self.history) - then > self.settings.patience * self.task.workers * 3 * self._longest_search(then)

    def scale(self, value: float) -> Scale:
        return Scale(value, self.spread, self._audit.noise(value))

    def observe(self, row: int, explored: bool) -> None:
        """Note a new row. It is `explored` if no descent chose it, so that its value is a fair sample."""
        history, best = self.history, self.history.best
        value = history.evaluations[row].value
        if explored and len(self._sample) < SAMPLE and not math.isnan(value):
            self._sample.append(row)
        if best is None:
            return
        self._convex = self._convex and stays_convex(history, row, 5 * self._audit.noise(history.lowest))
        if row == best and self._beats(self._gained, self.scale(value).significant):
            self._gained = row
        if row == self._gained and self._is_discovery():
            self._discovered, self._idle, self._probes = row, 0, 0
        elif explored or np.linalg.norm(history.X[row] - history.X[best]) > NEARBY:
            self._idle += 1
            self._probes += explored

    def expects(self, improvement: float) -> None:
        """Note the most that either side expected to gain in this iteration."""
        self._quiet = self._quiet + 1 if improvement < self.settings.threshold * self.spread else 0

    def chance_of_better(self, ended: list[int]) -> float:
        """`ended` holds the rows at which descents have ended. While the best one still gains, better is certain."""
        return 1.0 if self._discovered == len(self.history) - 1 else self._evidence(ended, self._probes).chance

    def verdict(self, ended: list[int]) -> str | None:
        """Why to stop, if there is a reason."""
        if self._quiet >= QUIET:
            return f"for {self._quiet} steps neither the global nor the local model has expected a gain"
        patience = self.settings.patience
        # Descents from the latest points need a few rounds to show anything, and cheap evaluations are worth spending.
        least = 100 if self.task.cheap else 4 * (self.task.workers - 1)
        if self._idle < patience * least or self._probes < patience * FEWEST_PROBES:
            return None
        evidence = self._evidence(ended, self._probes / patience if patience else math.inf)
        # A fit's lesser minimum is a wrong answer, not a slightly worse design.
        caution = 3 if evidence.is_rugged_fit and not self.task.cheap else 1
        longest = caution * self._longest_search(self._discovered or 0)
        if evidence.chance <= RISK or self._idle >= patience * max(longest, 2 * least):
            return f"the last {self._idle} evaluations found nothing better"
        return None

    def _longest_search(self, since: int) -> int:
        """Return the evaluations without a gain after which a run gives up, if the last gain took `since`.

        Where new minima keep coming, the chance of a better one never falls far enough to stop it.
        """
        return 60 + 30 * min(self.history.dim, 16) + since

    def _evidence(self, ended: list[int], probes: float) -> Evidence:
        history = self.history
        assert history.best is not None
        if history.is_flat():  # a plateau says nothing about what lies beside it
            return Evidence(history.dim, 1, 0, has_gradients=False, convex=False, vanishes=False)
        # Side by side, probes come faster than descents can end, and so before the minima have been counted.
        probes /= math.sqrt(self.task.workers)
        has_gradient = history.evaluations[history.best].gradient is not None
        convex = (
            self._convex and has_gradient and not (self.task.constraints and history.lacks_derivatives(history.best))
        )
        minima = distinct(history.y[[history.best, *ended]], self.spread, self._audit.noise(history.lowest))
        vanishes = history.is_feasible and self.scale(history.lowest).vanishes
        rugged = history.evaluations[history.best].residuals is not None and is_close_run(minima)
        return Evidence(history.dim, len(minima), probes, has_gradient, convex, vanishes, rugged)

    def _beats(self, row: int | None, margin: float) -> bool:
        """Whether the best row beats this one: it has half the violation, or is lower by the margin."""
        if row is None or self.history.best is None:
            return True
        (old_infeasibility, old), (infeasibility, new) = self.history.rank(row), self.history.rank(self.history.best)
        return infeasibility < old_infeasibility / 2 if old_infeasibility else old - new > margin

    def _is_discovery(self) -> bool:
        history = self.history
        if self._beats(self._discovered, 1e-7 * self.spread):
            return True
        moved = np.linalg.norm(history.X[history.best] - history.X[self._discovered]) > ELSEWHERE
        return bool(moved) and not self.scale(history.lowest).vanishes
