"""Arrays over a function space whose mesh is split over ranks.

A local array has a row for each degree of freedom on this rank: the owned ones, then the ghosts. A *field* is a local
array whose ghosts equal their owners. A *load* is one whose true value is the sum over the ranks. The product of a
load and a field is therefore the sum over the ranks of the local products.
"""

import numpy as np
from dolfinx import fem, la
from mpi4py import MPI


def rows_of_nodes(nodes: np.ndarray, block: int) -> np.ndarray:
    """Return the rows of all the components at the first node, then of those at the second, and so on."""
    return (block * nodes[..., None] + np.arange(block)).ravel()


class Dofs:
    """Moves (n,) and (n, k) arrays between the owned rows and the local ones."""

    def __init__(self, V: fem.FunctionSpace) -> None:
        index_map, block = V.dofmap.index_map, V.dofmap.index_map_bs
        self.comm: MPI.Comm = V.mesh.comm
        self.owned: int = index_map.size_local * block
        self.local: int = self.owned + index_map.num_ghosts * block
        self._vector = la.vector(index_map, block)

    def collect(self, load: np.ndarray) -> np.ndarray:
        """Return the owned rows of a load, summed over the ranks. On one rank that is the array itself."""
        return load if self.comm.size == 1 else self._exchange(load, self.owned, add=True)

    def share(self, owned: np.ndarray) -> np.ndarray:
        """Return the field with these owned rows. On one rank that is the array itself."""
        return owned if self.comm.size == 1 else self._exchange(owned, self.local, add=False)

    def total(self, part: np.ndarray) -> np.ndarray:
        """Return the sum over the ranks."""
        if self.comm.size == 1:
            return part
        result = np.array(part, float, order="C")
        self.comm.Allreduce(MPI.IN_PLACE, result)
        return result

    def _exchange(self, array: np.ndarray, rows: int, add: bool) -> np.ndarray:
        result = np.empty((rows, *array.shape[1:]), order="F")
        for column, out in zip(np.atleast_2d(array.T), np.atleast_2d(result.T), strict=True):
            self._vector.array[: len(column)] = column
            if add:
                self._vector.scatter_reverse(la.InsertMode.add)
            else:
                self._vector.scatter_forward()
            out[:] = self._vector.array[:rows]
        return result
