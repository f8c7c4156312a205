"""The global side of LAGO: a Gaussian process on the filtered history, and the candidate that it proposes."""

from dataclasses import dataclass

import numpy as np

from pdeopt.engine.acquisition import Acquisition, ascend, log_expected_improvement
from pdeopt.engine.additive import AdditiveProcess
from pdeopt.engine.gp import GaussianProcess, Posterior, fit
from pdeopt.engine.kernels import matern52, rational_quadratic
from pdeopt.engine.presets import Settings
from pdeopt.engine.ssei_subspaces import draw_subspaces
from pdeopt.engine.strategy import Task
from pdeopt.engine.symmetry import aligned, distances
from pdeopt.engine.warp import warped

MOST_VALUES, MOST_OBSERVATIONS, MOST_PENDING = 160, 400, 128  # so that the cost of a step stops growing
CANDIDATES, CLIMBS, CLIMB_STEPS = 256, 6, 12
NUGGET = 1e-8


@dataclass(frozen=True)
class Candidate:
    x: np.ndarray
    improvement: float  # expected


class Explorer:
    """Wherever a method takes `gradients`, that says whether they can be trusted."""

    def __init__(self, task: Task, settings: Settings) -> None:
        self.task, self.settings, self.history = task, settings, task.history
        self._usual = 0.25 * np.sqrt(self.history.dim)
        self._lengths, self._additive_length = np.full(self.history.dim, self._usual), 0.3
        self._additive = False  # whether that process was the likelier at the last fit
        self._kept = np.empty(0, int)  # the rows of the history that have passed the filter
        self._fitted_at = 0
        self._process: Posterior | None = None

    @property
    def length(self) -> float:
        """The paper's ℓ: one length scale for all axes, in the usual convention of the Matérn kernel."""
        return float(np.sqrt(5 / 3) * np.exp(np.log(self._lengths).mean()))

    def admit(self, row: int, centre: int | None = None) -> None:
        """The filter. `centre` is that of the descent that made this row, after the step was judged.

        A step enters only if it is far enough from the centre; if it is the new centre, it replaces the points near it.
        """
        history = self.history
        if np.isnan(history.y[row]) or self.task.cheap:
            return
        self._process = None
        if centre is not None:
            spacing = self.settings.nu * min(self.length, self._usual)
            near = distances(history.X[self._kept], history.X[row], self.task.blocks) < spacing
            if row != centre and np.linalg.norm(history.X[row] - history.X[centre]) < spacing:
                return
            if (history.y[self._kept[near]] <= history.y[row]).any():
                return
            self._kept = self._kept[~near]
        self._kept = np.append(self._kept, row)
        if len(self._kept) > MOST_VALUES:  # forget the oldest of the higher half
            self._kept = np.delete(self._kept, np.argmax(history.y[self._kept] >= np.median(history.y[self._kept])))

    def process(self, gradients: bool) -> Posterior:
        """On the values above the best. Where there is no room for all gradients, the lowest points keep theirs."""
        if self._process is None:
            history, settings = self.history, self.settings
            rows = self._kept[np.argsort(history.y[self._kept], kind="stable")]
            _, _, X, y, G = history.sample(rows, history.X[history.best], self.task.blocks, gradients)
            y = y - history.y[history.best]
            G[np.cumsum(np.isfinite(G[:, 0])) > (MOST_OBSERVATIONS - len(rows)) // history.dim] = np.nan
            due = len(history) >= (self._fitted_at + settings.refit if settings.refit else 1.1 * self._fitted_at)
            if due or not self._fitted_at:
                self._process = self._refit(X, y, G)
            elif self._additive:
                self._process = AdditiveProcess(X, y, G, self._additive_length, rational_quadratic, NUGGET)
            else:
                self._process = self._ordinary(X, y, G)[0]
        return self._process

    def hessian(self, x: np.ndarray, gradients: bool) -> np.ndarray | None:
        """That of the posterior mean, unless the process is the additive one."""
        gp = self.process(gradients)
        return gp.hessian(x) if isinstance(gp, GaussianProcess) else None

    def _ordinary(self, X: np.ndarray, y: np.ndarray, G: np.ndarray) -> tuple[GaussianProcess, float]:
        gp = GaussianProcess(X, y, G, self._lengths, rational_quadratic if self.settings.smooth else matern52, NUGGET)
        return warped(gp, y, G) if self.settings.warp else (gp, 0.0)

    def _refit(self, X: np.ndarray, y: np.ndarray, G: np.ndarray) -> Posterior:
        gp, jacobian = self._ordinary(X, y, G)
        spread = np.sqrt(0.5 / self.history.dim) if self.settings.smooth else 0.0
        gp = fit(gp, steps=10 if self.settings.refit else 4, spread=spread)
        self._lengths, self._fitted_at = gp.lengths, len(self.history)
        if not self.settings.additive or self.history.dim == 1:
            return gp
        lengths = np.clip(self._additive_length * np.array([1 / 1.4, 1, 1.4]), 0.01, 2)
        rivals = (AdditiveProcess(X, y, G, length, rational_quadratic, NUGGET) for length in lengths)
        rival = max(rivals, key=lambda process: process.log_likelihood)
        self._additive_length = rival.lengths[0]
        self._additive = rival.log_likelihood > gp.log_likelihood + jacobian
        return rival if self._additive else gp

    def candidate(self, gradients: bool, outside: tuple[np.ndarray, float] | None = None) -> Candidate:
        """The best new point, outside a ball (centre, radius) if one is given.

        While others are pending, it is an SSEI point: the best in a random subspace through the best point.
        """
        history, rng, settings = self.history, self.task.rng, self.settings
        if history.best is None or history.is_flat() or self.task.cheap:
            return self._without_process()
        best = history.X[history.best]
        pending = aligned(history.pending[-MOST_PENDING:], best, self.task.blocks)
        gp = self.process(gradients).believing(pending)
        acquisition = Acquisition(gp, 0.0, settings.acquisition, settings.beta)
        free = draw_subspaces(rng, history.dim, 1)[0] if len(pending) else np.ones(history.dim, bool)
        inward = 0.0 if settings.acquisition == "ucb" else settings.inward / history.dim

        def penalty(X: np.ndarray) -> np.ndarray:
            return np.where(self._allowed(X, outside), inward * ((2 * X - 1) ** 4).sum(axis=1), np.inf)

        def score(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            scores, slopes = acquisition.with_gradients(X)
            return scores - penalty(X), slopes - 8 * inward * (2 * X - 1) ** 3

        X = aligned(np.where(free, self._scatter(best), best), best, self.task.blocks)
        X = X[np.argsort(penalty(X) - acquisition(X), kind="stable")[:CLIMBS]]
        X = aligned(ascend(score, X, CLIMB_STEPS, 0.05 * free)[0], best, self.task.blocks)
        x = X[(acquisition(X) - penalty(X)).argmax()]
        return Candidate(x, float(np.exp(log_expected_improvement(*gp.predict(x[None]), 0.0)[0][0])))

    def _scatter(self, best: np.ndarray) -> np.ndarray:
        """Random points: anywhere, around the best, and the best with a few coordinates or one block drawn afresh."""
        rng, blocks, d = self.task.rng, self.task.blocks, len(best)
        X, third, sixth = rng.random((CANDIDATES, d)), CANDIDATES // 3, CANDIDATES // 6
        fresh = rng.random((third, d)) < 1.5 / d
        if blocks is not None:
            fresh[:] = False
            np.put_along_axis(fresh, blocks[rng.integers(len(blocks), size=third)], True, axis=1)
        X[:third] = np.where(fresh, X[:third], best)
        X[-sixth:] = (best + 0.15 * rng.standard_normal((sixth, d))).clip(0, 1)
        return X

    def _without_process(self) -> Candidate:
        """Any point; or, half the time, the best with one block drawn afresh."""
        history, rng, blocks = self.history, self.task.rng, self.task.blocks
        X = rng.random((8, history.dim))
        if blocks is not None and history.best is not None and rng.random() < 0.5:
            fresh = np.isin(np.arange(history.dim), blocks[rng.integers(len(blocks))])
            X = np.where(fresh, X, history.X[history.best])
        return Candidate(X[self._allowed(X, None).argmax()], np.inf)

    def _allowed(self, X: np.ndarray, outside: tuple[np.ndarray, float] | None) -> np.ndarray:
        """Outside the ball, and nearer to a success than to a failure."""
        allowed = np.ones(len(X), bool) if outside is None else np.linalg.norm(X - outside[0], axis=1) > outside[1]
        if (failed := np.isnan(self.history.y)).any():
            known = self.history.X
            allowed &= ~failed[((known * known).sum(axis=1) - 2 * X @ known.T).argmin(axis=1)]
        return allowed
