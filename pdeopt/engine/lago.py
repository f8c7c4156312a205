"""LAGO: trust-region descents and a global Gaussian process, with a selector between their candidates.

Van Dieren, Vanzan and Nobile, arXiv 2603.02970; docs/lago.md has the departures. All in unit-cube coordinates.

    Explorer        the global process and its candidate
    Pool            the descents, each of which plans its own next step
    Progress        when to stop
    Audit           the noise, and whether the gradients can be believed

A descent has one step under way at a time. Further workers get its companions, other descents' steps and their
companions, and then global points.
"""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pdeopt.engine.audit import Audit
from pdeopt.engine.companions import companion, most_companions, spare_workers
from pdeopt.engine.descent import Descent
from pdeopt.engine.explorer import Explorer
from pdeopt.engine.history import Request
from pdeopt.engine.pool import Pool
from pdeopt.engine.presets import PAPER, Preset, Settings
from pdeopt.engine.settings import checked
from pdeopt.engine.stopping import Progress
from pdeopt.engine.strategy import Findings, Task
from pdeopt.space import latin_hypercube

SAME = 1e-9  # starting points this near are one point
MIDDLE = 0.3  # the width of the central box that holds the first point
REVIVE_EVERY = 4  # global points
# Of the recent values that no descent chose, the lowest share that is worth:
WORTH_A_GRADIENT = 0.75
WORTH_A_DESCENT_ON_VALUES = 0.25  # whose first step alone costs d more points

BLOCKED = "the best point is not stationary: the way downhill leads to failed points, a jump or a kink"
STALLED = "the best point is not stationary: its descent still gains, but too slowly to go on"


class Beside(NamedTuple):
    """The author of a descent's companion."""

    descent: Descent


def default_lago(task: Task, **settings: Any) -> "Lago":
    return Lago(task, Preset(**checked(settings, Settings)))


def paper_lago(task: Task, **settings: Any) -> "Lago":
    return Lago(task, replace(PAPER, **checked(settings, Settings)))


