"""A record of N sensors on a regular clock of T steps.

Steps are compared with the model in blocks. A plume meanders, and takes time to arrive, so that a single minute says
little, while the mean of ten is about what a steady model predicts.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Record:
    """Of a source, sensor n reads at step t `factor[t, n]` times the response's reading number `reading[t, n]`."""

    value: np.ndarray  # (T, N), NaN in gaps.
    reading: np.ndarray  # (T, N)
    factor: np.ndarray  # (T, N)
    weight: np.ndarray  # (T, N), from 0 to 1: how far a steady model holds.
    block: int  # The number of steps in a block.

    def averaging(self, steps: slice, block: int) -> tuple[sparse.csr_array, np.ndarray]:
        """Return the (B N, m) matrix from m readings of a response to its block means, and the numbers of those.

        The means leave out the gaps.
        """
        known = np.isfinite(self.value[steps])
        count = block_sums(known, block)
        step, sensor = np.nonzero(known)
        row = step // block * known.shape[1] + sensor
        entries = self.factor[steps][known] / count.ravel()[row]
        readings, column = np.unique(self.reading[steps][known], return_inverse=True)
        return sparse.csr_array((entries, (row, column)), shape=(count.size, len(readings))), readings


def block_sums(values: np.ndarray, block: int) -> np.ndarray:
    """Return the sums over blocks of rows. The last block may be short."""
    sums = values[::block].astype(float)
    for offset in range(1, min(block, len(values))):  # Unlike `reduceat`, this makes no copy of all the values.
        rows = values[offset::block]
        sums[: len(rows)] += rows
    return sums


def block_means(values: np.ndarray, block: int) -> np.ndarray:
    """Return the means of the finite values in each block of rows, and NaN where there are none."""
    known = np.isfinite(values)
    count = block_sums(known, block)
    return block_sums(np.where(known, values, 0), block) / np.where(count, count, np.nan)


def runs(flags: np.ndarray) -> np.ndarray:
    """Return the (n, 2) starts and stops of the runs of true flags."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
