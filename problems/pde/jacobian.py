"""Solves with K = dF/du and its transpose, on the rows that no Dirichlet condition fixes.

The solver sees A = W K, with the identity in the fixed rows and columns. W is the diagonal matrix of balance.py.
"""

from collections.abc import Sequence

import numpy as np
from petsc4py import PETSc

from pdeopt.errors import InputError, SolveFailed
from pdeopt.problems.fem.gathered import Solver, solver_for
from pdeopt.problems.fem.solver_choice import Options, Use
from pdeopt.problems.pde.assembly import Matrix
from pdeopt.problems.pde.balance import Balance
from pdeopt.problems.pde.spaces import rows_of, scalar_parts
from pdeopt.problems.pde.variables import Stack

EXACT = 1e-13  # the relative residual of a solve that is to be as good as one with new factors


class Jacobian:
    """K as of the last `update`, which Newton's method leaves out on purpose once K has settled."""

    def __init__(self, K: Matrix, states: Stack, fixed: np.ndarray, use: Use, options: Options) -> None:
        """`fixed` has a flag for each owned row."""
        self._states = states
        self._fixed = np.flatnonzero(fixed)
        self._K = K
        self._assemblies = 0  # of K, when A was made
        self._A = PETSc.Mat()
        self._finite = True
        self._balance = Balance(states.comm, states.size)
        # Weights would spoil the symmetry that a solver of the user's choice may need.
        self._is_weighted = options.get("ksp_type", "preonly") == "preonly" and options.get("pc_type", "lu") == "lu"
        self._options = options
        self._use = use
        self._solver: Solver | None = None

    @property
    def solves(self) -> int:
        return self._solver.solves if self._solver else 0

    def update(self) -> None:
        """Bring K up to date with the state and the parameters."""
        self._K.update()
        if self._assemblies == self._K.assemblies:
            return
        self._assemblies = self._K.assemblies
        K = self._K.mat
        if self._A:
            K.copy(self._A, PETSc.Mat.Structure.SAME_NONZERO_PATTERN)
        else:
            self._A = K.copy()
        self._finite = bool(np.isfinite(K.norm()))
        if self._finite:
            self._balance.update(K)
        if self._is_weighted:
            self._balance.scale(self._A)
        first_row = K.owner_range[0]
        self._A.zeroRowsColumns((first_row + self._fixed).astype(PETSc.IntType))

    def corrections(
        self, residuals: Sequence[np.ndarray], gaps: Sequence[np.ndarray], tolerance: float = EXACT
    ) -> np.ndarray:
        """Return a row d for each residual, with K d = -residual on the free rows, and d = gap on the fixed ones."""
        right = np.array([-residual - self._K.times(gap) for residual, gap in zip(residuals, gaps, strict=True)])
        right[:, self._fixed] = 0
        if self._is_weighted:
            right *= self._balance.weights
        d = self._solve(right, False, tolerance)
        d[:, self._fixed] = [gap[self._fixed] for gap in gaps]
        return d

    def adjoints(self, loads: Sequence[np.ndarray]) -> np.ndarray:
        """Return a row z for each load, with K^T z = -load on the free rows, and z = 0 on the fixed ones."""
        right = -np.array(loads)
        right[:, self._fixed] = 0
        z = self._solve(right, True, EXACT)
        if self._is_weighted:
            z *= self._balance.weights
        z[:, self._fixed] = 0
        return z

    def transpose_times(self, z: np.ndarray) -> np.ndarray:
        """Return K^T z, on all rows."""
        return self._K.times(z, transpose=True)

    def balanced_norm(self, residual: np.ndarray) -> float:
        """Return a norm in which every row counts alike. It may change at `update`."""
        return self._states.norm(self._balance.weights * residual)

    def refuse_singular(self, names: Sequence[str]) -> None:
        """A direct solver returns one of the many solutions without complaint if the load happens to be balanced."""
        self.update()
        for state, name in zip(self._states.variables, names, strict=True):
            parts = scalar_parts(state.space)
            for n, part in enumerate(parts):
                if self._ignores_constants(self._states.rows_of(state, rows_of(part))):
                    subject, space = (f"component {n} of {name}", "W.sub(i), ") if len(parts) > 1 else (name, "")
                    raise InputError(
                        f"the problem is singular: any constant can be added to {subject}. Add a Dirichlet, Robin or "
                        f"reaction term, or fix the value at one vertex with Dirichlet(0, marker, {space}dim=0)"
                    )

    def close(self) -> None:
        if self._solver:
            self._solver.close()
        self._A.destroy()

    def _ignores_constants(self, rows: np.ndarray) -> bool:
        """Return whether K takes a constant on these rows to a rounding error, beside what it makes of noise."""
        state = self._states
        free = np.ones(state.size)
        free[self._fixed] = 0
        constant = free * np.isin(np.arange(state.size), rows)
        noise = constant * np.random.default_rng(0).uniform(-1, 1, state.size)
        return state.norm(free * self._K.times(constant)) < 1e-14 * state.norm(free * self._K.times(noise))

    def _solve(self, right: np.ndarray, transpose: bool, tolerance: float) -> np.ndarray:
        if not self._finite:
            raise SolveFailed("the matrix has entries that are not finite")
        if self._solver is None:
            V, *others = (state.space for state in self._states.variables)
            saddle = bool(others) or V.ufl_element().is_mixed or V.ufl_element().family_name != "P"
            self._solver = solver_for(self._A, V.mesh.topology.dim, self._use, self._options, saddle)
        if len(right) == 1:  # for which old factors may do
            return self._solver.solve(right[0], transpose=transpose, tolerance=tolerance)[None]
        return self._solver.solve(right.T, transpose=transpose).T
