"""What the user hands to `PdeProblem`, brought into one shape and checked before anything is compiled."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import ufl
from dolfinx import fem, mesh
from ufl.classes import Expr

from pdeopt.errors import InputError
from pdeopt.problems.pde import faults
from pdeopt.problems.pde.assembly import arrays_in
from pdeopt.problems.pde.data import Piece, boundary_pieces, initial_pieces
from pdeopt.problems.pde.misfit import Misfit, Penalty, Prior
from pdeopt.problems.pde.parameters import Parameters
from pdeopt.problems.pde.symbolic import Symbolic, contents, depends, is_uniform
from pdeopt.problems.pde.terms import OverTime, flatten
from pdeopt.problems.pde.time import TimeSteps

type Part = tuple[float, ufl.Form | OverTime | Misfit | Prior]  # of the objective, with its factor
type Written = list[tuple[str, Symbolic]]  # forms and expressions, each with its name for messages


@dataclass(frozen=True)
class Statement:
    F: ufl.Form  # the residual, in u and a test function
    u: fem.Function
    boundary: list[Piece]
    initial: list[Piece]  # empty where the initial state is what `previous` holds
    objective: list[Part]
    parameters: Parameters
    written: Written  # all the UFL among these

    def user_data(self) -> list[np.ndarray]:
        """The arrays that the user may change between two calls."""
        items = [item for _, item in self.written]
        arrays = arrays_in(items, ignoring=[*self.parameters.items, self.u])
        for piece in self.boundary:
            if isinstance(piece.values, fem.DirichletBC):
                g = piece.values.g  # a Function or a Constant of DOLFINx's C++ layer
                arrays.append(g.x.array if hasattr(g, "x") else g.value)
        return arrays

    def files(self) -> list[Path]:
        return [part.file for _, part in self.objective if isinstance(part, Misfit) and part.file]


def make_statement(F: Any, u: Any, bcs: Any, objective: Any, listed: Any, time: TimeSteps | None) -> Statement:
    """`listed` are the parameters, if the user names them."""
    _require_state(u)
    V = u.function_space
    F = _as_residual(F, u)
    if time is not None:
        _require_steps(time, F, u)
    parts = _objective_parts(objective, V.mesh, transient=time is not None)
    boundary = boundary_pieces(bcs, V)
    initial = initial_pieces(time.initial, V) if time and time.initial is not None else []

    written: Written = [("the form", F)]
    written += [("the objective", form) for form in _forms_in(parts)]
    written += [(f"a {type(part).__name__}", part.field) for _, part in parts if isinstance(part, Misfit | Prior)]
    written += [(piece.where, piece.values) for piece in boundary + initial if isinstance(piece.values, Expr)]
    constants = [constant for _, item in written for constant in contents(item, fem.Constant)]
    parameters = Parameters(listed, constants, V.mesh)

    states = [u, *time.previous] if time else [u]
    clock = time.clock if time else []
    for where, item in written:
        faults.refuse_faults(item, where, [*parameters.items, *states], V.mesh)
    for piece in boundary + initial:
        faults.refuse_opaque_data(piece, [*parameters.items, *clock], states)
    if time and not initial:
        faults.refuse_copied_start(time.previous, V.mesh)
    return Statement(F, u, boundary, initial, parts, parameters, written)


def _require_state(u: Any) -> None:
    _refuse_blocks(u)
    if not isinstance(u, fem.Function):
        raise InputError(f"u is {u!r:.60}; give the fem.Function that is to hold the state, even for a linear form")
    if u.function_space.component():
        raise InputError("u is a part of another Function; give the whole one")
    if u.dtype != np.float64:
        raise InputError(f"u holds {u.dtype}; PdeProblem needs real numbers in double precision")


def _refuse_blocks(item: Any) -> None:
    if isinstance(item, list | tuple):
        raise InputError("blocked forms are not supported; write one form on a space of basix.ufl.mixed_element")


def _as_residual(F: Any, u: fem.Function) -> ufl.Form:
    _refuse_blocks(F)
    if isinstance(F, ufl.equation.Equation):
        F = _left_minus_right(F)
    if not isinstance(F, ufl.Form):
        raise InputError(f"F is {F!s:.60}; give a UFL form (is '* ufl.dx' missing?), not compiled with fem.form")
    arguments = F.arguments()
    in_space = all(argument.ufl_function_space() == u.function_space for argument in arguments)
    if not arguments or arguments[0].number() != 0 or not in_space:
        raise InputError("F needs a test function from the space of u: v = ufl.TestFunction(u.function_space)")
    has_trial = len(arguments) > 1
    return ufl.replace(F, {arguments[1]: u}) if has_trial else F


def _left_minus_right(equation: ufl.equation.Equation) -> ufl.Form:
    """UFL lets anything stand on the right of a form's ==."""
    right = equation.rhs
    if isinstance(right, ufl.Form):
        return equation.lhs - right
    if isinstance(right, ufl.ZeroBaseForm | ufl.classes.Zero) or (np.isscalar(right) and right == 0):
        return equation.lhs
    raise InputError(f"the right side of F is {right!s:.60}; give 0 or a UFL form (is '* ufl.dx' missing?)")


