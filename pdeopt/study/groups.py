"""Grouping rows, with results that do not depend on the rows' order, to the last bit."""

from collections.abc import Iterable

import numpy as np


def distinct(columns: Iterable[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Groups of rows that agree in every column, sorted by their values: each one's first row, and each row's group."""
    group = np.zeros(count, int)
    for column in columns:
        values, index = np.unique(column, return_inverse=True)
        if group.max() > 2**62 // len(values) - 1:
            group = np.unique(group, return_inverse=True)[1]
        group = group * len(values) + index
    return np.unique(group, return_index=True, return_inverse=True)[1:]


def total(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    order = np.argsort(values)
    return np.bincount(group[order], values[order])


def mean(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    return total(group, values) / np.bincount(group)
