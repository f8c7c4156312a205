"""One step: F(u, levels, p; v) = 0 on the free rows, and u = g(p) on those that a Dirichlet condition fixes.

K = dF/du is its Jacobian, and B_i = dF/d(level i) its coupling to an earlier state. A linear form is

    F = K u + sum_i B_i level_i + F(0, 0).

Where the B_i stay the same from step to step, they are kept as matrices, and products take the place of assemblies.
Everything here works at the step that the state has entered. Arrays hold the owned rows.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import ufl

from pdeopt.errors import InputError
from pdeopt.problems.fem.solver_choice import Options
from pdeopt.problems.pde.assembly import Matrix, Vector
from pdeopt.problems.pde.data import Data
from pdeopt.problems.pde.jacobian import Jacobian
from pdeopt.problems.pde.state import State
from pdeopt.problems.pde.statement import Statement
from pdeopt.problems.pde.symbolic import at_zero, depends, derivative, form_partials, prepare, separate


class Equation:
    def __init__(self, statement: Statement, state: State, options: Options) -> None:
        self.state = state
        self.F = prepare(statement.F)
        self.boundary = Data(statement.boundary, state.parameters, state.dofs)
        self.initial = Data(statement.initial, state.parameters, state.dofs) if statement.initial else None

        trial = ufl.TrialFunction(state.V)
        K = derivative(self.F, state.u, trial)
        if K.empty():
            raise InputError("the form does not depend on the state u; pass the Function that it is written in")
        self.linear = not depends(K, [state.u])
        self.jacobian = Jacobian(K, state, self.boundary.covered, options)

        self._coupling_forms = couplings = [derivative(self.F, level, trial) for level in state.previous]
        constant = self.linear and not any(B.empty() or depends(B, state.varying) for B in couplings)
        self.couplings = [Matrix(B, state.comm) for B in couplings] if constant else []

        # What no matrix accounts for is assembled, in two parts, since one of them serves every step.
        assembled = at_zero(self.F, state.window if constant else [state.u]) if self.linear else self.F
        varying, steady = separate(assembled, state.varying)
        self._varying = Vector(varying, state.dofs)
        self._steady = Vector(steady, state.dofs)

    def solve_linear(self, levels: Sequence[np.ndarray]) -> np.ndarray:
        """One step of Newton's method from u = 0."""
        residual = self._varying.values() + self._steady.values()
        for i, B in enumerate(self.couplings):
            B.update()
            residual += B.times(levels[i])
        self.jacobian.update()
        return self.jacobian.correction(residual, self.boundary.values())

    def residual(self, u: np.ndarray) -> np.ndarray:
        """Of a nonlinear form, on the free rows."""
        self.state.put(self.state.u, u)
        return np.where(self.boundary.covered, 0, self._varying.values() + self._steady.values())

    def linearise(self, u: np.ndarray) -> None:
        self.state.put(self.state.u, u)
        self.jacobian.update()

    def tangents(self, levels: Sequence[np.ndarray]) -> np.ndarray:
        """Return du/dp, with a column and a solve for each entry of x, from the same for each level."""
        self.jacobian.update()
        for B in self._all_couplings.values():
            B.update()
        columns = []
        for i, partial in enumerate(self._partials):
            residual = partial.values() + sum(B.times(levels[j][:, i]) for j, B in self._all_couplings.items())
            columns.append(self.jacobian.correction(residual, self.boundary.partial(i)))
        return np.column_stack(columns)

    @cached_property
    def _all_couplings(self) -> dict[int, Matrix]:
        """The B_i that are not zero, as matrices even where they change from step to step."""
        forms = {i: form for i, form in enumerate(self._coupling_forms) if not form.empty()}
        return dict(enumerate(self.couplings)) or {i: Matrix(form, self.state.comm) for i, form in forms.items()}

    @cached_property
    def _partials(self) -> list[Vector]:
        """dF/dp for each entry of x."""
        return [Vector(form, self.state.dofs) for form in form_partials(self.F, self.state.parameters.items)]

    def close(self) -> None:
        self.jacobian.close()
        for B in {*self.couplings, *vars(self).get("_all_couplings", {}).values()}:
            B.close()