def _require_steps(time: Any, F: ufl.Form, u: fem.Function) -> None:
    if not isinstance(time, TimeSteps):
        raise InputError(f"time is {time!r:.60}; give TimeSteps(previous, dt, steps)")
    if any(level is u or level.function_space != u.function_space for level in time.previous):
        raise InputError("previous must be another Function than u, in the same space")
    if not depends(F, time.previous) and not time.clock:
        raise InputError("the form does not depend on previous; pass the Function that stands for the step before")


def _objective_parts(objective: Any, msh: mesh.Mesh, transient: bool) -> list[Part]:
    given = flatten(objective)
    is_fit = any(isinstance(part, Misfit) for _, part in given)
    parts = [(factor, _as_part(part, msh, is_fit and factor > 0)) for factor, part in given]
    if not parts:
        raise InputError("the objective is empty; give a form, a Misfit, or their sum")
    if not transient and any(isinstance(part, OverTime) for _, part in parts):
        raise InputError("the objective has OverTime, but the problem is steady; add time=TimeSteps(...)")
    if any(form.arguments() for form in _forms_in(parts)):
        raise InputError("the objective holds a test or trial function; write it in terms of the state, a Function")
    return parts


def _as_part(part: Any, msh: mesh.Mesh, is_fit: bool) -> ufl.Form | OverTime | Misfit | Prior:
    """Squares of the parameters beside a fit become a prior. Any other expression of them becomes its mean."""
    if is_fit and isinstance(part, ufl.Form) and part.integrals() and all(map(_is_uniform_over_mesh, part.integrals())):
        return Penalty.of(_volume(msh) * sum(integral.integrand() for integral in part.integrals())) or part
    if isinstance(part, ufl.Form | OverTime | Misfit | Prior):
        return part
    if isinstance(part, Expr) and not part.ufl_shape and is_uniform(part):
        return (Penalty.of(part) if is_fit else None) or part / fem.Constant(msh, _volume(msh)) * ufl.dx(msh)
    raise InputError(
        f"the objective has the part {part!s:.60}; give a form (is '* ufl.dx' missing?), a Misfit, or a scalar "
        "expression of the parameters. Do not compile it with fem.form"
    )


def _is_uniform_over_mesh(integral: ufl.Integral) -> bool:
    return (integral.integral_type(), integral.subdomain_id()) == ("cell", "everywhere") and is_uniform(
        integral.integrand()
    )


def _volume(msh: mesh.Mesh) -> float:
    return msh.comm.allreduce(fem.assemble_scalar(fem.form(1 * ufl.dx(msh))))


def _forms_in(parts: list[Part]) -> list[ufl.Form]:
    return [
        part.form if isinstance(part, OverTime) else part for _, part in parts if not isinstance(part, Misfit | Prior)
    ]
