"""The geometry of the cells that this rank owns, and which of them holds a point.

X is a point of the reference cell, x a point in space, and J = dx/dX.
"""

from functools import reduce
from typing import NamedTuple

import basix
import numpy as np
from dolfinx import geometry, mesh
from mpi4py import MPI


class Cells:
    """Bounding boxes and the map from the reference cell, for many cells at once."""

    def __init__(self, msh: mesh.Mesh) -> None:
        self.mesh, self.comm, self.dim = msh, msh.comm, msh.topology.dim
        self.kind: basix.CellType = msh.basix_cell()
        self.vertices: np.ndarray = basix.geometry(self.kind)
        self.simplex = len(self.vertices) == self.dim + 1
        self._element = msh.ufl_domain().ufl_coordinate_element().basix_element
        self._x = np.ascontiguousarray(msh.geometry.x[:, : self.dim])
        self._nodes = msh.geometry.dofmaps[0][: msh.topology.index_map(self.dim).size_local]
        corners = [self._x.take(column, axis=0) for column in self._nodes.T]
        self.lower, self.upper = reduce(np.minimum, corners), reduce(np.maximum, corners)  # (cells, d)
        self.size = reduce(np.maximum, (self.upper - self.lower).T)
        self.curved = self._element.degree > 1
        self.affine = not self.curved and (self.simplex or _parallelepipeds(corners, self.vertices, self.size))
        self.box = self.box_of(slice(None))  # of the whole mesh
        # A point this close counts as inside. Far from the origin, rounding sets the floor.
        self.tolerance = 1e-9 * np.ptp(self.box, axis=0).max() + 4 * np.spacing(np.abs(self.box).max())

    def box_of(self, cells: np.ndarray | slice) -> np.ndarray:
        """The (2, d) box around these cells of every rank."""
        low = [column.min(initial=np.inf) for column in self.lower[cells].T]
        high = [column.max(initial=-np.inf) for column in self.upper[cells].T]
        boxes = np.array(self.comm.allgather([low, high]))
        return np.array([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)])

    def touching(self, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """The cells whose bounding boxes meet this box."""
        low, high = lower - self.tolerance, upper + self.tolerance
        return np.flatnonzero(reduce(np.logical_and, ((self.upper >= low) & (self.lower <= high)).T))

    def lengths_at(self, point: np.ndarray) -> np.ndarray:
        """Return the length along each axis of the largest cell that touches the point. Collective."""
        there = self.touching(point, point)
        return np.max(self.comm.allgather((self.upper[there] - self.lower[there]).max(axis=0, initial=0)), axis=0)

    def position(self, cells: np.ndarray, X: np.ndarray, origin: np.ndarray | float = 0.0) -> np.ndarray:
        """x - origin, (n, q, d), at the points X of each cell: (n, q, d), or (1, q, d) if all cells have the same."""
        return tabulate(self._element, X, 0)[0] @ (self._x[self._nodes[cells]] - origin)

    def jacobian(self, cells: np.ndarray, X: np.ndarray) -> np.ndarray:
        """J, (n, q, d, d); q is 1 on a mesh where J is constant in each cell."""
        nodes = self._x[self._nodes[cells]]
        slopes = tabulate(self._element, X[:1, :1] if self.affine else X, 1)[1:]
        return np.moveaxis(slopes @ (nodes - nodes[:, :1]), 0, -1)

    def pull_back(self, cells: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each pair of cell and point: X, moved into the reference cell, and its image's distance to the point."""
        X = np.tile(self.vertices.mean(axis=0), (len(cells), 1, 1))
        for _ in range(1 if self.affine else 8):  # Newton's method, which converges from the middle of a sound cell
            miss = self.position(cells, X, points[:, None])
            X = np.clip(X - _newton_step(self.jacobian(cells, X), miss), 0, None)
            X = X / np.maximum(X.sum(axis=2, keepdims=True), 1) if self.simplex else np.minimum(X, 1)
        return X[:, 0], np.linalg.norm(self.position(cells, X, points[:, None])[:, 0], axis=1)

    def near(self, points: np.ndarray) -> np.ndarray:
        """Return the cells that span some point's coordinate along every axis. That leaves few to search."""
        cells = np.arange(len(self.size))
        for axis, column in enumerate(np.sort(points, axis=0).T):
            pad = self.tolerance + (self.size[cells] / 4 if self.curved else 0)
            first = np.searchsorted(column, self.lower[cells, axis] - pad)
            cells = cells[first < np.searchsorted(column, self.upper[cells, axis] + pad, "right")]
        return cells


class Found(NamedTuple):
    point: np.ndarray  # the numbers of the points that this rank finds
    cell: np.ndarray  # their cells
    X: np.ndarray  # and their places in the reference cell
    inside: np.ndarray  # for every point, whether any rank finds it


class Locator:
    """Finds points among some cells. Exactly one rank finds each point, even one on an edge that ranks share."""

    def __init__(self, cells: Cells, among: np.ndarray) -> None:
        self.cells = cells
        padding = cells.tolerance + (cells.size[among].max(initial=0) / 4 if cells.curved else 0)
        self.tree = geometry.bb_tree(cells.mesh, cells.dim, padding=padding, entities=among.astype(np.int32))

    def find(self, points: np.ndarray) -> Found:
        comm = self.cells.comm
        hits = geometry.compute_collisions_points(self.tree, in_space(points))
        point, cell = np.repeat(np.arange(len(points)), np.diff(hits.offsets)), hits.array
        X, distance = self.cells.pull_back(cell, points[point])
        # Of several cells, take the one with the lowest number in the input, whatever the number of ranks.
        number = self.cells.mesh.topology.original_cell_index[cell]
        inside = distance <= self.cells.tolerance
        lowest = np.full(len(points), nobody := np.iinfo(np.int64).max)
        np.minimum.at(lowest, point[inside], number[inside])
        comm.Allreduce(MPI.IN_PLACE, lowest, MPI.MIN)
        mine = number == lowest[point]
        return Found(point[mine], cell[mine], X[mine], lowest < nobody)


def in_space(points: np.ndarray) -> np.ndarray:
    """Return the points with three coordinates, since DOLFINx silently misreads two."""
    padded = np.zeros((len(points), 3))
    padded[:, : points.shape[1]] = points
    return padded


def tabulate(element: basix.finite_element.FiniteElement, X: np.ndarray, order: int) -> np.ndarray:
    """A scalar element's basis at X (..., d), as (1, ..., functions); with order 1, the d derivatives follow."""
    d = X.shape[-1]
    shape = (1 + order * d, *X.shape[:-1], element.dim)
    return element.tabulate(order, X.reshape(-1, d)).reshape(shape) if X.size else np.zeros(shape)


def _newton_step(J: np.ndarray, miss: np.ndarray) -> np.ndarray:
    """Solve J dX = miss. J is singular where a cell is folded, or at a corner with a straight angle."""
    try:
        return np.linalg.solve(J, miss[..., None])[..., 0]
    except np.linalg.LinAlgError:
        return (np.linalg.pinv(J) @ miss[..., None])[..., 0]


def _parallelepipeds(corners: list[np.ndarray], vertices: np.ndarray, size: np.ndarray) -> bool:
    edges = np.array([corners[2**axis] - corners[0] for axis in range(vertices.shape[1])])
    errors = (corner - corners[0] - np.tensordot(X, edges, 1) for corner, X in zip(corners, vertices, strict=True))
    return all((np.abs(error) <= 1e-8 * size[:, None]).all() for error in errors)
