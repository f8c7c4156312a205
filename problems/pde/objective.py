"""The objective J = J_final(u_N) + dt sum_n J_running(u_n) + misfits, with its partial derivatives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import ufl
from dolfinx import fem

from pdeopt.problems.pde.assembly import Partials, Vector, compile_form
from pdeopt.problems.pde.misfit import Misfit, Sensors
from pdeopt.problems.pde.state import State
from pdeopt.problems.pde.statement import Part
from pdeopt.problems.pde.symbolic import derivative, prepare
from pdeopt.problems.pde.terms import OverTime


@dataclass(frozen=True)
class Outcome:
    """Of one solve. It is the same on every rank."""

    value: float
    errors: list[np.ndarray]  # model - reading, for each misfit


class _Integral:
    """A form that counts, times a weight, at each step from its first."""

    def __init__(self, form: ufl.Form, weight: float, first_step: int, state: State) -> None:
        form = prepare(form)
        v = ufl.TestFunction(state.V)
        self.weight = weight
        self.first_step = first_step
        self.form = compile_form(form)
        slopes = [derivative(form, function, v) for function in state.window]
        self.by_states = {i: Vector(slope, state.dofs) for i, slope in enumerate(slopes) if not slope.empty()}
        self.by_parameters = Partials(state.parameters.gradient_form(form), len(state.parameters.names))


class Objective:
    """A method that is given a step n reads its window from the state. Step 0 is the initial state."""

    def __init__(self, parts: Sequence[Part], state: State) -> None:
        self._state = state
        self._integrals: list[_Integral] = []
        self._misfits: list[Sensors] = []
        for factor, part in parts:
            if isinstance(part, Misfit):
                self._misfits.append(Sensors(part, factor, state))
            elif isinstance(part, OverTime) and state.time:
                self._integrals.append(_Integral(part.form, factor * state.time.dt, 1, state))
            else:
                self._integrals.append(_Integral(part, factor, state.steps, state))
        self.is_sum_of_squares = not self._integrals and all(factor > 0 for factor, _ in parts)
        self.readings = sum(sensors.count for sensors in self._misfits)

    def evaluate(self, steps: Iterable[int]) -> Outcome:
        """`steps` gives each n while the state holds its window."""
        integrals = 0.0
        models = [np.zeros(sensors.count) for sensors in self._misfits]
        for n in steps:
            integrals += sum(part.weight * fem.assemble_scalar(part.form) for part in self._at(n) if part.form)
            for sensors, model in zip(self._misfits, models, strict=True):
                sensors.add_share(n, model)
        errors = [sensors.errors(model) for sensors, model in zip(self._misfits, models, strict=True)]
        misfits = sum(sensors.value(error) for sensors, error in zip(self._misfits, errors, strict=True))
        return Outcome(float(self._state.comm.allreduce(integrals) + misfits), errors)

    def add_loads(self, n: int, outcome: Outcome, loads: list[np.ndarray]) -> None:
        """Add step n's derivatives by each state of its window."""
        for sensors, errors in zip(self._misfits, outcome.errors, strict=True):
            loads[0] += sensors.load(n, errors)
        for part in self._at(n):
            for i, slope in part.by_states.items():
                loads[i] += part.weight * slope.values()

    def partials(self, n: int) -> np.ndarray | float:
        """This rank's share of step n's derivatives by the parameters."""
        return sum(part.weight * part.by_parameters.values() for part in self._at(n))

    def residuals(self, outcome: Outcome) -> np.ndarray:
        """Of a sum of squares: the r with value = r·r/2."""
        pairs = zip(self._misfits, outcome.errors, strict=True)
        return np.concatenate([sensors.residuals(errors) for sensors, errors in pairs])

    def jacobian(self, outcome: Outcome, tangents: np.ndarray) -> np.ndarray:
        """Of the residuals of a steady state, whose derivatives by the parameters are the columns of `tangents`."""
        pairs = zip(self._misfits, outcome.errors, strict=True)
        return np.vstack([sensors.jacobian(errors, tangents) for sensors, errors in pairs])

    def _at(self, n: int) -> list[_Integral]:
        return [part for part in self._integrals if n >= part.first_step]
