"""One step: F(u, levels, p; v) = 0 on the free rows, u = g(p) on the others; and its adjoint.

With K = dF/du and b the derivative of the objective by u, the adjoint z is zero on the Dirichlet rows and solves
K^T z = -b on the free ones. What is left of b + K^T z on the Dirichlet rows is the objective's derivative by g. So

    dJ/dp += z · dF/dp + (b + K^T z) · dg/dp,        dJ/d(level) += (dF/d(level))^T z.
"""

from functools import cached_property
from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from petsc4py import PETSc
from ufl.classes import Zero

from pdeopt.errors import InputError, SolveFailed
from pdeopt.problems.pde.assembly import Matrix, Partials, Vector
from pdeopt.problems.pde.balance import Balance
from pdeopt.problems.pde.data import Data, standalone
from pdeopt.problems.pde.misfit import scalar_spaces
from pdeopt.problems.pde.state import State
from pdeopt.problems.pde.symbolic import at_zero, depends, derivative, map_integrands, partials, prepare, separate
from pdeopt.problems.solver import LinearSolver, Options, Use


class Equation:
    """Works at the step that the state has entered. Arrays hold the owned rows."""

    def __init__(self, F: ufl.Form, state: State, boundary: Data, options: Options) -> None:
        self.state, self.boundary, self._options = state, boundary, options
        F, V, dofs = prepare(F), state.V, state.dofs
        (v,), trial, varying = F.arguments(), ufl.TrialFunction(V), [*state.functions, *state.clock]
        K, *couplings = (derivative(F, function, trial) for function in state.functions)
        if K.empty():
            raise InputError("the form does not depend on the state u; pass the Function that it is written in")
        self.linear = not depends(K, [state.u])
        # A transient's matrix is worth new factors for each x, if they then serve all its steps.
        drifts = depends(K, varying if state.time else [state.u, *state.parameters])
        self._use: Use = "often" if not drifts else "changing" if self.linear and not state.time else "drifting"
        self._F, self._K = F, Matrix(K, dofs.comm)
        self._A = PETSc.Mat()  # K, balanced, with the identity in its Dirichlet rows and columns
        self._solver: LinearSolver | None = None
        self._finite = True
        self._balance = Balance(dofs.comm, dofs.owned)
        # Weights would spoil the symmetry that a solver of the user's choice may need.
        self._weighs = options.get("ksp_type", "preonly") == "preonly" and options.get("pc_type", "lu") == "lu"

        self._z, self._z_sum = fem.Function(V), np.zeros(dofs.owned)
        tested = map_integrands(F, lambda integrand: ufl.replace(integrand, {v: self._z}))
        # Where each level enters through a matrix that stays the same, a product takes the place of an assembly.
        by_product = self.linear and not any(B.empty() or depends(B, varying) for B in couplings)
        self._B = [Matrix(B, dofs.comm) for B in couplings] if by_product else []
        self._B_z = [] if by_product else [Vector(derivative(tested, level, v), dofs) for level in state.previous]
        rest = at_zero(F, state.functions if by_product else [state.u]) if self.linear else F
        self._rest, self._load = (Vector(part, dofs) for part in separate(rest, varying))
        self._by_parameters = Partials(tested, state.parameters, state.R, varying if state.time else ())

    @property
    def solves(self) -> int:
        return self._solver.solves if self._solver else 0

    def residual(self, u: np.ndarray) -> np.ndarray:
        """Of a nonlinear form, on the free rows. Leaves u in the state."""
        self.state.put(self.state.u, u)
        return np.where(self.boundary.covered, 0, self._rest() + self._load())

    def imbalance(self, residual: np.ndarray) -> float:
        """A norm in which every row counts alike. It may change at `linearise`."""
        return self.state.norm(self._balance.weights * residual)

    def solve_linear(self, levels: tuple[np.ndarray, ...]) -> np.ndarray:
        residual = self._rest() + self._load()
        for B, level in zip(self._B, levels, strict=False):
            B.update()
            residual = residual + B.times(level)
        self.linearise()
        return self.correction(residual, self.boundary.values())

    def correction(self, residual: np.ndarray, gap: np.ndarray, tolerance: float = 1e-13) -> np.ndarray:
        """The d with K d = -residual on the free rows, and d = gap on the others. K is as `linearise` left it."""
        fixed = self.boundary.covered
        d = self._solve(np.where(fixed, 0, -residual - self._K.times(gap)), tolerance=tolerance)
        return np.where(fixed, gap, d)

    def tangents(self) -> np.ndarray:
        """du/dp of a steady state, with a column and a solve for each entry of x."""
        self.linearise()
        return np.column_stack(
            [self.correction(slope(), self.boundary.partial(i)) for i, slope in enumerate(self._slopes)]
        )

    @cached_property
    def _slopes(self) -> list[Vector]:
        """dF/dp for each entry of x."""
        integrals = self._F.integrals()
        table = zip(*(partials(integral.integrand(), self.state.parameters) for integral in integrals), strict=True)
        forms = (
            ufl.Form(
                [old.reconstruct(new) for old, new in zip(integrals, row, strict=True) if not isinstance(new, Zero)]
            )
            for row in table
        )
        return [Vector(form, self.state.dofs) for form in forms]

    def start_adjoint(self) -> None:
        self._z_sum[:] = 0

    def adjoint(self, load: np.ndarray, earlier: list[np.ndarray]) -> np.ndarray:
        """This step's share of the gradient. Adds to the loads of the `earlier` levels."""
        self.linearise()
        fixed = self.boundary.covered
        z = np.where(fixed, 0, self._solve(np.where(fixed, 0, -load), transpose=True))
        self.state.put(self._z, z)
        self._z_sum += z
        for level, B in zip(earlier, self._B, strict=False):
            level += B.times(z, transpose=True)
        for level, B_z in zip(earlier, self._B_z, strict=False):
            level += B_z()
        gradient = self._by_parameters.now()
        if self.boundary.parametrised:
            gradient += self.boundary.pull_back(load + self._K.times(z, transpose=True))
        return gradient

    def finish_adjoint(self) -> np.ndarray:
        """Where dF/dp is the same at every step, one assembly with the sum of the adjoints serves them all."""
        self.state.put(self._z, self._z_sum)
        return self._by_parameters.fixed()

    def refuse_singular(self) -> None:
        """A direct solver returns one of the many solutions without complaint if the load happens to be balanced."""
        self.linearise()
        dofs, free, rng = self.state.dofs, ~self.boundary.covered, np.random.default_rng(0)
        parts = scalar_spaces(self.state.V)
        for n, part in enumerate(parts):
            ones = np.isin(np.arange(dofs.owned), standalone(part)[1]) * free
            probes = ones, ones * rng.uniform(-1, 1, dofs.owned)
            constant, rough = (self.state.norm(free * self._K.times(probe)) for probe in probes)
            if constant < 1e-14 * rough:
                raise InputError(
                    f"the problem is singular: any constant can be added to {f'component {n} of ' if parts[1:] else ''}"
                    "the state. Add a Dirichlet, Robin or reaction term, or fix the value at one vertex with "
                    f"Dirichlet(0, marker, {'W.sub(i), ' if parts[1:] else ''}dim=0)"
                )

    def close(self) -> None:
        if self._solver:
            self._solver.close()
        for matrix in self._K, *self._B:
            matrix.close()
        self._A.destroy()

    def linearise(self) -> None:
        """Bring K up to date with the state."""
        if not self._K.update():
            return
        K = self._K.A
        self._finite = bool(np.isfinite(K.norm()))
        if self._A:
            K.copy(self._A, PETSc.Mat.Structure.SAME_NONZERO_PATTERN)
        else:
            self._A = K.copy()
        if self._finite:
            self._balance.update(K)
        if self._weighs:
            self._balance.scale(self._A)
        rows = K.owner_range[0] + np.flatnonzero(self.boundary.covered)
        self._A.zeroRowsColumns(rows.astype(PETSc.IntType))

    def _solve(self, b: np.ndarray, transpose: bool = False, **options: Any) -> np.ndarray:
        if not self._finite:
            raise SolveFailed("the matrix has entries that are not finite")
        if self._solver is None:
            V = self.state.V
            saddle = V.ufl_element().is_mixed or V.ufl_element().family_name != "P"
            self._solver = LinearSolver(self._A, V.mesh.topology.dim, self._use, self._options, saddle)
        weights = self._balance.weights if self._weighs else 1
        if transpose:
            return weights * self._solver.solve(b, transpose=True, **options)
        return self._solver.solve(weights * b, **options)
