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
        """The n carriers near one centre, and their (1 + d, n) weights: the value, then the derivatives."""

    @abstractmethod
    def spread(self, weights: np.ndarray) -> np.ndarray:
        """From (size, n) weights to n loads."""

    @abstractmethod
    def gather(self, fields: np.ndarray) -> np.ndarray:
        """The transpose of `spread`."""

    @abstractmethod
    def on_lattice(self, lattice: Lattice, gathered: np.ndarray) -> np.ndarray:
        """(points, n): about what `products` gives for the load at each point, and far faster."""

    def loads(self, centres: np.ndarray, derivatives: bool = False) -> np.ndarray:
        """(local dofs, k), or with `derivatives` (local dofs, k (1 + d))."""
        each = 1 + derivatives * centres.shape[1]
        weights = np.zeros((self.size, len(centres), each))
        for i, centre in enumerate(centres):
            carriers, part = self.at(centre)
            weights[carriers, i] = part[:each].T
        return self.spread(weights.reshape(self.size, len(centres) * each))

    def total_load(self, centres: np.ndarray, strengths: np.ndarray) -> np.ndarray:
        """(local dofs, 1), of all the sources together."""
        weights = np.zeros(self.size)
        for centre, strength in zip(centres, strengths, strict=True):
            carriers, part = self.at(centre)
            weights[carriers] += strength * part[0]
        return self.spread(weights[:, None])

    def products(self, centres: np.ndarray, gathered: np.ndarray) -> np.ndarray:
        """(k, 1 + d, n): each source's load and its derivatives, times n gathered fields."""
        result = np.zeros((len(centres), 1 + centres.shape[1], gathered.shape[1]))
        for i, centre in enumerate(centres):
            carriers, weights = self.at(centre)
            result[i] = weights @ gathered.take(carriers, axis=0)
        return self._transport.dofs.total(result)


def gaussian(offsets: np.ndarray, width: float) -> np.ndarray:
    """g and its derivatives, (1 + d, ...), from x - c, (d, ...). It is lowered to reach zero at the radius."""
    variance, result = width**2, np.empty((1 + len(offsets), *offsets.shape[1:]))
    g = np.exp(np.einsum("i...,i...->...", offsets, offsets) / (-2 * variance))
    edge, peak = np.exp(-(RADIUS**2) / 2), (2 * np.pi * variance) ** (-len(offsets) / 2)
    result[0] = np.maximum(g - edge, 0) * peak
    np.multiply(offsets, np.where(g > edge, g * (peak / variance), 0), out=result[1:])
    return result


def nodal_rule(transport: Transport) -> sp.csr_array:
    """From a smooth function's values at the nodes to its load."""
    if transport.degree > 1:
        return transport.mass
    # The full and the lumped mass matrix err by h² g'' / 12, in opposite directions.
    rule = transport.mass / 2
    rule.setdiag(rule.diagonal() + rule @ np.ones(transport.dofs.local))
    return rule
