"""The steps of a transient problem, as its user describes them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from dolfinx import fem

from pdeopt.errors import InputError


class TimeSteps:
    """Solve the form `steps` times, moving the state into `previous` after each.

    `previous` is a Function, or a list of them with the latest first. `t`, if given, is a Constant that is set to the
    end of each step, counting from the value that it has now. Without `initial`, the initial state is what `previous`
    holds. The history takes at most `memory` bytes on each rank.
    """

    def __init__(
        self,
        previous: fem.Function | Sequence[fem.Function],
        dt: float | fem.Constant,
        steps: int,
        *,
        t: fem.Constant | None = None,
        initial: Any = None,
        memory: float = 1e9,
    ) -> None:
        self.previous: list[fem.Function] = list(previous) if isinstance(previous, list | tuple) else [previous]
        if not self.previous or not all(isinstance(function, fem.Function) for function in self.previous):
            raise InputError(f"previous is {previous!r:.60}; give the Function that holds the state of the step before")
        if not isinstance(steps, int | np.integer) or steps < 1:
            raise InputError(f"steps is {steps!r:.60}; give a whole number, 1 or more")
        if t is not None and (type(t) is not fem.Constant or t.ufl_shape):
            raise InputError(f"t is {t!r:.60}; give the fem.Constant that stands for the time in the form")
        self.dt = _positive("dt", dt)
        self.memory = _positive("memory", memory)
        self.steps = int(steps)
        self.initial = initial
        self.clock = [] if t is None else [t]
        self.start = 0.0 if t is None else float(t)
        self._given_dt = dt

    def require_same_step(self) -> None:
        """The times of the steps and of the readings were laid out for the first dt."""
        dt = float(self._given_dt)
        if dt != self.dt:
            raise InputError(f"dt has changed from {self.dt:g} to {dt:g}; make a new TimeSteps and PdeProblem for it")


def _positive(name: str, number: Any) -> float:
    plain = float(number) if type(number) is fem.Constant and not number.ufl_shape else number
    if not isinstance(plain, int | float | np.number) or not plain > 0:
        raise InputError(f"{name} is {number!r:.60}; give a fixed positive number")
    return float(plain)
