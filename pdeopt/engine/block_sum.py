"""A model of residuals that are a sum of one and the same function of each block, as the fields of sources are.

r(x) = Σ_b φ(x_b). One process on φ serves all the blocks, so each evaluation gives φ's Jacobian at several places, in
the few dimensions of one block. Of φ's values it gives only the sum.
"""

from typing import Self

import numpy as np

from pdeopt.engine.gp import GaussianProcess, fit
from pdeopt.engine.kernels import rational_quadratic

USUAL_LENGTH = 0.5


class _Term(GaussianProcess):
    """The process on φ. Its points come in runs of `count`, each with an equal share of its evaluation's value.

    Noise as large as the prior, which sums to zero over each run, leaves only the sum of those shares informative.
    """

    def __init__(self, X: np.ndarray, y: np.ndarray, G: np.ndarray, lengths: np.ndarray, count: int) -> None:
        self._count, self._runs = count, len(X) // count
        super().__init__(X, y, G, lengths, rational_quadratic, nugget=1e-12)
        self._informative = len(self._factor) - len(X) + self._runs
        self.prior_deviation *= np.sqrt(len(self._factor) / self._informative)

    def correlation(self) -> np.ndarray:
        K = super().correlation()
        K[: self._n, : self._n] += np.kron(np.eye(self._runs), np.eye(self._count) - 1 / self._count)
        return K

    def with_lengths(self, lengths: np.ndarray) -> Self:
        return type(self)(self.X, self.y, self.G, lengths, self._count)

    @property
    def log_likelihood(self) -> float:
        """That of the sums and the Jacobians, comparable with an ordinary process on them."""
        volume = self._volume + self._runs * np.log(self._count) / 2
        return float(-self._informative * np.log(self.prior_deviation) - volume)


class BlockSum:
    """From points X (n, d), residuals R (n, m) and transposed Jacobians J (n, d, m); `blocks` cover all d.

    Like a local process, it is a function of the step from the first point.
    """

    def __init__(
        self, X: np.ndarray, R: np.ndarray, J: np.ndarray, blocks: np.ndarray, lengths: np.ndarray | None
    ) -> None:
        count, size = blocks.shape
        self._centre, self._blocks = X[0], blocks
        shares = np.repeat(R / count, count, axis=0)
        slopes = J[:, blocks].reshape(-1, size, R.shape[1])
        lengths = np.full(size, USUAL_LENGTH) if lengths is None else lengths
        term = _Term(X[:, blocks].reshape(-1, size), shares, slopes, lengths, count)
        self._term = fit(term, steps=4, spread=1.5, usual=USUAL_LENGTH)
        self.lengths, self.log_likelihood = self._term.lengths, self._term.log_likelihood

    def linearise(self, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        terms = [self._term.linearise(point) for point in (self._centre + step)[self._blocks]]
        by_block = np.hstack([jacobian for _, jacobian in terms])
        return np.sum([value for value, _ in terms], axis=0), by_block[:, np.argsort(self._blocks.ravel())]

    def hessian(self, step: np.ndarray, mixture: np.ndarray) -> np.ndarray:
        H = np.zeros((len(step), len(step)))
        for block in self._blocks:
            H[np.ix_(block, block)] = self._term.hessian((self._centre + step)[block], mixture)
        return H
