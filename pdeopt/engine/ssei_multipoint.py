"""Several points in one subspace: the multi-point acquisition (SSqEI), maximised greedily by Monte Carlo.

qEI(x_1..x_k) = E[max(best - min_i f(x_i), 0)] is submodular, so adding the point of largest gain, again and again,
comes within 1 - 1/e of its maximum (Wilson and others, arXiv 1805.10196). Given the values y at the points so far, the
gain of x is an ordinary EI, on the posterior conditioned on y and with min(best, y) as the value to beat. So only y is
sampled, and a gain stays informative where no sample would improve. PI gains only in the samples that have not yet
improved; UCB is linear in the mean, and needs only the conditioned deviation.

C (m, d)       candidates in the subspace
means (s, m)   the posterior mean at them, in each of s samples of y
L (k, m)       rows of the Cholesky factor of their covariance, pivoted on the k points so far
"""

import numpy as np
import scipy

from pdeopt.engine.acquisition import Acquisition, log_expected_improvement, log_probability_of_improvement
from pdeopt.engine.ssei_subspaces import scatter, score_all

SAMPLES = 64
POOL = 8  # random points for each candidate
# Each point costs a pass over the candidates, so the cost of a large batch would grow with its square.
MOST_POINTS, MOST_CANDIDATES = 64, 400


def several_points(
    acquisition: Acquisition,
    first: np.ndarray,
    centre: np.ndarray,
    reach: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """`first`, which maximises the one-point acquisition, and up to `count` - 1 more within `reach` (d,)."""
    C = np.vstack([first, _candidates(acquisition, centre, reach, min(160 + 8 * count, MOST_CANDIDATES), rng)])
    gp = acquisition.gp
    mean, deviation = gp.predict(C)
    covariance = gp.covariance(C, C)
    variance = deviation**2
    floor = (1e-8 * gp.prior_deviation) ** 2
    means = np.tile(mean, (SAMPLES, 1))
    bests = np.full((SAMPLES, 1), acquisition.best)
    quantiles = scipy.special.ndtri((np.arange(SAMPLES) + 0.5) / SAMPLES)
    L = np.empty((0, len(C)))
    chosen = [0]
    while len(chosen) < min(count, len(C), MOST_POINTS):
        last = chosen[-1]
        row = (covariance[last] - L[:, last] @ L) / np.sqrt(variance[last] + 1e4 * floor)
        means += np.outer(rng.permutation(quantiles), row)  # a Latin hypercube of samples
        bests = np.minimum(bests, means[:, [last]])
        L = np.vstack([L, row])
        variance = np.maximum(variance - row**2, floor)
        gains = _gains(acquisition, means, np.sqrt(variance), bests)
        gains[chosen] = -np.inf
        chosen.append(int(gains.argmax()))
    if count > MOST_POINTS:  # The rest are random candidates, which are crowded where the one-point score is high.
        chosen += rng.permutation(np.delete(np.arange(len(C)), chosen))[: count - len(chosen)].tolist()
    return C[chosen]


def _candidates(
    acquisition: Acquisition, centre: np.ndarray, reach: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Distinct random points, crowded where the one-point score is high: a later gain cannot exceed it."""
    pool = np.unique(scatter(rng, centre, reach[None], POOL * count)[0], axis=0)
    ranked = pool[np.argsort(-score_all(acquisition, pool), kind="stable")]
    return ranked[np.unique((np.linspace(0, 1, count) ** 2 * (len(ranked) - 1)).astype(int))]


def _gains(acquisition: Acquisition, means: np.ndarray, deviation: np.ndarray, bests: np.ndarray) -> np.ndarray:
    """An increasing function of what each candidate adds to the multi-point acquisition."""
    if acquisition.name == "ucb":
        return acquisition.beta * deviation - means.mean(axis=0)
    if acquisition.name == "ei":
        return scipy.special.logsumexp(log_expected_improvement(means - bests, deviation, 0.0)[0], axis=0)
    to_beat = bests[:, 0] == bests.max()  # the samples without an improvement; or, if none is left, the least improved
    return scipy.special.logsumexp(log_probability_of_improvement(means[to_beat], deviation, bests.max())[0], axis=0)
