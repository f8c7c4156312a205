"""Interchangeable blocks of coordinates: one evaluation stands for every order of its blocks."""

import numpy as np


def nearest_order(X: np.ndarray, reference: np.ndarray, blocks: np.ndarray | None) -> np.ndarray:
    """For each row of X (n, d), the order of its coordinates that puts its blocks nearest to those of `reference`.

    The nearest pair of blocks is matched first, and so on: exact for a point that is near the reference in some order.
    """
    order = np.tile(np.arange(X.shape[1]), (len(X), 1))
    if blocks is not None:
        count, rows = len(blocks), np.arange(len(X))
        gaps = ((X[:, blocks][:, None] - reference[blocks][:, None]) ** 2).sum(axis=3)
        for _ in range(count):
            place, block = np.divmod(gaps.reshape(len(X), count**2).argmin(axis=1), count)
            order[rows[:, None], blocks[place]] = blocks[block]
            gaps[rows, place] = gaps[rows, :, block] = np.inf
    return order


def aligned(X: np.ndarray, reference: np.ndarray, blocks: np.ndarray | None) -> np.ndarray:
    """X with its blocks in that order."""
    return X if blocks is None else np.take_along_axis(X, nearest_order(X, reference, blocks), axis=1)


def distances(X: np.ndarray, reference: np.ndarray, blocks: np.ndarray | None) -> np.ndarray:
    """From each row of X to the reference, whatever the order of the blocks."""
    return np.linalg.norm(aligned(X, reference, blocks) - reference, axis=1)
