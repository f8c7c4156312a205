"""Sources on any mesh. The carriers are the nodes of the cells that a source can reach."""

from functools import cache, reduce
from itertools import combinations

import basix
import numpy as np
import scipy.sparse as sp

from pdeopt.meshes.cells import Locator, tabulate
from pdeopt.problems.sources.lattice import Lattice
from pdeopt.problems.sources.shape import RADIUS, Shape, gaussian, nodal_rule
from pdeopt.problems.transport.equation import Transport


class OnNodes(Shape):
    """The carriers are in the order of x."""

    def __init__(self, transport: Transport, width: float, cells: np.ndarray) -> None:
        super().__init__(transport, width)
        self._cells = transport.domain.cells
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

    def on_lattice(self, lattice: Lattice, gathered: np.ndarray) -> np.ndarray:
        """Blur the fields by the sources' width, and divide by the same blur of a field of ones."""
        total, onto = self._transport.dofs.total, self._onto(lattice)
        volumes = total(onto @ self._matrix.sum(axis=1))[:, None]
        return lattice.blurred(total(onto @ gathered), self.width) / lattice.blurred(volumes, self.width)

    def _onto(self, lattice: Lattice) -> sp.csr_array:
        """Return the matrix that takes the carriers to all points of the lattice."""
        return lattice.sampler[:, self._nodes]


class Interpolated(OnNodes):
    """A Gaussian that the mesh resolves: its values at the nodes, times the mass matrix."""

    def __init__(self, transport: Transport, width: float, cells: np.ndarray) -> None:
        super().__init__(transport, width, cells)
        self._matrix = nodal_rule(transport)[self._nodes]
        self._x = np.ascontiguousarray(transport.nodes[self._nodes].T)

    def at(self, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        radius = RADIUS * self.width
        first, last = np.searchsorted(self._x[0], centre[0] + np.array([-radius, radius]))
        offsets = self._x[:, first:last] - centre[:, None]
        near = np.flatnonzero(np.einsum("ij,ij->j", offsets, offsets) < radius**2)
        return first + near, gaussian(offsets.take(near, axis=1), self.width)

    def _onto(self, lattice: Lattice) -> sp.csr_array:
        """Add each carrier to its nearest point, since gathered integrals cannot be interpolated."""
        nearest, offsets = lattice.nearest(self._x.T)
        weights = gaussian(offsets.T, self.width)[0]
        return sp.csr_array((weights, (nearest, np.arange(self.size))), shape=(len(lattice.allowed), self.size))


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
        g = gaussian(np.moveaxis(geometry.position(cells, X, centre), 2, 0), self.width) * weights
        basis = tabulate(self._transport.V.element.basix_element, X, 0)[0]
        parts = g @ basis[0] if self._whole else np.einsum("inq,nqb->inb", g, basis)
        rows, place = np.unique(self._row[self._transport.V.dofmap.list[cells]].ravel(), return_inverse=True)
        return rows, np.array([np.bincount(place, part.ravel(), len(rows)) for part in parts])

    def _halve(self, cells: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the small pieces near the centre: their cells, reference corners and shares of those cells."""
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


@cache
def _cuts(dim: int, simplex: bool) -> np.ndarray:
    """Return the corners at the two ends of the edges that each way of halving a cell cuts."""
    if simplex:
        return np.array(list(combinations(range(dim + 1), 2))).T[:, :, None]
    starts = np.array([[corner for corner in range(2**dim) if not corner >> axis & 1] for axis in range(dim)])
    return np.array([starts, starts + 2 ** np.arange(dim)[:, None]])
