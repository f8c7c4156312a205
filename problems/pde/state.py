"""The user's functions and constants through which a problem's forms see a step.

Step n, from 1 to N, finds u_n from the *levels* (u_{n-1}, ..., u_{n-L}); L is 1 for Euler's and Crank and Nicolson's
methods. Its *window* is (u_n, u_{n-1}, ..., u_{n-L}). A steady problem is a single step without levels. Each of these
states is an array of the rows that this rank owns.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from dolfinx import fem

from pdeopt.problems.fem.dofs import Dofs
from pdeopt.problems.pde.parameters import Parameters
from pdeopt.problems.pde.spaces import rows_of, unmixed_parts
from pdeopt.problems.pde.time import TimeSteps


class State:
    def __init__(self, u: fem.Function, time: TimeSteps | None, parameters: Parameters) -> None:
        self.u = u
        self.time = time
        self.parameters = parameters
        self.V = u.function_space
        self.dofs = Dofs(self.V)
        self.comm = self.dofs.comm
        self.steps = time.steps if time else 1
        self.clock = time.clock if time else []
        self.previous = time.previous if time else []
        self.window = [u, *self.previous]
        self.varying = [*self.window, *self.clock]  # from step to step
        self._part_rows = [rows[rows < self.dofs.owned] for rows in map(rows_of, unmixed_parts(self.V))]

    def put(self, function: fem.Function, owned: np.ndarray) -> None:
        function.x.array[: self.dofs.owned] = owned
        if self.comm.size > 1:
            function.x.scatter_forward()

    def get(self, function: fem.Function) -> np.ndarray:
        return function.x.array[: self.dofs.owned].copy()

    def time_at(self, n: int) -> float:
        return self.time.start + n * self.time.dt if self.time else 0.0

    def set_clock(self, n: int) -> None:
        for t in self.clock:
            t.value = self.time_at(n)

    def enter(self, n: int, levels: Sequence[np.ndarray]) -> None:
        """Set the time and the levels of step n."""
        self.set_clock(n)
        for function, level in zip(self.previous, levels, strict=True):
            self.put(function, level)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Hand back the time and the levels as they were: the next solve starts from them, by any problem."""
        levels = [function.x.array.copy() for function in self.previous]
        try:
            yield
        finally:
            self.set_clock(0)
            for function, level in zip(self.previous, levels, strict=True):
                function.x.array[:] = level

    def norm(self, owned: np.ndarray) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            return float(np.sqrt(self.dofs.total(owned @ owned)))

    def part_norms(self, owned: np.ndarray) -> np.ndarray:
        """One for each part of a mixed space. They may have units of their own, as a pressure and a velocity do."""
        return np.array([self.norm(owned[rows]) for rows in self._part_rows])
