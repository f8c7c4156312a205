"""Steady readings, each under its own condition. Each pair of place and condition has a sensor adjoint."""

from collections.abc import Callable
from copy import copy
from typing import Self

import numpy as np
import scipy.sparse as sp

from pdeopt.problems.fem.solver_choice import Use
from pdeopt.problems.transport.coefficients import Values
from pdeopt.problems.transport.equation import Transport
from pdeopt.problems.transport.operator import Operator
from pdeopt.readings.readings import Readings

FACTOR_MEMORY = 2e9  # bytes, for the factorisations that one rank keeps
FACTOR_BYTES = {2: 1500, 3: 8000}  # that one takes for each unknown, by dimension
MOST_FACTORS = 64  # each takes some of the 2,048 communicators that a process has
BLOCK_ENTRIES = 2.2e6  # of one block of right-hand sides


class Factors:
    """A cache of operators. Unless all solves come in one block, it keeps one for each condition, as memory allows."""

    def __init__(self, transport: Transport, conditions: int) -> None:
        self._transport, self._conditions = transport, conditions
        self._use: Use = "few"
        self._operators = [Operator(transport, self._use)]

    def get(self, condition: int, values: Values, use: Use | None) -> Operator:
        """Return the operator at these values, with a solver for this `use`, or else for the last."""
        if use not in (None, self._use):
            self._choose(use)
        operator = self._operators[min(condition, len(self._operators) - 1)]
        operator.set(values)
        return operator

    def close(self) -> None:
        for operator in self._operators:
            operator.close()

    def _choose(self, use: Use) -> None:
        transport, self._use = self._transport, use
        each = transport.unknowns * FACTOR_BYTES[transport.dim]
        room = int(FACTOR_MEMORY * transport.dofs.comm.size // each)
        kept = 1 if use == "block" else min(room, self._conditions, MOST_FACTORS)
        first, *others = self._operators
        first.expect(use)
        for operator in others:
            operator.close()
        self._operators = [first] + [Operator(transport, use) for _ in range(kept - 1)]


class Steady:
    """An `Experiment`. `sensors` is the (places, local dofs) matrix that reads a field."""

    last_time: float | None = None
    steps = 1

    def __init__(self, transport: Transport, readings: Readings, sensors: sp.csr_array, constants: Values) -> None:
        self.transport, self.readings, self.sensors, self._constants = transport, readings, sensors, constants
        pairs, self._pair = np.unique(readings.condition * sensors.shape[0] + readings.place, return_inverse=True)
        self._condition, self._place = np.divmod(pairs, sensors.shape[0])
        self.adjoints = self.adjoint_runs = len(pairs)
        self.forward_runs = len(readings.conditions)
        self._factors = Factors(transport, self.forward_runs)

    def at(self, constants: Values) -> Self:
        other = copy(self)
        other._constants = {**self._constants, **constants}
        return other

    def values(self, condition: int) -> Values:
        return {**self.readings.conditions[condition], **self._constants}

    def assemble(self) -> None:
        """The operator of the calmest condition, which is the one that may be singular."""
        self._operator(int(np.argmin([self.transport.speed(self.values(c)) for c in range(self.forward_runs)])))

    def forward(self, loads: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
        result = np.zeros((self.adjoints, loads.shape[1]))
        for condition, pairs in self._groups(np.arange(self.adjoints)):
            result[pairs] = self.sensors[self._place[pairs]] @ self._operator(condition, "often").forward(loads)
        return self.transport.dofs.total(result)[self._pair].T

    def driven(self) -> np.ndarray:
        result = np.zeros(self.adjoints)
        for condition, pairs in self._groups(np.arange(self.adjoints)):
            result[pairs] = self._driven(condition, pairs)
        return self.transport.dofs.total(result)[self._pair]

    def run(self, loads: np.ndarray, times: np.ndarray | None, reading: int) -> tuple[np.ndarray, np.ndarray]:
        result = np.zeros(self.adjoints)
        for condition, pairs in self._groups(np.arange(self.adjoints)):
            field = self._operator(condition).field(self.values(condition), loads)[:, 0]
            result[pairs] = self.sensors[self._place[pairs]] @ field
            if condition == self.readings.condition[reading]:
                shown = field
        return self.transport.dofs.total(result)[self._pair], shown

    def adjoint(self, weights: np.ndarray) -> np.ndarray:
        weights = np.bincount(self._pair, weights, self.adjoints)
        field = np.zeros((self.transport.dofs.local, 1))
        for condition, pairs in self._groups(np.arange(self.adjoints)):
            field += self._operator(condition).adjoint(self.sensors[self._place[pairs]].T @ weights[pairs, None])
        return field

    def solve_adjoints(
        self, size: int, gather: Callable[[np.ndarray], np.ndarray], runs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        stored = np.zeros((size, self.adjoints))
        driven, width = np.zeros(self.adjoints), max(8, BLOCK_ENTRIES // self.transport.unknowns)
        for condition, pairs in self._groups(runs):
            for block in np.array_split(pairs, np.ceil(len(pairs) / width)):
                loads = self.sensors[self._place[block]].toarray().T
                stored[:, block[0] : block[-1] + 1] = gather(self._operator(condition, "block").adjoint(loads))
            driven[pairs] = self._driven(condition, pairs)
        return stored, self.transport.dofs.total(driven)[self._pair]

    def read(self, products: np.ndarray, times: np.ndarray) -> np.ndarray:
        return products.take(self._pair, axis=2)

    def fields(self, loads: np.ndarray, times: np.ndarray | None, reading: int) -> np.ndarray:
        condition = self.readings.condition[reading]
        operator = self._operator(condition)
        return np.hstack([operator.driven(self.values(condition)), operator.forward(loads)])

    def close(self) -> None:
        self._factors.close()

    def _driven(self, condition: int, pairs: np.ndarray) -> np.ndarray | float:
        if not self.transport.driven:
            return 0.0
        return self.sensors[self._place[pairs]] @ self._operator(condition).driven(self.values(condition))[:, 0]

    def _groups(self, pairs: np.ndarray) -> list[tuple[int, np.ndarray]]:
        conditions, first = np.unique(self._condition[pairs], return_index=True)
        return list(zip(conditions, np.split(pairs, first[1:]), strict=False))

    def _operator(self, condition: int, use: Use | None = None) -> Operator:
        return self._factors.get(condition, self.values(condition), use)
