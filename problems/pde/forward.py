"""The solution of each step, from the initial state on."""

from collections import deque
from contextlib import suppress
from functools import partial

import numpy as np

from pdeopt.errors import SolveFailed
from pdeopt.problems.pde.equation import Equation
from pdeopt.problems.pde.history import History, States, count_checkpoints
from pdeopt.problems.pde.newton import Newton

# Of the steady solutions that Newton's method may start from.
MOST_KEPT = 64
BYTES_KEPT = 64e6


class Forward:
    def __init__(self, equation: Equation, newton: Newton) -> None:
        self._equation = equation
        self._newton = newton
        self._state = state = equation.state
        rows = max(state.comm.allgather(state.dofs.owned))  # every rank must follow the same plan
        self._checkpoints = count_checkpoints(state.time, rows) if state.time else None
        self._first_guess = state.get(state.u)
        kept = int(np.clip(BYTES_KEPT / (8 * rows), 2, MOST_KEPT))
        self._earlier: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=kept)  # points in the unit cube, and states

    def start(self, x: np.ndarray) -> History:
        """Put the initial state in `u`. The history solves the steps as it is walked; the parameters must hold x."""
        state = self._state
        levels: States = ()
        if state.time:
            state.time.require_same_step()
            state.set_clock(0)
            initial = self._equation.initial
            levels = tuple(initial.values() if initial else state.get(level) for level in state.previous)
            state.put(state.u, levels[0])
        return History(partial(self._advance, x), levels, state.steps, self._checkpoints)

    def _advance(self, x: np.ndarray, n: int, levels: States) -> np.ndarray:
        """Solve step n, and leave its window in the state."""
        self._state.enter(n, levels)
        try:
            u = self._solve(x, levels)
        except SolveFailed as error:
            raise SolveFailed(f"{error}, in step {n}" if levels else str(error)) from None
        self._state.put(self._state.u, u)
        return u

    def _solve(self, x: np.ndarray, levels: States) -> np.ndarray:
        if self._equation.linear:
            return self._equation.solve_linear(levels)
        if levels:
            return self._newton.solve(self._equation, levels[0])
        point = self._state.parameters.in_unit_cube(x)
        u = self._solve_from_nearest(point)
        self._earlier.append((point, u))
        return u

    def _solve_from_nearest(self, point: np.ndarray) -> np.ndarray:
        if self._earlier:
            _, nearest = min(reversed(self._earlier), key=lambda earlier: np.linalg.norm(earlier[0] - point))
            with suppress(SolveFailed):
                return self._newton.solve(self._equation, nearest)
        return self._newton.solve(self._equation, self._first_guess)
