"""Linear solves, checked.

PETSc reports success for singular systems and for right-hand sides with NaN, so each solve is judged by its true
residual. Arrays hold the rows that this rank owns.
"""

import math
from contextlib import suppress

import numpy as np
from petsc4py import PETSc

from pdeopt.errors import InputError, SolveFailed
from pdeopt.problems.fem.old_factors import SOLVES_PER_FACTOR, OldFactors
from pdeopt.problems.fem.solver_choice import CHOLMOD, MUMPS, Options, Use, cholesky_may_pay, is_symmetric, options_for

# Relative residuals. Most solves leave 1e-10 or less, and singular ones more than 1. A sound factorisation leaves
# rounding times |A| |x|, which is far more where coefficients differ by many orders.
ITERATIVE_LIMIT, DIRECT_LIMIT = 1e-6, 1e-3

_REASONS = {code: name.lower() for name, code in vars(PETSc.KSP.ConvergedReason).items() if name.isupper()}


class LinearSolver:
    """Solves with a matrix or its transpose. The matrix may be assembled anew at any time; its owner destroys it."""

    def __init__(
        self, A: PETSc.Mat, dim: int, use: Use = "often", options: Options | None = None, saddle: bool = False
    ) -> None:
        self.A, self.solves = A, 0
        self._comm, self._dim, self._use = A.comm.tompi4py(), dim, use
        # A failure is always reported, as SolveFailed. PETSc's own error for it works once per process.
        self._given = {key: value for key, value in (options or {}).items() if key != "ksp_error_if_not_converged"}
        self._options = self._general = options_for(A, dim, use, saddle, self._given)
        if not self._given and not saddle and cholesky_may_pay(A, self._general):
            self._options = CHOLMOD  # until the matrix is found not to suit it
        self._cholesky_state = -1
        self._ksps: dict[bool, PETSc.KSP] = {}  # by whether it works on the transposed copy
        self._transposed, self._transposed_state = PETSc.Mat(), -1
        self._old_factors: OldFactors | None = None
        self._x, self._b = A.createVecs()

    def solve(self, b: np.ndarray, transpose: bool = False, tolerance: float = 1e-13) -> np.ndarray:
        """`b` is (n,) or (n, k). Raises `SolveFailed` on every rank or on none.

        `tolerance` is the relative residual that is good enough where old factors are reused.
        """
        B = np.asfortranarray(b[:, None] if b.ndim == 1 else b, dtype=float)
        self.solves += B.shape[1]
        if self._old_factors and b.ndim == 1 and (x := self._old_factors.solve(b, transpose, tolerance)) is not None:
            with suppress(SolveFailed):
                self._check_residual(B, x[:, None], transpose, max(2 * tolerance, 1e-9))
                return x
        if self._options is CHOLMOD and not self._has_cholesky_factors():
            self._forget()
            self._options = self._general
        try:
            X = self._checked_solve(B, transpose)
        except SolveFailed:
            self._forget()  # PETSc remembers a failed factorisation
            if self._given or self._package:
                raise
            self._options = MUMPS  # multigrid can fail where the wind dominates
            X = self._checked_solve(B, transpose)
        if self._use in ("changing", "drifting") and self._package in SOLVES_PER_FACTOR:
            if self._old_factors is None:
                self._old_factors = OldFactors(self.A, self._ksps[False].getPC(), self._dim, self._use == "changing")
            self._old_factors.factorised()
        return X.reshape(b.shape)

    def close(self) -> None:
        self._forget()
        for item in (self._x, self._b, self._transposed):
            item.destroy()

    @property
    def _package(self) -> str | None:
        """The package that factorises, if the solver is a plain LU or our own choice of Cholesky's method."""
        if self._options.get("pc_type") != "lu" and self._options is not CHOLMOD:
            return None
        return self._options.get("pc_factor_mat_solver_type", "petsc" if self._comm.size == 1 else "mumps")

    def _has_cholesky_factors(self) -> bool:
        """Factorise the matrix as it is now, if it is symmetric in every row and positive definite."""
        if self._cholesky_state != self.A.stateGet():
            if not is_symmetric(self.A):
                return False
            try:
                self._ksp(False).getPC().setUp()
            except PETSc.Error:  # That is how CHOLMOD reports a negative pivot.
                return False
            self._cholesky_state = self.A.stateGet()
        return True

    def _forget(self) -> None:
        self._cholesky_state = -1
        if self._old_factors is not None:
            self._old_factors.close()
        self._old_factors = None
        while self._ksps:
            self._ksps.popitem()[1].destroy()

    def _checked_solve(self, B: np.ndarray, transpose: bool) -> np.ndarray:
        # Other packages' transposed solves are slow (hypre) or silently wrong (SuperLU_DIST).
        package = self._package
        copy = transpose and package not in SOLVES_PER_FACTOR
        ksp = self._ksp(copy)
        X = np.zeros_like(B)
        if package in ("mumps", "cholmod") and B.shape[1] > 1:
            block, answer = (self._dense(array) for array in (B, X))
            (ksp.matSolveTranspose if transpose and package == "mumps" else ksp.matSolve)(block, answer)
            block.destroy()
            answer.destroy()
            _check_reason(ksp)
        else:
            for b, x in zip(B.T, X.T, strict=True):
                self._b.array[:] = b
                (ksp.solveTranspose if transpose and not copy else ksp.solve)(self._b, self._x)
                _check_reason(ksp)
                x[:] = self._x.array_r
        self._check_residual(B, X, transpose, DIRECT_LIMIT if package else ITERATIVE_LIMIT)
        return X

    def _dense(self, array: np.ndarray) -> PETSc.Mat:
        sizes = (self.A.sizes[0], (PETSc.DECIDE, array.shape[1]))
        return PETSc.Mat().createDense(sizes, array=array.ravel("F"), comm=self.A.comm)

    def _check_residual(self, B: np.ndarray, X: np.ndarray, transpose: bool, limit: float) -> None:
        multiply = self.A.multTranspose if transpose else self.A.mult
        for b, x in zip(B.T, X.T, strict=True):
            self._x.array[:] = x
            multiply(self._x, self._b)
            r = self._b.array_r - b
            squares = [float(r @ r), float(b @ b)]
            left, right = squares if self._comm.size == 1 else self._comm.allreduce(np.array(squares))
            if not math.isfinite(left + right):
                raise SolveFailed("a linear solve gave values that are not finite")
            if left > limit**2 * right:
                ratio = math.sqrt(left / right) if right else math.inf
                raise SolveFailed(
                    f"a linear solve left a relative residual of {ratio:.1e}: singular, or ksp_rtol is loose"
                )

    def _ksp(self, copy: bool) -> PETSc.KSP:
        if copy and self._transposed_state != self.A.stateGet():
            self.A.transpose(self._transposed)
            self._transposed_state = self.A.stateGet()
        if copy not in self._ksps:
            self._ksps[copy] = self._set_up(self._transposed if copy else self.A)
        return self._ksps[copy]

    def _set_up(self, A: PETSc.Mat) -> PETSc.KSP:
        ksp = PETSc.KSP().create(A.comm)
        ksp.setOperators(A)
        ksp.setOptionsPrefix("pdeopt_")
        database = PETSc.Options("pdeopt_")
        for key, value in self._options.items():
            database[key] = value
        try:
            ksp.setFromOptions()
            ksp.setUp()
            ksp.getPC().setUpOnBlocks()
            unused = [key for key in self._given if not PETSc.Options().used("pdeopt_" + key)]
        except PETSc.Error as error:
            if not self._given:
                raise
            cause = str(error).splitlines()[-1].split("] ", 1)[-1]
            raise InputError(f"PETSc refuses the solver options {self._given}: {cause}") from None
        finally:
            for key in self._options:
                del database[key]
        if unused:
            raise InputError(f"the solver has no use for the option {unused[0]!r}; check its spelling, or remove it")
        return ksp


def _check_reason(ksp: PETSc.KSP) -> None:
    if (reason := ksp.getConvergedReason()) < 0:
        raise SolveFailed(f"a linear solve failed after {ksp.getIterationNumber()} iterations: {_REASONS[reason]}")
