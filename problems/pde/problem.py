"""`PdeProblem`: the reduced objective x -> J(u(x), x) of a weak form, and its gradient by the discrete adjoint.

The gradient holds the partial derivatives by the parameters, in their own units.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import ufl
from dolfinx import fem

from pdeopt.errors import InputError, SolveFailed
from pdeopt.inference.misfit import Misfit
from pdeopt.inference.model_fit import ModelFit
from pdeopt.problem import Hints, Prediction
from pdeopt.problems.fem.output import write_fields
from pdeopt.problems.fem.picture import state_picture
from pdeopt.problems.fem.solver_choice import Options
from pdeopt.problems.pde.adjoint import Adjoint
from pdeopt.problems.pde.assembly import Watch
from pdeopt.problems.pde.data import Dirichlet
from pdeopt.problems.pde.equation import Equation
from pdeopt.problems.pde.forward import Forward
from pdeopt.problems.pde.history import History
from pdeopt.problems.pde.newton import split_options
from pdeopt.problems.pde.objective import Objective, Outcome
from pdeopt.problems.pde.parameters import Parameter
from pdeopt.problems.pde.state import State
from pdeopt.problems.pde.statement import make_statement
from pdeopt.problems.pde.time import TimeSteps

FRAMES = 100  # at most, after the initial state, in the file for ParaView
# The largest fit that offers its Jacobian, which costs a solve for each parameter and is kept in the journal.
FIT_PARAMETERS = 8
FIT_READINGS = 2000


@dataclass
class _Solution:
    """What is known at one x."""

    x: np.ndarray
    outcome: Outcome
    last_state: np.ndarray
    history: History
    gradient: np.ndarray | None = None


class PdeProblem:
    """Minimise `objective` over the `parameters`, where the Function `u` solves F = 0 under the conditions `bcs`.

    `F` is a residual, or `a == L`. `objective` is a form, a `Misfit`, a `Prior`, an `OverTime`, or a sum of these; in
    a transient problem a plain form is taken at the last step. Without `parameters`, all that occur are used, in the
    order in which they were made. Every rank of the mesh makes each call. docs/pde-problem.md is the reference.
    """

    derived_gradient = True

    def __init__(
        self,
        F: ufl.Form | ufl.equation.Equation,
        u: fem.Function,
        bcs: Sequence[Dirichlet | fem.DirichletBC] | Dirichlet | None = (),
        objective: Any = (),
        parameters: Iterable[Parameter] | Parameter | None = None,
        *,
        time: TimeSteps | None = None,
        petsc_options: Options | None = None,
    ) -> None:
        statement = make_statement(F, u, bcs, objective, parameters, time)
        newton, linear_options = split_options(petsc_options or {})
        self._parameters = statement.parameters
        self._state = State(u, time, statement.parameters)
        self._objective = Objective(statement.objective, self._state)
        self._equation = Equation(statement, self._state, linear_options)
        self._forward = Forward(self._equation, newton)
        self._adjoint = Adjoint(self._equation, self._objective)
        self._user_data = Watch(self._state.comm, statement.user_data())
        self._geometry = Watch(self._state.comm, [u.function_space.mesh.geometry.x])
        self._geometry.remember()
        self._solution: _Solution | None = None
        self._closed = False

        self.u = u
        self.comm = self._state.comm
        self.linear = self._equation.linear
        self.names = self._parameters.names
        self.bounds = self._parameters.bounds
        self.log = self._parameters.log
        self.starts = self._parameters.starts
        self.input_files = statement.files()
        self.observations = self._objective.observations

        if self.linear and not linear_options:
            with self._parameters.at_ordinary_values():
                self._equation.jacobian.refuse_singular()

    def value(self, x: Any) -> float:
        """Solve at x, and leave the (last) state in `u`."""
        return self._solve(self._parameters.vector(x)).outcome.value

    def gradient(self, x: Any) -> np.ndarray:
        """Costs only the adjoint if `value` was last called at the same x."""
        solution = self._solution_at(x)
        if solution.gradient is None:
            self._solution = None  # the way back uses up the history, even if it fails
            with self._state.borrowed():
                solution.gradient = self._adjoint.gradient(solution.history, solution.outcome)
            self._state.put(self.u, solution.last_state)
            self._solution = solution
        return solution.gradient.copy()

    @property
    def residuals(self) -> Callable[[Any], np.ndarray] | None:
        """Offered, with `jacobian`, by a small steady fit to sensors. A search then takes Gauss-Newton steps."""
        return self._residuals if self._is_small_fit() else None

    @property
    def jacobian(self) -> Callable[[Any], np.ndarray] | None:
        return self._jacobian if self._is_small_fit() else None

    @property
    def solves(self) -> int:
        return self._equation.jacobian.solves

    def predict(self, x: Any) -> Prediction:
        """Return the model's values for the readings, and then for the priors. Their Jacobian takes tangent solves."""
        return Prediction(self._solution_at(x).outcome.predictions.copy(), partial(self._prediction_jacobian, x))

    def describe_state(self, x: Any, misfit: Misfit | None = None) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        """Return the values of the objective's terms, and the arrays from which the report draws the (last) state."""
        return self._objective.terms(self._solution_at(x).outcome, misfit), state_picture(_named_parts(self.u))

    def write(self, folder: Path | str) -> None:
        """The state of the last `value` for ParaView, as state.xdmf. A transient is solved again for its frames."""
        if self._solution is None:
            raise InputError("there is no state to write; call value(x) first")
        Path(folder).mkdir(parents=True, exist_ok=True)
        with self._state.borrowed():
            write_fields(Path(folder) / "state.xdmf", _named_parts(self.u), self._frames(self._solution))

    def close(self) -> None:
        """Free the matrices and solvers. Collective."""
        self._solution = None
        self._closed = True
        self._equation.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if kind is None:  # an error may be this rank's alone
            self.close()

    def _solve(self, x: np.ndarray) -> _Solution:
        if self._geometry.changed():  # which the matrices and the sensors' places would not follow
            self.close()
            raise InputError("the mesh has moved since the problem was built; build it again")
        if self._closed:
            raise InputError("the problem has been closed; build it again")
        self._solution = None
        self._user_data.remember()
        self._parameters.assign(x)
        with self._state.borrowed():
            history = self._forward.start(x)
            outcome = self._objective.evaluate(history.forwards())
        if not np.isfinite(outcome.value):
            raise SolveFailed("the objective is not finite")
        self._solution = _Solution(x, outcome, self._state.get(self.u), history)
        return self._solution

    def _solution_at(self, x: Any) -> _Solution:
        """The last one if it still holds, or else a new one. Either way, the parameters and `u` have its values."""
        x = self._parameters.vector(x)
        if self._user_data.changed() or self._solution is None or not np.array_equal(x, self._solution.x):
            return self._solve(x)
        self._parameters.assign(x)
        self._state.put(self.u, self._solution.last_state)
        return self._solution

    def _is_small_fit(self) -> bool:
        if self._state.time or not (self.observations and self.observations.are_the_objective):
            return False
        return len(self.names) <= FIT_PARAMETERS and self._objective.fit.readings <= FIT_READINGS

    @property
    def _fitting(self) -> ModelFit:
        assert self.observations is not None
        return ModelFit(self, self.observations.misfit, self.bounds, Hints())

    def _residuals(self, x: Any) -> np.ndarray:
        return self._objective.fit.factor**0.5 * self._fitting.fit(x).residuals

    def _jacobian(self, x: Any) -> np.ndarray:
        return self._objective.fit.factor**0.5 * self._fitting.linearised(self._fitting.fit(x)).jacobian

    def _prediction_jacobian(self, x: Any) -> np.ndarray:
        solution = self._solution_at(x)
        with self._state.borrowed():
            jacobian = self._objective.fit.jacobian(self._tangents(solution))
        self._state.put(self.u, solution.last_state)
        return jacobian

    def _tangents(self, solution: _Solution) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each n and du_n/dp while `u` holds u_n. A transient is solved again, as its history may be used up."""
        if self._state.time is None:
            yield 1, self._equation.tangents([])
            return
        initial, first = self._equation.initial, np.zeros((self._state.dofs.owned, len(self.names)))
        if initial:
            first = np.column_stack([initial.partial(i) for i in range(len(self.names))])
        levels = [first] * len(self._state.previous)
        for n in self._forward.start(solution.x).forwards(keep=False):
            if n:
                levels = [self._equation.tangents(levels), *levels[:-1]]
            yield n, levels[0]

    def _frames(self, solution: _Solution) -> Iterator[float]:
        """The times to write, each given while `u` holds the state at that time."""
        state = self._state
        if state.time is None:
            state.put(self.u, solution.last_state)
            yield 0.0
            return
        stride = math.ceil(state.steps / FRAMES)
        self._parameters.assign(solution.x)
        for n in self._forward.start(solution.x).forwards(keep=False):
            if n % stride == 0 or n == state.steps:
                yield state.time_at(n)


def _named_parts(u: fem.Function) -> list[fem.Function]:
    """Views of the state, or of each part of a mixed one, under the names that ParaView is to show."""

    def parts(function: fem.Function, name: str) -> list[fem.Function]:
        if not function.function_space.ufl_element().is_mixed:
            function.name = name
            return [function]
        return [leaf for i, part in enumerate(function.split()) for leaf in parts(part, f"{name}_{i}")]

    return parts(fem.Function(u.function_space, u.x), "u" if u.name == "f" else u.name)  # f is DOLFINx's default
