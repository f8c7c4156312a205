"""Operations on UFL forms and expressions. Nothing here is compiled."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import basix
import basix.ufl
import numpy as np
import ufl
from ufl import classes
from ufl.algorithms import estimate_total_polynomial_degree, expand_derivatives, extract_type
from ufl.algorithms.apply_integral_scaling import compute_integrand_scaling_factor
from ufl.algorithms.apply_restrictions import apply_restrictions
from ufl.checks import is_cellwise_constant
from ufl.classes import Expr, Grad, Sum, Zero
from ufl.corealg.traversal import unique_post_traversal

type Symbolic = ufl.Form | Expr

LONG_SUM = 32  # terms. UFL descends into a sum by recursion, and exhausts Python's stack at about 200.


def contents(item: Symbolic, kind: type) -> set:
    return set(extract_type(item, kind))


def terminals_of(items: Iterable[Symbolic]) -> set[Expr]:
    return {terminal for item in items for terminal in contents(item, classes.Terminal)}


def depends(item: Symbolic, terminals: Iterable[Expr]) -> bool:
    return not contents(item, classes.Terminal).isdisjoint(terminals)


def is_uniform(expression: Expr) -> bool:
    """Return whether it is made of numbers and constants alone, and so is the same everywhere."""
    return not contents(expression, classes.FormArgument) and not contents(expression, classes.GeometricQuantity)


def components(expression: Expr) -> list[Expr]:
    return [expression[index] if index else expression for index in np.ndindex(expression.ufl_shape)]


def as_numbers(expression: Expr) -> np.ndarray:
    """Return the components of an expression that holds only numbers, in one row."""
    return np.array([component(()) for component in components(expression)], float)


def as_list(given: Any) -> list:
    """Return what a user has given as a list, as a single item, or as None."""
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def ufl_among(given: object) -> list[Expr]:
    """Return the expressions in what a user has given as a number, or as lists of numbers."""
    if isinstance(given, list | tuple):
        return [expression for item in given for expression in ufl_among(item)]
    return [given] if isinstance(given, Expr) else []


def as_floats(given: object) -> np.ndarray:
    """Return a user's numbers, or raise TypeError or ValueError. UFL would try without end to convert a Function."""
    if not all(map(is_uniform, ufl_among(given))):
        raise TypeError("a function is not a number")
    return np.array(given, float)


def map_integrands(item: Symbolic, change: Callable[[Expr], Expr]) -> Symbolic:
    """Change an expression, or each integrand of a form. Integrals that become zero are dropped."""
    if isinstance(item, Expr):
        return change(item)
    integrals = (integral.reconstruct(change(integral.integrand())) for integral in item.integrals())
    return ufl.Form([integral for integral in integrals if not isinstance(integral.integrand(), Zero)])


def substitute(item: Symbolic, mapping: dict[Expr, Expr]) -> Symbolic:
    return map_integrands(item, lambda integrand: ufl.replace(integrand, mapping)) if mapping else item


def separate(form: ufl.Form, terminals: Iterable[Expr]) -> tuple[ufl.Form, ufl.Form]:
    """Return the integrals that depend on any of the terminals, and the others."""
    dependent: list[ufl.Integral] = []
    others: list[ufl.Integral] = []
    for integral in form.integrals():
        group = dependent if depends(integral.integrand(), terminals) else others
        group.append(integral)
    return ufl.Form(dependent), ufl.Form(others)


def balanced(item: Symbolic) -> Symbolic:
    """Return the item with its long sums added in pairs. Python's `sum` makes them as deep as they are long."""
    if isinstance(item, ufl.Form) and len(item.integrals()) > LONG_SUM:
        alike: dict[tuple, list[ufl.Integral]] = {}
        for integral in item.integrals():
            data = contents(integral, ufl.Coefficient) | contents(integral, ufl.Constant)
            where = integral.ufl_domain(), integral.integral_type(), integral.subdomain_id()
            key = *where, id(integral.subdomain_data()), repr(integral.metadata()), frozenset(data)
            alike.setdefault(key, []).append(integral)
        item = ufl.Form([group[0].reconstruct(_added([i.integrand() for i in group])) for group in alike.values()])
    return map_integrands(item, _balanced)


def _balanced(expression: Expr) -> Expr:
    depth: dict[Expr, int] = {}
    for node in unique_post_traversal(expression):
        depth[node] = 1 + max(depth[operand] for operand in node.ufl_operands) if isinstance(node, Sum) else 0
    if max(depth.values()) <= LONG_SUM:
        return expression
    terms: dict[Expr, list[Expr]] = {}
    for node in depth:
        operands = [terms[operand] for operand in node.ufl_operands]
        if isinstance(node, Sum):
            terms[node] = operands[0] + operands[1]
        else:
            terms[node] = [node._ufl_expr_reconstruct_(*map(_added, operands)) if operands else node]
    return _added(terms[expression])


def _added(terms: Sequence[Expr]) -> Expr:
    half = len(terms) // 2
    return _added(terms[:half]) + _added(terms[half:]) if half else terms[0]


