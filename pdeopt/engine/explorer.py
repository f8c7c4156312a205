"""The global side of LAGO: a Gaussian process on the filtered history, and the candidate that it proposes."""

from typing import NamedTuple

import numpy as np

from pdeopt.engine.acquisition import Acquisition, ascend, log_expected_improvement
from pdeopt.engine.additive import AdditiveProcess
from pdeopt.engine.gp import GaussianProcess, Posterior, fit
from pdeopt.engine.kernels import matern52, rational_quadratic
from pdeopt.engine.presets import Preset
from pdeopt.engine.ssei_subspaces import draw_subspaces
from pdeopt.engine.strategy import Task
from pdeopt.engine.symmetry import aligned, near
from pdeopt.engine.warp import warped

# So that the cost of a step stops growing:
MOST_VALUES = 160
MOST_OBSERVATIONS = 400
MOST_PENDING = 128

CANDIDATES = 256
CLIMBS = 6  # from the best candidates
CLIMB_STEPS = 12
CORNER_PENALTY = 2.0  # in log EI or log PI
NUGGET = 1e-8  # of the prior variance
ABSOLUTE_NUGGET = 1e-9  # that of the authors' code

type Ball = tuple[np.ndarray, float]  # centre and radius


class Candidate(NamedTuple):
    u: np.ndarray
    improvement: float  # expected


