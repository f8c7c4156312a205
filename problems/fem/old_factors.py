"""Solving with a matrix that has changed a little, by GMRES on the LU factors of what it was."""

import numpy as np
from petsc4py import PETSc

# The packages whose transposed solves are sound, and what a factorisation costs in 2D, as measured from 64² to 256².
SOLVES_PER_FACTOR = {"petsc": 17, "umfpack": 12, "mumps": 8, "cholmod": 8}


class OldFactors:
    """`pc` has the factors of A as it is now. It gives up where it would cost over half as much as new factors.

    If the matrix `jumps` about, it remembers how far was too far, and does not try that again.
    """

    def __init__(self, A: PETSc.Mat, pc: PETSc.PC, dim: int, jumps: bool) -> None:
        self._A, self._pc, self._comm = A, pc, A.comm.tompi4py()
        growth = max(1, (A.size[0] / 1000) ** 0.5) if dim == 3 else 1
        self._iterations = int(min(30, growth * SOLVES_PER_FACTOR[pc.getFactorSolverType()] / 2))
        self._gmres = PETSc.KSP().create(A.comm)
        self._gmres.setType("fgmres")  # which saves a solve at the end
        self._gmres.setPC(pc)
        self._x, self._b = A.createVecs()
        # Two matrices are compared by what each makes of one random vector.
        self._probe = np.random.default_rng(0).random(self._x.local_size) - 0.5 if jumps else None
        self._too_far, self._factored_state = np.inf, -1
        self._factored_image = np.zeros(0)

    def factorised(self) -> None:
        """Take note that `pc` has the factors of the present matrix."""
        if self._probe is not None and self._factored_state != self._A.stateGet():
            self._factored_image = self._image()
        self._factored_state = self._A.stateGet()

    def solve(self, b: np.ndarray, transpose: bool, tolerance: float) -> np.ndarray | None:
        """Return the solution; or None if GMRES gives up, or if the factors are those of the present matrix."""
        if self._factored_state == self._A.stateGet() or (distance := self._distance()) > self._too_far / 2:
            return None
        norms: list[float] = []

        def judge(_: PETSc.KSP, iteration: int, residual: float) -> int:
            """Give up as soon as the rate so far would not reach the tolerance in time."""
            norms.append(residual)
            if residual <= tolerance * norms[0]:
                return PETSc.KSP.ConvergedReason.CONVERGED_RTOL
            due = norms[0] * tolerance ** ((iteration - 0.5) / self._iterations)
            return 0 if iteration < self._iterations and residual <= due else PETSc.KSP.ConvergedReason.DIVERGED_DTOL

        self._gmres.setConvergenceTest(judge)
        self._b.array[:] = b
        self._pc.setReusePreconditioner(True)
        (self._gmres.solveTranspose if transpose else self._gmres.solve)(self._b, self._x)
        self._pc.setReusePreconditioner(False)
        if self._gmres.getConvergedReason() > 0:
            return self._x.array_r.copy()
        self._too_far = distance or self._too_far
        return None

    def close(self) -> None:
        for item in (self._gmres, self._x, self._b):
            item.destroy()

    def _distance(self) -> float:
        """Return the sine of the angle between the matrix and the factorised one, since scaling does not slow GMRES."""
        if self._probe is None:
            return 0.0
        old, new = self._factored_image, self._image()
        mixed, olds, news = self._comm.allreduce(np.array([old @ new, old @ old, new @ new]))
        return float(np.sqrt(max(0, 1 - (mixed / olds) * (mixed / news)))) if olds and news else 0.0

    def _image(self) -> np.ndarray:
        self._x.array[:] = self._probe
        self._A.mult(self._x, self._b)
        return self._b.array_r.copy()
