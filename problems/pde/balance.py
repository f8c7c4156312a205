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
        self._comm = comm
        self.weights = np.ones(rows)
        self._even = True
        self._diagonal: np.ndarray | None = None  # when the weights were chosen

    def update(self, K: PETSc.Mat) -> None:
        vector = K.getDiagonal()
        diagonal = np.abs(vector.array_r)
        vector.destroy()
        with np.errstate(all="ignore"):
            if self._diagonal is not None and not self._spreads(diagonal / self._diagonal):
                return
        sizes = _largest_in_rows(K)
        self._diagonal = diagonal
        self._even = not self._spreads(sizes)
        _, exponents = np.frexp(sizes)
        self.weights = np.ones(len(sizes)) if self._even else np.ldexp(1.0, -exponents)  # powers of 2 do not round

    def scale(self, A: PETSc.Mat) -> None:
        if not self._even:
            vector = A.createVecLeft()
            vector.array[:] = self.weights
            A.diagonalScale(L=vector)
            vector.destroy()

    def _spreads(self, sizes: np.ndarray) -> bool:
        """Return whether those that are neither zero nor infinite differ by more than SPREAD, over all ranks."""
        sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
        largest = self._comm.allreduce(sizes.max(initial=0), MPI.MAX)
        smallest = self._comm.allreduce(sizes.min(initial=np.inf), MPI.MIN)
        return bool(largest / SPREAD > smallest)


def _largest_in_rows(K: PETSc.Mat) -> np.ndarray:
    starts, _, entries = K.getValuesCSR()
    padded = np.append(np.abs(entries), 0)  # in case the last row is empty
    return np.where(np.diff(starts) > 0, np.maximum.reduceat(padded, starts[:-1]), 0)
