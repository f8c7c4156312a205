"""Steady readings, each under its own condition. Each pair of place and condition has a sensor adjoint.

A wind that meanders gives the mean of the fields under several directions, so its plume widens with the distance.
"""

import logging
from collections.abc import Callable, Iterator
from copy import copy
from typing import Self

import numpy as np
import scipy.sparse as sp

from pdeopt.problems.fem.solver_choice import Use
from pdeopt.problems.transport.coefficients import Values
from pdeopt.problems.transport.equation import MEANDER, Transport
from pdeopt.problems.transport.operator import Operator
from pdeopt.readings.readings import Readings

FACTOR_MEMORY = 2e9  # bytes, for the factorisations that one rank keeps
FACTOR_BYTES = {2: 1500, 3: 8000}  # that one takes for each unknown, by dimension
MOST_FACTORS = 64  # each takes some of the 2,048 communicators that a process has
BLOCK_ENTRIES = 2.2e6  # of one block of right-hand sides
DIRECTIONS = 9  # of a meandering wind. Their plumes merge wherever each spreads by over 0.3 times sigma_theta.
REACH = 2.4  # standard deviations either way hold 98% of the directions.
PROGRESS = logging.getLogger("pdeopt.progress")


class Factors:
    """A cache of operators. Unless all solves come in one block, it keeps one for each wind, as memory allows."""

    def __init__(self, transport: Transport, winds: int) -> None:
        self._transport, self._winds = transport, winds
        self._use: Use = "few"
        self._operators = [Operator(transport, self._use)]

    def get(self, wind: int, values: Values, use: Use | None) -> Operator:
        """Return the operator at these values, with a solver for this `use`, or else for the last."""
        if use not in (None, self._use):
            self._choose(use)
        operator = self._operators[min(wind, len(self._operators) - 1)]
        operator.set(values)
        return operator

    def close(self) -> None:
        for operator in self._operators:
            operator.close()

    def _choose(self, use: Use) -> None:
        transport, self._use = self._transport, use
        each = transport.unknowns * FACTOR_BYTES[transport.dim]
        room = int(FACTOR_MEMORY * transport.dofs.comm.size // each)
        kept = 1 if use == "block" else min(room, self._winds, MOST_FACTORS)
        first, *others = self._operators
        first.expect(use)
        for operator in others:
            operator.close()
        self._operators = [first] + [Operator(transport, use) for _ in range(kept - 1)]


def _meanders(count: int) -> list[tuple[float, float]]:
    """Return evenly spaced values of a standard normal variable, each with its weight. They have unit variance."""
    nodes = np.linspace(-REACH, REACH, count)
    weights = np.exp(-(nodes**2) / 2) / np.exp(-(nodes**2) / 2).sum()
    return list(zip(nodes / np.sqrt(weights @ nodes**2), weights, strict=True))


class Steady:
    """An `Experiment`. `sensors` is the (places, local dofs) matrix that reads a field."""

    last_time: float | None = None
    steps = 1

    def __init__(self, transport: Transport, readings: Readings, sensors: sp.csr_array, constants: Values) -> None:
        self.transport, self.readings, self.sensors, self._constants = transport, readings, sensors, constants
        pairs, self._pair = np.unique(readings.condition * sensors.shape[0] + readings.place, return_inverse=True)
        self._condition, self._place = np.divmod(pairs, sensors.shape[0])
        self.adjoints = self.adjoint_runs = len(pairs)
        self._meanders = _meanders(DIRECTIONS) if transport.physics.sigma_theta else [(0.0, 1.0)]
        self.forward_runs = len(readings.conditions) * len(self._meanders)
        self._factors = Factors(transport, self.forward_runs)

    def at(self, constants: Values) -> Self:
        other = copy(self)
        other._constants = {**self._constants, **constants}
        return other

    def values(self, condition: int) -> Values:
        return {**self.readings.conditions[condition], **self._constants}

    def assemble(self) -> None:
        """Assemble the operator of the calmest condition, which is the one that may be singular."""
        speeds = [self.transport.speed(self.values(c)) for c in range(len(self.readings.conditions))]
        next(self._winds(int(np.argmin(speeds))))

    def forward(self, loads: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
        result = np.zeros((self.adjoints, loads.shape[1]))
        for condition, pairs in self._groups(np.arange(self.adjoints)):
            for weight, operator, _ in self._winds(condition, "often"):
                result[pairs] += weight * (self.sensors[self._place[pairs]] @ operator.forward(loads))
        return self.transport.dofs.total(result)[self._pair].T

    def driven(self) -> np.ndarray:
        result = np.zeros(self.adjoints)
        for condition, pairs in self._groups(np.arange(self.adjoints)):
            for weight, operator, values in self._winds(condition) if self.transport.driven else ():
                result[pairs] += weight * self._driven(operator, values, pairs)
        return self.transport.dofs.total(result)[self._pair]

    def run(self, loads: np.ndarray, times: np.ndarray | None, reading: int) -> tuple[np.ndarray, np.ndarray]:
        result = np.zeros(self.adjoints)
        for condition, pairs in self._groups(np.arange(self.adjoints)):
            field = self._mean(condition, lambda operator, values: operator.field(values, loads))[:, 0]
            result[pairs] = self.sensors[self._place[pairs]] @ field
            if condition == self.readings.condition[reading]:
                shown = field
        return self.transport.dofs.total(result)[self._pair], shown

    def adjoint(self, weights: np.ndarray) -> np.ndarray:
        weights = np.bincount(self._pair, weights, self.adjoints)
        field = np.zeros((self.transport.dofs.local, 1))
        for condition, pairs in self._groups(np.arange(self.adjoints)):
            load = self.sensors[self._place[pairs]].T @ weights[pairs, None]
            field += sum(weight * operator.adjoint(load) for weight, operator, _ in self._winds(condition))
        return field

    def solve_adjoints(
        self, size: int, gather: Callable[[np.ndarray], np.ndarray], runs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        stored = np.zeros((size, self.adjoints))
        driven, width = np.zeros(self.adjoints), max(8, BLOCK_ENTRIES // self.transport.unknowns)
        for condition, pairs in self._groups(runs):
            for weight, operator, values in self._winds(condition, "block"):
                for block in np.array_split(pairs, np.ceil(len(pairs) / width)):
                    PROGRESS.debug("sensor adjoint %d of %d", block[0] - runs[0] + 1, len(runs))
                    loads = (weight * self.sensors[self._place[block]]).toarray().T
                    stored[:, block[0] : block[-1] + 1] += gather(operator.adjoint(loads))
                driven[pairs] += weight * self._driven(operator, values, pairs)
        return stored, self.transport.dofs.total(driven)[self._pair]

    def remembered_steps(self) -> int:
        return 1

    def read(self, products: np.ndarray, times: np.ndarray) -> np.ndarray:
        return products.take(self._pair, axis=2)

    def fields(self, loads: np.ndarray, times: np.ndarray | None, reading: int) -> np.ndarray:
        return self._mean(
            self.readings.condition[reading],
            lambda operator, values: np.hstack([operator.driven(values), operator.forward(loads)]),
        )

    def close(self) -> None:
        self._factors.close()

    def _driven(self, operator: Operator, values: Values, pairs: np.ndarray) -> np.ndarray | float:
        if not self.transport.driven:
            return 0.0
        return self.sensors[self._place[pairs]] @ operator.driven(values)[:, 0]

    def _groups(self, pairs: np.ndarray) -> list[tuple[int, np.ndarray]]:
        conditions, first = np.unique(self._condition[pairs], return_index=True)
        return list(zip(conditions, np.split(pairs, first[1:]), strict=False))

    def _winds(self, condition: int, use: Use | None = None) -> Iterator[tuple[float, Operator, Values]]:
        """Yield each direction's weight, operator and values. An operator holds only until the next is yielded."""
        for wind, (meander, weight) in enumerate(self._meanders, condition * len(self._meanders)):
            values = {**self.values(condition), **({MEANDER: meander} if meander else {})}
            yield weight, self._factors.get(wind, values, use), values

    def _mean(self, condition: int, field: Callable[[Operator, Values], np.ndarray]) -> np.ndarray:
        return np.sum([weight * field(operator, values) for weight, operator, values in self._winds(condition)], axis=0)
