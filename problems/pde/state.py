"""The user's functions and constants through which a problem's forms see a step."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from dolfinx import fem

from pdeopt.problems.dofs import Dofs
from pdeopt.problems.pde.assembly import constants_space
from pdeopt.problems.pde.time import TimeSteps


class State:
    """`functions` are u and then the earlier levels. R has a component for each entry of x."""

    def __init__(self, u: fem.Function, time: TimeSteps | None, parameters: Sequence[fem.Constant]) -> None:
        self.u, self.V, self.time, self.parameters = u, u.function_space, time, parameters
        self.dofs = Dofs(self.V)
        self.R = constants_space(self.V, sum(parameter.value.size for parameter in parameters))
        self.previous: list[fem.Function] = time.previous if time else []
        self.functions = [u, *self.previous]
        self.clock = [time.t] if time and time.t is not None else []
        self.steps = time.steps if time else 1
        self._part = np.zeros(self.dofs.local, int)  # of each row
        for n, space in enumerate(parts := _unmixed(self.V)):
            if parts[1:]:
                self._part[space.dofmap.list] = n
        self._parts = len(parts)

    def put(self, function: fem.Function, owned: np.ndarray) -> None:
        function.x.array[: self.dofs.owned] = owned
        function.x.scatter_forward()

    def get(self, function: fem.Function) -> np.ndarray:
        return function.x.array[: self.dofs.owned].copy()

    def time_at(self, n: int) -> float:
        return self.time.start + n * self.time.dt if self.time else 0.0

    def enter(self, n: int, levels: Sequence[np.ndarray]) -> None:
        """Set the time and the earlier levels of step n."""
        for t in self.clock:
            t.value = self.time_at(n)
        for function, level in zip(self.previous, levels, strict=False):
            self.put(function, level)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Hand back the time and the earlier levels as they were: the next solve starts from them, by any problem."""
        levels = [function.x.array.copy() for function in self.previous]
        try:
            yield
        finally:
            self.enter(0, ())
            for function, level in zip(self.previous, levels, strict=True):
                function.x.array[:] = level

    def norm(self, owned: np.ndarray) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            return float(np.sqrt(self.dofs.total(owned @ owned)))

    def part_norms(self, owned: np.ndarray) -> np.ndarray:
        """One for each part of a mixed space. They may have units of their own, as a pressure and a velocity do."""
        if self._parts == 1:
            return np.array([self.norm(owned)])
        with np.errstate(over="ignore", invalid="ignore"):
            return np.sqrt(self.dofs.total(np.bincount(self._part[: len(owned)], owned**2, self._parts)))


def _unmixed(V: fem.FunctionSpace) -> list[fem.FunctionSpace]:
    return [part for i in range(V.num_sub_spaces) for part in _unmixed(V.sub(i))] if V.ufl_element().is_mixed else [V]
