"""A change of the objective's scale that suits a Gaussian process to values that span decades, or to a narrow well.

Values y are measured from a reference, such as the best. Those above it become log(1 + a y) / a, which keeps value
and slope at the reference. Positive a compresses the high values, and negative a stretches them.
"""

import numpy as np

from pdeopt.engine.gp import GaussianProcess

STRENGTHS = (1, 4, 20, 100, 1e3, 1e4, 1e6, 1e9, 1e12, -0.5, -0.85)  # a times the highest value


def warped(gp: GaussianProcess, y: np.ndarray, G: np.ndarray) -> tuple[GaussianProcess, float]:
    """Of the processes on warps of y and G, the one under which those are likeliest; `gp` is that on y and G.

    Also returns the logarithm of the warp's Jacobian, which makes its likelihood comparable with that of others.
    """
    best, best_jacobian = gp, 0.0
    if (highest := y.max()) > 0:
        above = np.maximum(y, 0)
        observations = 1 + np.isfinite(G).sum(axis=1)  # at each point
        for strength in STRENGTHS:
            growth = strength * (above / highest)
            logs = np.log1p(growth)
            trial = gp.with_values(logs * (highest / strength) + (y - above), G / (1 + growth[:, None]))
            jacobian = -float(logs @ observations)
            if trial.log_likelihood + jacobian > best.log_likelihood + best_jacobian:
                best, best_jacobian = trial, jacobian
    return best, best_jacobian
