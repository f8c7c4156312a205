"""SSEI: each point of a batch maximises the acquisition in its own subspace through the best point.

Zhan and others, arXiv 2411.16206. docs/ssei.md lists the departures. All in unit-cube coordinates.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from pdeopt.engine.acquisition import Acquisition
from pdeopt.engine.gp import GaussianProcess, fit
from pdeopt.engine.history import History, Request
from pdeopt.engine.kernels import rational_quadratic
from pdeopt.engine.settings import checked
from pdeopt.engine.ssei_multipoint import several_points
from pdeopt.engine.ssei_subspaces import draw_subspaces, maximise, reaches
from pdeopt.engine.strategy import Findings, Task
from pdeopt.engine.warp import warped
from pdeopt.space import latin_hypercube

# In the process, so that the cost of a round stops growing. With a third as many, small problems miss their minima.
MOST_VALUES, MOST_OBSERVATIONS = 400, 600
APART = 1e-7  # points that are nearer than this count as one
REFIT = 1.1  # the length scales are fitted again whenever the history has grown by this factor
FIT_STEPS, MOST_FIT_STEPS = 4, 16  # for each such growth, and in one round
LENGTH_SPREAD = 0.3  # of the log length scales' prior. With more, a few dozen values make some axes look idle


@dataclass(frozen=True)
class Settings:
    acquisition: str = "ei"
    beta: float = 2.0  # of "ucb"
    initial: int = 0  # points in the first design; 0: twice the dimension, as in the paper
    patience: int = 0  # evaluations without progress before it has converged; 0: by dimension and workers
    tolerance: float = 1e-6  # progress, as a share of the distance from the design's median value to the best


class Ssei:
    """The `Strategy` of SSEI without constraints."""

    def __init__(self, task: Task, **settings: Any) -> None:
        self.task = task
        self.history = task.history
        self.settings = Settings(**checked(settings, Settings))
        d = self.history.dim
        self._starts = list(task.starts)
        self._initial = max(self.settings.initial or 2 * d, 3)
        self._patience = self.settings.patience or max(20 + 10 * d, 4 * task.workers)
        self._lengths = np.full(d, 0.25 * np.sqrt(d))
        self._fitted_at = 0  # the number of evaluations at the last fit of the length scales
        self._progress_at = 0  # the number of evaluations at the last progress
        self._progress_to = np.inf  # and the value that it reached

    @property
    def converged(self) -> str | None:
        idle = len(self.history) - max(self._progress_at, self._initial)
        return f"the last {idle} evaluations found nothing better" if idle >= self._patience else None

    def propose(self, n: int) -> Iterator[Request]:
        design = self._design(n)
        yield from (Request(u, "initial") for u in design)
        if len(design) < n:
            yield from (Request(u, "global") for u in self._batch(n - len(design)))

    def _design(self, n: int) -> list[np.ndarray]:
        """Up to n points that need no process: the starts, then a Latin hypercube until there is enough to fit one."""
        history = self.history
        design = [u for u in self._starts[:n] if history.distance(u) > APART]
        del self._starts[:n]
        count = n - len(design)
        if len(history) - history.failures >= 2 and not history.is_flat():
            missing = self._initial - len(history) - len(history.requests) - len(design)
            count = min(count, max(missing, 0))
        return [*design, *latin_hypercube(self.task.rng, count, history.dim)]

    def absorb(self, row: int, request: Request | None) -> None:
        if row != self.history.best:
            return
        y = self.history.y
        typical = np.median(y[np.isfinite(y)][: self._initial])
        if y[row] < self._progress_to - self.settings.tolerance * (typical - y[row]):
            self._progress_at, self._progress_to = row + 1, y[row]

    def findings(self) -> Findings:
        return Findings([] if self.history.best is None else [self.history.best], [])

    def acquisition(self) -> Acquisition:
        """Return the acquisition on the history's posterior, in which pending points have turned out as predicted."""
        history = self.history
        gp = _avoiding(self._posterior(), _spread_out(history.X[np.isnan(history.y)], MOST_VALUES // 4))
        gp = gp.believing(history.pending[-MOST_VALUES:])
        lowest = np.sort(gp.y)[: history.dim + 2]
        # PI is highest an infinitesimal step downhill, unless it must beat the best by a margin.
        margin = (lowest[-1] - lowest[0]) / 4 if self.settings.acquisition == "pi" else 0.0
        return Acquisition(gp, lowest[0] - margin, self.settings.acquisition, self.settings.beta)

    def _posterior(self) -> GaussianProcess:
        """Return the process on the likeliest warp. The more the history has grown, the more steps its fit takes."""
        X, y, G = _training_set(self.history)
        y = y - y.min()
        gp = warped(GaussianProcess(X, y, G, self._lengths, rational_quadratic), y, G)[0]
        growths = math.log(len(self.history) / self._fitted_at, REFIT) if self._fitted_at else 2
        if growths >= 1:
            gp = fit(gp, min(int(FIT_STEPS * growths), MOST_FIT_STEPS), LENGTH_SPREAD)
            self._lengths, self._fitted_at = gp.lengths, len(self.history)
        return gp

    def _batch(self, q: int) -> Iterator[np.ndarray]:
        history, rng = self.history, self.task.rng
        acquisition = self.acquisition()
        centre = history.X[history.best].copy()
        subspaces = draw_subspaces(rng, history.dim, min(q, 2**history.dim - 1))
        each, extra = divmod(q, len(subspaces))
        shares = each + (np.arange(len(subspaces)) < extra)
        boxes = reaches(subspaces, self._places(q)[: len(subspaces)], _narrowest(history))
        boxes[shares > 1] = subspaces[shares > 1]  # the multi-point acquisition spreads its points by itself
        for reach, ranked, share in zip(boxes, maximise(acquisition, centre, boxes, rng), shares, strict=True):
            yield from self._in_subspace(acquisition, centre, reach, ranked, share)

    def _places(self, q: int) -> np.ndarray:
        """Where the next q points stand, from 0 to 1, among all that will be pending.

        The count goes round, so that workers who ask one by one take the places in turn.
        """
        pending = len(self.history.requests)
        return (len(self.history) + pending + np.arange(q)) % (pending + q) / (pending + q)

    def _in_subspace(
        self, acquisition: Acquisition, centre: np.ndarray, reach: np.ndarray, ranked: np.ndarray, count: int
    ) -> Iterator[np.ndarray]:
        """`count` new points. Two subspaces can have the same maximiser: the second then takes its next best.

        Each point is pending before the next is drawn, so `history.distance` knows the batch so far.
        """
        history, rng = self.history, self.task.rng
        anywhere = np.where(reach > 0, rng.random((count, history.dim)), centre)
        spare = chain((u for u in ranked if history.distance(u) > APART), anywhere)
        points = next(spare)[None]
        if count > 1:
            points = several_points(acquisition, points[0], centre, reach, count, rng)
        for k in range(count):
            is_new = k < len(points) and history.distance(points[k]) > APART
            yield points[k] if is_new else next(spare, centre)


def _narrowest(history: History) -> float:
    """The size of the smallest box: half the usual distance from the best point to the d next best, or less."""
    others = history.X[np.argsort(history.y)[1 : history.dim + 1]]
    distance = np.median(np.abs(others - history.X[history.best]).max(axis=1))
    return float(np.clip(distance, 10 * APART, 0.25)) / 2


def _training_set(history: History) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return X, y and G of the successes.

    Past the caps, they are the values nearest to the best point and a spread of the others, and as many gradients as
    there is room for, chosen likewise.
    """
    rows = np.flatnonzero(np.isfinite(history.y))
    rows = rows[np.argsort(np.linalg.norm(history.X[rows] - history.X[history.best], axis=1), kind="stable")]
    rows = _near_and_far(rows, MOST_VALUES)
    with_gradient = _near_and_far(rows[np.isfinite(history.G[rows, 0])], (MOST_OBSERVATIONS - len(rows)) // history.dim)
    return history.X[rows], history.y[rows], np.where(np.isin(rows, with_gradient)[:, None], history.G[rows], np.nan)


def _near_and_far(nearest_first: np.ndarray, count: int) -> np.ndarray:
    near = (count + 1) // 2
    return np.concatenate([nearest_first[:near], _spread_out(nearest_first[near:], count - near)])


def _spread_out(items: np.ndarray, count: int) -> np.ndarray:
    return items if len(items) <= count else items[np.linspace(0, len(items) - 1, count).astype(int)]


def _avoiding(gp: GaussianProcess, failures: np.ndarray) -> GaussianProcess:
    """The process with a mediocre value at each failed point. Its length scales still come from the successes alone."""
    if not len(failures):
        return gp
    return gp.with_points(failures, np.maximum(gp.mean(failures), (gp.y.min() + gp.y.max()) / 2))
