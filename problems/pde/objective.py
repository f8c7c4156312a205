"""The objective J = J_final(u_N) + dt sum_n J_running(u_n) + misfits + priors, with its partial derivatives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import ufl
from dolfinx import fem

from pdeopt.inference import misfit as likelihood
from pdeopt.problems.pde.assembly import Partials, Vector, compile_form
from pdeopt.problems.pde.fit_terms import FitTerms, numbered
from pdeopt.problems.pde.misfit import Misfit, Prior
from pdeopt.problems.pde.state import State
from pdeopt.problems.pde.statement import Part
from pdeopt.problems.pde.symbolic import derivative, prepare
from pdeopt.problems.pde.terms import OverTime


@dataclass(frozen=True)
class Outcome:
    """Of one solve. It is the same on every rank."""

    integrals: np.ndarray  # The value of each.
    predictions: np.ndarray  # They are for the readings, and then the priors.
    weights: np.ndarray  # The objective's derivatives by the predictions.
    value: float


class _Integral:
    """A form that counts, times a weight, at every step if it is running, and else at the last."""

    def __init__(self, form: ufl.Form, weight: float, is_running: bool, state: State) -> None:
        form = prepare(form)
        v = ufl.TestFunction(state.V)
        self.weight = weight
        self.is_running = is_running
        self.first_step = 1 if is_running else state.steps
        self.form = compile_form(form)
        slopes = [derivative(form, function, v) for function in state.window]
        self.by_states = {i: Vector(slope, state.dofs) for i, slope in enumerate(slopes) if not slope.empty()}
        self.by_parameters = Partials(state.parameters.gradient_form(form), len(state.parameters.names))


class Objective:
    """A method that is given a step n reads its window from the state. Step 0 is the initial state."""

    def __init__(self, parts: Sequence[Part], state: State) -> None:
        self._state = state
        self._integrals: list[_Integral] = []
        self.fit = FitTerms([(factor, part) for factor, part in parts if isinstance(part, Misfit | Prior)], state)
        for factor, part in parts:
            if isinstance(part, OverTime) and state.time:
                self._integrals.append(_Integral(part.form, factor * state.time.dt, True, state))
            elif isinstance(part, ufl.Form):
                self._integrals.append(_Integral(part, factor, False, state))
        self.observations = self.fit.observations(are_the_objective=not self._integrals)

    def evaluate(self, steps: Iterable[int]) -> Outcome:
        """`steps` gives each n while the state holds its window."""
        integrals, readings = np.zeros(len(self._integrals)), np.zeros(self.fit.readings)
        for n in steps:
            for i, part in enumerate(self._integrals):
                if part.form and n >= part.first_step:
                    integrals[i] += part.weight * fem.assemble_scalar(part.form)
            self.fit.add_readings(n, readings)
        integrals, predictions = self._state.dofs.total(integrals), self.fit.predictions(readings)
        values, weights = self.fit.compare(predictions)
        return Outcome(integrals, predictions, weights, float(integrals.sum() + values.sum()))

    def terms(self, outcome: Outcome, misfit: likelihood.Misfit | None) -> dict[str, float]:
        """Return each term's value by name. A `misfit` takes the place of the one that the problem began with."""
        kinds = ["integral over time" if part.is_running else "integral" for part in self._integrals]
        values = [*self.fit.compare(outcome.predictions, misfit)[0], *outcome.integrals]
        return dict(zip([*self.fit.names, *numbered(kinds)], map(float, values), strict=True))

    def add_loads(self, n: int, outcome: Outcome, loads: list[np.ndarray]) -> None:
        """Add step n's derivatives by each state of its window."""
        loads[0] += self.fit.load(n, outcome.weights)
        for part in self._at(n):
            for i, slope in part.by_states.items():
                loads[i] += part.weight * slope.values()

    def partials(self, n: int, outcome: Outcome) -> np.ndarray | float:
        """Return this rank's share of step n's derivatives by the parameters."""
        of_integrals = sum(part.weight * part.by_parameters.values() for part in self._at(n))
        return of_integrals + self.fit.partials(n, outcome.weights)

    def _at(self, n: int) -> list[_Integral]:
        return [part for part in self._integrals if n >= part.first_step]
