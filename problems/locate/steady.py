"""Steady readings, each under its own condition. There is a probe for each distinct pair of place and condition."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from pdeopt.problems.fem.solver_choice import Use
from pdeopt.problems.transport.coefficients import Values
from pdeopt.problems.transport.equation import Transport
from pdeopt.problems.transport.operator import Operator
from pdeopt.readings.readings import Readings

FACTOR_MEMORY = 2e9  # bytes, for the factorisations that one rank keeps
MOST_FACTORS = 64  # each takes some of the 2,048 communicators that a process has
BLOCK_ENTRIES = 2.2e6  # of one block of right-hand sides


class Steady:
    """An `Experiment`. `sensors` is the (places, local dofs) matrix that reads a field."""

    last_time: float | None = None

    def __init__(self, transport: Transport, readings: Readings, sensors: sp.csr_array) -> None:
        self.transport, self.readings, self.sensors = transport, readings, sensors
        self.constants: Values = transport.study.constant_values
        pairs, self._probe = np.unique(readings.condition * sensors.shape[0] + readings.place, return_inverse=True)
        self._condition, self._place = np.divmod(pairs, sensors.shape[0])
        self.probes = self.adjoint_runs = len(pairs)
        self.forward_runs = len(readings.conditions)
        self._operators = [Operator(transport, "few")]

    def values(self, condition: int) -> Values:
        return {**self.readings.conditions[condition], **self.constants}

    def assemble(self) -> None:
        """The operator of the calmest condition, which is the one that may be singular."""
        self._operator(int(np.argmin([self.transport.speed(self.values(c)) for c in range(self.forward_runs)])))

    def expect(self, use: Use) -> None:
        """Unless all solves come in one block, keep a factorisation for each condition, as far as memory allows."""
        each = self.transport.unknowns * (1500 if self.transport.dim == 2 else 8000)  # bytes
        room = int(FACTOR_MEMORY * self.transport.dofs.comm.size // each)
        kept = 1 if use == "block" else min(room, self.forward_runs, MOST_FACTORS)
        first, *others = self._operators
        first.expect(use)
        for operator in others:
            operator.close()
        self._operators = [first] + [Operator(self.transport, use) for _ in range(kept - 1)]

    def forward(self, loads: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
        result = np.zeros((self.probes, loads.shape[1]))
        for condition, probes in self._groups(np.arange(self.probes)):
            result[probes] = self.sensors[self._place[probes]] @ self._operator(condition).forward(loads)
        return self.transport.dofs.total(result)[self._probe].T

    def driven(self) -> np.ndarray:
        result = np.zeros(self.probes)
        for condition, probes in self._groups(np.arange(self.probes)):
            result[probes] = self._driven(condition, probes)
        return self.transport.dofs.total(result)[self._probe]

    def run(self, loads: np.ndarray, times: np.ndarray | None, reading: int) -> tuple[np.ndarray, np.ndarray]:
        result = np.zeros(self.probes)
        for condition, probes in self._groups(np.arange(self.probes)):
            field = self._operator(condition).field(self.values(condition), loads)[:, 0]
            result[probes] = self.sensors[self._place[probes]] @ field
            if condition == self.readings.condition[reading]:
                shown = field
        return self.transport.dofs.total(result)[self._probe], shown

    def adjoint(self, weights: np.ndarray) -> np.ndarray:
        weights = np.bincount(self._probe, weights, self.probes)
        field = np.zeros((self.transport.dofs.local, 1))
        for condition, probes in self._groups(np.arange(self.probes)):
            field += self._operator(condition).adjoint(self.sensors[self._place[probes]].T @ weights[probes, None])
        return field

    def solve_probes(
        self, stored: np.ndarray, gather: Callable[[np.ndarray], np.ndarray], runs: np.ndarray
    ) -> np.ndarray:
        driven, width = np.zeros(self.probes), max(8, BLOCK_ENTRIES // self.transport.unknowns)
        for condition, probes in self._groups(runs):
            for block in np.array_split(probes, np.ceil(len(probes) / width)):
                loads = self.sensors[self._place[block]].toarray().T
                stored[:, block[0] : block[-1] + 1] = gather(self._operator(condition).adjoint(loads))
            driven[probes] = self._driven(condition, probes)
        return self.transport.dofs.total(driven)[self._probe]

    def read(self, products: np.ndarray, times: np.ndarray) -> np.ndarray:
        return products.take(self._probe, axis=2)

    def fields(self, loads: np.ndarray, times: np.ndarray | None, reading: int) -> np.ndarray:
        condition = self.readings.condition[reading]
        operator = self._operator(condition)
        return np.hstack([operator.driven(self.values(condition)), operator.forward(loads)])

    def close(self) -> None:
        for operator in self._operators:
            operator.close()

    def _driven(self, condition: int, probes: np.ndarray) -> np.ndarray | float:
        if not self.transport.driven:
            return 0.0
        return self.sensors[self._place[probes]] @ self._operator(condition).driven(self.values(condition))[:, 0]

    def _groups(self, probes: np.ndarray) -> list[tuple[int, np.ndarray]]:
        conditions, first = np.unique(self._condition[probes], return_index=True)
        return list(zip(conditions, np.split(probes, first[1:]), strict=False))

    def _operator(self, condition: int) -> Operator:
        operator = self._operators[min(condition, len(self._operators) - 1)]
        operator.set(self.values(condition))
        return operator
