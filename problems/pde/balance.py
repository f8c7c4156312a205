"""Weights that bring the rows of a matrix to one size.

A penalty, or equations in different units, make some rows many orders larger than others. A plain norm of the residual
then sees those rows alone, and an iteration that it judges stops with the others unsolved.
"""

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc

SPREAD = 1e4  # rows that differ by less are left as they are


class Balance:
    """`weights` has one for each owned row. They seldom change, since old factors are of no use once they have."""

    def __init__(self, comm: MPI.Comm, rows: int) -> None:
        self._comm, self.weights, self._even = comm, np.ones(rows), True
        self._diagonal: np.ndarray | None = None  # when the weights were chosen

    def update(self, K: PETSc.Mat) -> None:
        vector = K.getDiagonal()
        diagonal = np.abs(vector.array_r)
        vector.destroy()
        with np.errstate(all="ignore"):
            if self._diagonal is not None and not self._spreads(diagonal / self._diagonal):
                return
        starts, _, entries = K.getValuesCSR()
        sizes = np.maximum.reduceat(np.r_[np.abs(entries), 0], starts[:-1]) * (np.diff(starts) > 0)
        self._diagonal, self._even = diagonal, not self._spreads(sizes)
        self.weights = np.ones(len(sizes)) if self._even else np.ldexp(1.0, -np.frexp(sizes)[1])  # exact in binary

    def scale(self, A: PETSc.Mat) -> None:
        if not self._even:
            vector = A.createVecLeft()
            vector.array[:] = self.weights
            A.diagonalScale(L=vector)
            vector.destroy()

    def _spreads(self, sizes: np.ndarray) -> bool:
        sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
        ends = np.array([sizes.max(initial=0), -sizes.min(initial=np.inf)])
        self._comm.Allreduce(MPI.IN_PLACE, ends, MPI.MAX)
        return bool(ends[0] / SPREAD > -ends[1])
