"""The steps of a transient problem, and its history within a memory budget.

Step n, from 1 to N, finds u_n from the *levels* (u_{n-1}, ..., u_{n-L}); L is 1 for Euler's and Crank and Nicolson's
methods. Its *window* is (u_n, u_{n-1}, ..., u_{n-L}). A steady problem is a single step without levels.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from checkpoint_schedules import Copy, EndForward, Forward, Move, MultistageCheckpointSchedule, Reverse
from dolfinx import fem

from pdeopt.errors import InputError

type States = tuple[np.ndarray, ...]

OVERHEAD = 320  # bytes that Python spends on a stored state, beside its numbers
WORKING = 50  # vectors that one step and its adjoint need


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
        self.dt, self.memory = _positive("dt", dt), _positive("memory", memory)
        self.steps, self.t, self.initial = int(steps), t, initial
        self.start = 0.0 if t is None else float(t)
        self._given_dt = dt

    def require_same_step(self) -> None:
        """The times of the steps and of the readings were laid out for the first dt."""
        if (dt := float(self._given_dt)) != self.dt:
            raise InputError(f"dt has changed from {self.dt:g} to {dt:g}; make a new TimeSteps and PdeProblem for it")


def _positive(name: str, number: Any) -> float:
    plain = float(number) if type(number) is fem.Constant and not number.ufl_shape else number
    if not isinstance(plain, int | float | np.number) or not plain > 0:
        raise InputError(f"{name} is {number!r:.60}; give a fixed positive number")
    return float(plain)


def count_checkpoints(time: TimeSteps, rows: int) -> int | None:
    """How many sets of levels fit in the budget, or None if the whole history does."""
    state, levels = 8 * rows + OVERHEAD, len(time.previous)
    usable = max(0.9 * time.memory - WORKING * state, time.memory / 2)  # a tenth for the allocator's waste
    if (time.steps + levels) * state <= usable:
        return None
    if (count := int(usable // (levels * state))) < 2:
        raise InputError(
            f"memory is {time.memory:g} bytes, too few for two checkpoints; give {4 * levels * state} or more"
        )
    return count


class History:
    """The windows of one solve: once forwards, then once backwards. `advance(n, levels)` gives u_n.

    With few checkpoints, the way back solves steps again, by the binomial schedule of Griewank and Walther.
    """

    def __init__(self, advance: Callable[[int, States], np.ndarray], steps: int, checkpoints: int | None) -> None:
        self._advance, self._steps = advance, steps
        self._schedule = MultistageCheckpointSchedule(steps, checkpoints, 0) if checkpoints else None
        self._stored: dict[int, States] = {}
        self._window: States = ()
        self._levels: States = ()

    def forwards(self, levels: States) -> Iterator[tuple[int, States]]:
        self._levels = levels
        if self._schedule is None:
            for n, window in self._run(0, self._steps):
                self._stored[n] = window
                yield n, window
            return
        while not isinstance(action := next(self._schedule), EndForward):
            yield from self._follow(action)

    def backwards(self) -> Iterator[tuple[int, States]]:
        if self._schedule is None:
            while self._stored:
                yield self._stored.popitem()
            return
        while not self._schedule.is_exhausted:
            if isinstance(action := next(self._schedule), Reverse):
                yield action.n1, self._window
            for _ in self._follow(action):
                pass

    def _follow(self, action: Any) -> Iterator[tuple[int, States]]:
        if isinstance(action, Copy | Move):
            self._levels = self._stored.pop(action.n) if isinstance(action, Move) else self._stored[action.n]
        elif isinstance(action, Forward):
            if action.write_ics:
                self._stored[action.n0] = self._levels
            yield from self._run(action.n0, action.n1)

    def _run(self, start: int, end: int) -> Iterator[tuple[int, States]]:
        for n in range(start + 1, end + 1):
            self._window = (self._advance(n, self._levels), *self._levels)
            self._levels = self._window[:-1]
            yield n, self._window
