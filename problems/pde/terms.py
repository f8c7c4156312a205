"""What an objective is made of, as its user writes it: forms, and terms that add to forms."""

from copy import copy
from typing import Any, Self

import ufl

from pdeopt.errors import InputError


class Term:
    """A part of an objective that is not a plain form. It can be scaled by a number, and added to any other part."""

    factor = 1.0
    __array_ufunc__ = None  # so that a NumPy number leaves the product to `__rmul__`

    def __add__(self, other: Any) -> "Sum":
        return Sum([self, other])

    def __radd__(self, other: Any) -> "Term":
        return self if isinstance(other, int) and other == 0 else Sum([other, self])

    def __mul__(self, factor: float) -> Self:
        if isinstance(factor, ufl.classes.Expr):
            raise InputError(f"a {type(self).__name__} can be multiplied by a plain number only")
        scaled = copy(self)
        scaled.factor = self.factor * float(factor)
        return scaled

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Self:
        return self * (1 / divisor)

    def __neg__(self) -> Self:
        return self * -1

    def __sub__(self, other: Any) -> "Sum":
        return self + -other

    def __rsub__(self, other: Any) -> "Term":
        return other + -self


class Sum(Term):
    def __init__(self, parts: list[Any]) -> None:
        self.parts = parts


class OverTime(Term):
    """The time integral of a form: dt times its sum over the ends of the steps."""

    def __init__(self, form: ufl.Form) -> None:
        if not isinstance(form, ufl.Form):
            raise InputError(f"OverTime takes a form, such as (u - 1)**2 * ufl.dx, and not {form!r:.60}")
        self.form = form


def flatten(objective: Any, factor: float = 1.0) -> list[tuple[float, Any]]:
    """The parts of an objective, each with its factor."""
    factor *= objective.factor if isinstance(objective, Term) else 1
    if not isinstance(objective, Sum | list | tuple):
        return [(factor, objective)]
    parts = objective.parts if isinstance(objective, Sum) else objective
    return [pair for part in parts for pair in flatten(part, factor)]
