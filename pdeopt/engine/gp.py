"""A Gaussian process conditioned on values, and on gradients where they exist.

X (n, d)   the points; those with a gradient come first, k of them
y (n,)     their values
G (n, d)   their gradients, with rows of NaN where there is none
z          a point divided by the length scales; D is a difference of two, and q = |D|² / 2
K (N, N)   the correlation of the N = n + k d observations: the values, then the gradients point by point

The prior mean is a constant. It and the prior variance take their most likely values.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from pdeopt.engine.kernels import Kernel, matern52


class GaussianProcess:
    """The posterior for given length scales. Costs N³/3 to build, and N² for each predicted deviation."""

    def __init__(
        self,
        X: np.ndarray,
        y: np.ndarray,
        G: np.ndarray | None,
        lengths: np.ndarray | float,
        kernel: Kernel = matern52,
        nugget: float = 1e-10,
    ) -> None:
        G = np.full(X.shape, np.nan) if G is None else G
        absent = np.isnan(G[:, 0])
        order = np.argsort(absent, kind="stable")
        self.X, self.y, self.G = X[order], y[order], G[order]
        self.lengths, self.kernel = np.broadcast_to(lengths, X.shape[1]), kernel
        self._n, self._k = len(X), int((~absent).sum())
        self._Z = self.X / self.lengths
        self._factor, self.nugget = _factorise(self.correlation(), nugget)

        offset = self.y.min()
        self._observed = np.concatenate([self.y - offset, (self.G[: self._k] * self.lengths).ravel()])
        constant = (np.arange(len(self._observed)) < self._n).astype(float)
        data, ones = self._whiten(np.array([self._observed, constant]))
        level = ones @ data / (ones @ ones)
        data = data - level * ones
        self.prior_mean = offset + level
        self.prior_deviation = float(np.sqrt(data @ data / len(data))) or 1.0  # 1 for flat data, which have no scale
        self._weights = self._whiten(data[None], back=True)[0]

    def correlation(self) -> np.ndarray:
        """K, without the nugget."""
        n, k, d = self._n, self._k, self.X.shape[1]
        D, (phi, phi1, phi2) = self._differences(self.X, 2)
        K = np.empty((n + k * d, n + k * d))
        K[:n] = self._cross(D, phi, phi1)
        K[n:, :n] = K[:n, n:].T
        blocks = K[n:, n:].reshape(k, d, k, d)  # a view
        D = D[:k, :k]
        np.multiply((-phi2[:k, :k, None] * D).transpose(0, 2, 1)[..., None], D[:, None], out=blocks)
        np.einsum("iaja->aij", blocks)[...] -= phi1[:k, :k]
        return K

    def mean(self, X: np.ndarray) -> np.ndarray:
        """The posterior mean at each row of X."""
        D, (phi, phi1) = self._differences(X, 1)
        return self.prior_mean + self._cross(D, phi, phi1) @ self._weights

    def predict(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean and standard deviation at each row of X."""
        D, (phi, phi1) = self._differences(X, 1)
        cross = self._cross(D, phi, phi1)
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
        white = []
        for X in (A, B):
            D, (phi, phi1) = self._differences(X, 1)
            white.append(self._whiten(self._cross(D, phi, phi1)))
        q = (((A[:, None] - B) / self.lengths) ** 2).sum(axis=2) / 2
        return self.prior_deviation**2 * (self.kernel(q, 0)[0] - white[0] @ white[1].T)

    def taylor(self, x: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Value, gradient and Hessian of the posterior mean at one point."""
        n, k = self._n, self._k
        D = x / self.lengths - self._Z
        phi = self.kernel(np.einsum("ja,ja->j", D, D) / 2, 3)
        a, B = self._weights[:n], self._weights[n:].reshape(k, len(x))
        along = np.zeros(n)
        along[:k] = np.einsum("ja,ja->j", B, D[:k])
        c0, c1, c2 = (a * phi[i] - along * phi[i + 1] for i in range(3))
        mixed = (B.T * phi[2][:k]) @ D[:k]
        hessian = (D.T * c2) @ D - mixed - mixed.T + c1.sum() * np.eye(len(x))
        gradient = c1 @ D - phi[1][:k] @ B
        return self.prior_mean + c0.sum(), gradient / self.lengths, hessian / np.outer(self.lengths, self.lengths)

    def believing(self, X: np.ndarray) -> "GaussianProcess":
        """The posterior once the values at X have turned out as predicted: the same mean, and less doubt near X."""
        if not len(X):
            return self
        y, G = np.append(self.y, self.mean(X)), np.vstack([self.G, np.full(X.shape, np.nan)])
        believer = GaussianProcess(np.vstack([self.X, X]), y, G, self.lengths, self.kernel, self.nugget)
        believer.prior_deviation = self.prior_deviation
        return believer

    @cached_property
    def log_likelihood(self) -> float:
        """The log density of the observations, up to a constant that depends on their number alone."""
        volume = np.log(self._factor.diagonal()).sum() - self._k * np.log(self.lengths).sum()
        return float(-len(self._weights) * np.log(self.prior_deviation) - volume)

    def likelihood_gradient(self) -> np.ndarray:
        """The derivative of `log_likelihood` with respect to the logarithm of each length scale.

        With w = K⁻¹ (observations - mean), it is tr(W dK)/2 for W = w wᵀ/σ² - K⁻¹ (Rasmussen and Williams, eq. 5.9),
        plus the terms that come from scaling the gradients.
        """
        n, k, d = self._n, self._k, self.X.shape[1]
        w = self._weights / self.prior_deviation
        inverse = np.tril(lapack.dpotri(self._factor, lower=True)[0])
        W = np.outer(w, w) - inverse - np.tril(inverse, -1).T
        mixed, blocks = W[:n, n:].reshape(n, k, d), W[n:, n:].reshape(k, d, k, d)
        D, (_, phi1, phi2, phi3) = self._differences(self.X, 3)
        Dn, Dk = D[:, :k], D[:k, :k]
        WD = np.einsum("iajb,ijb->ija", blocks, Dk)
        through_q = W[:n, :n] * phi1
        through_q[:, :k] -= 2 * phi2[:, :k] * (mixed * Dn).sum(axis=2)
        through_q[:k, :k] -= phi3[:k, :k] * (WD * Dk).sum(axis=2) + phi2[:k, :k] * np.einsum("iaja->ij", blocks)
        trace = 2 * (np.einsum("ij,ija->a", phi1[:, :k], mixed * Dn) + np.einsum("ij,ija->a", phi2[:k, :k], WD * Dk))
        trace -= np.einsum("ij,ija->a", through_q, D * D)
        scaling = k - (w[n:] * self._observed[n:] / self.prior_deviation).reshape(k, d).sum(axis=0)
        return trace / 2 + scaling

    def _differences(self, X: np.ndarray, order: int) -> tuple[np.ndarray, list[np.ndarray]]:
        D = (X / self.lengths)[:, None] - self._Z
        return D, self.kernel(np.einsum("ija,ija->ij", D, D) / 2, order)

    def _cross(self, D: np.ndarray, phi: np.ndarray, phi1: np.ndarray) -> np.ndarray:
        """The correlation (m, N) of the values at m points with the observations."""
        slopes = -phi1[:, : self._k, None] * D[:, : self._k]
        return np.hstack([phi, slopes.reshape(len(D), self._k * D.shape[2])])

    def _slope(self, D: np.ndarray, phi1: np.ndarray, phi2: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The gradient of (correlation · weights) at each of m points, with its own row of weights held fixed."""
        n, k = self._n, self._k
        B = weights[:, n:].reshape(len(D), k, D.shape[2])
        radial = weights[:, :n] * phi1
        radial[:, :k] -= phi2[:, :k] * np.einsum("ija,ija->ij", B, D[:, :k])
        return (radial[:, None] @ D - phi1[:, None, :k] @ B)[:, 0] / self.lengths

    def _whiten(self, rows: np.ndarray, back: bool = False) -> np.ndarray:
        """L⁻¹ applied to each row, where K = L Lᵀ; or L⁻ᵀ on the way back."""
        return blas.dtrsm(1.0, self._factor, rows.T, lower=True, trans_a=back).T

    def _deviation(self, white: np.ndarray) -> np.ndarray:
        return self.prior_deviation * np.sqrt(np.maximum(1 - np.einsum("ij,ij->i", white, white), 1e-16))


def _factorise(K: np.ndarray, nugget: float) -> tuple[np.ndarray, float]:
    """The lower Cholesky factor of K plus the nugget, which grows until there is one."""
    diagonal = K.diagonal().copy()
    while nugget < 10:
        np.fill_diagonal(K, diagonal + nugget)
        factor, failed = lapack.dpotrf(K.T, lower=True)
        if not failed:
            return factor, nugget
        nugget *= 100
    raise np.linalg.LinAlgError("the kernel matrix is not finite")


def fit(gp: GaussianProcess, steps: int = 10, spread: float = 0.7) -> GaussianProcess:
    """The same process with likelier length scales, for points in the unit cube.

    The logarithms of the scales have a weak normal prior on their mean, and one of deviation `spread` about that
    mean; 0 keeps their ratios. Each step of resilient ascent (Rprop) costs one factorisation and one inverse.
    """
    d = gp.X.shape[1]
    logs, stride, last = np.log(gp.lengths), np.full(d, 0.25), np.zeros(d)
    best, best_score = gp, -np.inf
    for step in range(steps + 1):
        centre, offsets = logs.mean() - np.log(0.25 * np.sqrt(d)), (logs - logs.mean()) / (spread or np.inf)
        score = gp.log_likelihood - (centre**2 + offsets @ offsets) / 2
        if score > best_score:
            best, best_score = gp, score
        if step == steps:
            break
        slope = gp.likelihood_gradient() - centre / d
        sign = np.sign(slope - offsets / spread if spread else np.full(d, slope.sum()))
        stride *= np.where(sign * last < 0, 0.5, np.where(sign * last > 0, 1.3, 1.0))
        logs, last = np.clip(logs + stride * sign, np.log(5e-3), np.log(20.0)), sign
        gp = GaussianProcess(gp.X, gp.y, gp.G, np.exp(logs), gp.kernel, gp.nugget)
    return best
