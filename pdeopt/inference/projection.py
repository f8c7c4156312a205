"""What is left of changes of the residuals once some parameters, with the (m, p) Jacobian J, have adjusted to them."""

import numpy as np


def left_over(effects: np.ndarray, J: np.ndarray) -> np.ndarray:
    """Return the (n, m) changes, less their projections onto the columns of J."""
    basis = np.linalg.qr(J)[0]
    return effects - (effects @ basis) @ basis.T


def squares_left_over(effects: np.ndarray, J: np.ndarray) -> np.ndarray:
    """Return the sums of squares of `left_over`, without its copies. Those lost to rounding are tiny, but not zero."""
    explained, whole = effects @ np.linalg.qr(J)[0], np.vecdot(effects, effects)
    return np.maximum(whole - np.vecdot(explained, explained), 1e-14 * whole)
