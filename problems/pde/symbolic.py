"""Operations on UFL forms and expressions. Nothing here is compiled."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import ufl
from ufl.algorithms import estimate_total_polynomial_degree, expand_derivatives, extract_type, strip_variables
from ufl.algorithms.apply_integral_scaling import compute_integrand_scaling_factor
from ufl.classes import Expr, Grad, Zero

type Symbolic = ufl.Form | Expr


def contents(item: Symbolic, kind: type) -> set:
    return set(extract_type(item, kind))


def depends(item: Symbolic, terminals: Iterable[Expr]) -> bool:
    return not contents(item, ufl.classes.Terminal).isdisjoint(terminals)


def is_uniform(expression: Expr) -> bool:
    """Return whether it is made of numbers and constants alone, and so is the same everywhere."""
    return not contents(expression, ufl.classes.FormArgument) and not contents(
        expression, ufl.classes.GeometricQuantity
    )


def map_integrands(form: ufl.Form, change: Callable[[Expr], Expr]) -> ufl.Form:
    """The form with each integrand changed, and without those that become zero."""
    return _without_zeros(integral.reconstruct(change(integral.integrand())) for integral in form.integrals())


def _without_zeros(integrals: Iterable[ufl.Integral]) -> ufl.Form:
    return ufl.Form([integral for integral in integrals if not isinstance(integral.integrand(), Zero)])


def separate(form: ufl.Form, terminals: Sequence[Expr]) -> tuple[ufl.Form, ufl.Form]:
    """The integrals that depend on any of the terminals, and the others."""
    dependent: list[ufl.Integral] = []
    others: list[ufl.Integral] = []
    for integral in form.integrals():
        group = dependent if depends(integral.integrand(), terminals) else others
        group.append(integral)
    return ufl.Form(dependent), ufl.Form(others)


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


def _estimated_degree(integral: ufl.Integral) -> int:
    """Of the integrand times the determinant of the map from the reference cell. UFL may give one for each axis."""
    _, of_map = compute_integrand_scaling_factor(integral)
    return int(np.max(estimate_total_polynomial_degree(integral)) + np.max(of_map))


def derivative(form: ufl.Form, function: Expr, direction: Expr) -> ufl.Form:
    return form if form.empty() else map_integrands(ufl.derivative(form, function, direction), expand_derivatives)


def at_zero(form: ufl.Form, functions: Sequence[Expr]) -> ufl.Form:
    """The form where these functions vanish. Its derivatives must have been expanded."""
    vanishing = [*functions, *(gradient for gradient in contents(form, Grad) if depends(gradient, functions))]
    zeros = {item: Zero(item.ufl_shape) for item in vanishing}
    return map_integrands(form, lambda integrand: ufl.replace(integrand, zeros))


def partials(expression: Expr, parameters: Sequence[ufl.Constant]) -> list[Expr]:
    """The derivative by each component of each parameter."""
    return [slope for parameter in parameters for slope in _partials_by(expression, parameter)]


def form_partials(form: ufl.Form, parameters: Sequence[ufl.Constant]) -> list[ufl.Form]:
    """The same for a form."""
    count = sum(math.prod(parameter.ufl_shape) for parameter in parameters)
    integrals: list[list[ufl.Integral]] = [[] for _ in range(count)]
    for integral in form.integrals():
        for i, slope in enumerate(partials(integral.integrand(), parameters)):
            integrals[i].append(integral.reconstruct(slope))
    return [_without_zeros(group) for group in integrals]


def _partials_by(expression: Expr, parameter: ufl.Constant) -> list[Expr]:
    """UFL differentiates by variables and not by constants, so a variable stands in for each component."""
    shape = parameter.ufl_shape
    if not depends(expression, [parameter]):
        return [Zero(expression.ufl_shape)] * math.prod(shape)
    variables = np.empty(shape, object)
    for index in np.ndindex(shape):
        variables[index] = ufl.variable(parameter[index] if index else parameter)
    stand_in = ufl.as_tensor(variables.tolist()) if shape else variables.item()
    marked = ufl.replace(expand_derivatives(expression), {parameter: stand_in})
    return [strip_variables(expand_derivatives(ufl.diff(marked, variable))) for variable in variables.flat]


def as_numbers(expression: Expr) -> np.ndarray:
    """The components of an expression that holds only numbers, in one row."""
    components = [expression[index] if index else expression for index in np.ndindex(expression.ufl_shape)]
    return np.array([component(()) for component in components], float)
