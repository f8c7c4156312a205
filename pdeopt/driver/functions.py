"""Plain functions, in SciPy's conventions, as a problem."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pdeopt.driver.evaluate import Agreement, Outcome, evaluate
from pdeopt.engine.records import Proposal
from pdeopt.engine.stated import Stated
from pdeopt.errors import InputError


@dataclass(frozen=True)
class Functions:
    """A user's objective and its derivative. It holds no state, so that threads can share it."""

    fun: Callable
    jac: Callable | bool | None  # True: `fun` returns its derivative too
    args: tuple
    least_squares: bool  # `fun` returns residuals, and `jac` their Jacobian

    def __post_init__(self) -> None:
        if not callable(self.fun):
            raise InputError(f"fun is {self.fun!r:.80}; give a function, or a problem with bounds and value(x)")
        if not (callable(self.jac) or self.jac is None or isinstance(self.jac, bool)):
            raise InputError(f"jac is {self.jac!r:.80}; give a function or True, or leave it out to use values alone")
        if not isinstance(self.least_squares, bool):
            raise InputError("residuals is True or False: True says that fun returns them, and jac their Jacobian")

    def evaluate(
        self, proposal: Proposal, agree: Agreement = lambda evaluation: evaluation, constraints: Sequence[Stated] = ()
    ) -> Outcome:
        if self.jac is True:  # already paid for
            proposal = proposal._replace(gradient_below=np.inf)
        return evaluate(_AtOnePoint(self), proposal, agree, constraints)


class _AtOnePoint:
    """A problem that lives for one evaluation."""

    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self._returned: Any = None
        self._derivative: Any = None
        if functions.jac and functions.least_squares:
            self.residuals = lambda x: self._returned
            self.jacobian = self._differentiate
        elif functions.jac:
            self.gradient = self._differentiate

    def value(self, x: np.ndarray) -> Any:
        functions = self._functions
        self._returned = returned = functions.fun(x, *functions.args)
        if functions.jac is True:
            if isinstance(returned, tuple | list) and len(returned) == 2:
                self._returned, self._derivative = returned
            elif not (isinstance(returned, float) and np.isnan(returned)):
                raise InputError(f"with jac=True, fun must return (value, derivative), not {returned!r:.80}")
        return np.sum(np.square(self._returned)) / 2 if functions.least_squares else self._returned

    def _differentiate(self, x: np.ndarray) -> Any:
        jac = self._functions.jac
        return jac(x, *self._functions.args) if callable(jac) else self._derivative
