"""Equations that are solved together: F(u, w; v) = 0 on the free rows, and u = g(w) on those that a condition fixes.

u holds their states, one after another, and w stands for every other variable in them: controls, earlier levels, and
the states of other equations. K = dF/du is the Jacobian, and B = dF/dw a coupling. A change of w changes u by

    K du = -B dw on the free rows,    du = dg on the fixed ones.

Going back, the *load* b is an output's derivative by u. The adjoint z is zero on the fixed rows and solves K^T z = -b
on the free ones. What is left of b + K^T z on the fixed rows is the derivative by g. So the load of w gains

    B^T z + (dg/dw)^T (b + K^T z).
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import ufl
from dolfinx import fem

from pdeopt.errors import InputError
from pdeopt.problems.pde.forms import Functional, LinearForm, weighted
from pdeopt.problems.pde.interpolant import Interpolant
from pdeopt.problems.pde.jacobian import Jacobian
from pdeopt.problems.pde.posing import Posed
from pdeopt.problems.pde.symbolic import depends, prepare
from pdeopt.problems.pde.variables import Arrays, Scope, Stack, Variable, add


class Equation:
    """Arrays hold the owned rows of all its states."""

    jacobian: Jacobian  # It is given once the equations that can share it are known.

    def __init__(self, posed: Sequence[Posed], states: Sequence[Variable], scope: Scope) -> None:
        self.states, self.scope = Stack(states, scope.comm), scope
        self.names = [each.state_name for each in posed]
        self.boundary = Interpolant(
            [(u.dofs.owned, each.boundary) for u, each in zip(states, posed, strict=True)], scope
        )
        forms = [prepare(each.F) for each in posed]
        blocks = [[u.derivative(F, ufl.TrialFunction(u.space)) for u in states] for F in forms]
        for i, (u, each) in enumerate(zip(states, posed, strict=True)):
            if all(row[i].empty() for row in blocks):
                raise InputError(
                    f"{each.where} does not depend on {each.state_name}; pass the Function that it is written in"
                )
            if blocks[i][i].empty():  # as for a multiplier. PETSc needs room for the diagonal.
                mass = ufl.inner(ufl.TrialFunction(u.space), ufl.TestFunction(u.space))
                blocks[i][i] = fem.Constant(scope.store.mesh, 0.0) * mass * ufl.dx(degree=0)
        self.K = scope.matrix(blocks)
        self.K_terminals = {terminal for row in blocks for block in row for terminal in scope.terminals(block)}
        self.linear = not any(depends(block, [u.function for u in states]) for row in blocks for block in row)

        # The residual of a linear equation is needed only at u = 0, from where one step of Newton's method solves it.
        vanishing = states if self.linear else []
        self._rows = {u: LinearForm(F, u, scope, self.linear, vanishing) for u, F in zip(states, forms, strict=True)}
        self._couplings = [
            (u, w, form.coupling(w)) for u, form in self._rows.items() for w in form.inputs if w not in states
        ]
        self.inputs = {w for _, w, _ in self._couplings}.union(self.boundary.inputs)
        for form in self._rows.values():
            form.compile()
        for _, _, coupling in self._couplings:
            coupling.compile()

    def residual_at_zero(self) -> np.ndarray:
        """Return F(0) of a linear form."""
        return self._assembled()

    def residual(self, u: np.ndarray) -> np.ndarray:
        """Return F(u) of a nonlinear form, with zeros in the fixed rows."""
        self.states.put(u)
        return np.where(self.boundary.covered, 0, self._assembled())

    def linearise(self, u: np.ndarray) -> None:
        self.states.put(u)
        self.jacobian.update()

    def tangent(self, direction: Arrays) -> np.ndarray:
        """Return B dw."""
        change = np.zeros(self.states.size)
        for u, w, coupling in self._couplings:
            if w in direction:
                change[self.states.rows[u]] += coupling.times(direction[w])
        return change

    def pull_back(self, b: np.ndarray, z: np.ndarray, load: Arrays) -> None:
        for u, w, coupling in self._couplings:
            add(load, w, coupling.pull_back(z[self.states.rows[u]]))
        if self.boundary.inputs:
            self.boundary.pull_back(b + self.jacobian.transpose_times(z), load)

    def add_curvature(self, z: np.ndarray, direction: Arrays, load: Arrays) -> None:
        """Add the Hessian of z · F times the direction."""
        for u, functional in self._weighted.items():
            self.scope.store.weights(u.space).put(z[self.states.rows[u]])
            functional.add_curvature(np.ones(1), direction, load)

    @cached_property
    def _weighted(self) -> dict[Variable, Functional]:
        return {u: Functional(weighted(row.form, self.scope), self.scope) for u, row in self._rows.items()}

    def _assembled(self) -> np.ndarray:
        return np.concatenate([form.values() for form in self._rows.values()])
