"""Non-negative least squares, and the least distance problem that it solves.

Lawson and Hanson, Solving Least Squares Problems, chapter 23.
"""

import numpy as np
import scipy  # loads `optimize` on first use


def nnls(matrix: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the x >= 0 that minimises |matrix x - target|. Degenerate columns need more than SciPy's 3n iterations."""
    return scipy.optimize.nnls(matrix, target, maxiter=30 * matrix.shape[1])[0]


def least_distance_residual(system: np.ndarray) -> np.ndarray:
    """For the inequalities G z >= h, with `system` = [Gᵀ; hᵀ], return r such that the shortest z is -r[:-1] / r[-1].

    If the inequalities contradict each other, r is zero.
    """
    target = np.eye(len(system))[-1]
    return system @ nnls(system, target) - target
