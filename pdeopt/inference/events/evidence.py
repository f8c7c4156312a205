"""The likelihood of a stretch of B blocks, read by N sensors.

A block's mean excess y over the background is compared with its prediction p by

    r = ln(1 + y / f) - ln(1 + p / f),        ln L = -w (ν + 1) / 2 · ln(1 + r² / (ν s²))

So errors are absolute below the floor f, where noise rules, and relative above it, where the model's error does.
The floor rises near a strong plume, whose fringes no model gets right.
Student's distribution lets a stray puff or a missed one cost little. The weight w is less than 1 in a calm, and where
readings are missing. Here y and p are held in units of f.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage, sparse

from pdeopt.inference.events.record import Record, block_means, block_sums

DEGREES = 4.0  # ν, the usual choice for a robust fit.
SCATTER = 0.4  # s. Ten-minute means of real plumes scatter about a steady model by a factor of about 1.5.
FLOOR = 4.0  # f over the noise. It exceeds 1 / s, since drift has heavier tails than its typical size shows.
FRINGE = 0.03  # f is at least this share of the highest excess at any sensor within half an hour.
FAINT = 0.02  # A plume that adds less than this share of the floor, even at the highest rate, counts as nothing.
CHUNK = 50_000  # Block means that are worked on at once, which then stay in the cache.


@dataclass(frozen=True)
class Evidence:
    excess: np.ndarray  # (N, B): y / f, and 0 in gaps.
    weight: np.ndarray  # (N, B)
    floor: np.ndarray  # (N, B)
    averaging: sparse.csr_array  # (B N, m): the block means
    readings: np.ndarray  # of the response's m readings with these numbers.

    @classmethod
    def of(cls, record: Record, noise: np.ndarray, steps: slice, block: int) -> Self:
        """Return the evidence of some steps of a record, which holds the excess over the background."""
        value = record.value[steps]
        weight = block_sums(np.isfinite(value) * record.weight[steps], block) / block
        excess = np.nan_to_num(block_means(value, block))
        highest = ndimage.maximum_filter1d(excess.max(axis=1), 7 * record.block // block)
        floor = np.maximum(FLOOR * noise, FRINGE * highest[:, None])
        excess, weight, floor = (np.ascontiguousarray(each.T, np.float32) for each in (excess / floor, weight, floor))
        return cls(excess, weight, floor, *record.averaging(steps, block))

    def part(self, blocks: slice) -> "Evidence":
        """Return the evidence of some blocks, which needs fewer of the response's readings."""
        rows = self.averaging[blocks.start * len(self.floor) : blocks.stop * len(self.floor)]
        used = np.unique(rows.indices)
        arrays = self.excess[:, blocks], self.weight[:, blocks], self.floor[:, blocks]
        return Evidence(*arrays, rows[:, used], self.readings[used])

    def plumes(self, table: np.ndarray) -> np.ndarray:
        """Return the (k, N, B) block means p / f of the (m, k) responses at the `readings`."""
        means = (self.averaging @ table).reshape(-1, len(self.floor), table.shape[1])
        return np.ascontiguousarray(means.T / self.floor, np.float32)

    def log_likelihood(self, predicted: np.ndarray) -> np.ndarray:
        """Return the (..., B) values of ln L for (..., N, B) predictions."""
        losses = _losses((1 + predicted) / (1 + np.maximum(self.excess, 0))) - math.log(DEGREES * SCATTER**2)
        return np.einsum("...nb,nb->...b", losses, self.weight) * (-(DEGREES + 1) / 2)

    def gains(
        self, plumes: np.ndarray, rates: np.ndarray, others: np.ndarray, blocks: slice | np.ndarray = slice(None)
    ) -> np.ndarray:
        """Return the (b, k, Q) rises of ln L in b blocks if each of k plumes, at each rate, is added to the `others`.

        This is most of a search's work. A plume reaches few sensors at a time, so only those are looked at.
        """
        scale = 1 / (1 + np.maximum(self.excess[:, blocks].T, 0))
        before, weight = (1 + others[:, blocks].T) * scale, (DEGREES + 1) / 2 * self.weight[:, blocks].T
        plumes = np.ascontiguousarray(plumes[..., blocks].transpose(2, 0, 1))
        lines = np.array([rates, np.ones(len(rates))], np.float32)
        gains = np.empty((*plumes.shape[:2], len(rates)), np.float32)
        size = max(CHUNK // plumes[:1].size, 1) if plumes.size else 1
        for part in (slice(first, first + size) for first in range(0, len(plumes), size)):
            reached = np.flatnonzero(plumes[part] > np.float32(FAINT / rates.max()))
            row, sensor = np.divmod(reached, len(self.floor))
            at = row // plumes.shape[1] * len(self.floor) + sensor
            slope, start, w = (
                plumes[part].take(reached) * scale[part].take(at),
                before[part].take(at),
                weight[part].take(at),
            )
            ends = np.searchsorted(row, np.arange(gains[part, :, 0].size + 1))
            sums = sparse.csr_array((w, np.arange(len(w)), ends), shape=(len(ends) - 1, len(w)))
            after = sums @ _losses(np.column_stack([slope, start]) @ lines)
            gains[part] = ((sums @ _losses(start))[:, None] - after).reshape(gains[part].shape)
        return gains


def _losses(ratios: np.ndarray) -> np.ndarray:
    """Return ln(ν s² + r²) for r = ln(ratios), which are overwritten."""
    r = np.log(ratios, out=ratios)
    r *= r
    r += DEGREES * SCATTER**2
    return np.log(r, out=r)
