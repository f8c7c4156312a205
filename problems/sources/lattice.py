"""Evenly spaced places for a source, at all of which the misfit is known at once."""

import math

import numpy as np

from pdeopt.problems.fem.sensors import point_matrix
from pdeopt.problems.sources.placement import Placement
from pdeopt.problems.transport.equation import Transport


class Lattice:
    """About `wanted` points over the placement's box. `points` are those that are `allowed`.

    `sampler` is this rank's part of the matrix that evaluates a field at all points, allowed or not.
    """

    def __init__(self, transport: Transport, placement: Placement, wanted: float) -> None:
        low, high = placement.box
        lengths = (high - low)[high > low]
        spacing = np.prod(lengths / wanted ** (1 / len(lengths))) ** (1 / len(lengths)) if len(lengths) else 1.0
        counts = np.where(high > low, np.clip(np.round((high - low) / spacing), 4, wanted**0.5 * 2), 1).astype(int)
        self.axes = [np.linspace(*axis) for axis in zip(low, high, counts, strict=True)]
        points = np.stack(np.meshgrid(*self.axes, indexing="ij"), -1).reshape(-1, len(low))
        found, self.sampler = point_matrix(transport.V, transport.domain.cells, points)
        self.allowed = found & placement.allows(points)
        self.points = points[self.allowed]

    def image(self, values: np.ndarray) -> np.ndarray:
        """Return values at the `points` as an array with an index for each axis, and NaN where none is allowed."""
        image = np.full(self.allowed.shape, np.nan)
        image[self.allowed] = values
        return image.reshape([len(axis) for axis in self.axes])

    def nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each point's nearest one of the lattice, allowed or not, and its offset from that."""
        index = [np.searchsorted((axis[1:] + axis[:-1]) / 2, x) for axis, x in zip(self.axes, points.T, strict=True)]
        centres = np.column_stack([axis[i] for axis, i in zip(self.axes, index, strict=True)])
        return np.ravel_multi_index(index, [len(axis) for axis in self.axes]), points - centres

    def blurred(self, values: np.ndarray, width: float) -> np.ndarray:
        """Return the sums of (all points, n) values with the weights of a Gaussian around each allowed point."""
        if width > 0:
            weights = [np.exp(-(((axis[:, None] - axis) / width) ** 2) / 2) for axis in self.axes]
            values = along_axes(weights, values)
        return values[self.allowed]


def along_axes(factors: list[np.ndarray], values: np.ndarray) -> np.ndarray:
    """Multiply (points of a grid, n) values by one matrix along each axis of the grid."""
    shape, count = [factor.shape[1] for factor in factors], values.shape[1]
    for axis, factor in enumerate(factors):
        values = factor @ values.reshape(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]) * count)
        shape[axis] = len(factor)
    return values.reshape(math.prod(shape), count)
