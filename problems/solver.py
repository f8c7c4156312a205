"""Linear solves that are chosen to suit the job, and checked.

PETSc reports success for singular systems and for right-hand sides with NaN, so each solve is judged by its true
residual. Arrays hold the rows that this rank owns.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from petsc4py import PETSc

from pdeopt.errors import InputError, SolveFailed

type Options = Mapping[str, Any]
# One matrix serves a few solves, many at once, or many one after another. Or it is assembled anew, and its old factors
# are worth a try: sometimes, as when it is "changing" with the parameters, or mostly, as Newton's "drifting" Jacobian.
type Use = Literal["few", "block", "often", "changing", "drifting"]

RESIDUAL_LIMIT = 1e-6  # relative; sound solves leave 1e-10 or less, singular ones more than 1

_DIRECT = {"ksp_type": "preonly", "pc_type": "lu"}
NATIVE = _DIRECT | {"pc_factor_mat_solver_type": "petsc", "pc_factor_zeropivot": 1e-200}  # the default depends on units
UMFPACK = _DIRECT | {"pc_factor_mat_solver_type": "umfpack"}
MUMPS = _DIRECT | {"pc_factor_mat_solver_type": "mumps", "mat_mumps_icntl_14": 60}
MULTIGRID = {
    "ksp_type": "gmres",
    "ksp_pc_side": "right",  # so that the tolerance is on the true residual
    "ksp_rtol": 1e-11,
    "ksp_max_it": 150,
    "ksp_guess_type": "fischer",  # start from the best blend of the last solutions
    "ksp_guess_fischer_model": "2,4",
    "pc_type": "hypre",
    "pc_hypre_boomeramg_strong_threshold": 0.5,
    "pc_hypre_boomeramg_coarsen_type": "HMIS",
    "pc_hypre_boomeramg_interp_type": "ext+i",
    "pc_hypre_boomeramg_P_max": 4,
}
# The LU packages whose transposed solves are sound, and what a factorisation costs in 2D, as measured from 64² to 256².
SOLVES_PER_FACTOR = {"petsc": 17, "umfpack": 12, "mumps": 8}
_REASONS = {code: name.lower() for name, code in vars(PETSc.KSP.ConvergedReason).items() if name.isupper()}


def choose(unknowns: int, dim: int, ranks: int, use: Use, saddle: bool = False) -> Options:
    """PETSc's own LU has the fastest single solve, MUMPS the fastest large factorisation and block solve."""
    if saddle:  # zeros on the diagonal: PETSc's LU does not pivot, and multigrid divides by them
        return MUMPS | {"mat_mumps_icntl_14": 200} | ({} if dim == 3 else {"mat_mumps_icntl_7": 2})
    multigrid = MULTIGRID | ({"ksp_rtol": 1e-9} if use == "few" else {})  # nothing takes differences of those
    if dim == 3:
        if unknowns > (15_000 if use in ("few", "changing", "drifting") else 80_000):
            return multigrid
        return NATIVE if ranks == 1 and unknowns < 3_000 else MUMPS
    if unknowns > (120_000 if use == "few" else 2_000_000):
        return multigrid | {"pc_hypre_boomeramg_strong_threshold": 0.25}
    if ranks == 1 and use == "drifting" and 5_000 < unknowns < 300_000 and PETSc.Sys.hasExternalPackage("umfpack"):
        return UMFPACK  # between the two
    if ranks == 1 and unknowns < {"often": 600_000, "changing": 10_000, "block": 12_000}.get(use, 40_000):
        return NATIVE
    return MUMPS | {"mat_mumps_icntl_7": 2}  # in 2D, nested dissection costs more than it saves


def estimated_seconds(unknowns: int, dim: int, solves: float) -> float:
    """Of one matrix and so many solves with it on one core, by the better solver. Only for comparing plans."""
    if dim == 2:
        assembly, direct, multigrid = 0.3, 2 * (unknowns / 16_000) ** 0.3 + 0.06 * solves, 1 + solves
    else:
        assembly, direct, multigrid = 2, 36 * (unknowns / 50_000) ** 0.8 + 0.1 * solves, 3 + 3 * solves
    return 1e-6 * unknowns * (assembly + min(direct, multigrid))


