"""All that the user hands to `PdeProblem`, in one shape and checked before anything is compiled."""

from collections import Counter
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import ufl
from dolfinx import fem, mesh
from ufl.classes import Expr

from pdeopt.errors import InputError
from pdeopt.problems.pde import faults, motion
from pdeopt.problems.pde.assembly import arrays_in
from pdeopt.problems.pde.capacity import require_at_most
from pdeopt.problems.pde.constraints import Pointwise
from pdeopt.problems.pde.data import Piece, as_values, expressions
from pdeopt.problems.pde.extension import Extension
from pdeopt.problems.pde.field import Field
from pdeopt.problems.pde.goals import Goals, make_goals
from pdeopt.problems.pde.misfit import Misfit, Prior
from pdeopt.problems.pde.ordering import Order
from pdeopt.problems.pde.parameters import Parameters
from pdeopt.problems.pde.posing import Posed, listed_states, pose, pose_extension
from pdeopt.problems.pde.spaces import rows_of
from pdeopt.problems.pde.symbolic import Symbolic, as_list, balanced, contents, depends, terminals_of
from pdeopt.problems.pde.terms import Integral
from pdeopt.problems.pde.time import TimeSteps


@dataclass(frozen=True)
class Statement:
    mesh: mesh.Mesh
    time: TimeSteps | None
    equations: list[Posed]
    goals: Goals
    pointwise: dict[str, Piece]  # By the constraint's name.
    integrals: dict[Integral, Symbolic]  # What each of them sums.
    displacement: Piece | None
    extensions: list[Posed]
    corners: fem.Function | None  # In which the sizes of a moving mesh's cells are written.
    parameters: Parameters
    fields: list[Field]
    written: list[tuple[str, Symbolic]]  # All the UFL among these, each with its name for messages.

    @property
    def clock(self) -> list[fem.Constant]:
        return self.time.clock if self.time else []

    @property
    def controls(self) -> list[Expr]:
        return [*self.parameters.items, *self.fields]

    @property
    def computed(self) -> list[Expr]:
        """What a solve writes to, apart from the levels."""
        states = [each.u for each in (*self.equations, *self.extensions)]
        return [*states, *self.integrals, *([] if self.corners is None else [self.corners])]

    def terminals(self) -> set[Expr]:
        return terminals_of(item for _, item in self.written)

    @cached_property
    def _integrals_in_order(self) -> Order[Expr]:
        return Order({integral: terminals_of([item]) for integral, item in self.integrals.items()})

    def read_by(self, items: Iterable[Symbolic]) -> set[Expr]:
        """Return the terminals in the items, and in the Integrals that those hold."""
        found = terminals_of(items)
        return found | self._integrals_in_order.upstream(found)

    def user_data(self) -> list[np.ndarray]:
        """Return the arrays that the user may change between two calls."""
        arrays = arrays_in([item for _, item in self.written], ignoring=[*self.controls, *self.computed])
        return arrays + [g.x.array if hasattr(g, "x") else g.value for g in self.values_of_conditions()]

    def values_of_conditions(self) -> list[Any]:
        """Return the Function or the Constant, of DOLFINx's C++ layer, in each `fem.DirichletBC`."""
        given = (piece.values for each in self.equations for piece in each.boundary)
        return [condition.g for condition in given if isinstance(condition, fem.DirichletBC)]

    def files(self) -> list[Path]:
        return [part.file for _, part in self.goals.fit.values() if isinstance(part, Misfit) and part.file]


