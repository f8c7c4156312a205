"""The likelihood of a stretch of B blocks, read by N sensors.

A block's mean excess y over the background is compared with its prediction p by

    r = ln(1 + y / f) - ln(1 + p / f),        ln L = -w (ν + 1) / 2 · ln(1 + r² / (ν s²))

So errors are absolute below the floor f, where noise rules, and relative above it, where the model's error does.
The floor rises near a strong plume, whose fringes no model gets right.
Student's distribution lets a stray puff or a missed one cost little. The weight w is less than 1 in a calm, and where
readings are missing. Here y and p are held in units of f.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage, sparse

from pdeopt.inference.events.record import Record, block_means, block_sums

DEGREES = 4.0  # ν, the usual choice for a robust fit.
SCATTER = 0.4  # s. Ten-minute means of real plumes scatter about a steady model by a factor of about 1.5.
FLOOR = 4.0  # f over the noise. It exceeds 1 / s, since drift has heavier tails than its typical size shows.
FRINGE = 0.03  # f is at least this share of the highest excess at any sensor within half an hour.
CHUNK = 200_000  # Numbers that are worked on at once, which then stay in the cache.


@dataclass(frozen=True)
class Evidence:
    excess: np.ndarray  # (N, B): y / f, and 0 in gaps.
    weight: np.ndarray  # (N, B)
    averaging: sparse.csr_array  # From the response's readings to the B N block means.
    floor: np.ndarray  # (N, B)

    @classmethod
    def of(cls, record: Record, noise: np.ndarray, steps: slice, block: int, readings: int) -> Self:
        """`record` holds the excess over the background, and the response has so many `readings`."""
        value = record.value[steps]
        weight = block_sums(np.isfinite(value) * record.weight[steps], block) / block
        excess = np.nan_to_num(block_means(value, block))
        highest = ndimage.maximum_filter1d(excess.max(axis=1), 7 * record.block // block)
        floor = np.maximum(FLOOR * noise, FRINGE * highest[:, None])
        excess, weight, floor = (np.ascontiguousarray(each.T, np.float32) for each in (excess / floor, weight, floor))
        return cls(excess, weight, record.averaging(steps, block, readings), floor)

    def plumes(self, table: np.ndarray) -> np.ndarray:
        """Return the (k, N, B) block means p / f of the (m, k) responses."""
        means = (self.averaging @ table).reshape(-1, len(self.floor), table.shape[1])
        return np.ascontiguousarray(means.T / self.floor, np.float32)

    def log_likelihood(self, predicted: np.ndarray, blocks: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Return the (..., b) values of ln L of some blocks, for their (..., N, b) predictions."""
        r = np.log(1 + predicted)
        r -= np.log(1 + np.maximum(self.excess[:, blocks], 0))
        r *= r
        r *= 1 / (DEGREES * SCATTER**2)
        r += 1
        return np.einsum("...nb,nb->...b", np.log(r, out=r), self.weight[:, blocks]) * (-(DEGREES + 1) / 2)

    def gains(
        self, plumes: np.ndarray, rates: np.ndarray, others: np.ndarray, blocks: slice | np.ndarray
    ) -> np.ndarray:
        """Return the (k, Q, b) rises of ln L in some blocks if each plume, at each rate, is added to the `others`."""
        plumes, others = plumes[:, None, :, blocks], others[:, blocks]
        rates, size = rates.astype(np.float32)[:, None, None], max(CHUNK // max(len(rates) * others.size, 1), 1)
        parts = (rates * plumes[first : first + size] + others for first in range(0, len(plumes), size))
        after = np.concatenate([self.log_likelihood(part, blocks) for part in parts])
        return after - self.log_likelihood(others, blocks)