def prepare(form: ufl.Form) -> ufl.Form:
    """Expand the derivatives, and give each integral the quadrature degree that UFL would choose for it.

    Left alone, UFL chooses another for its derivatives, which are then not those of the sum that is computed.
    """
    integrals = []
    # DOLFINx takes the tags for each kind of integral from the first, so any that may become the first needs them.
    tags = {i.integral_type(): i.subdomain_data() for i in form.integrals() if i.subdomain_data() is not None}
    for integral in map_integrands(form, expand_derivatives).integrals():
        if integral.subdomain_data() is None:
            integral = integral.reconstruct(subdomain_data=tags.get(integral.integral_type()))
        metadata = integral.metadata()
        if metadata.get("quadrature_degree", -1) < 0 and metadata.get("quadrature_rule") not in ("vertex", "custom"):
            metadata = metadata | {"quadrature_degree": _estimated_degree(integral)}
        integrals.append(integral.reconstruct(metadata=metadata))
    return ufl.Form(integrals)


def with_fewest_points(form: ufl.Form) -> ufl.Form:
    """Lower the quadrature degree of each polynomial integrand to the least that is exact.

    A matrix is then as cheap as it can be, and the same whatever the load with which it shared an integral.
    """
    integrals = []
    for integral in form.integrals():
        metadata = integral.metadata()
        if metadata.keys() == {"quadrature_degree"} and _is_polynomial(integral):
            metadata = {"quadrature_degree": min(metadata["quadrature_degree"], _estimated_degree(integral))}
        integrals.append(integral.reconstruct(metadata=metadata))
    return ufl.Form(integrals)


def _estimated_degree(integral: ufl.Integral) -> int:
    """Return the degree of the integrand times the cell map's determinant. UFL may give one for each axis."""
    _, of_map = compute_integrand_scaling_factor(integral)
    return int(np.max(estimate_total_polynomial_degree(integral)) + np.max(of_map))


def _is_polynomial(integral: ufl.Integral) -> bool:
    """Return whether the integrand is a polynomial in the coordinates of the reference cell."""
    for node in unique_post_traversal(integral.integrand()):
        match node, *node.ufl_operands:
            case (classes.FormArgument(),):
                element = node.ufl_element()
                is_plain = not element.has_custom_quadrature and element.polyset_type == basix.PolysetType.standard
            case classes.Power(), _, classes.IntValue() as exponent if int(exponent) >= 0:
                is_plain = True
            case classes.Division(), _, denominator:
                is_plain = is_cellwise_constant(denominator)
            case _:
                is_plain = not isinstance(node, _NOT_POLYNOMIAL) or is_cellwise_constant(node)
        if not is_plain or isinstance(node, classes.CoordinateDerivative):
            return False
    return integral.ufl_domain().is_piecewise_linear_simplex_domain()


_NOT_POLYNOMIAL = (classes.Abs | classes.Atan2 | classes.BesselFunction | classes.Condition | classes.MathFunction) | (
    classes.MaxValue | classes.MinValue | classes.Power
)


def derivative(item: Symbolic, functions: Expr | tuple, directions: Expr | tuple) -> Symbolic:
    return map_integrands(item, lambda integrand: expand_derivatives(ufl.derivative(integrand, functions, directions)))


def derivative_by_constants(item: Symbolic, constants: Sequence[ufl.Constant], direction: Expr) -> Symbolic:
    """`direction` is a vector with an entry for each component of each constant. The item must have been expanded.

    UFL differentiates by functions and not by constants, so a function stands in for each.
    """
    if isinstance(item, Expr):
        return _by_constants(item, constants, direction)
    integrals = []
    for integral in item.integrals():
        integrand, side = integral.integrand(), direction
        if integral.integral_type() == "interior_facet":  # where a direction needs a side, and a constant has none
            integrand, side = apply_restrictions(integrand), direction("+")
        integrals.append(integral.reconstruct(_by_constants(integrand, constants, side)))
    return map_integrands(ufl.Form(integrals), lambda integrand: integrand)


def _by_constants(expression: Expr, constants: Sequence[ufl.Constant], direction: Expr) -> Expr:
    stand_ins, directions, start = {}, [], 0
    present = contents(expression, ufl.Constant)
    for constant in constants:
        shape, domain = constant.ufl_shape, constant.ufl_domain()
        places = start + np.arange(np.prod(shape, dtype=int)).reshape(shape)
        start += places.size
        if constant in present:
            element = basix.ufl.real_element(domain.ufl_cell().cellname, shape)
            stand_ins[constant] = ufl.Coefficient(ufl.FunctionSpace(domain, element))
            directions.append(_entries(direction, places))
    if not stand_ins:
        return Zero(expression.ufl_shape)
    slope = derivative(ufl.replace(expression, stand_ins), tuple(stand_ins.values()), tuple(directions))
    return ufl.replace(slope, {function: constant for constant, function in stand_ins.items()})


def _entries(vector: Expr, places: np.ndarray) -> Expr:
    return ufl.as_tensor([_entries(vector, row) for row in places]) if places.ndim else vector[int(places)]


def at_zero(item: Symbolic, terminals: Sequence[Expr]) -> Symbolic:
    """Return the item where these functions and constants vanish. Its derivatives must have been expanded."""
    vanishing = [*terminals, *(gradient for gradient in contents(item, Grad) if depends(gradient, terminals))]
    return substitute(item, {term: Zero(term.ufl_shape) for term in vanishing})
