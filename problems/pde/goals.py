"""The objective and the constraints that the user hands to `PdeProblem`, brought into one shape.

Every form among them becomes an `Integral`. What is left is arithmetic on constants, readings, and values at nodes.
"""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ufl
from dolfinx import fem, mesh
from ufl.classes import Expr

from pdeopt.errors import InputError
from pdeopt.problems.pde.capacity import require_at_most
from pdeopt.problems.pde.constraints import Constraint, Pointwise
from pdeopt.problems.pde.misfit import Misfit, Penalty, Prior
from pdeopt.problems.pde.symbolic import as_list, components, is_uniform
from pdeopt.problems.pde.terms import Integral, OverTime, flatten, is_number


@dataclass(frozen=True)
class Goals:
    terms: dict[str, Expr]  # The objective is the sum of these and of the fit's parts.
    fit: dict[str, tuple[float, Misfit | Prior]]  # Each has its factor.
    constraints: dict[str, Constraint]
    scalars: dict[str, list[Expr]]  # The rows of each constraint that is not `Pointwise`.


def make_goals(objective: Any, constraints: Any, msh: mesh.Mesh, moves: bool) -> Goals:
    groups = objective.items() if isinstance(objective, Mapping) else [("", objective)]
    given = [(str(name), factor, part) for name, group in groups for factor, part in flatten(group)]
    if not given:
        raise InputError("the objective is empty; give a form, a Misfit, or their sum")
    if any(isinstance(part, Misfit) for _, _, part in given):
        given = [(name, factor, _as_penalty(part, msh, moves) if factor > 0 else part) for name, factor, part in given]
    names = numbered([name or _kind(part) for name, _, part in given])
    if len(set(names)) < len(names):
        raise InputError(f"the names of the objective's terms, {names}, are not distinct; give each a name of its own")
    terms, fit = {}, {}
    for name, (_, factor, part) in zip(names, given, strict=True):
        if isinstance(part, Misfit | Prior):
            fit[name] = factor, part
        else:
            terms[name] = _as_number(factor, part, "the objective")
    named = _named(constraints)
    scalars = {name: _rows(c.quantity, name) for name, c in named.items() if not isinstance(c.quantity, Pointwise)}
    return Goals(terms, fit, named, scalars)


def numbered(names: list[str]) -> list[str]:
    """Return the names, with a number after each that occurs more than once."""
    counts, numbers = Counter(names), {name: itertools.count(1) for name in names}
    return [f"{name} {next(numbers[name])}" if counts[name] > 1 else name for name in names]


def _kind(part: Any) -> str:
    """Return the name of a term that its user has not named."""
    if isinstance(part, Misfit):
        return part.file.name if part.file else "readings"
    if isinstance(part, Prior):
        return "penalty" if isinstance(part, Penalty) else "prior"
    if isinstance(part, OverTime):
        return "integral over time"
    return "integral" if isinstance(part, ufl.Form | Integral) else "expression"


def _as_number(factor: float, part: Any, where: str) -> Expr:
    if isinstance(part, OverTime):
        return factor * Integral(OverTime(part.form))  # The factor includes the part's own.
    if isinstance(part, ufl.Form):
        return factor * Integral(part)
    if is_number(part):
        return factor * part
    others = "a Misfit" if where == "the objective" else "a Pointwise"
    raise InputError(
        f"{where} has the part {part!s:.60}; give a form (is '* ufl.dx' missing?), {others}, or a scalar expression "
        "of Parameters and Integrals. Do not compile it with fem.form"
    )


def _as_penalty(part: Any, msh: mesh.Mesh, moves: bool) -> Any:
    """Squares of the parameters beside a fit become a prior."""
    is_form = isinstance(part, ufl.Form) and part.integrals()
    if is_form and not moves and all(map(_is_uniform_over_mesh, part.integrals())):
        volume = msh.comm.allreduce(fem.assemble_scalar(fem.form(1 * ufl.dx(msh))))
        return Penalty.of(volume * sum(integral.integrand() for integral in part.integrals())) or part
    return (Penalty.of(part) if is_number(part) else None) or part


def _is_uniform_over_mesh(integral: ufl.Integral) -> bool:
    everywhere = (integral.integral_type(), integral.subdomain_id()) == ("cell", "everywhere")
    return everywhere and is_uniform(integral.integrand())


def _named(constraints: Any) -> dict[str, Constraint]:
    listed = as_list(constraints)
    for item in listed:
        if not isinstance(item, Constraint):
            raise InputError(f"constraints holds {item!r:.60}; make each with Constraint(quantity, lower, upper)")
    require_at_most(sum(len(item.lower) for item in listed), "rows of constraints")
    names = numbered([item.name or f"constraint {n}" for n, item in enumerate(listed, 1)])
    if len(set(names)) < len(names):
        raise InputError(f"the names of the constraints, {names}, are not distinct; give each a name of its own")
    return dict(zip(names, listed, strict=True))


def _rows(quantity: Any, name: str) -> list[Expr]:
    if isinstance(quantity, Expr) and quantity.ufl_shape and is_uniform(quantity):
        return components(quantity)
    return [ufl.as_ufl(sum(_as_number(factor, part, repr(name)) for factor, part in flatten(quantity)))]
