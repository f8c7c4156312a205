"""What would give a wrong answer without any error, and is refused before anything is compiled."""

from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any

import numpy as np
import ufl
from dolfinx import fem, mesh
from ufl import classes
from ufl.corealg.traversal import unique_pre_traversal
from ufl.domain import extract_domains

from pdeopt.errors import InputError
from pdeopt.problems.fem.dofs import Dofs
from pdeopt.problems.pde.assembly import arrays_in
from pdeopt.problems.pde.data import Piece
from pdeopt.problems.pde.field import Field
from pdeopt.problems.pde.parameters import Parameter
from pdeopt.problems.pde.symbolic import Symbolic, as_numbers, components, contents, depends, substitute, terminals_of

_ORDERINGS = (classes.LT, classes.GT, classes.LE, classes.GE)
_FIELDS = (classes.Terminal, classes.Grad, classes.Div, classes.Curl, classes.NablaGrad, classes.Restricted)


def refuse_faults(item: Symbolic, where: str, varying: Set[classes.Expr], msh: mesh.Mesh, moves: bool) -> None:
    """`varying` are the controls and all that is computed from them. `where` names the item in messages."""
    if any(domain != msh.ufl_domain() for domain in extract_domains(item)):
        raise InputError(f"{where} lies on another mesh than the state does; write the whole problem on one mesh")
    if isinstance(item, ufl.Form):
        _refuse_mixed_tags(item, where)
        _refuse_absent_tags(item, where, msh)
    elif needs_form := contents(item, ufl.Argument) | contents(item, classes.GeometricFacetQuantity):
        raise InputError(
            f"{where} holds {min(map(str, needs_form))}, which has no value at a point: a test function or a facet's "
            "geometry can stand in a form alone. Write a normal as a vector of numbers, or in the position"
        )
    found = terminals_of([item])
    geometry = {terminal for terminal in found if moves and isinstance(terminal, classes.GeometricQuantity)}
    _refuse_jumps(item, where, geometry | found & varying, msh.ufl_domain())
    _refuse_copies(item, where, found & varying, msh)
    _refuse_views([f for f in found - varying if isinstance(f, fem.Function)], where, varying)


def refuse_opaque_data(piece: Piece, varying: Set[classes.Expr], clock: Sequence[fem.Constant], moves: bool) -> None:
    """Only a UFL expression can be differentiated, so any other data must stay the same whatever is `varying`."""
    source, msh = piece.values, piece.space.mesh
    if isinstance(source, classes.Expr):
        return
    if isinstance(source, fem.DirichletBC):
        values = np.zeros(Dofs(piece.space).local)
        source.set(values)
        held = getattr(source.g, "x", source.g)  # A part of a function has the vector of the whole.
        same = (held is getattr(item, "x", item)._cpp_object for item in (*varying, *clock))
        varies = np.isnan(values).any() or any(same)
    else:
        x, arrays = msh.geometry.x.T, arrays_in(list(varying))
        at_nan = _with_values(source, x, arrays, np.nan)
        at_number = _with_values(source, x * (1 + 1e-3 * moves) + 1e-3 * moves, arrays, 0.37)
        varies = not np.array_equal(at_nan, at_number, equal_nan=True)
    if msh.comm.allreduce(bool(varies)):
        raise InputError(
            f"{piece.where} takes its values from a parameter, a field, a state or the moving mesh in a way that "
            "cannot be followed; give a UFL expression, as in Dirichlet(k * x[0], facets) with "
            "x = ufl.SpatialCoordinate(msh)"
        )


def refuse_copied_start(levels: Sequence[fem.Function], msh: mesh.Mesh) -> None:
    if msh.comm.allreduce(any(np.isnan(level.x.array).any() for level in levels)):
        raise InputError(
            "previous holds NaN. If it was interpolated from a parameter, it is a copy that would never change: give "
            "the UFL expression as TimeSteps(..., initial=...)"
        )


def _with_values(source: Callable, x: np.ndarray, arrays: Sequence[np.ndarray], number: float) -> np.ndarray:
    kept = [array.copy() for array in arrays]
    try:
        for array in arrays:
            array[...] = number
        with np.errstate(all="ignore"):
            return np.array(source(x), float)
    finally:
        for array, values in zip(arrays, kept, strict=True):
            array[...] = values


def _tags(form: ufl.Form, kind: str) -> list[Any]:
    """Return the subdomain_data of those integrals of one kind that have any."""
    given = (integral.subdomain_data() for integral in form.integrals_by_type(kind))
    return [data for data in given if data is not None]


def _refuse_mixed_tags(form: ufl.Form, where: str) -> None:
    """DOLFINx takes the first for all, and checks that only with a bare assertion."""
    for integral in form.integrals():
        tags = _tags(form, integral.integral_type())
        if any(data is not tags[0] for data in tags):
            raise InputError(
                f"{where} integrates over {integral.integral_type().replace('_', ' ')}s with two different "
                "subdomain_data; put all the tags into one mesh.meshtags, and use one Measure"
            )


def _refuse_absent_tags(form: ufl.Form, where: str, msh: mesh.Mesh) -> None:
    for integral in form.integrals():
        wanted = [tag for tag in np.atleast_1d(integral.subdomain_id()).tolist() if not isinstance(tag, str)]
        data: Any = next(iter(_tags(form, integral.integral_type())), [])
        local = [tag for tag, _ in data] if isinstance(data, list) else np.unique(data.values).tolist()
        present = sorted(set().union(*msh.comm.allgather(local)))
        if absent := [tag for tag in wanted if tag not in present]:
            raise InputError(
                f"{where} has an integral over the {integral.integral_type().replace('_', ' ')}s with tag {absent[0]}, "
                "which would be zero: "
                + (f"the tags present are {present}" if present else "give its measure the tags as subdomain_data")
            )


