"""Stationary kernels as functions of q = |z - z'|² / 2, where z is a point divided by the length scales.

A kernel returns φ(q) and its derivatives up to `order`, at most 3. Each has φ(0) = 1 and φ'(0) = -1, so that the
covariance of values and of gradients with respect to z has a unit diagonal, and one nugget suits every row
(Marchildon and Zingg, arXiv 2307.05855).
"""

from collections.abc import Callable

import numpy as np

type Kernel = Callable[[np.ndarray, int], list[np.ndarray]]


def matern52(q: np.ndarray, order: int) -> list[np.ndarray]:
    """(1 + r + r²/3) exp(-r) with r² = 6q. The usual Matérn length scale is sqrt(5/3) times ours."""
    r = np.sqrt(6 * q)
    decay = np.exp(-r)
    terms = [(1 + r + 2 * q) * decay, -(1 + r) * decay, 3 * decay]
    if order == 3:  # singular at r = 0, where it only ever multiplies r³
        terms.append(-9 * decay / np.maximum(r, 1e-100))
    return terms[: order + 1]


def rational_quadratic(q: np.ndarray, order: int) -> list[np.ndarray]:
    """(1 + q/2)^-2: a mixture of Gaussians of many widths, for functions that are smooth to all orders."""
    base = 1 / (1 + q / 2)
    terms = [base * base]
    for k in range(order):
        terms.append(-(1 + k / 2) * base * terms[-1])
    return terms
