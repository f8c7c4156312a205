"""Cells of order 3 and more, which ParaView cannot read from XDMF, as straight cells between their nodes."""

from itertools import permutations, product

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI


class Subdivision:
    """The straight cells of a mesh, all on rank 0. Its `mesh` is None on the other ranks."""

    def __init__(self, curved: mesh.Mesh) -> None:
        self._comm, geometry = curved.comm, curved.geometry
        self._owned = curved.topology.index_map(curved.topology.dim).size_local
        nodes = geometry.dofmaps[0][: self._owned]
        self._nodes = self._gather(geometry.index_map().local_to_global(nodes.ravel()).reshape(nodes.shape))
        points = self._by_node(geometry.x[nodes, : geometry.dim])
        self.mesh: mesh.Mesh | None = None
        if self._comm.rank == 0:
            corners = _straight_cells(curved.ufl_domain().ufl_coordinate_element().basix_element)
            domain = ufl.Mesh(basix.ufl.element("P", curved.basix_cell(), 1, shape=(geometry.dim,)))
            cells = self._nodes[:, corners].reshape(-1, corners.shape[1])
            self.mesh = mesh.create_mesh(MPI.COMM_SELF, cells, domain, points)

    def of(self, nodal: fem.Function) -> fem.Function | None:
        """Return on rank 0 a function with the same values, given one whose dofs are the curved mesh's nodes."""
        dofmap = nodal.function_space.dofmap
        values = self._by_node(nodal.x.array.reshape(-1, dofmap.bs)[dofmap.list[: self._owned]])
        if self.mesh is None:
            return None
        V, geometry = fem.functionspace(self.mesh, ("P", 1, nodal.ufl_shape)), self.mesh.geometry
        straight = fem.Function(V, name=nodal.name)
        nodes = np.asarray(geometry.input_global_indices)[geometry.dofmaps[0]]
        straight.x.array.reshape(-1, dofmap.bs)[V.dofmap.list] = values[nodes]
        return straight

    def _gather(self, by_cell: np.ndarray) -> np.ndarray:
        return np.concatenate(self._comm.gather(by_cell) or [by_cell[:0]])

    def _by_node(self, by_cell: np.ndarray) -> np.ndarray:
        """Turn each rank's (cells, nodes of a cell, k) values into rank 0's (nodes, k)."""
        values = np.zeros((self._nodes.max(initial=-1) + 1, by_cell.shape[2]))
        values[self._nodes] = self._gather(by_cell)
        return values


def _straight_cells(element: basix.finite_element.FiniteElement) -> np.ndarray:
    """Return the corners of each straight cell, as indices of the element's nodes, which form a lattice.

    A simplex is cut by Kuhn's rule. With sums of its coordinates as the axes, each piece is a path from a node that
    takes one step along each axis.
    """
    lattice = np.rint(element.points * element.degree).astype(int)
    corners, dim = basix.geometry(element.cell_type).astype(int), lattice.shape[1]
    pieces = [corners]
    if len(corners) == dim + 1:
        lattice = np.cumsum(lattice, axis=1)
        pieces = [np.cumsum([np.zeros(dim, int), *steps], axis=0) for steps in permutations(np.eye(dim, dtype=int))]
    index = {tuple(point): i for i, point in enumerate(lattice)}
    cells = ([index.get(tuple(corner)) for corner in start + piece] for start, piece in product(lattice, pieces))
    return np.array([cell for cell in cells if None not in cell])
