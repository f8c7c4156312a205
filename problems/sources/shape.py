"""The load of one source of unit strength, and its derivatives with respect to the source's centre c.

A Gaussian is g(x) = exp(-|x - c|² / 2σ²) / (2πσ²)^(d/2), and its load is ∫ g w dx for each test function w. The part
that lies outside the mesh is lost. A point source's load is w(c).

A shape writes the load as a fixed linear map, `spread`, of weights on `size` carriers, of which only the few near c
are not zero. A field that is gathered onto the carriers once therefore meets any later source at little cost.
"""

from abc import ABC, abstractmethod

import numpy as np
import scipy.sparse as sp

from pdeopt.problems.sources.lattice import Lattice
from pdeopt.problems.transport.equation import Transport

RADIUS = 6.0  # in σ. Beyond it lies 1.5e-8 of the mass in 2D, and 7e-8 in 3D


class Shape(ABC):
    """For (k, d) centres within a box. Subclasses differ in their carriers."""

    size: int

    def __init__(self, transport: Transport, width: float) -> None:
        self.width, self._transport = width, transport

    @abstractmethod
    def at(self, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the n carriers near one centre, and their (1 + d, n) weights: the value, then the derivatives."""

    @abstractmethod
    def spread(self, weights: np.ndarray) -> np.ndarray:
        """Turn (size, n) weights into n loads."""

    @abstractmethod
    def gather(self, fields: np.ndarray) -> np.ndarray:
        """Apply the transpose of `spread`."""

    @abstractmethod
    def on_lattice(self, lattice: Lattice, gathered: np.ndarray) -> np.ndarray:
        """Return (points, n): about what `products` gives for the load at each point, and far faster."""

    def loads(self, centres: np.ndarray, derivatives: bool = False) -> np.ndarray:
        """Return the (local dofs, k) loads, or with their `derivatives` (local dofs, k (1 + d))."""
        return self.spread(self._weight_matrix(centres, 1 + derivatives * centres.shape[1]).T.toarray())

    def total_load(self, centres: np.ndarray, strengths: np.ndarray) -> np.ndarray:
        """Return the (local dofs, 1) load of all the sources together."""
        return self.spread(self._weight_matrix(centres, 1).T @ strengths[:, None])

    def products(self, centres: np.ndarray, gathered: np.ndarray) -> np.ndarray:
        """Return (k, 1 + d, n): each source's load and its derivatives, times n gathered fields."""
        rows = 1 + centres.shape[1]
        result = self._weight_matrix(centres, rows) @ gathered
        return self._transport.dofs.total(result.reshape(len(centres), rows, gathered.shape[1]))

    def _weight_matrix(self, centres: np.ndarray, rows: int) -> sp.coo_array:
        """Return the (k rows, size) matrix of the first so many rows of `at`, for each centre.

        Its entries are in the order of the carriers, so that a product reads each of their fields from memory once.
        """
        entries = [(np.zeros(0), np.zeros(0, int), np.zeros(0, int))]
        for i, (carriers, weights) in enumerate(map(self.at, centres)):
            own_rows = np.tile(i * rows + np.arange(rows), len(carriers))
            entries.append((weights[:rows].T.ravel(), own_rows, np.repeat(carriers, rows)))
        values, row, column = map(np.concatenate, zip(*entries, strict=True))
        return sp.coo_array((values, (row, column)), shape=(len(centres) * rows, self.size))


def gaussian(offsets: np.ndarray, width: float) -> np.ndarray:
    """Return g and its derivatives, (1 + d, ...), from x - c, (d, ...). It is lowered to reach zero at the radius."""
    variance, result = width**2, np.empty((1 + len(offsets), *offsets.shape[1:]))
    g = np.exp(np.einsum("i...,i...->...", offsets, offsets) / (-2 * variance))
    edge, peak = np.exp(-(RADIUS**2) / 2), (2 * np.pi * variance) ** (-len(offsets) / 2)
    result[0] = np.maximum(g - edge, 0) * peak
    np.multiply(offsets, np.where(g > edge, g * (peak / variance), 0), out=result[1:])
    return result


def nodal_rule(transport: Transport) -> sp.csr_array:
    """Return the matrix that takes a smooth function's values at the nodes to its load."""
    if transport.degree > 1:
        return transport.mass
    # The full and the lumped mass matrix err by h² g'' / 12, in opposite directions.
    rule = transport.mass / 2
    rule.setdiag(rule.diagonal() + rule @ np.ones(transport.dofs.local))
    return rule
