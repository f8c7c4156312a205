"""The readings as a linear function of the sources' loads. `Steady` and `Transient` are its two kinds.

There are m readings. Loads and fields are (local dofs, k); see `problems.dofs`. `times` holds each load's times on and
off, and is empty or None if the sources are always on.

A *probe* is a field G whose product G·b with any load b is a number from which `read` makes readings. Probes come from
adjoint runs. Repeated readings share a probe, and in time one run gives many.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from pdeopt.problems.fem.solver_choice import Use
from pdeopt.problems.transport.coefficients import Values


class Experiment(Protocol):
    constants: Values  # the study's, at their present values
    probes: int
    adjoint_runs: int  # that give all the probes
    forward_runs: int  # that give one load's readings
    last_time: float | None  # if the sources switch: one that goes off then is on throughout

    def values(self, condition: int) -> Values:
        """Of the names in formulas."""

    def assemble(self) -> None:
        """One operator, so that a singular problem is refused early."""

    def expect(self, use: Use) -> None:
        """Choose solvers for the solves to come."""

    def forward(self, loads: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
        """(k, m): the readings of each load."""

    def driven(self) -> np.ndarray:
        """(m,): the readings of the boundary data alone."""

    def run(self, loads: np.ndarray, times: np.ndarray | None, reading: int) -> tuple[np.ndarray, np.ndarray]:
        """The (m,) readings of the loads and the boundary data together, and their field at one reading."""

    def fields(self, loads: np.ndarray, times: np.ndarray | None, reading: int) -> np.ndarray:
        """(local dofs, 1 + k): the field of the boundary data and those of the loads, at one reading."""

    def adjoint(self, weights: np.ndarray) -> np.ndarray:
        """The field (local dofs, 1) whose product with a load is the weighted sum of its readings."""

    def solve_probes(
        self, stored: np.ndarray, gather: Callable[[np.ndarray], np.ndarray], runs: np.ndarray
    ) -> np.ndarray:
        """Do some of the adjoint runs, and put what `gather` keeps of each probe in its column of `stored`.

        Returns those runs' share of `driven`, which costs little while each factorisation is at hand.
        """

    def read(self, products: np.ndarray, times: np.ndarray) -> np.ndarray:
        """From k sources' (k, n, probes) products to their (k, n, m) readings.

        If sources switch, two more rows follow: the derivatives of the first by the times on and off.
        """

    def close(self) -> None: ...
