"""The steps of a transient problem, as its user describes them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from dolfinx import fem

from pdeopt.errors import InputError
from pdeopt.problems.pde.symbolic import as_list


class TimeSteps:
    """Solve the form `steps` times, moving the state into `previous` after each.

    `previous` is a Function, or a list of them with the latest first. `t`, if given, is a Constant that is set to the
    end of each step, counting from the value that it has now. Without `initial`, the initial state is what `previous`
    holds. The history takes at most `memory` bytes on each rank.

    With several equations, `previous` and `initial` are lists with an entry for each state. That of `previous` is None
    for a state without a time derivative.
    """

    def __init__(
        self,
        previous: fem.Function | Sequence[Any],
        dt: float | fem.Constant,
        steps: int,
        *,
        t: fem.Constant | None = None,
        initial: Any = None,
        memory: float = 1e9,
    ) -> None:
        self._entries = [as_list(entry) for entry in as_list(previous)]
        self.previous: list[fem.Function] = [level for entry in self._entries for level in entry]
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

    def of_each(self, states: int, listed: bool) -> list[tuple[list[fem.Function], Any]]:
        """Return the levels and the initial data of each state. `listed` says that the states were given as a list."""
        is_list = isinstance(self.initial, list | tuple) and len(self.initial) == states
        if states == 1:
            return [(self.previous, self.initial[0] if listed and is_list else self.initial)]
        if len(self._entries) != states or not (is_list or self.initial is None):
            raise InputError(
                f"there are {states} states, so previous and initial of TimeSteps must be lists of {states}; give None "
                "for a state without a time derivative"
            )
        return list(zip(self._entries, self.initial or [None] * states, strict=True))

    def time_at(self, n: int) -> float:
        return self.start + n * self.dt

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