class _Reader:
    """Tidies each form and expression, and notes it, with the Integrals and extensions that it brings along."""

    def __init__(self, msh: mesh.Mesh, moves: bool) -> None:
        self._mesh, self._moves = msh, moves
        self.written: list[tuple[str, Symbolic]] = []
        self.integrals: dict[Integral, Symbolic] = {}
        self.extensions: dict[Extension, Posed] = {}
        self.corners: fem.Function | None = None
        self.at_rest: list[Symbolic] = []  # Those that are evaluated before the mesh moves.

    def item(self, item: Symbolic, where: str, at_rest: bool = False) -> Symbolic:
        item = balanced(item)
        if at_rest:
            self.at_rest.append(item)
        elif self._moves:
            if motion.has_sizes(item):
                self.corners = motion.corner_function(self._mesh) if self.corners is None else self.corners
                item = motion.with_sizes_by_corners(item, self.corners)
            motion.refuse_silent_geometry(item, where)
        self.written.append((where, item))
        for integral in sorted(contents(item, Integral), key=Integral.count):
            if integral not in self.integrals:
                if contents(integral.integrand, ufl.Argument):
                    raise InputError(f"{where} holds a test or trial function; write it in the state, a Function")
                self.integrals[integral] = self.item(integral.integrand, where)
                require_at_most(len(self.integrals), "Integrals")
        for extension in sorted(contents(item, Extension), key=Extension.count):
            if extension not in self.extensions:
                posed = self.extensions[extension] = pose_extension(extension)
                self.extensions[extension] = self.equation(posed, at_rest=True)
        return item

    def piece(self, piece: Piece, at_rest: bool = False) -> Piece:
        is_ufl = isinstance(piece.values, Expr)
        return replace(piece, values=self.item(piece.values, piece.where, at_rest)) if is_ufl else piece

    def equation(self, posed: Posed, at_rest: bool = False) -> Posed:
        boundary, initial = ([self.piece(p, at_rest) for p in pieces] for pieces in (posed.boundary, posed.initial))
        return replace(posed, F=self.item(posed.F, posed.where, at_rest), boundary=boundary, initial=initial)

    def goals(self, goals: Goals) -> Goals:
        terms = {name: self.item(term, "the objective") for name, term in goals.terms.items()}
        scalars = {name: [self.item(row, repr(name)) for row in rows] for name, rows in goals.scalars.items()}
        fit = {name: (factor, copy(part)) for name, (factor, part) in goals.fit.items()}
        for _, part in fit.values():
            part.field = self.item(part.field, "a Prior" if isinstance(part, Prior) else "a Misfit")
        return replace(goals, terms=terms, scalars=scalars, fit=fit)


def make_statement(
    F: Any, u: Any, bcs: Any, objective: Any, listed: Any, time: Any, constraints: Any, displacement: Any
) -> Statement:
    """`listed` are the parameters, if the user names them."""
    msh, moves = listed_states(u)[0].function_space.mesh, displacement is not None
    if moves:
        msh.geometry.x[:] = motion.nodes_at_rest(msh)
    reader = _Reader(msh, moves)
    equations = [reader.equation(posed) for posed in pose(F, u, bcs, time)]
    goals = reader.goals(make_goals(objective, constraints, msh, moves))
    pointwise = {
        name: constraint.quantity.piece(reader.item(constraint.quantity.expression, repr(name)), msh, repr(name))
        for name, constraint in goals.constraints.items()
        if isinstance(constraint.quantity, Pointwise)
    }
    movement = reader.piece(_displacement_piece(displacement, msh), at_rest=True) if moves else None
    parameters, fields = _controls(listed, terminals_of(item for _, item in reader.written))
    statement = Statement(
        mesh=msh,
        time=time,
        equations=equations,
        goals=goals,
        pointwise=pointwise,
        integrals=reader.integrals,
        displacement=movement,
        extensions=list(reader.extensions.values()),
        corners=reader.corners,
        parameters=parameters,
        fields=fields,
        written=reader.written,
    )
    _refuse_wrong_times(statement)
    copied = _copied_field(statement)  # The next checks read the fields themselves, but have more exact messages.
    _refuse_faults(statement, reader.at_rest)
    if copied:
        raise InputError(copied)
    _refuse_constant_constraints(statement)
    for field in fields:
        field.trust_copies()
    return statement


def _displacement_piece(displacement: Any, msh: mesh.Mesh) -> Piece:
    shape = (msh.geometry.dim,)
    if isinstance(displacement, list | tuple):
        displacement = as_values(displacement, motion.space_of_nodes(msh), "displacement")
    if not isinstance(displacement, Expr) or displacement.ufl_shape != shape or displacement.ufl_free_indices:
        raise InputError(
            f"displacement is {displacement!s:.60}; give a UFL vector with {shape[0]} components, such as "
            "ufl.as_vector([stretch * x[0], 0]), or use extend_inwards"
        )
    space = motion.space_of_nodes(msh)
    return Piece("the displacement", displacement, space, rows_of(space))


def _controls(listed: Any, terminals: set[Expr]) -> tuple[Parameters, list[Field]]:
    """Every Field that occurs is optimised, whether it is listed or not."""
    listed = list(listed) if isinstance(listed, Iterable) and not isinstance(listed, Expr) else listed
    fields = sorted((terminal for terminal in terminals if isinstance(terminal, Field)), key=Field.count)
    require_at_most(len(fields), "Fields")
    for item in as_list(listed):
        if isinstance(item, Field) and item not in terminals:
            raise InputError(
                f"the field {item.name} stands nowhere in the problem, so its derivative would be zero; use it in a "
                "form, a condition or the objective itself (not a copy of it), or remove it"
            )
    numbers = [item for item in as_list(listed) if not isinstance(item, Field)]
    parameters = Parameters(None if listed is None else numbers, terminals)
    names = [parameter.name for parameter in parameters.items] + [field.name for field in fields]
    if not names:
        raise InputError(
            "the problem has no parameter, or its Field stands nowhere in it; make one with Parameter(msh, name, "
            "lower, upper) or Field(Q, name), and use it in a form, a condition or the objective itself (not a copy)"
        )
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"the problem has the name {twice[0]!r} twice; give each Parameter and Field its own")
    return parameters, fields