class LinearSolver:
    """Solves with a matrix or its transpose. The matrix may be assembled anew at any time; its owner destroys it."""

    def __init__(
        self, A: PETSc.Mat, dim: int, use: Use = "often", options: Options | None = None, saddle: bool = False
    ) -> None:
        self.A, self.solves = A, 0
        self._comm = A.comm.tompi4py()
        # A failure is always reported, as SolveFailed. PETSc's own error for it works once per process.
        self._given = {key: value for key, value in (options or {}).items() if key != "ksp_error_if_not_converged"}
        chosen = choose(A.size[0], dim, self._comm.size, use, saddle)
        self._options = self._given if {"ksp_type", "pc_type"} & self._given.keys() else {**chosen, **self._given}
        self._ksps: dict[bool, PETSc.KSP] = {}  # by whether it works on the transposed copy
        self._transposed, self._transposed_state = PETSc.Mat(), -1
        self._x, self._b = A.createVecs()
        self._drifts, self._dim, self._factored_state = use in ("changing", "drifting"), dim, -1
        self._gmres = PETSc.KSP()  # preconditioned by the factors of an earlier matrix

    def solve(self, b: np.ndarray, transpose: bool = False, tolerance: float = 1e-13) -> np.ndarray:
        """`b` is (n,) or (n, k). Raises `SolveFailed` on every rank or on none.

        `tolerance` is the relative residual that is good enough where old factors are reused.
        """
        B = np.asfortranarray(b[:, None] if b.ndim == 1 else b, dtype=float)
        self.solves += B.shape[1]
        if self._drifts and b.ndim == 1 and (x := self._with_old_factors(b, transpose, tolerance)) is not None:
            return x
        try:
            X = self._checked_solve(B, transpose)
        except SolveFailed:
            self._forget()  # PETSc remembers a failed factorisation
            if self._given or self._package:
                raise
            self._options = MUMPS  # multigrid can fail where the wind dominates
            X = self._checked_solve(B, transpose)
        self._factored_state = self.A.stateGet()
        return X.reshape(b.shape)

    def close(self) -> None:
        self._forget()
        for item in (self._x, self._b, self._transposed):
            item.destroy()

    @property
    def _package(self) -> str | None:
        """Who factorises, if the solver is a plain LU."""
        if self._options.get("pc_type") != "lu":
            return None
        return self._options.get("pc_factor_mat_solver_type", "petsc" if self._comm.size == 1 else "mumps")

    def _with_old_factors(self, b: np.ndarray, transpose: bool, tolerance: float) -> np.ndarray | None:
        """GMRES on the factors of an earlier matrix. None if it would cost over half as much as new factors."""
        if self._package not in SOLVES_PER_FACTOR or not self._ksps or self._factored_state == self.A.stateGet():
            return None
        growth = max(1, (self.A.size[0] / 1000) ** 0.5) if self._dim == 3 else 1
        limit = int(min(30, growth * SOLVES_PER_FACTOR[self._package] / 2))

        def judge(_: PETSc.KSP, iteration: int, residual: float) -> int:
            """Give up as soon as the rate so far would not reach the tolerance in time."""
            norms.append(residual)
            if residual <= tolerance * norms[0]:
                return PETSc.KSP.ConvergedReason.CONVERGED_RTOL
            on_course = iteration < limit and residual <= norms[0] * tolerance ** ((iteration - 0.5) / limit)
            return 0 if on_course else PETSc.KSP.ConvergedReason.DIVERGED_DTOL

        norms: list[float] = []
        pc = self._ksps[False].getPC()
        if not self._gmres:
            self._gmres.create(self.A.comm).setType("fgmres")  # which saves a solve at the end
            self._gmres.setPC(pc)
        self._gmres.setConvergenceTest(judge)
        self._b.array[:] = b
        pc.setReusePreconditioner(True)
        (self._gmres.solveTranspose if transpose else self._gmres.solve)(self._b, self._x)
        pc.setReusePreconditioner(False)
        if self._gmres.getConvergedReason() < 0:
            return None
        x = self._x.array_r.copy()
        with suppress(SolveFailed):
            self._check_residual(b[:, None], x[:, None], transpose, max(2 * tolerance, 1e-9))
            return x
        return None

    def _forget(self) -> None:
        self._gmres.destroy()
        while self._ksps:
            self._ksps.popitem()[1].destroy()

    def _checked_solve(self, B: np.ndarray, transpose: bool) -> np.ndarray:
        # Other packages' transposed solves are slow (hypre) or silently wrong (SuperLU_DIST).
        package = self._package
        copy = transpose and package not in SOLVES_PER_FACTOR
        ksp = self._ksp(copy)
        X = np.zeros_like(B)
        if package == "mumps" and B.shape[1] > 1:
            block, answer = (self._dense(array) for array in (B, X))
            (ksp.matSolveTranspose if transpose else ksp.matSolve)(block, answer)
            block.destroy()
            answer.destroy()
            _check_reason(ksp)
        else:
            for b, x in zip(B.T, X.T, strict=True):
                self._b.array[:] = b
                (ksp.solveTranspose if transpose and not copy else ksp.solve)(self._b, self._x)
                _check_reason(ksp)
                x[:] = self._x.array_r
        self._check_residual(B, X, transpose)
        return X

    def _dense(self, array: np.ndarray) -> PETSc.Mat:
        sizes = (self.A.sizes[0], (PETSc.DECIDE, array.shape[1]))
        return PETSc.Mat().createDense(sizes, array=array.ravel("F"), comm=self.A.comm)

    def _check_residual(self, B: np.ndarray, X: np.ndarray, transpose: bool, limit: float = RESIDUAL_LIMIT) -> None:
        squares = np.zeros((2, B.shape[1]))
        for j, (b, x) in enumerate(zip(B.T, X.T, strict=True)):
            self._x.array[:] = x
            (self.A.multTranspose if transpose else self.A.mult)(self._x, self._b)
            r = self._b.array_r - b
            squares[:, j] = r @ r, b @ b
        left, right = np.sqrt(self._comm.allreduce(squares))
        if not np.isfinite([left, right]).all():
            raise SolveFailed("a linear solve gave values that are not finite")
        if (bad := left > limit * right).any():
            worst = np.max(left[bad] / right[bad])
            raise SolveFailed(f"a linear solve left a relative residual of {worst:.1e}: singular, or a loose solver")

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
