"""The gradient, by the discrete adjoint. equation.py defines F, K, B_i and g.

Going back from the last step, the *load* b of a state is the objective's derivative by it, directly and through all
later steps. The step's adjoint z is zero on the fixed rows and solves K^T z = -b on the free ones. What is left of
b + K^T z on the fixed rows is the objective's derivative by g. So each step adds

    z · dF/dp + (b + K^T z) · dg/dp    to dJ/dp,    and    B_i^T z    to the load of level i.

What reaches the levels of the first step is the objective's derivative by the initial state.
"""

import numpy as np
import ufl
from dolfinx import fem

from pdeopt.errors import SolveFailed
from pdeopt.problems.pde.assembly import Partials, Vector
from pdeopt.problems.pde.equation import Equation
from pdeopt.problems.pde.history import History
from pdeopt.problems.pde.objective import Objective, Outcome
from pdeopt.problems.pde.symbolic import derivative, map_integrands, separate


class Adjoint:
    """Arrays hold the owned rows. Until the end, a gradient is this rank's share."""

    def __init__(self, equation: Equation, objective: Objective) -> None:
        self._equation = equation
        self._objective = objective
        self._state = state = equation.state
        self._z = fem.Function(state.V)
        (v,) = equation.F.arguments()
        z_F = map_integrands(equation.F, lambda integrand: ufl.replace(integrand, {v: self._z}))

        # B_i^T z as forms, unless the B_i are matrices.
        levels = [] if equation.couplings else state.previous
        self._by_levels = [Vector(derivative(z_F, level, v), state.dofs) for level in levels]

        # Where dF/dp is the same at every step, one assembly with the sum of the adjoints serves them all.
        z_dF_dp = state.parameters.gradient_form(z_F)
        each_step, once = separate(z_dF_dp, state.varying if state.time else [])
        self._each_step = Partials(each_step, len(state.parameters.names))
        self._once = Partials(once, len(state.parameters.names))

    def gradient(self, history: History, outcome: Outcome) -> np.ndarray:
        state = self._state
        gradient = np.zeros(len(state.parameters.names))
        z_sum = np.zeros(state.dofs.owned)
        loads = [np.zeros(state.dofs.owned) for _ in state.window]
        for n, (u, *levels) in history.backwards():
            state.enter(n, levels)
            self._equation.linearise(u)
            self._objective.add_loads(n, outcome, loads)
            z = self._equation.jacobian.adjoint(loads[0])
            state.put(self._z, z)
            gradient += (
                self._objective.partials(n, outcome) + self._each_step.values() + self._through_boundary(loads[0], z)
            )
            self._pass_back(z, loads[1:])
            z_sum += z
            loads = [*loads[1:], np.zeros(state.dofs.owned)]  # the window moves one step back

        state.put(self._z, z_sum)
        gradient += self._once.values()
        if levels:
            state.set_clock(0)
            state.put(state.u, levels[0])
        gradient += self._objective.partials(0, outcome) + self._through_initial_state(outcome, loads)
        return self._total(gradient)

    def _through_boundary(self, load: np.ndarray, z: np.ndarray) -> np.ndarray | float:
        boundary = self._equation.boundary
        if not boundary.has_parameters:
            return 0.0
        return boundary.pull_back(load + self._equation.jacobian.transpose_times(z))

    def _pass_back(self, z: np.ndarray, loads: list[np.ndarray]) -> None:
        """Add B_i^T z to the load of each level."""
        for i, B in enumerate(self._equation.couplings):
            loads[i] += B.times(z, transpose=True)
        for i, by_level in enumerate(self._by_levels):
            loads[i] += by_level.values()

    def _through_initial_state(self, outcome: Outcome, loads: list[np.ndarray]) -> np.ndarray | float:
        """The initial data fill every level."""
        initial = self._equation.initial
        if initial is None:
            return 0.0
        self._objective.add_loads(0, outcome, loads)
        return initial.pull_back(np.sum(loads, axis=0))

    def _total(self, share: np.ndarray) -> np.ndarray:
        gradient = self._state.dofs.total(share)
        for name, slope in zip(self._state.parameters.names, gradient, strict=True):
            if not np.isfinite(slope):
                raise SolveFailed(f"the derivative by {name} is not finite")
        return gradient
