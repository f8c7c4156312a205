"""The constraints that come with an evaluation: a problem's own, and then those that are functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pdeopt.driver.offers import limits_of, offered
from pdeopt.engine.records import Rows
from pdeopt.engine.rows import condensed, rows_of, split, with_jacobian
from pdeopt.engine.stated import Stated


class PaidConstraints:
    """The constraints that cost an evaluation, as opposed to the free ones, which the optimiser calls itself.

    Its methods follow the problem's `value` at the same x. Each function of the user's gets a copy of x to write to.
    """

    def __init__(self, problem: Any, functions: Sequence[Stated]) -> None:
        self._problem, self._functions = problem, functions
        self._own = [limit for limit in limits_of(problem) if not limit.free]
        self._limits = self._own + [function.limit for function in functions]
        self._jacobian = offered(problem, "constraint_jacobian") if self._own else None
        self.differentiable = bool(self._jacobian) or any(function.jac for function in functions)

    def values(self, x: np.ndarray) -> tuple[Rows, ...]:
        parts: list[Any] = []
        if self._own:
            parts = split(self._own, self._problem.constraint_values(x.copy()), "constraint_values")
        parts += [function.fun and function.fun(x.copy()) for function in self._functions]
        return tuple(map(rows_of, self._limits, parts))

    def with_jacobians(self, x: np.ndarray, values: tuple[Rows, ...]) -> tuple[Rows, ...]:
        parts: list[Any] = [None] * len(self._own)
        if self._jacobian:
            parts = split(self._own, self._jacobian(x.copy()), "constraint_jacobian")
        parts += [function.jac and function.jac(x.copy()) for function in self._functions]
        return tuple(
            rows if part is None else with_jacobian(limit, rows, part, len(x))
            for limit, rows, part in zip(self._limits, values, parts, strict=True)
        )

    def condensed(self, x: np.ndarray, values: tuple[Rows, ...]) -> tuple[Rows, ...]:
        return tuple(condensed(limit, rows, len(x)) for limit, rows in zip(self._limits, values, strict=False))
