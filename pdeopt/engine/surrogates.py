"""Local Gaussian processes around the centre of a descent, and their minimisation within the trust region.

Everything is a function of the step s from the centre. A surrogate matches the centre's value, and its derivatives
if they are known, exactly: the nugget would otherwise blur the last digits.
"""

from typing import NamedTuple, Protocol

import numpy as np

from pdeopt.engine.block_sum import BlockSum
from pdeopt.engine.gp import GaussianProcess, fit
from pdeopt.engine.history import Sample
from pdeopt.engine.kernels import rational_quadratic
from pdeopt.engine.strategy import Task
from pdeopt.engine.trust_region import box_step
from pdeopt.engine.warp import warped

NUGGET = 1e-13  # of the prior variance: little more than rounding, since the last digits of a minimum depend on it


class Lengths(NamedTuple):
    """The length scales that one fit hands to the next."""

    local: np.ndarray | None = None  # (d, d)
    block: np.ndarray | None = None  # those of a `BlockSum`


class Surrogate(Protocol):
    lengths: Lengths

    def change(self, step: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the change of the objective from the centre to the step, and its gradient there."""

    def curvature(self, step: np.ndarray) -> np.ndarray:
        """Return its Hessian there, or an approximation."""


def on_sample(task: Task, sample: Sample, lengths: Lengths, warp: bool) -> Surrogate:
    """Fit a surrogate to the residuals if every point has equally many, and otherwise to the values."""
    evaluations = [task.history.evaluations[row] for row in sample.rows]
    residuals = [e.residuals for e in evaluations if e.residuals is not None]
    if len(residuals) < len(evaluations) or len({len(r) for r in residuals}) > 1:
        return ValueSurrogate(sample, lengths, warp)
    J = np.full((*sample.X.shape, len(residuals[0])), np.nan)
    for i, evaluation in enumerate(evaluations):
        if evaluation.jacobian is not None:
            J[i] = evaluation.jacobian.T[sample.order[i]]
    return ResidualSurrogate(sample.X, np.array(residuals), J, task.blocks, lengths)


def local_process(steps: np.ndarray, y: np.ndarray, G: np.ndarray, lengths: np.ndarray | None) -> GaussianProcess:
    """Return a process with the descent's last length scales, rescaled if the points span far more or far less."""
    if lengths is None:
        lengths = np.eye(steps.shape[1]) * np.linalg.norm(steps, axis=1).max() * (2 if len(steps) == 2 else 0.7)
    span = np.linalg.norm(steps @ np.linalg.inv(lengths), axis=1).max()
    return GaussianProcess(steps, y, G, lengths * span / np.clip(span, 1 / 30, 10), rational_quadratic, NUGGET)


def fitted(gp: GaussianProcess) -> GaussianProcess:
    """Fit the length scales and their directions. The prior is firmer in more dimensions, with more to learn."""
    spread = 0.4 * (2 / gp.X.shape[1]) ** 0.25
    return fit(gp, steps=4, spread=spread, usual=2 * float(np.linalg.norm(gp.X, axis=1).max()))


class ValueSurrogate:
    """A process on values and gradients. The sample's first point is the centre."""

    def __init__(self, sample: Sample, lengths: Lengths, warp: bool) -> None:
        y = sample.y - sample.y[0]
        gp = local_process(sample.X - sample.X[0], y, sample.G, lengths.local)
        self.gp = fitted(warped(gp, y, sample.G)[0] if warp else gp)
        self.lengths = Lengths(self.gp.lengths)
        self._value, slope = self.gp.linearise(np.zeros(sample.X.shape[1]))
        self._tilt = np.nan_to_num(sample.G[0] - slope)

    def change(self, step: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = self.gp.linearise(step)
        return float(value - self._value + self._tilt @ step), slope + self._tilt

    def curvature(self, step: np.ndarray) -> np.ndarray:
        return self.gp.hessian(step)


class ResidualSurrogate:
    """A process on residuals R (n, m) and transposed Jacobians J (n, d, m). The first point is the centre.

    With blocks, a sum over them takes its place if that is likelier.
    """

    def __init__(
        self, X: np.ndarray, R: np.ndarray, J: np.ndarray, blocks: np.ndarray | None, lengths: Lengths
    ) -> None:
        spanning = np.vstack([R, np.nan_to_num(J).reshape(-1, R.shape[1])])
        if len(spanning) < R.shape[1]:  # every prediction lies in the span of these rows
            basis = np.linalg.qr(spanning.T)[0]
            R, J = R @ basis, J @ basis
        self.gp: GaussianProcess | BlockSum = fitted(local_process(X - X[0], R, J, lengths.local))
        self.lengths = Lengths(self.gp.lengths)
        if blocks is not None and blocks.size == X.shape[1]:
            block_sum = BlockSum(X, R, J, blocks, lengths.block)
            self.lengths = Lengths(self.gp.lengths, block_sum.lengths)
            if block_sum.log_likelihood > self.gp.log_likelihood:
                self.gp = block_sum
        self._centre = R[0]
        self._value, slope = self.gp.linearise(np.zeros(X.shape[1]))
        self._tilt = np.nan_to_num(J[0].T - slope)

    def _linearise(self, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The change of the residuals, and their Jacobian."""
        value, jacobian = self.gp.linearise(step)
        return value - self._value + self._tilt @ step, jacobian + self._tilt

    def change(self, step: np.ndarray) -> tuple[float, np.ndarray]:
        change, jacobian = self._linearise(step)
        return float(change @ (self._centre + change / 2)), (self._centre + change) @ jacobian

    def curvature(self, step: np.ndarray) -> np.ndarray:
        """Return the whole Hessian, or Gauss-Newton's wherever that is far from convex."""
        change, jacobian = self._linearise(step)
        gauss_newton = jacobian.T @ jacobian
        whole = gauss_newton + self.gp.hessian(step, self._centre + change)
        curvatures = np.linalg.eigvalsh(whole)
        return whole if curvatures[0] > -1e-4 * curvatures[-1] else gauss_newton


def minimise(surrogate: Surrogate, radius: float, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, float]:
    """A few damped Newton steps within the trust region and the box. Returns the step and the decrease it promises."""
    step = np.zeros_like(lower)
    change, slope = surrogate.change(step)
    for _ in range(8):
        H = surrogate.curvature(step)
        trial = box_step(slope - H @ step, H, radius, lower, upper)
        for _ in range(6):
            trial_change, trial_slope = surrogate.change(trial)
            if trial_change < change:
                break
            trial = step + 0.4 * (trial - step)
        else:
            break
        gain = change - trial_change
        step, change, slope = trial, trial_change, trial_slope
        if gain < -1e-4 * change:
            break
    return step, -change
