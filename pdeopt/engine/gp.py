"""Gaussian processes conditioned on values, and on gradients where they exist.

X (n, d)   the points; those with a gradient come first, k of them
y (n,)     their values
G (n, d)   their gradients, with rows of NaN where there is none
Λ (d, d)   the length scales: each row is a direction times its length. A vector stands for a diagonal Λ
z          a point in those units, x Λ⁻¹; D is a difference of two, and q = |D|² / 2
K (N, N)   the correlation of the N = n + k d observations: the values, then the gradients point by point

The prior mean is a constant. It and the prior variance take their most likely values.
"""

from copy import copy
from typing import Self

import numpy as np
import scipy  # loads `linalg` on first use: a search on quadratic models alone never waits for it

from pdeopt.engine.kernels import Kernel, matern52


class Posterior:
    """Predictions for given length scales. Costs N³/3 to build, and N² for each predicted deviation."""

    def __init__(
        self,
        X: np.ndarray,
        y: np.ndarray,
        G: np.ndarray | None,
        lengths: np.ndarray | float,
        kernel: Kernel = matern52,
        nugget: float = 1e-10,
    ) -> None:
        G = np.full(X.shape + y.shape[1:], np.nan) if G is None else G
        absent = np.isnan(G.reshape(len(X), -1)[:, 0])
        self._order = np.argsort(absent, kind="stable")
        self.X = X[self._order]
        self.kernel = kernel
        self._n = len(X)
        self._k = int((~absent).sum())
        self.lengths = np.asarray(lengths) if np.ndim(lengths) else np.full(X.shape[1], lengths)
        self._from_z = self.lengths if self.lengths.ndim == 2 else np.diag(self.lengths)
        self._to_z = np.linalg.inv(self._from_z)
        self._Z = self.X @ self._to_z
        self._factor, self.nugget = _factorise(self.correlation(), nugget)
        # Half the log determinant of the correlation, with the gradients in the units of x.
        self._volume = np.log(self._factor.diagonal()).sum() - self._k * np.linalg.slogdet(self._from_z)[1]
        is_value = np.arange(len(self._factor)) < self._n
        self._white_constant = self._whiten(is_value.astype(float)[None])[0]  # a function that is 1 everywhere
        self._condition(y, G)

    def _condition(self, y: np.ndarray, G: np.ndarray) -> None:
        """y and G may have a further, last axis: several outputs that share the kernel and the prior variance."""
        self.y, self.G = y[self._order], G[self._order]
        outputs = y.shape[1:]
        offset = self.y.min(axis=0)
        slopes = self._from_z @ self.G[: self._k] if outputs else self.G[: self._k] @ self._from_z.T
        self._observed = np.concatenate([self.y - offset, slopes.reshape(-1, *outputs)])
        white = self._whiten(self._observed.reshape(len(self._factor), -1).T)
        constant = self._white_constant
        level = white @ constant / (constant @ constant)  # generalised least squares
        white -= level[:, None] * constant
        self.prior_mean = offset + level.reshape(outputs)
        size = scipy.linalg.blas.dnrm2(white.ravel())  # unlike NumPy's norm, it cannot overflow
        self.prior_deviation = size / np.sqrt(len(self._factor)) if size else 1.0  # flat data have no scale
        self._weights = self._whiten(white, back=True).T.reshape(self._observed.shape)

    def with_values(self, y: np.ndarray, G: np.ndarray) -> Self:
        """The posterior for other data at the points that this one was given. Costs N²."""
        other = copy(self)
        other._condition(y, G)
        return other

    def with_lengths(self, lengths: np.ndarray) -> Self:
        return type(self)(self.X, self.y, self.G, lengths, self.kernel, self.nugget)

    def with_points(self, X: np.ndarray, y: np.ndarray) -> Self:
        """The posterior with these further values."""
        G = np.vstack([self.G, np.full(X.shape, np.nan)])
        return type(self)(np.vstack([self.X, X]), np.append(self.y, y), G, self.lengths, self.kernel, self.nugget)

    def believing(self, X: np.ndarray) -> Self:
        """The posterior once the values at X have turned out as predicted: the same mean, and less doubt near X."""
        if not len(X):
            return self
        believer = self.with_points(X, self.mean(X))
        believer.prior_deviation = self.prior_deviation
        return believer

    @property
    def log_likelihood(self) -> float:
        """The log density of the observations, up to a constant that depends on their number alone."""
        return float(-len(self._factor) * np.log(self.prior_deviation) - self._volume)

    def correlation(self) -> np.ndarray:
        """K, without the nugget."""
        n, k, d = self._n, self._k, self.X.shape[1]
        D, (phi, phi1, phi2) = self._differences(self.X, 2)
        K = np.empty((n + k * d, n + k * d))
        K[:n] = self._cross(D, phi, phi1)
        K[n:, :n] = K[:n, n:].T
        self._fill_gradient_blocks(K[n:, n:].reshape(k, d, k, d), D[:k, :k], phi1[:k, :k], phi2[:k, :k])
        return K

    def mean(self, X: np.ndarray) -> np.ndarray:
        """The posterior mean at each row of X."""
        return self.prior_mean + self._cross_at(X) @ self._weights

    def predict(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean and standard deviation at each row of X."""
        cross = self._cross_at(X)
        return self.prior_mean + cross @ self._weights, self._deviation(self._whiten(cross))

    def predict_with_gradients(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Mean (m,), deviation (m,), and their gradients (m, d) with respect to the rows of X."""
        D, (phi, phi1, phi2) = self._differences(X, 2)
        cross = self._cross(D, phi, phi1)
        white = self._whiten(cross)
        deviation = self._deviation(white)
        mean_slope = self._slope(D, phi1, phi2, np.broadcast_to(self._weights, cross.shape))
        explained_slope = self._slope(D, phi1, phi2, self._whiten(white, back=True))
        deviation_slope = -explained_slope * (self.prior_deviation * (self.prior_deviation / deviation))[:, None]
        return self.prior_mean + cross @ self._weights, deviation, mean_slope, deviation_slope

    def covariance(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        """The posterior covariance between the rows of A and those of B."""
        explained = self._whiten(self._cross_at(A)) @ self._whiten(self._cross_at(B)).T
        return self.prior_deviation**2 * (self._prior((A[:, None] - B) @ self._to_z) - explained)

    def _differences(self, X: np.ndarray, order: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """D (m, n, d) from the process's points to the rows of X, and the kernel with its derivatives there."""
        D = (X @ self._to_z)[:, None] - self._Z
        return D, self.kernel(np.einsum("ija,ija->ij", D, D) / 2, order)

    def _cross_at(self, X: np.ndarray) -> np.ndarray:
        D, (phi, phi1) = self._differences(X, 1)
        return self._cross(D, phi, phi1)

    def _whiten(self, rows: np.ndarray, back: bool = False) -> np.ndarray:
        """L⁻¹ applied to each row, where K = L Lᵀ; or L⁻ᵀ on the way back."""
        return scipy.linalg.blas.dtrsm(1.0, self._factor, rows.T, lower=True, trans_a=back).T

    def _deviation(self, white: np.ndarray) -> np.ndarray:
        return self.prior_deviation * np.sqrt(np.maximum(1 - np.einsum("ij,ij->i", white, white), 1e-16))

    # The four methods below are the kernel φ(q) and its derivatives. Another kind of kernel overrides them.

    def _prior(self, D: np.ndarray) -> np.ndarray:
        """The correlation of values with values."""
        return self.kernel((D * D).sum(axis=-1) / 2, 0)[0]

    def _cross(self, D: np.ndarray, phi: np.ndarray, phi1: np.ndarray) -> np.ndarray:
        """The correlation (m, N) of the values at m points with the observations."""
        slopes = -phi1[:, : self._k, None] * D[:, : self._k]
        return np.hstack([phi, slopes.reshape(len(D), self._k * D.shape[2])])

    def _fill_gradient_blocks(self, blocks: np.ndarray, D: np.ndarray, phi1: np.ndarray, phi2: np.ndarray) -> None:
        """The correlation (k, d, k, d) of gradients with gradients."""
        np.multiply((-phi2[..., None] * D).transpose(0, 2, 1)[..., None], D[:, None], out=blocks)
        np.einsum("iaja->aij", blocks)[...] -= phi1  # a view of each block's diagonal

    def _slope(self, D: np.ndarray, phi1: np.ndarray, phi2: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The gradient of (correlation · weights) at each of m points, with its own row of weights held fixed."""
        n, k = self._n, self._k
        B = weights[:, n:].reshape(len(D), k, D.shape[2])
        radial = weights[:, :n] * phi1
        radial[:, :k] -= phi2[:, :k] * np.einsum("ija,ija->ij", B, D[:, :k])
        return (radial[:, None] @ D - phi1[:, None, :k] @ B)[:, 0] @ self._to_z.T


class GaussianProcess(Posterior):
    """The posterior of a kernel φ(q), with the higher derivatives that local models and fitting need."""

    def linearise(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean at one point, and its gradient (d,); for m outputs, its Jacobian (m, d)."""
        D, (phi, phi1, phi2) = self._differences(x[None], 2)
        value = self.prior_mean + self._cross(D, phi, phi1)[0] @ self._weights
        D, phi1, phi2 = D[0], phi1[0], phi2[0]
        k = self._k
        by_gradients = -(phi2[:k] * D[:k].T)[..., None] * D[:k] - phi1[:k, None] * np.eye(len(x))[:, None]
        by_z = np.hstack([phi1 * D.T, by_gradients.reshape(len(x), -1)])
        return value, (self._to_z @ by_z @ self._weights).T

    def hessian(self, x: np.ndarray, mixture: np.ndarray | None = None) -> np.ndarray:
        """That of the posterior mean at one point; for m outputs, that of their `mixture` (m,)."""
        n, k = self._n, self._k
        weights = self._weights if mixture is None else self._weights @ mixture
        D = x @ self._to_z - self._Z
        phi = self.kernel(np.einsum("ja,ja->j", D, D) / 2, 3)
        B = weights[n:].reshape(k, len(x))
        along = np.zeros(n)
        along[:k] = np.einsum("ja,ja->j", B, D[:k])
        first = weights[:n] * phi[1] - along * phi[2]
        second = weights[:n] * phi[2] - along * phi[3]
        mixed = (B.T * phi[2][:k]) @ D[:k]
        return self._to_z @ ((D.T * second) @ D - mixed - mixed.T + first.sum() * np.eye(len(x))) @ self._to_z.T

    def likelihood_gradient(self) -> np.ndarray:
        """The derivative of `log_likelihood` with respect to a symmetric E (d, d) that turns Λ into exp(E) Λ.

        With w = K⁻¹ (observations - mean), it is tr(W dK)/2 for W = w wᵀ/σ² - K⁻¹ (Rasmussen and Williams, eq. 5.9),
        plus the terms that come from scaling the gradients. dK follows from dD = -D E.
        """
        n, k, d = self._n, self._k, self.X.shape[1]
        w = self._weights.reshape(n + k * d, -1) / self.prior_deviation
        observed = self._observed.reshape(w.shape) / self.prior_deviation
        inverse = scipy.linalg.lapack.dpotri(self._factor, lower=True)[0]  # its upper triangle is zero
        W = w @ w.T - inverse - inverse.T
        W[np.diag_indices_from(W)] += inverse.diagonal()
        mixed = W[:n, n:].reshape(n, k, d)
        blocks = W[n:, n:].reshape(k, d, k, d)
        D, (_, phi1, phi2, phi3) = self._differences(self.X, 3)
        WD = np.einsum("iajb,ijb->ija", blocks, D[:k, :k])
        by_q = W[:n, :n] * phi1
        by_q[:, :k] -= 2 * phi2[:, :k] * (mixed * D[:, :k]).sum(axis=2)
        by_q[:k, :k] -= phi3[:k, :k] * (WD * D[:k, :k]).sum(axis=2) + phi2[:k, :k] * np.einsum("iaja->ij", blocks)
        by_D = by_q[..., None] * D
        by_D[:, :k] -= 2 * phi1[:, :k, None] * mixed
        by_D[:k, :k] -= 2 * phi2[:k, :k, None] * WD
        slope = k * np.eye(d) - by_D.reshape(-1, d).T @ D.reshape(-1, d) / 2
        shape = (k, d, w.shape[1])
        slope -= np.tensordot(w[n:].reshape(shape), observed[n:].reshape(shape), axes=([0, 2], [0, 2]))
        return (slope + slope.T) / 2


def _factorise(K: np.ndarray, nugget: float) -> tuple[np.ndarray, float]:
    """The lower Cholesky factor of K plus the nugget, which grows until there is one."""
    diagonal = K.diagonal().copy()
    while nugget < 10:
        np.fill_diagonal(K, diagonal + nugget)
        factor, failed = scipy.linalg.lapack.dpotrf(K.T, lower=True)
        if not failed:
            return factor, nugget
        nugget *= 100
    raise np.linalg.LinAlgError("the kernel matrix is not finite")


def fit(gp: GaussianProcess, steps: int = 10, spread: float = 0.7, usual: float | None = None) -> GaussianProcess:
    """The same process with likelier length scales. If they are a matrix, their directions turn as well.

    The mean of their logarithms has a unit normal prior about log(`usual`), by default a quarter of the unit cube's
    diagonal. Each has a normal prior of deviation `spread` about that mean; 0 keeps their ratios.
    A step costs one factorisation, and one inverse if it succeeds.
    """
    d = gp.X.shape[1]
    log_usual = np.log(usual or 0.25 * np.sqrt(d))
    precision = spread**-2 if spread else 0.0

    def log_posterior(gp: GaussianProcess) -> tuple[float, np.ndarray]:
        """Also the gradient of the prior's share."""
        axes, lengths, _ = np.linalg.svd(gp._from_z)
        logs = np.log(lengths)
        size = logs.mean() - log_usual
        shape = logs - logs.mean()
        prior = -(size**2 + precision * shape @ shape) / 2
        return gp.log_likelihood + prior, -(axes * (size / d + precision * shape)) @ axes.T

    score, prior_slope = log_posterior(gp)
    slope = None  # of the score at `gp`, once it is needed
    stride = 0.4
    for _ in range(steps):
        if slope is None:
            slope = gp.likelihood_gradient() + prior_slope
            slope = slope if spread else np.trace(slope) * np.eye(d)
        trial = gp.with_lengths(_stretched(gp.lengths, slope, stride, log_usual))
        trial_score, trial_prior_slope = log_posterior(trial)
        if trial_score > score:
            gp, score, prior_slope = trial, trial_score, trial_prior_slope
            slope = None
        else:
            stride /= 2.5
    return gp


def _stretched(lengths: np.ndarray, slope: np.ndarray, stride: float, log_usual: float) -> np.ndarray:
    """A step uphill that changes no logarithm by more than `stride`, and keeps each within 5 of the usual one."""
    limits = np.exp([log_usual - 5, log_usual + 5])
    if lengths.ndim == 1:
        return (lengths * np.exp(stride * np.tanh(slope.diagonal() / 2))).clip(*limits)
    rates, axes = np.linalg.eigh(slope)
    _, sizes, directions = np.linalg.svd((axes * np.exp(stride * np.tanh(rates / 2))) @ axes.T @ lengths)
    return sizes.clip(*limits)[:, None] * directions
