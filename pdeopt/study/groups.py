"""Grouping rows, with results that do not depend on the rows' order, to the last bit."""

from collections.abc import Iterable

import numpy as np

from pdeopt.study.arrow import as_numpy, pa


def distinct(columns: Iterable[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Groups of rows that agree in every column, sorted by their values: each one's first row, and each row's group."""
    group, groups = np.zeros(count, int), 1
    for column in columns:
        values, index = unique(column)
        if groups * len(values) > 2**62:
            present, group = unique(group)
            groups = len(present)
        group *= len(values)
        group += index
        groups *= len(values)
    present, group = unique(group)
    first = np.full(len(present), count)
    np.minimum.at(first, group, np.arange(count))
    return first, group


def unique(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with its inverse, but sorting only the distinct values."""
    hashed = pa.array(column).dictionary_encode()
    values, rank = np.unique(as_numpy(hashed.dictionary), return_inverse=True)
    return values, rank[as_numpy(hashed.indices)]


def total(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    order = np.argsort(values)
    return np.bincount(group[order], values[order])


def mean(group: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return total(group, weights * values) / total(group, weights)
