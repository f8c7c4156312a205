"""What an objective is made of, as its user writes it: forms, terms that add to forms, and integrals as numbers."""

from copy import copy
from typing import Any, NoReturn

import numpy as np
import ufl
from dolfinx import fem
from ufl.domain import extract_domains

from pdeopt.errors import InputError
from pdeopt.problems.pde.symbolic import is_uniform


class Term:
    """A part of an objective that is not a plain form. It can be scaled by a number, and added to any other part."""

    factor = 1.0
    __array_ufunc__ = None  # so that a NumPy number leaves the product to `__rmul__`

    def __add__(self, other: Any) -> "Sum":
        return Sum([self, other])

    def __radd__(self, other: Any) -> "Term":
        return self if isinstance(other, int) and other == 0 else Sum([other, self])

    def __mul__(self, factor: Any) -> "Term":
        if isinstance(factor, ufl.classes.Expr | ufl.Form | Term):
            if isinstance(self, OverTime) and is_number(factor):
                return Sum([factor * Integral(self)])
            raise InputError(
                f"{factor!s:.40} multiplies a term ({type(self).__name__}) that takes a plain number only; put a "
                "Constant or a Parameter on the objective's forms instead"
            )
        scaled = copy(self)
        scaled.factor = self.factor * float(factor)
        return scaled

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> "Term":
        return self * (1 / divisor)

    def __neg__(self) -> "Term":
        return self * -1

    def __sub__(self, other: Any) -> "Sum":
        return self + -other

    def __rsub__(self, other: Any) -> "Term":
        return other + -self


class Sum(Term):
    def __init__(self, parts: list[Any]) -> None:
        self.parts = parts


class OverTime(Term):
    """dt times the sum over the ends of the steps, of a form or of an expression of Integrals and Parameters."""

    def __init__(self, form: ufl.Form | ufl.classes.Expr) -> None:
        if not isinstance(form, ufl.Form) and not is_number(form):
            raise InputError(f"OverTime takes a form, such as (u - 1)**2 * ufl.dx, and not {form!r:.60}")
        self.form = form


class Integral(fem.Constant):
    """The value of a form or of an `OverTime`, as a scalar for use in any UFL expression: `(Integral(u * dx) - 1)**2`.

    Its `value` is that of the last solve, and NaN before the first.
    """

    def __init__(self, form: ufl.Form | OverTime) -> None:
        self.is_running = isinstance(form, OverTime)  # It sums over the steps.
        self.integrand, self.factor = (form.form, form.factor) if isinstance(form, OverTime) else (form, 1.0)
        if not isinstance(form, ufl.Form | OverTime) or not extract_domains(self.integrand):
            raise InputError(f"Integral takes a form, such as u * ufl.dx, or an OverTime, and not {form!s:.60}")
        super().__init__(extract_domains(self.integrand)[0], np.float64("nan"))

    def __float__(self) -> NoReturn:
        raise InputError(
            "an Integral was turned into a plain number, which has no derivative; use UFL's functions, such as "
            "ufl.sqrt, in place of those of math and NumPy. To read it after a solve, use its .value"
        )


def is_number(item: Any) -> bool:
    """Return whether it is a scalar expression of Parameters, Integrals and other constants."""
    return isinstance(item, ufl.classes.Expr) and not item.ufl_shape and is_uniform(item)


def flatten(objective: Any) -> list[tuple[float, Any]]:
    """Return the parts of an objective, each with its factor. `sum` nests them too deeply for recursion."""
    parts, waiting = [], [(1.0, objective)]
    while waiting:
        factor, item = waiting.pop()
        factor *= item.factor if isinstance(item, Term) else 1
        if isinstance(item, Sum | list | tuple):
            waiting += [(factor, part) for part in reversed(item.parts if isinstance(item, Sum) else item)]
        else:
            parts.append((factor, item))
    return parts
