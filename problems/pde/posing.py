"""The equations that the user hands to `PdeProblem`, brought into one shape."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from ufl.classes import Expr

from pdeopt.errors import InputError
from pdeopt.problems.pde.assembly import anywhere
from pdeopt.problems.pde.capacity import require_at_most
from pdeopt.problems.pde.data import Piece, boundary_pieces, expressions, initial_pieces
from pdeopt.problems.pde.extension import Extension
from pdeopt.problems.pde.field import Field
from pdeopt.problems.pde.sampling import Interpolation
from pdeopt.problems.pde.symbolic import Symbolic, as_list, substitute
from pdeopt.problems.pde.time import TimeSteps


@dataclass(frozen=True, eq=False)
class Posed:
    """One equation, and the state that goes with it."""

    F: ufl.Form  # The residual, in a test function of the state's space.
    u: fem.Function
    boundary: list[Piece]
    where: str  # The names of F and u in messages.
    state_name: str
    previous: list[fem.Function] = field(default_factory=list)  # The state's levels, latest first.
    initial: list[Piece] = field(default_factory=list)  # It is empty where the initial state is what `previous` holds.

    def written(self) -> list[Symbolic]:
        """Return the UFL that each solve of it reads."""
        return [self.F, *expressions(self.boundary)]

    def reads_clock(self, time: TimeSteps | None) -> bool:
        """Return whether a Python function among its conditions changes in time, which only calling it can show."""
        if time is None or not time.clock:
            return False
        opaque = [piece for piece in self.boundary if not isinstance(piece.values, Expr | fem.DirichletBC)]
        changes = [_changes_in_time(piece, time) for piece in opaque]
        return bool(changes) and anywhere(self.u.function_space.mesh.comm, any(changes))


def _changes_in_time(piece: Piece, time: TimeSteps) -> bool:
    nodes, (t,) = Interpolation(piece.space, piece.rows), time.clock

    def values_at(n: int) -> np.ndarray:
        t.value = time.time_at(n)
        return nodes.read(piece.values)

    try:
        first = values_at(0)
        return any(not np.array_equal(values_at(n + 1), first) for n in range(time.steps))
    finally:
        t.value = time.start


def listed_states(u: Any) -> list[fem.Function]:
    states = as_list(u) or [u]
    require_at_most(len(states), "equations")
    for i, state in enumerate(states):
        if not isinstance(state, fem.Function) or isinstance(state, Field | Extension):
            raise InputError(
                f"u is {state!r:.60}; give the fem.Function that is to hold the state, even for a linear form"
            )
        if state.function_space.component():
            raise InputError("u is a part of another Function; give the whole one")
        if state.dtype != np.float64:
            raise InputError(f"u holds {state.dtype}; PdeProblem needs real numbers in double precision")
        if any(state is other for other in states[:i]):
            raise InputError("u lists one Function twice; give each equation a state of its own")
        if state.function_space.mesh is not states[0].function_space.mesh:
            raise InputError(f"state {i + 1} lies on another mesh than the first; write the whole problem on one mesh")
    return states


def pose(F: Any, u: Any, bcs: Any, time: TimeSteps | None) -> list[Posed]:
    states, listed = listed_states(u), isinstance(u, list | tuple)
    count = len(states)
    forms = as_list(F)
    if len(forms) != count:
        raise InputError(f"there are {len(forms)} forms for {count} states; give two lists of one length")
    if time is not None and not isinstance(time, TimeSteps):
        raise InputError(f"time is {time!r:.60}; give TimeSteps(previous, dt, steps)")
    in_time = time.of_each(count, listed) if time else [([], None)] * count
    everything = [*states, *(time.previous if time else [])]
    posed = []
    for n, (form, state, conditions) in enumerate(zip(forms, states, _conditions(bcs, count, listed), strict=True), 1):
        where, name, of = (f"form {n}", f"state {n}", f" of state {n}") if count > 1 else ("the form", "the state", "")
        V, (previous, initial) = state.function_space, in_time[n - 1]
        if len(set(everything)) < len(everything) or any(level.function_space != V for level in previous):
            raise InputError(f"previous{of} must be another Function than u, in the same space")
        if initial is not None and not previous:
            raise InputError(f"{name} has initial data, but no previous; give it one, or None as its initial data")
        pieces = [] if initial is None else initial_pieces(initial, V, of)
        residual = _as_residual(form, state, where if count > 1 else "F")
        posed.append(Posed(residual, state, boundary_pieces(conditions, V, of), where, name, previous, pieces))
    return posed


def pose_extension(extension: Extension) -> Posed:
    boundary = boundary_pieces(extension.conditions(), extension.function_space, " of extend_inwards")
    return Posed(extension.residual(), extension, boundary, "extend_inwards", "the displacement")


def _conditions(bcs: Any, count: int, listed: bool) -> list[Any]:
    """Return those of each state."""
    is_list = isinstance(bcs, list | tuple)
    if bcs is None or (is_list and not bcs):
        return [[]] * count
    if listed and is_list and len(bcs) == count:
        return list(bcs)
    if count > 1:
        raise InputError(f"there are {count} states, so bcs must hold {count} lists of conditions, as in [[wall], []]")
    return [bcs]


def _as_residual(F: Any, u: fem.Function, where: str) -> ufl.Form:
    if isinstance(F, ufl.equation.Equation):
        F = _left_minus_right(F, where)
    if not isinstance(F, ufl.Form):
        raise InputError(f"{where} is {F!s:.60}; give a UFL form (is '* ufl.dx' missing?), not compiled with fem.form")
    arguments = F.arguments()
    in_space = all(argument.ufl_function_space() == u.function_space for argument in arguments)
    if [argument.number() for argument in arguments] not in ([0], [0, 1]) or not in_space:
        raise InputError(
            f"{where} needs a test function from the space of its state: v = ufl.TestFunction(u.function_space). "
            "Any other state must stand in it as its Function"
        )
    wanted = zip(arguments, (ufl.TestFunction(u.function_space), u), strict=False)
    return substitute(F, {given: plain for given, plain in wanted if given.number() or given.part() is not None})


def _left_minus_right(equation: ufl.equation.Equation, where: str) -> ufl.Form:
    """UFL lets anything stand on the right of a form's ==."""
    right = equation.rhs
    if isinstance(right, ufl.Form):
        return equation.lhs - right
    if isinstance(right, ufl.ZeroBaseForm | ufl.classes.Zero) or (np.isscalar(right) and right == 0):
        return equation.lhs
    raise InputError(f"the right side of {where} is {right!s:.60}; give 0 or a UFL form (is '* ufl.dx' missing?)")
