"""`PdeProblem`: the reduced objective x -> J(u(x), x) of a weak form, and its gradient by the discrete adjoint.

The gradient holds the partial derivatives by the parameters, in their own units. equation.py has the adjoint of a step.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import ufl
from dolfinx import fem
from ufl.classes import Expr

from pdeopt.errors import InputError, SolveFailed
from pdeopt.problems.output import write_fields
from pdeopt.problems.pde.assembly import Watch
from pdeopt.problems.pde.data import Data, Dirichlet, Piece, boundary_pieces, initial_pieces
from pdeopt.problems.pde.equation import Equation
from pdeopt.problems.pde.faults import refuse_copied_start, refuse_faults, refuse_opaque_data
from pdeopt.problems.pde.misfit import Misfit
from pdeopt.problems.pde.newton import EarlierStates, Newton
from pdeopt.problems.pde.objective import Objective, forms_in, objective_parts
from pdeopt.problems.pde.parameters import Parameter, Parameters
from pdeopt.problems.pde.state import State
from pdeopt.problems.pde.symbolic import Symbolic, contents, depends
from pdeopt.problems.pde.time import History, States, TimeSteps, count_checkpoints
from pdeopt.problems.solver import Options
from pdeopt.space import Space

FRAMES = 100  # at most, after the initial state, in the file for ParaView
# The largest fit that offers its Jacobian, which costs a solve for each parameter and is kept in the journal.
FIT_PARAMETERS, FIT_READINGS = 8, 2000


class PdeProblem:
    """Minimise `objective` over the `parameters`, where the Function `u` solves F = 0 under the conditions `bcs`.

    `F` is a residual, or `a == L`. `objective` is a form, a `Misfit`, an `OverTime`, or a sum of these; in a transient
    problem a plain form is taken at the last step. Without `parameters`, all that occur are used, in the order in which
    they were made. Every rank of the mesh makes each call. docs/pde-problem.md is the reference.
    """

    derived_gradient = True
    _closed = False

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
        F = _as_residual(F, u)
        V, msh = u.function_space, u.function_space.mesh
        _validate_time(time, F, u)
        parts, boundary = objective_parts(objective, msh, time is not None), boundary_pieces(bcs, V)
        initial = [] if time is None or time.initial is None else initial_pieces(time.initial, V)
        written = [("the form", F), *(("the objective", form) for form in forms_in(parts)), *_data(boundary + initial)]
        items = [item for _, item in written]
        self._parameters = Parameters(parameters, (c for item in items for c in contents(item, fem.Constant)))
        self.names, self.bounds, self.log = self._parameters.names, self._parameters.bounds, self._parameters.log
        self.starts = [self._parameters.start] if any(p.start is not None for p in self._parameters.items) else None
        self.comm = msh.comm
        self.input_files = [part.file for _, part in parts if isinstance(part, Misfit) and part.file]
        self.u, self._state = u, (state := State(u, time, self._parameters.items))
        for where, item in written:
            refuse_faults(item, where, [*state.parameters, *state.functions], msh)
        for piece in boundary + initial:
            refuse_opaque_data(piece, [*state.parameters, *state.clock], state.functions)
        refuse_copied_start(state.previous if not initial else [], msh)

        rows = max(msh.comm.allgather(state.dofs.owned))
        self._checkpoints = count_checkpoints(time, rows) if time else None
        self._newton, options = Newton.split(petsc_options or {})
        self._objective = Objective(parts, state)
        squares = self._objective.least_squares()
        is_small = len(self.names) <= FIT_PARAMETERS and sum(sensors.count for sensors in squares) <= FIT_READINGS
        self._squares = squares if is_small and time is None else []
        self._initial = Data(initial, state.parameters, state.dofs) if initial else None
        self._equation = Equation(F, state, Data(boundary, state.parameters, state.dofs), options)
        self.linear = self._equation.linear
        self._guess = state.get(u)
        self._earlier, self._space = EarlierStates(rows), Space(self.bounds, self.names, self.log)
        plain = [piece.values for piece in boundary if isinstance(piece.values, fem.DirichletBC)]
        self._watch = Watch(msh.comm, *items, ignoring=[*state.parameters, u], bcs=plain)
        self._x: np.ndarray | None = None  # of the last solve, if that succeeded
        self._history: History | None = None
        self._gradient: np.ndarray | None = None
        if self.linear and not options:
            with self._parameters.at_ordinary_values():
                self._equation.refuse_singular()

    @property
    def residuals(self) -> Callable[[Any], np.ndarray] | None:
        """Offered, with `jacobian`, by a small steady fit to sensors. A search then takes Gauss-Newton steps."""
        return self._residuals if self._squares else None

    @property
    def jacobian(self) -> Callable[[Any], np.ndarray] | None:
        return self._jacobian if self._squares else None

    @property
    def solves(self) -> int:
        return self._equation.solves

    def value(self, x: Any) -> float:
        """Solve at x, and leave the (last) state in `u`."""
        x = self._parameters.vector(x)
        self._x = self._history = self._gradient = None
        self._watch.changed()
        state, levels = self._state, self._begin(x)
        self._objective.record(0)
        history = History(self._advance_from(x), state.steps, self._checkpoints)
        with state.borrowed():
            for n, _ in history.forwards(levels):
                self._objective.record(n)
        if not np.isfinite(value := self._objective.value()):
            raise SolveFailed("the objective is not finite")
        self._x, self._history, self._last = x, history, state.get(self.u)
        return float(value)

    def gradient(self, x: Any) -> np.ndarray:
        """Costs only the adjoint if `value` was last called at the same x."""
        x = self._solved_at(x)
        if self._gradient is None:
            assert self._history is not None
            history, self._history, self._x = self._history, None, None  # it can be walked only once
            self._parameters.assign(x)
            with self._state.borrowed():
                self._gradient, self._x = self._adjoint(history), x
            self._state.put(self.u, self._last)
        return self._gradient.copy()

    def write(self, folder: Path | str) -> None:
        """The state of the last `value` for ParaView, as state.xdmf. A transient is solved again for its frames."""
        if self._x is None:
            raise InputError("there is no state to write; call value(x) first")
        V, name = self._state.V, "u" if self.u.name == "f" else self.u.name  # f is DOLFINx's default
        mixed = V.ufl_element().is_mixed
        fields = _mixed_parts(self.u, name) if mixed else [fem.Function(V, self.u.x, name=name)]
        Path(folder).mkdir(parents=True, exist_ok=True)
        with self._state.borrowed():
            write_fields(Path(folder) / "state.xdmf", fields, self._frames(self._x))

    def close(self) -> None:
        """Free the matrices and solvers. Collective."""
        self._x, self._history, self._closed = None, None, True
        self._equation.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if kind is None:  # an error may be this rank's alone
            self.close()

    def _solved_at(self, x: Any) -> np.ndarray:
        x = self._parameters.vector(x)
        if self._watch.changed() or self._x is None or not np.array_equal(x, self._x):
            self.value(x)
        return x

    def _residuals(self, x: Any) -> np.ndarray:
        self._solved_at(x)
        return np.concatenate([sensors.residuals() for sensors in self._squares])

    def _jacobian(self, x: Any) -> np.ndarray:
        self._parameters.assign(self._solved_at(x))
        self._state.put(self.u, self._last)
        tangents = self._equation.tangents()
        return np.vstack([sensors.jacobian(tangents) for sensors in self._squares])

    def _begin(self, x: np.ndarray) -> States:
        """Set the parameters and the initial state, and return the levels of the first step."""
        if self._closed:
            raise InputError("the problem has been closed; build it again")
        state = self._state
        if state.time:
            state.time.require_same_step()
        self._parameters.assign(x)
        state.enter(0, ())
        levels = tuple(self._initial.values() if self._initial else state.get(level) for level in state.previous)
        if levels:
            state.put(self.u, levels[0])
        return levels

    def _advance_from(self, x: np.ndarray) -> "_Stepper":
        point = self._space.to_unit(x.clip(*self.bounds.T))
        return _Stepper(self._equation, self._newton, self._earlier, point, self._guess)

    def _adjoint(self, history: History) -> np.ndarray:
        state, gradient = self._state, np.zeros(len(self.names))
        loads = [np.zeros(state.dofs.owned) for _ in state.functions]  # the objective's derivatives by a window
        self._equation.start_adjoint()
        for n, window in history.backwards():
            state.enter(n, window[1:])
            state.put(self.u, window[0])
            self._objective.add_loads(n, loads)
            gradient += self._equation.adjoint(loads[0], loads[1:]) + self._objective.partials(n)
            loads = [*loads[1:], np.zeros(state.dofs.owned)]
        gradient += self._equation.finish_adjoint()
        if self._initial:
            state.enter(0, ())
            self._objective.add_loads(0, loads)
            gradient += self._initial.pull_back(np.sum(loads, axis=0))
        if not np.isfinite(gradient := state.dofs.total(gradient)).all():
            raise SolveFailed(f"the derivative by {self.names[np.isfinite(gradient).argmin()]} is not finite")
        return gradient

    def _frames(self, x: np.ndarray) -> Iterator[float]:
        state = self._state
        if state.time is None:
            state.put(self.u, self._last)
            yield 0.0
            return
        advance, levels, stride = self._advance_from(x), self._begin(x), -(-state.steps // FRAMES)
        yield state.time_at(0)
        for n in range(1, state.steps + 1):
            levels = (advance(n, levels), *levels[:-1])
            if n % stride == 0 or n == state.steps:
                yield state.time_at(n)


class _Stepper:
    """Solves the steps at one point of the parameters, leaving each solution in the state."""

    def __init__(
        self, equation: Equation, newton: Newton, earlier: EarlierStates, point: np.ndarray, guess: np.ndarray
    ) -> None:
        self._equation, self._newton, self._earlier, self._point, self._guess = equation, newton, earlier, point, guess

    def __call__(self, n: int, levels: States) -> np.ndarray:
        equation, state = self._equation, self._equation.state
        state.enter(n, levels)
        try:
            if equation.linear:
                u = equation.solve_linear(levels)
            elif levels:
                u = self._newton.solve(equation, levels[0])
            else:
                self._earlier.add(self._point, u := self._steady_newton())
        except SolveFailed as error:
            raise SolveFailed(f"{error}, in step {n}" if levels else str(error)) from None
        state.put(state.u, u)
        return u

    def _steady_newton(self) -> np.ndarray:
        if (nearest := self._earlier.nearest(self._point)) is not None:
            with suppress(SolveFailed):
                return self._newton.solve(self._equation, nearest)
        return self._newton.solve(self._equation, self._guess)


def _as_residual(F: Any, u: Any) -> ufl.Form:
    if any(isinstance(item, list | tuple) for item in (F, u)):
        raise InputError("blocked forms are not supported; write one form on a space of basix.ufl.mixed_element")
    if not isinstance(u, fem.Function):
        raise InputError(f"u is {u!r:.60}; give the fem.Function that is to hold the state, even for a linear form")
    if u.function_space.component():
        raise InputError("u is a part of another Function; give the whole one")
    if u.dtype != np.float64:
        raise InputError(f"u holds {u.dtype}; PdeProblem needs real numbers in double precision")
    if isinstance(F, ufl.equation.Equation):
        F = F.lhs - F.rhs if isinstance(F.rhs, ufl.Form) else F.lhs
    if not isinstance(F, ufl.Form):
        raise InputError(f"F is {F!s:.60}; give a UFL form (is '* ufl.dx' missing?), not compiled with fem.form")
    if not F.arguments() or any(argument.ufl_function_space() != u.function_space for argument in F.arguments()):
        raise InputError("F needs a test function from the space of u: v = ufl.TestFunction(u.function_space)")
    return ufl.replace(F, {F.arguments()[1]: u}) if len(F.arguments()) > 1 else F


def _validate_time(time: TimeSteps | None, F: ufl.Form, u: fem.Function) -> None:
    if time is None:
        return
    if not isinstance(time, TimeSteps):
        raise InputError(f"time is {time!r:.60}; give TimeSteps(previous, dt, steps)")
    if any(level is u or level.function_space != u.function_space for level in time.previous):
        raise InputError("previous must be another Function than u, in the same space")
    if not depends(F, time.previous) and time.t is None:
        raise InputError("the form does not depend on previous; pass the Function that stands for the step before")


def _data(pieces: list[Piece]) -> list[tuple[str, Symbolic]]:
    return [(piece.where, piece.values) for piece in pieces if isinstance(piece.values, Expr)]


def _mixed_parts(u: fem.Function, name: str) -> list[fem.Function]:
    if not u.function_space.ufl_element().is_mixed:
        u.name = name
        return [u]
    return [leaf for i, part in enumerate(u.split()) for leaf in _mixed_parts(part, f"{name}_{i}")]