class Lago:
    """The `Strategy` of both presets."""

    def __init__(self, task: Task, preset: Preset) -> None:
        self.task = task
        self.preset = preset
        self.history = task.history
        self.explorer = Explorer(task, preset)
        self._audit = Audit(task)
        self._progress = Progress(task, preset, self._audit)
        self.pool = Pool(task, preset, self.explorer, self._progress)
        missing = max(preset.initial * self.history.dim - len(task.starts), 0)
        self._design = [*task.starts, *latin_hypercube(task.rng, missing, self.history.dim)]
        self._seeks_mean = missing > 0  # a design is followed by the minimiser of the process's mean
        self._reason: str | None = None  # why the search may end, once the best point is stationary
        self._since_revival = 0  # global points
        self._region: tuple[np.ndarray, float] | None = None  # the trust region, as the selector last saw it
        self._explored: deque[float] = deque(maxlen=100)  # the latest values at points that no descent chose

    @property
    def converged(self) -> str | None:
        return self._reason if self.pool.best_is_polished or self._progress.has_stalled else None

    def propose(self, n: int) -> Iterator[Request]:
        for _ in range(n):
            request = self._audit.request() or self._initial() or self._companion() or self._select()
            if request is None:
                return
            distrusted = self._audit.complaint and request.author is not self._audit
            yield request._replace(gradient_below=-np.inf) if distrusted else request

    def absorb(self, row: int, request: Request | None) -> None:
        author = request.author if request else None
        self._progress.observe(row, explored=author is None)
        if author is self._audit:
            self._audit.absorb(row, self._progress.spread)
            self.history.trust_derivatives(not self._audit.complaint)
            if row == self.history.best and self.pool.running:
                min(self.pool.running, key=lambda descent: descent.value).adopt(row)
        elif author in self.pool.running:
            self._absorb_step(row, author)
        elif isinstance(author, Beside):
            author.descent.adopt(row)
            self.explorer.admit_step(row, author.descent.centre)
        else:
            self._absorb_explored(row)
        # Planning now lets the run stop before it pays for another global point.
        self._reason = self._reason_to_stop()
        if self._reason:
            self.pool.polish()

    def findings(self) -> Findings:
        stationary = self.pool.best_is_stationary
        warnings = [self._audit.complaint] if self._audit.complaint else []
        if self.converged and not stationary and self.history.is_feasible:
            doubt = "; or a constraint has a kink, or a wrong Jacobian" if self.task.constraints else ""
            warnings.append((BLOCKED if self.pool.best_is_polished else STALLED) + doubt)
        searched = self.history.best is not None and not self.task.scouted
        chance = self._progress.chance_of_better(self.pool.ended) if searched else None
        return Findings(self.pool.minima(), warnings, stationary, chance)

    def _reason_to_stop(self) -> str | None:
        if self.history.best is None:
            return None
        if not self.task.scouted:
            return self._progress.verdict(self.pool.ended)
        if self._starts_are_evaluated() and (self.pool.has_finished_starts() or self._progress.has_stalled):
            return "the descents from the best points of an earlier search have ended"
        return None

    def _initial(self) -> Request | None:
        """The next point of the design. With no design and no result yet: one near the middle, then any."""
        history = self.history
        while self._design:
            u = self._design.pop(0)
            if history.distance(u) > SAME:
                return Request(u, "initial")
        if self._seeks_mean and history.best is not None and not history.is_flat() and self.task.affords_processes:
            self._seeks_mean = False
            return Request(self.explorer.lowest_mean(), "global")
        if len(history):
            return None
        width = 1.0 if history.requests else MIDDLE
        return Request(0.5 + width * (self.task.rng.random(history.dim) - 0.5), "initial")

    def _select(self) -> Request | None:
        """The selector: a descent's step, unless the global candidate expects gamma times what that promises."""
        self._revive_if_due()
        flat = len(self.history) > self.history.dim and self.history.is_flat()
        descent = None if flat else self.pool.next_descent()
        if descent is None:
            region = self._region and (self._region[0], min(self._region[1], self.explorer.length / 2))
            candidate = self.explorer.candidate(outside=region)
            self._progress.expects(candidate.improvement)
            return self._explore(candidate.u)
        plan = descent.plan()
        if self.preset.gamma < np.inf and not plan.fills_gap and self.task.affords_processes:
            self._region = self.history.X[descent.centre], descent.radius
            candidate = self.explorer.candidate(outside=self._region)
            self._progress.expects(max(candidate.improvement, plan.promised))
            if candidate.improvement > self.preset.gamma * plan.promised:
                return self._explore(candidate.u)
        return self._step(descent)

    def _revive_if_due(self) -> None:
        """After every few global points, polish the best point, or else resume a descent that was set aside."""
        if self.preset.restarts and self._since_revival >= REVIVE_EVERY and (self.pool.polish() or self.pool.revive()):
            self._since_revival = 0

    def _step(self, descent: Descent) -> Request:
        return Request(descent.take_step(), "local", author=descent)

    def _companion(self) -> Request | None:
        """A point beside the lowest step under way that has room for one, as long as workers are left for the rest."""
        authors = (request.author for request in self.history.requests.values())
        under_way = Counter(author.descent for author in authors if isinstance(author, Beside))
        if under_way.total() >= spare_workers(self.task.workers):
            return None
        for descent in sorted(self.pool.running, key=lambda descent: descent.value):
            number = under_way[descent]
            if descent.waiting and number < most_companions(self.history.dim):
                u = companion(descent, number, self.task.rng)
                return Request(u, "local", author=Beside(descent))
            if not descent.waiting:
                break
        return None

    def _explore(self, u: np.ndarray) -> Request:
        self._since_revival += 1
        is_plain = not self.task.cheap and not any(self.history.infeasibility)  # a high value then shows a poor point
        if self.preset.skip_gradients and len(self._explored) >= 3 and is_plain:
            return Request(u, "global", gradient_below=self._quantile(WORTH_A_GRADIENT))
        return Request(u, "global")

    def _absorb_step(self, row: int, descent: Descent) -> None:
        history = self.history
        self._audit.observe(history.evaluations[descent.centre], history.evaluations[row])
        descent.absorb(row)
        self.explorer.admit_step(row, descent.centre)

    def _absorb_explored(self, row: int) -> None:
        new = self.history.evaluations[row]
        if new.failure:
            return
        self._explored.append(value := float(self.history.y[row]))
        if new.gradient is not None or value <= self._quantile(WORTH_A_DESCENT_ON_VALUES):
            self.pool.unstarted.append(row)
        self.explorer.admit(row)

    def _starts_are_evaluated(self) -> bool:
        return not self._design and all(request.kind != "initial" for request in self.history.requests.values())

    def _quantile(self, share: float) -> float:
        """Return a quantile of `_explored`. NumPy's takes ten times as long, for each record of a resumed journal."""
        values = sorted(self._explored)
        place, fraction = divmod(share * (len(values) - 1), 1)
        below = values[int(place)]
        return below + fraction * (values[int(place) + 1] - below) if fraction else below
