"""The load of one source of unit strength, and its derivatives with respect to the source's centre c.

A Gaussian is g(x) = exp(-|x - c|² / 2σ²) / (2πσ²)^(d/2), and its load is ∫ g w dx for each test function w. The part
that lies outside the mesh is lost. A point source's load is w(c).

A footprint writes the load as a fixed linear map, `spread`, of weights on `size` carriers, of which only the few near c
are not zero. `at` returns those carriers and their (1 + d, n) weights: the value, then the derivatives.
"""

from functools import cache, reduce
from itertools import combinations

import basix
import numpy as np
import scipy.sparse as sp

from pdeopt.meshes.cells import Locator, tabulate
from pdeopt.problems.transport.equation import Transport

RADIUS = 6.0  # in σ. Beyond it lies 1.5e-8 of the mass in 2D, and 7e-8 in 3D


class Footprint:
    """For centres within a box. Subclasses differ in their carriers."""

    size: int

    def __init__(self, transport: Transport, width: float) -> None:
        self.width, self._transport, self._cells = width, transport, transport.domain.cells

    def at(self, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def spread(self, weights: np.ndarray) -> np.ndarray:
        """From (size, n) weights to n loads."""
        raise NotImplementedError

    def gather(self, fields: np.ndarray) -> np.ndarray:
        """The transpose of `spread`."""
        raise NotImplementedError

    def loads(self, centres: np.ndarray, slopes: bool = False) -> np.ndarray:
        """(local dofs, k), or with `slopes` (local dofs, k (1 + d))."""
        weights = np.zeros((self.size, len(centres), 1 + slopes * centres.shape[1]))
        for i, centre in enumerate(centres):
            rows, part = self.at(centre)
            weights[rows, i] = part[: weights.shape[2]].T
        return self.spread(weights.reshape(self.size, weights.shape[1] * weights.shape[2]))

    def products(self, centres: np.ndarray, gathered: np.ndarray) -> np.ndarray:
        """(k, 1 + d, n): each source's load and its derivatives, times n gathered fields."""
        result = np.zeros((len(centres), 1 + centres.shape[1], gathered.shape[1]))
        for i, centre in enumerate(centres):
            rows, weights = self.at(centre)
            result[i] = weights @ gathered.take(rows, axis=0)
        return self._transport.dofs.total(result)


class OnNodes(Footprint):
    """The carriers are the nodes of some cells, in the order of x."""

    def __init__(self, transport: Transport, width: float, cells: np.ndarray) -> None:
        super().__init__(transport, width)
        touched = np.zeros(transport.dofs.local, bool)
        touched[transport.V.dofmap.list[cells]] = True
        nodes = np.flatnonzero(touched)
        self._nodes, self.size = nodes[np.argsort(transport.nodes[nodes, 0], kind="stable")], len(nodes)
        self._matrix = sp.eye_array(len(touched), format="csr")[self._nodes]
        self._row = np.zeros(len(touched), int)
        self._row[self._nodes] = np.arange(self.size)

    def spread(self, weights: np.ndarray) -> np.ndarray:
        return self._matrix.T @ weights

    def gather(self, fields: np.ndarray) -> np.ndarray:
        return self._matrix @ fields


class Interpolated(OnNodes):
    """A Gaussian that the mesh resolves: its values at the nodes, times the mass matrix."""

    def __init__(self, transport: Transport, width: float, cells: np.ndarray) -> None:
        super().__init__(transport, width, cells)
        self._matrix = _nodal_rule(transport)[self._nodes]
        self._x = np.ascontiguousarray(transport.nodes[self._nodes].T)

    def at(self, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _within_reach(self._x, centre, self.width)


class Blended(Footprint):
    """The same on a box, at a cost that does not depend on the mesh.

    A Gaussian is the convolution of two of width σ/√2. The trapezoidal rule with spacing σ/2 does that integral to
    1e-8, so the carriers are Gaussians on such a lattice. On a box, their values at the nodes are products of one
    factor for each axis.
    """

    def __init__(self, transport: Transport, width: float, box: np.ndarray) -> None:
        super().__init__(transport, width)
        self._narrow, spacing, self._rule = width / np.sqrt(2), width / 2, _nodal_rule(transport)
        axes, self._factors, indices = [], [], []
        for column, (low, high) in zip(transport.nodes.T, box.T, strict=True):
            margin = RADIUS * self._narrow
            axes.append(np.arange(low - margin, high + margin, spacing))
            _, first, index = np.unique(np.rint((column - low) / (1e-6 * width)), True, True)
            self._factors.append(spacing * _gaussian((axes[-1][:, None] - column[first])[None], self._narrow)[0])
            indices.append(index)
        self._grid = [factor.shape[1] for factor in self._factors]
        self._index = np.ravel_multi_index(indices, self._grid)  # of each node in the grid
        self._x = np.array(np.meshgrid(*axes, indexing="ij")).reshape(len(axes), -1)
        self.size = self._x.shape[1]

    def at(self, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _within_reach(self._x, centre, self._narrow)

    def spread(self, weights: np.ndarray) -> np.ndarray:
        loads = np.empty((len(self._index), weights.shape[1]), order="F")
        for column, load in zip(weights.T, loads.T, strict=True):
            load[:] = self._rule @ _along_axes(self._factors, column)[self._index]
        return loads

    def gather(self, fields: np.ndarray) -> np.ndarray:
        gathered, grid = np.empty((self.size, fields.shape[1])), np.zeros(np.prod(self._grid))
        for field, column in zip(fields.T, gathered.T, strict=True):
            grid[self._index] = self._rule @ field
            column[:] = _along_axes([factor.T for factor in self._factors], grid)
        return gathered


class Integrated(OnNodes):
    """A Gaussian of any width, by quadrature. Cells are halved until they are about 2σ across.

    The halving does not depend on c, which only decides the pieces that matter. So the load is smooth in c.
    """

    def __init__(self, transport: Transport, width: float, cells: np.ndarray, largest: float) -> None:
        super().__init__(transport, width, cells)
        self._among = cells[np.argsort(self._cells.lower[cells, 0], kind="stable")]
        self._lower, self._upper = (
            np.ascontiguousarray(b[self._among].T) for b in (self._cells.lower, self._cells.upper)
        )
        self._largest = largest
        self._whole = largest <= 2 * width
        degree = (8 if largest > 1.1 * width else 4) + transport.degree
        self._points, self._weights = basix.make_quadrature(self._cells.kind, degree)
        linear = basix.create_element(basix.ElementFamily.P, self._cells.kind, 1)
        self._corner_weights = tabulate(linear, self._points, 0)[0]

    def at(self, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        radius, geometry = RADIUS * self.width, self._cells
        reach = slice(*np.searchsorted(self._lower[0], centre[0] + np.array([-radius - self._largest, radius])))
        gap = np.maximum(
            np.maximum(self._lower[:, reach] - centre[:, None], centre[:, None] - self._upper[:, reach]), 0
        )
        cells = self._among[reach][
            np.einsum("ij,ij->j", gap, gap) < (radius + geometry.curved * self._largest / 4) ** 2
        ]
        X, weights = self._points[None], self._weights
        if not self._whole:
            cells, corners, share = self._halve(cells, centre)
            X, weights = self._corner_weights @ corners, share[:, None] * weights
        weights = weights * np.abs(np.linalg.det(geometry.jacobian(cells, X)))
        g = _gaussian(np.moveaxis(geometry.position(cells, X, centre), 2, 0), self.width) * weights
        basis = tabulate(self._transport.V.element.basix_element, X, 0)[0]
        parts = g @ basis[0] if self._whole else np.einsum("inq,nqb->inb", g, basis)
        rows, place = np.unique(self._row[self._transport.V.dofmap.list[cells]].ravel(), return_inverse=True)
        return rows, np.array([np.bincount(place, part.ravel(), len(rows)) for part in parts])

    def _halve(self, cells: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The small pieces near the centre: their cells, and their corners in and shares of the reference cell."""
        geometry, done = self._cells, []
        ends = _cuts(geometry.dim, geometry.simplex)  # (2, cuts, edges)
        corners, share = np.tile(geometry.vertices, (len(cells), 1, 1)), 1.0
        while True:
            x = geometry.position(cells, corners, centre)
            edges = x[:, ends[0]] - x[:, ends[1]]
            lengths = np.sqrt(np.einsum("nced,nced->nce", edges, edges).max(axis=2))
            low, high = reduce(np.minimum, x.swapaxes(0, 1)), reduce(np.maximum, x.swapaxes(0, 1))
            longest = lengths.max(axis=1)
            gap = np.linalg.norm(np.maximum(np.maximum(low, -high), 0), axis=1) - geometry.curved * longest / 4
            near, small = gap < RADIUS * self.width, longest <= (3 if geometry.simplex else 2) * self.width
            done.append((cells[near & small], corners[near & small], np.full(np.sum(near & small), share)))
            if not (cut := near & ~small).any():
                cells, corners, shares = (np.concatenate(column) for column in zip(*done, strict=True))
                return cells, corners, shares
            piece, (a, b) = np.arange(np.sum(cut))[:, None], ends[:, lengths[cut].argmax(axis=1)]
            first, second = corners[cut], corners[cut]
            first[piece, b] = second[piece, a] = (first[piece, a] + first[piece, b]) / 2
            cells, corners, share = np.tile(cells[cut], 2), np.concatenate([first, second]), share / 2


class Point(OnNodes):
    def __init__(self, transport: Transport, cells: np.ndarray) -> None:
        super().__init__(transport, 0.0, cells)
        self._locator = Locator(self._cells, cells)

    def at(self, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        _, cell, X, _ = self._locator.find(centre[None])
        if not len(cell):
            return np.zeros(0, int), np.zeros((1 + len(centre), 0))
        weights = tabulate(self._transport.V.element.basix_element, X[0], 1)
        weights[0, np.abs(weights[0]) < 1e-12] = 0  # on a wall held at zero, rounding would be all that sensors see
        weights[1:] = np.linalg.solve(self._cells.jacobian(cell, X[None])[0, 0].T, weights[1:])
        return self._row[self._transport.V.dofmap.list[cell[0]]], weights


def make_footprint(transport: Transport, width: float, box: np.ndarray) -> Footprint:
    """The cheapest footprint that gets the mass right for centres in the (2, d) box."""
    geometry = transport.domain.cells
    cells = geometry.touching(box[0] - RADIUS * width, box[1] + RADIUS * width)
    sizes = geometry.size[cells]
    smallest = min(geometry.comm.allgather(sizes.min(initial=np.inf)))
    largest = max(geometry.comm.allgather(sizes.max(initial=0)))
    if width < 1e-6 * smallest:
        return Point(transport, cells)
    even = largest < 1.001 * smallest  # on an even grid the errors of interpolation cancel
    if width >= (2 if even else 4) * largest:
        return Blended(transport, width, box) if transport.domain.filled else Interpolated(transport, width, cells)
    return Integrated(transport, width, cells, largest)


def _gaussian(offsets: np.ndarray, width: float) -> np.ndarray:
    """g and its derivatives, (1 + d, ...), from x - c, (d, ...). It is lowered to reach zero at the radius."""
    variance, result = width**2, np.empty((1 + len(offsets), *offsets.shape[1:]))
    g = np.exp(np.einsum("i...,i...->...", offsets, offsets) / (-2 * variance))
    edge, peak = np.exp(-(RADIUS**2) / 2), (2 * np.pi * variance) ** (-len(offsets) / 2)
    result[0] = np.maximum(g - edge, 0) * peak
    np.multiply(offsets, np.where(g > edge, g * (peak / variance), 0), out=result[1:])
    return result


def _within_reach(x: np.ndarray, centre: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
    """Those of the (d, n) points, sorted by their first coordinate, where a Gaussian is not zero; and its weights."""
    radius = RADIUS * width
    first, last = np.searchsorted(x[0], centre[0] + np.array([-radius, radius]))
    offsets = x[:, first:last] - centre[:, None]
    near = np.flatnonzero(np.einsum("ij,ij->j", offsets, offsets) < radius**2)
    return first + near, _gaussian(offsets.take(near, axis=1), width)


def _nodal_rule(transport: Transport) -> sp.csr_array:
    """From a smooth function's values at the nodes to its load."""
    if transport.degree > 1:
        return transport.mass
    # The full and the lumped mass matrix err by h² g'' / 12, in opposite directions.
    return (transport.mass + sp.diags_array(transport.mass.sum(axis=1))) / 2


def _along_axes(factors: list[np.ndarray], grid: np.ndarray) -> np.ndarray:
    """Multiply a flattened grid by one matrix along each axis."""
    for factor in factors:
        grid = grid.reshape(len(factor), -1).T @ factor
    return grid.ravel()


@cache
def _cuts(dim: int, simplex: bool) -> np.ndarray:
    """The corners at the two ends of the edges that each way of halving a cell cuts."""
    if simplex:
        return np.array(list(combinations(range(dim + 1), 2))).T[:, :, None]
    starts = np.array([[corner for corner in range(2**dim) if not corner >> axis & 1] for axis in range(dim)])
    return np.array([starts, starts + 2 ** np.arange(dim)[:, None]])