def _refuse_wrong_times(statement: Statement) -> None:
    in_time = [field for field in statement.fields if field.in_time]
    if statement.time is None:
        if any(integral.is_running for integral in statement.integrals):
            raise InputError("the problem has OverTime, but is steady; add time=TimeSteps(...)")
        if in_time:
            raise InputError(
                f"the field {in_time[0].name} is in_time, but the problem is steady; add time=TimeSteps(...)"
            )
        return
    for each in statement.equations:
        is_used = any(depends(other.F, each.previous) for other in statement.equations)
        if each.previous and not (is_used or statement.clock or in_time):
            raise InputError(
                f"{each.where} does not depend on previous; pass the Function that stands for the step before"
            )
        if not each.initial:
            faults.refuse_copied_start(each.previous, statement.mesh)


def _refuse_faults(statement: Statement, at_rest: list[Symbolic]) -> None:
    msh, levels = statement.mesh, statement.time.previous if statement.time else []
    varying = {*statement.controls, *statement.computed, *levels}
    extensions = [each.u for each in statement.extensions]
    later = set(statement.computed).difference(extensions).union(levels, statement.clock)
    later.update(field for field in statement.fields if field.in_time)
    if later & terminals_of(at_rest) or any(each.reads_clock(statement.time) for each in statement.extensions):
        raise InputError(
            "the displacement depends on a state, an Integral or the time; write it in the position at rest, "
            "Parameters and Fields"
        )
    for where, item in statement.written:
        moves = statement.displacement is not None and not any(item is other for other in at_rest)
        faults.refuse_faults(item, where, varying, msh, moves)
    for each in (*statement.equations, *statement.extensions):
        for piece in each.boundary + each.initial:
            moves = statement.displacement is not None and each in statement.equations
            faults.refuse_opaque_data(piece, varying, statement.clock, moves)


def _copied_field(statement: Statement) -> str | None:
    """Return a message if a Function in an equation may be a copy of a field.

    Arithmetic on a field's array goes unseen. Such a copy is known by what it leaves behind: a field in no equation.
    """
    s, equations = statement, [*statement.equations, *statement.extensions]
    items = [item for each in equations for item in (*each.written(), *expressions(each.initial))]
    read = s.read_by(items + expressions(filter(None, [s.displacement])))
    filled = [level for each in equations if each.initial for level in each.previous]
    data = [f for f in read.difference(s.controls, s.computed, filled) if isinstance(f, fem.Function)]
    data.sort(key=fem.Function.count)  # as on every other rank
    arrays = [f.x.array for f in (*data, *s.values_of_conditions()) if hasattr(f, "x")]
    for field in s.fields if arrays else []:
        if field not in read:
            return (
                f"the field {field.name} stands in no equation, while another Function does. If that was copied, "
                "interpolated or solved for from the field, it would never change: write the field itself in its "
                "place, or add its equation to the problem. If the field is meant to have no effect on the state, say "
                "so by adding it to a form, times fem.Constant(msh, 0.0)"
            )
        if field.may_have_filled(arrays):
            return (
                f"the field {field.name} was read before the problem was built, and an equation holds a plain "
                "Function. If that was copied, interpolated or solved for from the field, it would never change: write "
                "the field itself in its place, or add its equation to the problem. If not, give the field its values "
                "with start=, and copy it or compile forms of it only after the problem is built"
            )
    return None


def _refuse_constant_constraints(statement: Statement) -> None:
    """The usual cause is a limit on a copy of a field, such as the volume of a density that was filtered by hand."""
    if statement.displacement is not None:  # It moves every integral.
        return
    varying = {*statement.controls, *(f for each in statement.equations for f in (each.u, *each.previous))}
    rows = statement.goals.scalars | {name: expressions([piece]) for name, piece in statement.pointwise.items()}
    for name, quantities in rows.items():
        if statement.read_by(quantities).isdisjoint(varying):
            raise InputError(
                f"{name!r} holds no Parameter, Field or state, so nothing could change it. If a Function in it was "
                "copied or computed from a field, write the field itself in its place, or add its equation"
            )
