"""Solving on the first rank with a matrix that is split over a few.

In 2D, a solve with MUMPS's distributed factors takes several times as long as one with the factors of a serial package,
and a second rank does not make up for that. The ranks still share the assembly and all the work on vectors.
"""

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc

from pdeopt.errors import SolveFailed
from pdeopt.problems.fem.solver import LinearSolver
from pdeopt.problems.fem.solver_choice import Options, Use, gathering_pays


class GatheredSolver:
    """A `LinearSolver` whose factors all lie on the first rank."""

    def __init__(self, A: PETSc.Mat, dim: int, use: Use) -> None:
        self.A, self.solves = A, 0
        self._comm: MPI.Comm = A.comm.tompi4py()
        self._sizes = np.diff(A.getOwnershipRanges())
        self._rows = PETSc.IS().createStride(A.size[0] if self._comm.rank == 0 else 0, step=1, comm=PETSc.COMM_SELF)
        (whole,) = A.createSubMatrices(self._rows)  # It is empty on the other ranks.
        self._serial, self._state = LinearSolver(whole, dim, use), A.stateGet()

    def solve(self, b: np.ndarray, transpose: bool = False, tolerance: float = 1e-13) -> np.ndarray:
        if self._state != self.A.stateGet():
            self.A.createSubMatrices(self._rows, submats=[self._serial.A])
            self._state = self.A.stateGet()
        columns = b.shape[1] if b.ndim > 1 else 1
        self.solves += columns
        whole, counts = np.empty((self._serial.A.size[0], *b.shape[1:])), columns * self._sizes
        self._comm.Gatherv(np.ascontiguousarray(b, float), (whole, counts))
        failure = None
        if self._comm.rank == 0:
            try:
                whole[:] = self._serial.solve(whole, transpose, tolerance)
            except (SolveFailed, MemoryError, PETSc.Error) as error:
                failure = str(error) or "the factors do not fit in memory"
        if failure := self._comm.bcast(failure):
            raise SolveFailed(failure)
        x = np.empty(b.shape)
        self._comm.Scatterv((whole, counts), x)
        return x

    def close(self) -> None:
        self._serial.close()
        self._serial.A.destroy()
        self._rows.destroy()


type Solver = LinearSolver | GatheredSolver


def solver_for(
    A: PETSc.Mat, dim: int, use: Use = "often", options: Options | None = None, saddle: bool = False
) -> Solver:
    """Return the one of the two that is faster. Options of the user's always go to the split matrix."""
    if not options and not saddle and gathering_pays(A, dim, use):
        return GatheredSolver(A, dim, use)
    return LinearSolver(A, dim, use, options, saddle)
