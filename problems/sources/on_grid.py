"""Gaussian sources on a box, where everything is a product of one factor for each axis.

On quadrilaterals and hexahedra the test functions are such products too, so the load is exact at any width. On
triangles it comes from the Gaussian's values at the nodes, so the mesh must resolve it.

Along each axis the carriers are the mesh's nodes or, where those would be more, evenly spaced Gaussians. A Gaussian is
the convolution of two of width σ/√2, and the trapezoidal rule with spacing σ/2 does that integral to 1e-8. The cost of
a source therefore does not grow with the mesh.
"""

from functools import reduce

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtr

from pdeopt.problems.sources.lattice import Lattice, along_axes
from pdeopt.problems.sources.shape import RADIUS, Shape, gaussian, nodal_rule
from pdeopt.problems.transport.equation import Transport

# Of the Lagrange functions on a cell, from left to right: their coefficients of 1, ξ and ξ², for 0 <= ξ <= 1.
LAGRANGE = {1: np.array([[1, -1], [0, 1]]), 2: np.array([[1, -3, 2], [0, 4, -4], [0, -1, 2]])}


class OnGrid(Shape):
    """The carriers are numbered like the entries of an array with an index for each axis."""

    def __init__(self, transport: Transport, width: float, box: np.ndarray) -> None:
        super().__init__(transport, width)
        self._axes = [_Axis(transport, axis, width, *ends) for axis, ends in enumerate(box.T)]
        self._shape = [len(axis.factor) for axis in self._axes]
        self.size = int(np.prod(self._shape))
        grid = [axis.factor.shape[1] for axis in self._axes]
        place = np.ravel_multi_index([axis.index for axis in self._axes], grid)
        # On triangles every rank loads its own cells. An exact load is whole, so only a node's owner takes it.
        triangles, dofs = transport.domain.cells.simplex, transport.dofs
        nodes = np.arange(dofs.local if triangles else dofs.owned)
        self._onto_grid = sp.csr_array((np.ones(len(nodes)), (place[nodes], nodes)), (np.prod(grid), dofs.local))
        self._rule = nodal_rule(transport) if triangles else sp.eye_array(dofs.local, format="csr")

    def at(self, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ((windows, factors),) = self._windows(centre[None])
        carriers = np.ravel_multi_index(np.mgrid[windows], self._shape).ravel()
        chosen = [[factor[order] for factor, order in zip(factors, row, strict=True)] for row in _orders(len(centre))]
        return carriers, np.array([reduce(np.multiply.outer, row).ravel() for row in chosen])

    def products(self, centres: np.ndarray, gathered: np.ndarray) -> np.ndarray:
        """Multiply along one axis after another, which reads the fields in place."""
        d, count = centres.shape[1], gathered.shape[1]
        fields, wanted = gathered.reshape(*self._shape, count), tuple(_orders(d).T)
        result = np.empty((len(centres), 1 + d, count))
        for i, (windows, factors) in enumerate(self._windows(centres)):
            block = fields[windows]
            for done, factor in enumerate(reversed(factors)):
                block = factor @ block.reshape(*block.shape[: d - done], 2**done * count)
            result[i] = block.reshape(*[2] * d, count)[wanted]
        return self._transport.dofs.total(result)

    def on_lattice(self, lattice: Lattice, gathered: np.ndarray) -> np.ndarray:
        """The products are exact here, since a box's lattice is a grid too."""
        factors = [axis.weights(centres)[:, 0].copy() for axis, centres in zip(self._axes, lattice.axes, strict=True)]
        return self._transport.dofs.total(along_axes(factors, gathered))

    def spread(self, weights: np.ndarray) -> np.ndarray:
        return self._rule @ (self._onto_grid.T @ along_axes([axis.factor.T for axis in self._axes], weights))

    def gather(self, fields: np.ndarray) -> np.ndarray:
        return along_axes([axis.factor for axis in self._axes], self._onto_grid @ (self._rule @ fields))

    def _windows(self, centres: np.ndarray) -> list[tuple[tuple[slice, ...], list[np.ndarray]]]:
        """Return, for each centre and axis, the n carriers within reach and their (2, n) weights and derivatives."""
        by_axis = [axis.windows(column) for axis, column in zip(self._axes, centres.T, strict=True)]
        return [(tuple(w for w, _ in parts), [f for _, f in parts]) for parts in zip(*by_axis, strict=True)]


class _Axis:
    """`factor` takes the carriers to this rank's grid lines, and `index` gives each node's line."""

    def __init__(self, transport: Transport, axis: int, width: float, low: float, high: float) -> None:
        cells, self._width, self._degree = transport.domain.cells, width, transport.degree
        own_edges = np.unique(cells.mesh.geometry.x[:, axis])
        self._edges = np.unique(np.concatenate(cells.comm.allgather(own_edges)))
        lines = np.interp(
            np.arange(0, len(self._edges) - 0.9, 1 / self._degree), np.arange(len(self._edges)), self._edges
        )
        index = np.searchsorted((lines[1:] + lines[:-1]) / 2, transport.nodes[:, axis])
        mine = slice(index.min(initial=len(lines) - 1), index.max(initial=0) + 1)
        self.index = index - mine.start

        first, last = np.searchsorted(self._edges, [low - RADIUS * width, high + RADIUS * width])
        near = np.arange(self._degree * max(first - 1, 0), min(self._degree * last + 1, len(lines)))
        narrow, spacing = width / np.sqrt(2), width / 2
        self._blend = None
        if cells.simplex or (high - low + 2 * RADIUS * narrow) / spacing < len(near):
            self._blend = np.arange(low - RADIUS * narrow, high + RADIUS * narrow, spacing)
            if cells.simplex:
                factor = gaussian((self._blend[:, None] - lines[mine])[None], narrow)[0]
            else:
                factor = interval_loads(self._edges, self._degree, self._blend, narrow)[:, 0, mine]
            self.factor = spacing * factor
        else:
            self._near = near[(mine.start <= near) & (near < mine.stop)]
            self.factor = (self._near[:, None] == np.arange(len(lines))[mine]).astype(float)

    def weights(self, centres: np.ndarray) -> np.ndarray:
        """Return (k, 2, carriers): the weights and their derivatives."""
        if self._blend is None:
            return interval_loads(self._edges, self._degree, centres, self._width)[..., self._near]
        return gaussian((self._blend - centres[:, None])[None], self._width / np.sqrt(2)).swapaxes(0, 1)

    def windows(self, centres: np.ndarray) -> list[tuple[slice, np.ndarray]]:
        weights = self.weights(centres)
        reached = [np.flatnonzero(row) for row in weights[:, 0]]
        windows = [slice(some[0], some[-1] + 1) if len(some) else slice(0, 0) for some in reached]
        return [(window, both[:, window]) for window, both in zip(windows, weights, strict=True)]


def interval_loads(edges: np.ndarray, degree: int, centres: np.ndarray, width: float) -> np.ndarray:
    """Return (k, 2, nodes): the loads of Gaussians on a mesh of intervals, and their derivatives.

    With u = (x - c) / σ, the moments of the standard density φ over a cell are M₀ = [Φ], M₁ = -[φ] and
    Mₙ = (n - 1) Mₙ₋₂ - [uⁿ⁻¹ φ]. The derivative of φ by c is u φ / σ, so its moments are the next ones.
    """
    u = (edges - centres[:, None]) / width
    within = np.clip(u, -RADIUS, RADIUS)
    density = np.exp(-(within**2) / 2) / np.sqrt(2 * np.pi)
    moments = [np.diff(ndtr(within)), -np.diff(density)]
    for n in range(2, degree + 2):
        moments.append((n - 1) * moments[n - 2] - np.diff(within ** (n - 1) * density))
    # Each factor ξ = (u - left end) / length takes the moments to those of one more power of ξ.
    weighted, powers = np.array(moments), []
    for _ in range(degree + 1):
        powers.append(weighted[:2])
        weighted = (weighted[1:] - u[:, :-1] * weighted[:-1]) * (width / np.diff(edges))
    loads = np.zeros((2, len(centres), degree * (len(edges) - 1) + 1))
    for node, part in enumerate(np.tensordot(LAGRANGE[degree], powers, 1)):
        loads[..., node::degree][..., : len(edges) - 1] += part
    loads[1] /= width
    return loads.swapaxes(0, 1)


def _orders(dim: int) -> np.ndarray:
    """Return (1 + d, d): how often each axis's factor is differentiated, for the value and for each derivative."""
    return np.eye(1 + dim, dim, -1, dtype=int)