class Explorer:
    """Filters the history into a process, which is built when a candidate needs it, and maximises its acquisition."""

    def __init__(self, task: Task, preset: Preset) -> None:
        self.task = task
        self.preset = preset
        self.history = task.history
        self._kept: list[int] = []  # the rows of the history that have passed the filter, oldest first
        self._process: Posterior | None = None  # on those rows
        self._usual_length = 0.25 * np.sqrt(self.history.dim)
        self._lengths = np.full(self.history.dim, self._usual_length)
        self._additive_length = 0.3
        self._additive = False  # whether that process was the likelier at the last fit
        self._fitted_at = 0  # the number of evaluations then

    @property
    def length(self) -> float:
        """The paper's ℓ: one length scale for all axes, in the usual convention of the Matérn kernel."""
        return float(np.sqrt(5 / 3) * np.exp(np.log(self._lengths).mean()))

    def admit(self, row: int) -> None:
        """A success that no descent chose enters as it is."""
        self._kept.append(row)
        self._process = None

    def admit_step(self, row: int, centre: int) -> None:
        """The filter. `centre` is that of the descent that made this row, after the step was judged.

        A step enters only if it is far enough from the centre and below the points near it, which it then replaces.
        """
        if not self.task.affords_processes or self.history.evaluations[row].failure:
            return
        if row != centre and not self.preset.rejected_steps:
            return
        X, y = self.history.X, self.history.y
        self._process = None
        spacing = self.preset.nu * min(self.length, self._usual_length)
        if row != centre and np.linalg.norm(X[row] - X[centre]) < spacing:
            return
        kept = self._capped()
        crowded = near(X[kept], X[row], spacing, self.task.blocks)
        if (y[kept[crowded]] > y[row]).all():
            self._kept = [*kept[~crowded].tolist(), row]

    def _capped(self) -> np.ndarray:
        """The kept rows. Past the cap, the oldest are forgotten, except those with the lowest values."""
        kept = np.array(self._kept, int)
        if len(kept) > MOST_VALUES:
            higher = np.sort(np.argsort(self.history.y[kept], kind="stable")[MOST_VALUES // 2 :])
            kept = np.delete(kept, higher[: len(kept) - MOST_VALUES])
            self._kept = kept.tolist()
        return kept

    def process(self) -> Posterior:
        if self._process is None:
            X, y, G = self._training_set()
            if self._is_due_for_fit():
                self._process = self._refit(X, y, G)
            elif self._additive:
                self._process = AdditiveProcess(X, y, G, self._additive_length, rational_quadratic, NUGGET)
            else:
                self._process, _ = self._ordinary(X, y, G)
        return self._process

    def hessian(self, u: np.ndarray) -> np.ndarray | None:
        """Return the Hessian of the posterior mean, unless the process is the additive one."""
        gp = self.process()
        return gp.hessian(u) if isinstance(gp, GaussianProcess) else None

    def _training_set(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """X, the values above the best, and G. Where there is no room for all gradients, the lowest keep theirs."""
        history, kept = self.history, self._capped()
        lowest_first = kept[np.argsort(history.y[kept], kind="stable")]
        sample = history.sample(lowest_first, history.X[history.best], self.task.blocks)
        room = (MOST_OBSERVATIONS - len(kept)) // history.dim
        sample.G[np.cumsum(np.isfinite(sample.G[:, 0])) > room] = np.nan
        return sample.X, sample.y - history.lowest, sample.G

    def _is_due_for_fit(self) -> bool:
        due = 1.1 * self._fitted_at if self.preset.rare_fits else self._fitted_at + 10
        return not self._fitted_at or len(self.history) >= due

    def _ordinary(self, X: np.ndarray, y: np.ndarray, G: np.ndarray) -> tuple[GaussianProcess, float]:
        """Return the process that is not additive, and the logarithm of its warp's Jacobian."""
        kernel = rational_quadratic if self.preset.smooth else matern52
        gp = GaussianProcess(X, y, G, self._lengths, kernel, NUGGET)
        if self.preset.absolute_nugget and gp.prior_deviation**2 * NUGGET > ABSOLUTE_NUGGET:
            gp = GaussianProcess(X, y, G, self._lengths, kernel, max(ABSOLUTE_NUGGET / gp.prior_deviation**2, 1e-16))
        return warped(gp, y, G) if self.preset.warp else (gp, 0.0)

    def _refit(self, X: np.ndarray, y: np.ndarray, G: np.ndarray) -> Posterior:
        """Fit the length scales of both processes, and return the likelier."""
        gp, log_jacobian = self._ordinary(X, y, G)
        spread = np.sqrt(0.5 / self.history.dim) if self.preset.smooth else 0.0
        gp = fit(gp, steps=4 if self.preset.rare_fits else 10, spread=spread)
        self._lengths = gp.lengths
        self._fitted_at = len(self.history)
        if not self.preset.additive or self.history.dim == 1:
            return gp
        lengths = np.clip(self._additive_length * np.array([1 / 1.4, 1, 1.4]), 0.01, 2)
        additives = (AdditiveProcess(X, y, G, length, rational_quadratic, NUGGET) for length in lengths)
        additive = max(additives, key=lambda process: process.log_likelihood)
        self._additive_length = additive.lengths[0]
        self._additive = additive.log_likelihood > gp.log_likelihood + log_jacobian
        return additive if self._additive else gp

    def lowest_mean(self) -> np.ndarray:
        """The minimiser of the posterior mean."""
        best = self.history.X[self.history.best]
        return self._maximise(Acquisition(self.process(), 0.0, "ucb", 0.0), best, np.ones(len(best), bool), None)

    def candidate(self, outside: Ball | None) -> Candidate:
        """The best new point, outside a ball if one is given.

        While others are pending, it is an SSEI point: the best in a random subspace through the best point.
        """
        history = self.history
        if history.best is None or history.is_flat() or not self.task.affords_processes:
            return self._without_process()
        best = history.X[history.best]
        pending = aligned(history.pending[-MOST_PENDING:], best, self.task.blocks)
        gp = self.process().believing(pending)
        free = draw_subspaces(self.task.rng, history.dim, 1)[0] if len(pending) else np.ones(history.dim, bool)
        u = self._maximise(Acquisition(gp, 0.0, self.preset.acquisition, self.preset.beta), best, free, outside)
        mean, deviation = gp.predict(u[None])
        log_improvement, _, _ = log_expected_improvement(mean, deviation, 0.0)
        return Candidate(u, float(np.exp(log_improvement[0])))

    def _maximise(
        self, acquisition: Acquisition, best: np.ndarray, free: np.ndarray, outside: Ball | None
    ) -> np.ndarray:
        """Climb from the most promising of many random points, in the `free` coordinates."""
        inward = CORNER_PENALTY / len(best) if self.preset.inward and acquisition.name != "ucb" else 0.0

        def penalty(X: np.ndarray) -> np.ndarray:
            return np.where(self._allowed(X, outside), inward * ((2 * X - 1) ** 4).sum(axis=1), np.inf)

        def score(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            scores, slopes = acquisition.with_gradients(X)
            return scores - penalty(X), slopes - 8 * inward * (2 * X - 1) ** 3

        X = aligned(np.where(free, self._scatter(best), best), best, self.task.blocks)
        starts = X[np.argsort(penalty(X) - acquisition(X), kind="stable")[:CLIMBS]]
        ends, _ = ascend(score, starts, CLIMB_STEPS, 0.05 * free)
        if self.task.constraints:
            ends = self.task.constraints.moved(ends)
        ends = aligned(ends, best, self.task.blocks)
        return ends[(acquisition(ends) - penalty(ends)).argmax()]

    def _scatter(self, best: np.ndarray) -> np.ndarray:
        """Random points: anywhere, around the best, and the best with a few coordinates or one block drawn afresh."""
        rng, blocks, d = self.task.rng, self.task.blocks, len(best)
        third, sixth = CANDIDATES // 3, CANDIDATES // 6
        X = rng.random((CANDIDATES, d))
        fresh = rng.random((third, d)) < 1.5 / d
        if blocks is not None:
            fresh[:] = False
            np.put_along_axis(fresh, blocks[rng.integers(len(blocks), size=third)], True, axis=1)
        X[:third] = np.where(fresh, X[:third], best)
        X[-sixth:] = (best + 0.15 * rng.standard_normal((sixth, d))).clip(0, 1)
        return X

    def _without_process(self) -> Candidate:
        """Draw any point; or with blocks, half the time, the best point with one block drawn afresh."""
        history, rng, blocks = self.history, self.task.rng, self.task.blocks
        X = rng.random((8, history.dim))
        if blocks is not None and history.best is not None and rng.random() < 0.5:
            fresh = np.zeros(history.dim, bool)
            fresh[blocks[rng.integers(len(blocks))]] = True
            X = np.where(fresh, X, history.X[history.best])
        return Candidate(X[self._allowed(X, None).argmax()], np.inf)

    def _allowed(self, X: np.ndarray, outside: Ball | None) -> np.ndarray:
        """Return which points lie outside the ball, and nearer to a success than to a failure."""
        allowed = np.ones(len(X), bool)
        if outside is not None:
            centre, radius = outside
            allowed &= np.linalg.norm(X - centre, axis=1) > radius
        if self.history.failures:
            known = self.history.X
            nearest = ((known * known).sum(axis=1) - 2 * X @ known.T).argmin(axis=1)  # |x|² is the same for all
            allowed &= ~np.isnan(self.history.y[nearest])
        return allowed
