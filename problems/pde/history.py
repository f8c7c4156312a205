"""The states of one solve, kept for the adjoint within a memory budget. sweeps.py defines levels and windows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from checkpoint_schedules import Copy, EndForward, Forward, Move, MultistageCheckpointSchedule, Reverse

from pdeopt.errors import InputError
from pdeopt.problems.pde.time import TimeSteps

type States = tuple[np.ndarray, ...]

OVERHEAD = 320  # bytes that Python spends on a stored state, beside its numbers
WORKING = 50  # vectors that one step and its adjoint need


def count_checkpoints(time: TimeSteps, rows: int, levels: int) -> int | None:
    """Return how many sets of levels fit in the budget, or None if the whole history does."""
    state = 8 * rows + OVERHEAD  # bytes
    usable = max(0.9 * time.memory - WORKING * state, time.memory / 2)  # a tenth for the allocator's waste
    if (time.steps + levels) * state <= usable:
        return None
    count = int(usable // (levels * state))
    if count < 2:
        raise InputError(
            f"memory is {time.memory:g} bytes, too few for two checkpoints; give {4 * levels * state} or more"
        )
    return count


class History:
    """Walked forwards first, and then either way. `advance(n, levels)` gives u_n, and `levels` are those of step 1.

    With few checkpoints, the way back solves steps again, by the binomial schedule of Griewank and Walther.
    """

    def __init__(
        self, advance: Callable[[int, States], np.ndarray], levels: States, steps: int, checkpoints: int | None
    ) -> None:
        self._advance = advance
        self._steps = steps
        self._checkpoints = checkpoints
        self._schedule: Any = None  # while it has yet to be followed back
        self.first = levels
        self._stored: dict[int, States] = {}  # by step: its window, or with a schedule the levels after it
        self._levels = levels  # of the next step
        self._window: States = ()  # of the last

    def forwards(self) -> Iterator[int]:
        """Yield the number of each step once it is solved."""
        self._levels, self._stored = self.first, {}
        if self._checkpoints:
            schedule = MultistageCheckpointSchedule(self._steps, self._checkpoints, 0)
            while not isinstance(action := next(schedule), EndForward):
                yield from self._follow(action)
            self._schedule = schedule
            return
        for n in self._run(0, self._steps):
            self._stored[n] = self._window
            yield n

    def again(self) -> Iterator[tuple[int, States]]:
        """Yield the number and the window of each step, from the first to the last."""
        if not self._checkpoints:
            return iter(self._stored.items())
        self._schedule = None
        return ((n, self._window) for n in self.forwards())

    def backwards(self) -> Iterator[tuple[int, States]]:
        """Yield the same from the last step to the first. That uses up the checkpoints."""
        if not self._checkpoints:
            yield from reversed(self._stored.items())
            return
        if self._schedule is None:
            for _ in self.forwards():
                pass
        schedule, self._schedule = self._schedule, None
        while not schedule.is_exhausted:
            action = next(schedule)
            if isinstance(action, Reverse):
                yield action.n1, self._window
            for _ in self._follow(action):
                pass

    def _follow(self, action: Any) -> Iterator[int]:
        if isinstance(action, Copy):
            self._levels = self._stored[action.n]
        elif isinstance(action, Move):
            self._levels = self._stored.pop(action.n)
        elif isinstance(action, Forward):
            if action.write_ics:
                self._stored[action.n0] = self._levels
            yield from self._run(action.n0, action.n1)

    def _run(self, start: int, end: int) -> Iterator[int]:
        for n in range(start + 1, end + 1):
            self._window = (self._advance(n, self._levels), *self._levels)
            self._levels = self._window[:-1]
            yield n
