"""Interchangeable blocks of coordinates: one evaluation stands for every order of its blocks."""

import numpy as np


def nearest_order(X: np.ndarray, reference: np.ndarray, blocks: np.ndarray | None) -> np.ndarray:
    """For each row of X (n, d), the order of its coordinates that puts its blocks nearest to those of `reference`.

    The nearest pair of blocks is matched first, and so on: exact for a point that is near the reference in some order.
    """
    order = np.tile(np.arange(X.shape[1]), (len(X), 1))
    if blocks is None:
        return order
    count, rows = len(blocks), np.arange(len(X))
    offsets = X[:, blocks][:, None] - reference[blocks][:, None]
    gaps = np.einsum("npba,npba->npb", offsets, offsets)  # in row n, from place p of the reference to block b
    for _ in range(count):
        place, block = np.divmod(gaps.reshape(len(X), count**2).argmin(axis=1), count)
        order[rows[:, None], blocks[place]] = blocks[block]
        gaps[rows, place, :] = np.inf
        gaps[rows, :, block] = np.inf
    return order


def aligned(X: np.ndarray, reference: np.ndarray, blocks: np.ndarray | None) -> np.ndarray:
    """X with its blocks in that order."""
    return X if blocks is None else np.take_along_axis(X, nearest_order(X, reference, blocks), axis=1)


def near(X: np.ndarray, reference: np.ndarray, radius: float, blocks: np.ndarray | None) -> np.ndarray:
    """Which rows of X lie within `radius` of the reference, whatever the order of their blocks."""
    if blocks is None:
        return _within(X - reference, radius)
    # Sorting each coordinate across the blocks brings two points at least as close as any order of whole blocks does.
    # That is quick, and rules out most rows.
    sorted_offsets = np.sort(X[:, blocks], axis=1) - np.sort(reference[blocks], axis=0)
    close = _within(sorted_offsets.reshape(len(X), blocks.size), radius)
    unsure = close & ~_within(X - reference, radius)
    if unsure.any():
        close[unsure] = _within(aligned(X[unsure], reference, blocks) - reference, radius)
    return close


def _within(offsets: np.ndarray, radius: float) -> np.ndarray:
    return np.vecdot(offsets, offsets) < radius**2
