"""What would give a wrong answer without any error, and is refused before anything is compiled."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import ufl
from dolfinx import fem, mesh
from ufl import classes
from ufl.corealg.traversal import unique_pre_traversal

from pdeopt.errors import InputError
from pdeopt.problems.dofs import Dofs
from pdeopt.problems.pde.data import Piece
from pdeopt.problems.pde.symbolic import Symbolic, contents, depends

_FIELDS = (classes.Terminal, classes.Grad, classes.Div, classes.Curl, classes.NablaGrad, classes.Restricted)


def refuse_faults(item: Symbolic, where: str, varying: Sequence[classes.Expr], msh: mesh.Mesh) -> None:
    """`varying` are the parameters and the states. `where` names the item in messages."""
    if isinstance(item, ufl.Form):
        if len(item.ufl_domains()) > 1 or item.ufl_domain() != msh.ufl_domain():
            raise InputError(f"{where} lies on another mesh than the state does; write the whole problem on one mesh")
        _refuse_absent_tags(item, where, msh)
    _refuse_jumps(item, where, varying)
    _refuse_copies(item, where, varying, msh)


def refuse_opaque_data(piece: Piece, constants: Sequence[fem.Constant], states: Sequence[fem.Function]) -> None:
    """Only a UFL expression can be differentiated, so any other data must stay the same whatever the `constants`."""
    source, msh = piece.values, piece.space.mesh
    if isinstance(source, classes.Expr):
        if depends(source, states):
            raise InputError(f"{piece.where} depends on the state; use a copy of it, or put the condition in the form")
        return
    if isinstance(source, fem.DirichletBC):
        source.set(values := np.zeros(Dofs(piece.space).local))
        varies = np.isnan(values).any() or any(source.g is item._cpp_object for item in (*constants, *states))
    else:
        one, other = (_with_values(source, msh.geometry.x.T, constants, number) for number in (np.nan, 0.37))
        varies = not np.array_equal(one, other, equal_nan=True)
    if msh.comm.allreduce(bool(varies)):
        raise InputError(
            f"{piece.where} takes its values from a parameter or the time in a way that cannot be followed; give a UFL "
            "expression, as in Dirichlet(k * x[0], facets) with x = ufl.SpatialCoordinate(msh)"
        )


def refuse_copied_start(levels: Sequence[fem.Function], msh: mesh.Mesh) -> None:
    if msh.comm.allreduce(any(np.isnan(level.x.array).any() for level in levels)):
        raise InputError(
            "previous holds NaN. If it was interpolated from a parameter, it is a copy that would never change: give "
            "the UFL expression as TimeSteps(..., initial=...)"
        )


def _with_values(source: Callable, x: np.ndarray, constants: Sequence[fem.Constant], number: float) -> np.ndarray:
    kept = [constant.value.copy() for constant in constants]
    try:
        for constant in constants:
            constant.value = number
        with np.errstate(all="ignore"):
            return np.array(source(x), float)
    finally:
        for constant, value in zip(constants, kept, strict=True):
            constant.value = value


def _refuse_absent_tags(form: ufl.Form, where: str, msh: mesh.Mesh) -> None:
    for integral in form.integrals():
        ids = [tag for tag in np.atleast_1d(integral.subdomain_id()).tolist() if not isinstance(tag, str)]
        alike = (other.subdomain_data() for other in form.integrals_by_type(integral.integral_type()))
        data: Any = next((data for data in alike if data is not None), [])
        local = [tag for tag, _ in data] if isinstance(data, list) else np.unique(data.values).tolist()
        present = sorted(set().union(*msh.comm.allgather(local)))
        if absent := [tag for tag in ids if tag not in present]:
            raise InputError(
                f"{where} has an integral over the {integral.integral_type().replace('_', ' ')}s with tag {absent[0]}, "
                "which would be zero: "
                + (f"the tags present are {present}" if present else "give its measure the tags as subdomain_data")
            )


def _refuse_jumps(item: Symbolic, where: str, varying: Sequence[classes.Expr]) -> None:
    """The derivative of a jump that moves is a term on the jump itself, which UFL leaves out."""
    tests = [c.ufl_operands[0] for c in contents(item, classes.Conditional) if depends(c, varying) and _may_jump(c)]
    for test in tests:
        if moving := [terminal for terminal in varying if depends(test, [terminal])]:
            what = "the state" if isinstance(moving[0], fem.Function) else f"the parameter {moving[0].name}"
            raise InputError(
                f"{where} has {what} in the test of a conditional (or in ufl.sign) whose branches do not meet, and the "
                "derivative of such a moving jump would silently be zero. Smooth the step, as in "
                "(1 + ufl.tanh(s / width)) / 2, or write a kink with ufl.max_value, ufl.min_value or abs"
            )


def _may_jump(conditional: classes.Conditional) -> bool:
    """False if, with one side of the test put for the other, the branches agree for random values of the rest."""
    test, yes, no = conditional.ufl_operands
    if not isinstance(test, classes.LT | classes.GT | classes.LE | classes.GE) or conditional.ufl_free_indices:
        return True
    rng = np.random.default_rng(0)
    for side, other in test.ufl_operands, test.ufl_operands[::-1]:
        if isinstance(side, classes.ConstantValue):
            continue
        try:
            branches = ufl.replace(ufl.as_tensor([yes, no]), {side: other})
            samples = (_sample(branches, rng) for _ in range(3))
            if all(np.allclose(one, two, rtol=1e-10, atol=0) for one, two in samples):
                return False
        except (ArithmeticError, ValueError, TypeError, NotImplementedError):  # such as the root of a negative sample
            continue
    return True


def _sample(expression: classes.Expr, rng: np.random.Generator) -> np.ndarray:
    fixed = (classes.ConstantValue, classes.MultiIndex, classes.Label)
    fields = [e for e in unique_pre_traversal(expression) if isinstance(e, _FIELDS) and not isinstance(e, fixed)]
    values = {field: rng.uniform(0.5, 1.5, field.ufl_shape).tolist() for field in fields}
    numbers = ufl.replace(
        expression, {f: ufl.as_tensor(v) if f.ufl_shape else ufl.as_ufl(v) for f, v in values.items()}
    )
    return np.array([numbers[index](()) for index in np.ndindex(numbers.ufl_shape)], float).reshape(2, -1)


def _refuse_copies(item: Symbolic, where: str, varying: Sequence[classes.Expr], msh: mesh.Mesh) -> None:
    """A parameter is NaN at first, and so is whatever has been computed from its value."""
    arrays = [number.value() for number in contents(item, classes.FloatValue)]
    arrays += [constant.value for constant in contents(item, fem.Constant) - set(varying)]
    arrays += [function.x.array for function in contents(item, fem.Function) - set(varying)]
    if msh.comm.allreduce(any(np.isnan(array).any() for array in arrays)):
        raise InputError(
            f"{where} holds NaN. If that comes from a parameter's .value, or from a Function interpolated from a "
            "parameter, it is a copy that would never change: put the UFL expression itself in its place"
        )
    for function in contents(item, fem.Function) - set(varying):
        states = (state for state in varying if isinstance(state, fem.Function))
        if any(function.x._cpp_object is state.x._cpp_object for state in states):
            raise InputError(
                f"{where} uses u.sub(i) or u.split(), which UFL takes for data that does not depend on u; "
                "use ufl.split(u) or u[i]"
            )
