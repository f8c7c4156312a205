"""`PdeProblem`: the reduced objective x -> J(u(x), x) of some weak forms, and its gradient by the discrete adjoint.

The gradient holds the partial derivatives by the parameters, in their own units.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import ufl
from dolfinx import fem

from pdeopt.errors import InputError
from pdeopt.inference.misfit import Misfit
from pdeopt.inference.model_fit import ModelFit
from pdeopt.jit import protect_compilation
from pdeopt.problem import Hints, Prediction
from pdeopt.problems.fem.output import write_fields
from pdeopt.problems.fem.solver_choice import Options
from pdeopt.problems.pde import sharing
from pdeopt.problems.pde.capacity import refusing_deep_nesting
from pdeopt.problems.pde.constraints import Constraint
from pdeopt.problems.pde.design import PdeDesign, continuation_steps
from pdeopt.problems.pde.field import Field
from pdeopt.problems.pde.limits import Rows
from pdeopt.problems.pde.parameters import Parameter
from pdeopt.problems.pde.reduced import Reduced, Solution
from pdeopt.problems.pde.statement import make_statement
from pdeopt.problems.pde.time import TimeSteps
from pdeopt.problems.pde.views import named_states, picture

FRAMES = 100  # at most, after the initial state, in the file for ParaView
# The largest fit that offers its Jacobian, which costs a solve for each parameter and is kept in the journal.
FIT_PARAMETERS = 8
FIT_READINGS = 2000

type Residual = ufl.Form | ufl.equation.Equation


class PdeProblem:
    """Minimise `objective` over the Parameters and Fields, where the Function `u` solves F = 0 under `bcs`.

    `F` is a residual, or `a == L`. For several equations, `F`, `u` and `bcs` are lists. `objective` is a form, a
    `Misfit`, a `Prior`, an `OverTime`, an expression of Integrals and Parameters, or a sum of these, or a dict
    that names them; in a transient problem a plain form is taken at the last step. Without `parameters`, all that occur
    are used, in the order in which they were made. Every rank of the mesh makes each call. docs/pde-problem.md is the
    reference.

    With a Field, x holds this rank's entries of the controls, and a search uses `design`.
    """

    derived_gradient = True
    blocks: Sequence[Sequence[int]] | None = None  # Set it to the indices in x of devices that can be swapped.

    def __init__(
        self,
        F: Residual | Sequence[Residual],
        u: fem.Function | Sequence[fem.Function],
        bcs: Any = (),
        objective: Any = (),
        parameters: Iterable[Parameter | Field] | Parameter | Field | None = None,
        *,
        constraints: Sequence[Constraint] | Constraint | None = None,
        displacement: ufl.classes.Expr | None = None,
        time: TimeSteps | None = None,
        continuation: Mapping[fem.Constant, Sequence[float]] | None = None,
        petsc_options: Options | None = None,
    ) -> None:
        protect_compilation()
        with ExitStack() as on_failure, refusing_deep_nesting():
            statement = make_statement(F, u, bcs, objective, parameters, time, constraints, displacement)
            steps = continuation_steps(continuation, statement)
            self._statement, self._uses = statement, sharing.record(statement)
            on_failure.callback(sharing.release, self._uses)
            self._reduced = reduced = Reduced(statement, petsc_options or {})
            self.design = PdeDesign(reduced, steps) if statement.fields or steps else None
            self._whole = None if statement.fields else Rows(reduced)
            on_failure.pop_all()

        self.u = u
        self.comm = reduced.comm
        self.linear = all(equation.linear for equation in reduced.graph.equations)
        self.names = statement.parameters.names
        self.bounds = statement.parameters.bounds
        self.log = statement.parameters.log
        self.starts = statement.parameters.starts
        self.limits = self._whole.limits if self._whole else []
        self.input_files = statement.files()
        self.observations = None if statement.fields else reduced.outputs.observations

    def value(self, x: Any) -> float:
        """Solve at x, and leave the (last) state in `u`."""
        return self._reduced.solve(self._owned(x)).value

    def gradient(self, x: Any) -> np.ndarray:
        """Costs only the adjoint if `value` was last called at the same x. The constraints' gradients come with it."""
        if self._statement.fields and self.design:
            return self.design.gradient(x)
        return self._rows.derivatives(self._at(x))[0].copy()

    def constraint_values(self, x: Any) -> np.ndarray:
        """Return the (m,) rows of the `limits` that are not free."""
        return self._rows.values(self._at(x).outcome)

    def constraint_jacobian(self, x: Any) -> np.ndarray:
        return self._rows.derivatives(self._at(x))[1:].copy()

    def free_constraints(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the free `limits`, and their Jacobian. Any one rank or thread may ask, at any time."""
        rows = self._rows.free.at(self._statement.parameters.vector(x))
        return rows.values, rows.jacobian()

    @property
    def residuals(self) -> Callable[[Any], np.ndarray] | None:
        """Offered, with `jacobian`, by a small steady fit to sensors. A search then takes Gauss-Newton steps."""
        return self._residuals if self._is_small_fit() else None

    @property
    def jacobian(self) -> Callable[[Any], np.ndarray] | None:
        return self._jacobian if self._is_small_fit() else None

    @property
    def solves(self) -> int:
        return self._reduced.solves

    def predict(self, x: Any) -> Prediction:
        """Return the model's values for the readings, and then for the priors. Their Jacobian takes tangent solves."""
        return Prediction(self._at(x).outcome.predictions.copy(), partial(self._prediction_jacobian, x))

    def describe_state(self, x: Any, misfit: Misfit | None = None) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        """Return the values of the objective's terms, and the arrays from which the report draws the (last) state."""
        return self._reduced.outputs.terms(self._at(x).outcome, misfit), picture(self._statement)

    def write(self, folder: Path | str) -> None:
        """Write the fields and the states of the last `value` for ParaView, as state.xdmf."""
        if (solution := self._reduced.solution) is None:
            raise InputError("there is no state to write; call value(x) first")
        Path(folder).mkdir(parents=True, exist_ok=True)
        frames = self._frames(self._reduced.again(solution))
        write_fields(Path(folder) / "state.xdmf", [*self._statement.fields, *named_states(self._statement)], frames)

    def close(self) -> None:
        """Free the matrices and solvers. Collective."""
        sharing.release(self._uses)
        self._reduced.close()
        if self.design:
            self.design.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if kind is None:  # an error may be this rank's alone
            self.close()

    @property
    def _rows(self) -> Rows:
        if self._whole is None:
            raise InputError("a problem with a Field has too many unknowns for a Jacobian; use problem.design")
        return self._whole

    def _owned(self, x: Any) -> np.ndarray:
        if self._statement.fields and self.design:
            return self.design.vector(x)
        if self.design:  # Its search gives the parameters to the first rank alone.
            x = self.comm.bcast(x)
        return self._statement.parameters.vector(x)[: self._reduced.size]

    def _at(self, x: Any) -> Solution:
        return self._reduced.at(self._owned(x))

    def _is_small_fit(self) -> bool:
        if self._statement.time or not (self.observations and self.observations.are_the_objective):
            return False
        return len(self.names) <= FIT_PARAMETERS and self._reduced.outputs.fit.readings <= FIT_READINGS

    @property
    def _fitting(self) -> ModelFit:
        assert self.observations is not None
        return ModelFit(self, self.observations.misfit, self.bounds, Hints())

    def _residuals(self, x: Any) -> np.ndarray:
        return self._reduced.outputs.fit.factor**0.5 * self._fitting.fit(x).residuals

    def _jacobian(self, x: Any) -> np.ndarray:
        return self._reduced.outputs.fit.factor**0.5 * self._fitting.linearised(self._fitting.fit(x)).jacobian

    def _prediction_jacobian(self, x: Any) -> np.ndarray:
        return np.column_stack([tangent.predictions for tangent in self._rows.tangents(self._at(x))])

    def _frames(self, steps: Iterator[int]) -> Iterator[float]:
        """Yield the times to write, each while the functions hold that time."""
        time, last = self._statement.time, self._reduced.steps
        for n in steps:
            if n == last or (time and n % math.ceil(last / FRAMES) == 0):
                yield time.time_at(n) if time else 0.0
