"""Residuals and Jacobians in fewer dimensions: condensed for the driver, or less what other parameters explain."""

import numpy as np

LONG = 200  # residuals


def condense_residuals(r: np.ndarray, parameters: int) -> np.ndarray:
    """Long residuals, turned so that they have one entry more than there are parameters, and all but the first zero."""
    return r if len(r) <= max(LONG, parameters) else np.linalg.norm(r) * np.eye(parameters + 1)[0]


def condense_jacobian(J: np.ndarray, r: np.ndarray) -> np.ndarray:
    """J, turned likewise. Jᵀr and JᵀJ stay as they are, so every step does, and the journal stays small."""
    if len(r) <= max(LONG, J.shape[1]):
        return J
    R = np.linalg.qr(np.column_stack([r, J]), "r")
    return (R * np.where(np.diag(R) < 0, -1, 1)[:, None])[:, 1:]


def left_over(effects: np.ndarray, J: np.ndarray) -> np.ndarray:
    """What is left of (n, m) changes of the residuals once the parameters with the (m, p) Jacobian J have adjusted."""
    basis = np.linalg.qr(J)[0]
    return effects - (effects @ basis) @ basis.T


def squares_left_over(effects: np.ndarray, J: np.ndarray) -> np.ndarray:
    """The sums of squares of `left_over`, without its copies. Those lost to rounding are tiny, but not zero."""
    explained, whole = effects @ np.linalg.qr(J)[0], np.vecdot(effects, effects)
    return np.maximum(whole - np.vecdot(explained, explained), 1e-14 * whole)
