"""Grouping rows, with results that do not depend on the rows' order, to the last bit."""

from collections.abc import Iterable

import numpy as np

from pdeopt.tables.arrow import as_numpy, pa


def distinct(columns: Iterable[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Groups of rows that agree in every column, sorted by their values: each one's first row, and each row's group.

    A column of integers must hold indices.
    """
    key = np.zeros(count, int)  # the columns' indices are its digits
    for column in columns:
        index = column if column.dtype.kind == "i" else _ranks(column)
        base = int(index.max(initial=0)) + 1
        if int(key.max(initial=0)) * base > 2**62:
            key = _ranks(key)
        key *= base
        key += index
    group = renumbered(key)[1] if key.max(initial=0) < count else _ranks(key)  # counting beats hashing
    return first_rows(group), group


def first_rows(group: np.ndarray) -> np.ndarray:
    """Return the first row of each group, given each row's group."""
    first = np.full(group.max(initial=-1) + 1, len(group))
    np.minimum.at(first, group, np.arange(len(group)))
    return first


def renumbered(index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices that occur, and each entry's place among those. That may be `index` itself."""
    occurs = np.zeros(index.max(initial=0) + 1, bool)
    occurs[index] = True
    return np.flatnonzero(occurs), index.astype(int, copy=False) if occurs.all() else (np.cumsum(occurs) - 1)[index]


def total(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return each group's sum. The values are added in rising order, so that the rows' order changes no bit."""
    order = np.argsort(values)
    return np.bincount(group[order], values[order])


def mean(group: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return total(group, weights * values) / total(group, weights)


def _ranks(column: np.ndarray) -> np.ndarray:
    """Each value's place among the distinct ones. Hashing finds those, so that only they need sorting."""
    hashed = pa.array(column).dictionary_encode()
    _, rank = np.unique(as_numpy(hashed.dictionary), return_inverse=True)
    return rank[as_numpy(hashed.indices)]
