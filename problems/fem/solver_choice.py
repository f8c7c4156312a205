"""Which of PETSc's solvers suits a job, and about what it costs."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc

type Options = Mapping[str, Any]
# One matrix serves a few solves, many at once, or many one after another. Or it is assembled anew, and its old factors
# are worth a try: sometimes, as when it is "changing" with the parameters, or mostly, as Newton's "drifting" Jacobian.
type Use = Literal["few", "block", "often", "changing", "drifting"]

ASYMMETRY = 1e-13  # of a row's diagonal entry: what the rounding of a symmetric form may leave
# In 2D, one rank factorises about twice as fast with CHOLMOD as two do with MUMPS, so more than four may overtake it.
FEW_RANKS = 4

_DIRECT = {"ksp_type": "preonly", "pc_type": "lu"}
NATIVE = _DIRECT | {"pc_factor_mat_solver_type": "petsc", "pc_factor_zeropivot": 1e-200}  # the default depends on units
UMFPACK = _DIRECT | {"pc_factor_mat_solver_type": "umfpack"}
MUMPS = _DIRECT | {"pc_factor_mat_solver_type": "mumps", "mat_mumps_icntl_14": 60}
# For a symmetric positive definite matrix on one rank, it factorises 2.5 times and solves twice as fast as MUMPS's LU.
CHOLMOD = {"ksp_type": "preonly", "pc_type": "cholesky", "pc_factor_mat_solver_type": "cholmod", "mat_cholmod_print": 0}
# hypre's smoother stays as it is: the faster ones diverge in a strong wind.
MULTIGRID = {
    "ksp_type": "gmres",
    "ksp_pc_side": "right",  # so that the tolerance is on the true residual
    "ksp_rtol": 1e-11,
    "ksp_max_it": 150,
    "ksp_guess_type": "fischer",  # start from the best blend of the last solutions
    "ksp_guess_fischer_model": "2,4",
    "pc_type": "hypre",
    "pc_hypre_boomeramg_coarsen_type": "HMIS",
    "pc_hypre_boomeramg_interp_type": "ext+i",
    "pc_hypre_boomeramg_P_max": 4,
}


def options_for(A: PETSc.Mat, dim: int, use: Use, saddle: bool, given: Options) -> Options:
    """Return the user's options, completed by a choice of solver unless they name one."""
    if {"ksp_type", "pc_type"} & given.keys():
        return {"ksp_rtol": 1e-10, **given}  # PETSc's 1e-5 would fail the check of the residual
    if saddle:  # zeros on the diagonal: PETSc's LU does not pivot, and multigrid divides by them
        return {**_mumps(dim), "mat_mumps_icntl_14": 200, **given}
    if any(key.startswith("mat_mumps_") for key in given):
        return {**_mumps(dim), **given}
    if _too_large_to_factorise(A.size[0], dim, use) and not any(key.startswith("pc_factor_") for key in given):
        tolerance = {"ksp_rtol": 1e-9} if use == "few" else {}  # nothing takes differences of those solutions
        return {**MULTIGRID, "pc_hypre_boomeramg_strong_threshold": 0.25 if dim == 2 else 0.5, **tolerance, **given}
    return {**_direct(A.size[0], dim, A.comm.size, use), **given}


def cholesky_may_pay(A: PETSc.Mat, chosen: Options) -> bool:
    """Return whether CHOLMOD would be better than the solver that `options_for` has chosen, if the matrix suits it."""
    is_large = chosen.get("pc_factor_mat_solver_type") in ("mumps", "umfpack")
    return is_large and A.comm.size == 1 and PETSc.Sys.hasExternalPackage("cholmod")


def gathering_pays(A: PETSc.Mat, dim: int, use: Use) -> bool:
    """Return whether one rank has a faster package for this split matrix than MUMPS is on all of them."""
    if dim == 3 or not 1 < A.comm.size <= FEW_RANKS or _too_large_to_factorise(A.size[0], dim, use):
        return False
    alone = _direct(A.size[0], dim, 1, use)["pc_factor_mat_solver_type"]
    return alone != "mumps" or (PETSc.Sys.hasExternalPackage("cholmod") and is_symmetric(A))


def is_symmetric(A: PETSc.Mat) -> bool:
    """Return whether A is symmetric in every row, judged by a random vector, and has a positive diagonal."""
    x, y = A.createVecs()
    x.array[:] = np.random.default_rng(0).random(x.local_size)
    A.mult(x, y)
    product = y.array_r.copy()
    A.multTranspose(x, y)
    A.getDiagonal(x)
    here = bool((np.abs(product - y.array_r) < ASYMMETRY * x.array_r).all())
    x.destroy()
    y.destroy()
    return A.comm.tompi4py().allreduce(here, MPI.LAND)


def estimated_seconds(unknowns: int, dim: int, solves: float) -> float:
    """Estimate the time of one matrix and so many solves on one core. It is good only for comparing plans."""
    if dim == 2:
        assembly, direct, multigrid = 0.3, 2 * (unknowns / 16_000) ** 0.3 + 0.06 * solves, 1 + solves
    else:
        assembly, direct, multigrid = 2, 36 * (unknowns / 50_000) ** 0.8 + 0.1 * solves, 3 + 3 * solves
    return 1e-6 * unknowns * (assembly + min(direct, multigrid))


def _too_large_to_factorise(unknowns: int, dim: int, use: Use) -> bool:
    if dim == 3:
        return unknowns > (80_000 if use in ("block", "often") else 15_000)
    return unknowns > (120_000 if use == "few" else 2_000_000)


def _direct(unknowns: int, dim: int, ranks: int, use: Use) -> Options:
    """PETSc's own LU has the fastest single solve, MUMPS the fastest large factorisation and block solve."""
    if ranks > 1:
        return _mumps(dim)
    if dim == 3:
        return NATIVE if unknowns < 3_000 else MUMPS
    if use == "drifting" and 5_000 < unknowns < 300_000 and PETSc.Sys.hasExternalPackage("umfpack"):
        return UMFPACK  # between the two
    return NATIVE if unknowns < {"often": 600_000, "changing": 10_000, "block": 12_000}.get(use, 40_000) else _mumps(2)


def _mumps(dim: int) -> Options:
    return MUMPS if dim == 3 else MUMPS | {"mat_mumps_icntl_7": 2}  # in 2D, nested dissection costs more than it saves