def _refuse_jumps(item: Symbolic, where: str, varying: Set[classes.Expr], domain: ufl.Mesh) -> None:
    """The derivative of a jump that moves is a term on the jump itself, which UFL leaves out."""
    for conditional in contents(item, classes.Conditional):
        moving = terminals_of(conditional.ufl_operands[:1]) & varying
        if moving and _may_jump(conditional) and not _is_switched_off(item, conditional, domain):
            raise InputError(
                f"{where} has {min(map(_name, moving))} in the test of a conditional (or in ufl.sign) whose branches "
                "do not meet, and the derivative of such a moving jump would silently be zero. Smooth the step, as in "
                "(1 + ufl.tanh(s / width)) / 2, or write a kink with ufl.max_value, ufl.min_value or abs"
            )


def _name(terminal: classes.Expr) -> str:
    if isinstance(terminal, Parameter | Field):
        return f"the {'field' if isinstance(terminal, Field) else 'parameter'} {terminal.name}"
    if isinstance(terminal, classes.GeometricQuantity):
        return "the moving mesh's geometry"
    return "the state" if isinstance(terminal, fem.Function) else "an Integral"


def _is_switched_off(item: Symbolic, conditional: classes.Conditional, domain: ufl.Mesh) -> bool:
    """Return whether a factor takes it to zero wherever it switches, as b·n does in an upwind flux."""
    test = conditional.ufl_operands[0]
    if not isinstance(test, _ORDERINGS) or conditional.ufl_free_indices:
        return False
    (left, right), marker = test.ufl_operands, ufl.Constant(domain, conditional.ufl_shape)
    zeros = {difference: classes.Zero() for difference in (left - right, right - left)}
    zeros |= {side: classes.Zero() for side, other in ((left, right), (right, left)) if isinstance(other, classes.Zero)}
    return not depends(substitute(item, zeros | {conditional: marker}), [marker])


def _may_jump(conditional: classes.Conditional) -> bool:
    """Return False if, where the two sides of the test are equal, the branches agree for random values of the rest."""
    test, yes, no = conditional.ufl_operands
    if not isinstance(test, _ORDERINGS) or conditional.ufl_free_indices:
        return True
    left, right = test.ufl_operands
    pairs = ufl.as_tensor([[left, *components(yes)], [right, *components(no)]])
    rng = np.random.default_rng(0)
    for term in (left, right, *(node for node in unique_pre_traversal(test) if _is_scalar_field(node))):
        if isinstance(term, classes.ConstantValue):
            continue
        try:
            # If the test is linear in the term, this is where it switches. If not, the sides will be seen to differ.
            at_zero, at_one = (ufl.replace(left - right, {term: ufl.as_ufl(number)}) for number in (0.0, 1.0))
            root = right if term is left else left if term is right else at_zero / (at_zero - at_one)
            samples = (_sample(ufl.replace(pairs, {term: root}), rng) for _ in range(3))
            if all(np.allclose(one, two, rtol=1e-10, atol=0) for one, two in samples):
                return False
        except (ArithmeticError, ValueError, TypeError, NotImplementedError):  # such as the root of a negative sample
            continue
    return True


def _is_scalar_field(node: classes.Expr) -> bool:
    is_named = isinstance(node, classes.FormArgument | ufl.Constant | classes.Indexed)
    return is_named and not node.ufl_shape and not node.ufl_free_indices


def _sample(expression: classes.Expr, rng: np.random.Generator) -> np.ndarray:
    """Return the components of its two rows, (2, n), with random numbers for the fields in them."""
    fixed = (classes.ConstantValue, classes.MultiIndex, classes.Label)
    numbers = {}
    for node in unique_pre_traversal(expression):
        if isinstance(node, _FIELDS) and not isinstance(node, fixed):
            drawn = rng.uniform(0.5, 1.5, node.ufl_shape).tolist()
            numbers[node] = ufl.as_tensor(drawn) if node.ufl_shape else ufl.as_ufl(drawn)
    return as_numbers(ufl.replace(expression, numbers)).reshape(2, -1)


def _refuse_copies(item: Symbolic, where: str, varying: Set[classes.Expr], msh: mesh.Mesh) -> None:
    """A parameter is NaN at first, and so is whatever has been computed from its value."""
    arrays = [number.value() for number in contents(item, classes.FloatValue)]
    arrays += arrays_in([item], ignoring=varying)
    if msh.comm.allreduce(any(np.isnan(array).any() for array in arrays)):
        raise InputError(
            f"{where} holds NaN. If that comes from a parameter's .value, or from a Function interpolated from a "
            "parameter, it is a copy that would never change: put the UFL expression itself in its place"
        )


def _refuse_views(data: Iterable[fem.Function], where: str, varying: Set[classes.Expr]) -> None:
    for function in data:
        if any(isinstance(u, fem.Function) and function.x._cpp_object is u.x._cpp_object for u in varying):
            raise InputError(
                f"{where} uses u.sub(i) or u.split(), which UFL takes for data that does not depend on u; "
                "use ufl.split(u) or u[i]"
            )
