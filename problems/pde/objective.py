"""The objective J = J_final(u_N) + dt sum_n J_running(u_n) + misfits, with its partial derivatives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import ufl
from dolfinx import fem, mesh

from pdeopt.errors import InputError
from pdeopt.problems.pde.assembly import Partials, Vector, compile_form
from pdeopt.problems.pde.misfit import Misfit, Sensors
from pdeopt.problems.pde.state import State
from pdeopt.problems.pde.symbolic import contents, derivative, prepare
from pdeopt.problems.pde.terms import OverTime, flatten

type Part = tuple[float, ufl.Form | OverTime | Misfit]


def objective_parts(objective: Any, msh: mesh.Mesh, transient: bool) -> list[Part]:
    parts = [(factor, _as_part(part, msh)) for factor, part in flatten(objective)]
    if not parts:
        raise InputError("the objective is empty; give a form, a Misfit, or their sum")
    if not transient and any(isinstance(part, OverTime) for _, part in parts):
        raise InputError("the objective has OverTime, but the problem is steady; add time=TimeSteps(...)")
    if any(form.arguments() for form in forms_in(parts)):
        raise InputError("the objective holds a test or trial function; write it in terms of the state, a Function")
    return parts


def forms_in(parts: Sequence[Part]) -> list[ufl.Form]:
    return [part.form if isinstance(part, OverTime) else part for _, part in parts if not isinstance(part, Misfit)]


def _as_part(part: Any, msh: mesh.Mesh) -> ufl.Form | OverTime | Misfit:
    if isinstance(part, ufl.Form | OverTime | Misfit):
        return part
    fields = (ufl.classes.FormArgument, ufl.classes.GeometricQuantity)
    if isinstance(part, ufl.classes.Expr) and not part.ufl_shape and not any(contents(part, kind) for kind in fields):
        dx = ufl.dx(msh)
        return part / fem.Constant(msh, msh.comm.allreduce(fem.assemble_scalar(fem.form(1 * dx)))) * dx
    raise InputError(
        f"the objective has the part {part!s:.60}; give a form (is '* ufl.dx' missing?), a Misfit, or a scalar "
        "expression of the parameters. Do not compile it with fem.form"
    )


class _Integral:
    def __init__(self, form: ufl.Form, weight: float, first_step: int, state: State) -> None:
        form, v = prepare(form), ufl.TestFunction(state.V)
        self.weight, self.first_step, self.form = weight, first_step, compile_form(form)
        self.by_state = [Vector(derivative(form, function, v), state.dofs) for function in state.functions]
        self.by_parameters = Partials(form, state.parameters, state.R)


class Objective:
    """Each method reads step n's window from the state's functions. Step 0 is the initial state."""

    def __init__(self, parts: Sequence[Part], state: State) -> None:
        self._state, self._integrals, self._sensors, self._sum = state, [], [], 0.0
        for factor, part in parts:
            if isinstance(part, Misfit):
                self._sensors.append(Sensors(part, factor, state.u, state.dofs, state.time))
            elif isinstance(part, OverTime) and state.time:
                self._integrals.append(_Integral(part.form, factor * state.time.dt, 1, state))
            else:
                self._integrals.append(_Integral(part, factor, state.steps, state))

    def least_squares(self) -> list[Sensors]:
        """The misfits, if the objective is their sum of squares and nothing else."""
        return [] if self._integrals or not all(sensors.is_squares for sensors in self._sensors) else self._sensors

    def record(self, n: int) -> None:
        """Step 0 starts a new sum."""
        if n == 0:
            self._sum = 0.0
        for sensors in self._sensors:
            if n == 0:
                sensors.restart()
            sensors.record(n, self._state.u.x.array)
        self._sum += sum(part.weight * fem.assemble_scalar(part.form) for part in self._at(n) if part.form)

    def value(self) -> float:
        return self._state.dofs.comm.allreduce(self._sum) + sum(sensors.value() for sensors in self._sensors)

    def add_loads(self, n: int, loads: list[np.ndarray]) -> None:
        """Add the derivatives by each state of the window."""
        for sensors in self._sensors:
            loads[0] += sensors.load(n)
        for part in self._at(n):
            for load, vector in zip(loads, part.by_state, strict=True):
                load += part.weight * vector()

    def partials(self, n: int) -> np.ndarray | float:
        """This rank's share of the derivatives by the parameters."""
        return sum(part.weight * part.by_parameters.fixed() for part in self._at(n))

    def _at(self, n: int) -> list[_Integral]:
        return [part for part in self._integrals if n >= part.first_step]
