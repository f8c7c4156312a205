"""Operations on UFL forms and expressions. Nothing here is compiled."""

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


def map_integrands(form: ufl.Form, change: Callable[[Expr], Expr]) -> ufl.Form:
    """The form with each integrand changed, and without those that become zero."""
    integrals = (integral.reconstruct(change(integral.integrand())) for integral in form.integrals())
    return ufl.Form([integral for integral in integrals if not isinstance(integral.integrand(), Zero)])


def separate(form: ufl.Form, terminals: Sequence[Expr]) -> tuple[ufl.Form, ufl.Form]:
    """The integrals that depend on any of the terminals, and the others."""
    groups: dict[bool, list[ufl.Integral]] = {True: [], False: []}
    for integral in form.integrals():
        groups[depends(integral.integrand(), terminals)].append(integral)
    return ufl.Form(groups[True]), ufl.Form(groups[False])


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
            degrees = estimate_total_polynomial_degree(integral), compute_integrand_scaling_factor(integral)[1]
            metadata = metadata | {"quadrature_degree": int(sum(np.max(degree) for degree in degrees))}
        integrals.append(integral.reconstruct(metadata=metadata))
    return ufl.Form(integrals)


def derivative(form: ufl.Form, function: Expr, direction: Expr) -> ufl.Form:
    return form if form.empty() else map_integrands(ufl.derivative(form, function, direction), expand_derivatives)


def at_zero(form: ufl.Form, functions: Sequence[Expr]) -> ufl.Form:
    """The form where these functions vanish. Its derivatives must have been expanded."""
    vanishing = [*functions, *(gradient for gradient in contents(form, Grad) if depends(gradient, functions))]
    zeros = {item: Zero(item.ufl_shape) for item in vanishing}
    return map_integrands(form, lambda integrand: ufl.replace(integrand, zeros))


def partials(expression: Expr, parameters: Sequence[ufl.Constant]) -> list[Expr]:
    """The derivative by each component of each parameter. UFL differentiates by variables, and not by constants."""
    found = []
    for parameter in parameters:
        variables = np.empty(parameter.ufl_shape, object)
        for index in np.ndindex(parameter.ufl_shape):
            variables[index] = ufl.variable(parameter[index] if index else parameter)
        if not depends(expression, [parameter]):
            found += [Zero(expression.ufl_shape)] * variables.size
            continue
        stand_in = ufl.as_tensor(variables.tolist()) if parameter.ufl_shape else variables.item()
        marked = ufl.replace(expand_derivatives(expression), {parameter: stand_in})
        found += [strip_variables(expand_derivatives(ufl.diff(marked, variable))) for variable in variables.flat]
    return found
