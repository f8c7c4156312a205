"""The readings as a linear function of the sources' loads. `Steady` and `Transient` are its two kinds.

There are m readings. Loads and fields are (local dofs, k); see `fem/dofs.py`. `times` holds each load's times on and
off, and is empty or None if the sources are always on.

A *sensor adjoint* is a field G (a Green's function) whose product G·b with any load b is a number from which `read`
makes readings. Repeated readings share one, and in time one adjoint run gives many.
"""

from collections.abc import Callable
from typing import Protocol, Self

import numpy as np

from pdeopt.problems.transport.coefficients import Values
from pdeopt.readings import Readings


class Experiment(Protocol):
    readings: Readings
    steps: int  # The solves of one run for one load: 1 if it is steady.
    adjoints: int  # How many sensor adjoints there are.
    adjoint_runs: int  # The runs that give all of them.
    forward_runs: int  # The runs that give one load's readings.
    last_time: float | None  # If the sources switch, one that goes off at this time is on throughout.

    def at(self, constants: Values) -> Self:
        """Return the experiment at other values of some constants. The two share their matrices."""

    def values(self, condition: int) -> Values:
        """Return the values of the names in formulas."""

    def assemble(self) -> None:
        """Assemble one operator, so that a singular problem is refused early."""

    def forward(self, loads: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
        """Return the (k, m) readings of each load."""

    def driven(self) -> np.ndarray:
        """Return the (m,) readings of the boundary data alone."""

    def run(self, loads: np.ndarray, times: np.ndarray | None, reading: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the (m,) readings of the loads and the boundary data together, and their field at one reading."""

    def fields(self, loads: np.ndarray, times: np.ndarray | None, reading: int) -> np.ndarray:
        """Return (local dofs, 1 + k): the field of the boundary data and those of the loads, at one reading."""

    def adjoint(self, weights: np.ndarray) -> np.ndarray:
        """Return the field (local dofs, 1) whose product with a load is the weighted sum of its readings."""

    def solve_adjoints(
        self, size: int, gather: Callable[[np.ndarray], np.ndarray], runs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Do some of the adjoint runs, and return the (size, adjoints) array of what `gather` keeps of their fields.

        Also return those runs' share of `driven`, which costs little while each factorisation is at hand.
        """

    def remembered_steps(self) -> int:
        """Return how many steps a typical adjoint run lasts before it has died away. This may cost one such run."""

    def read(self, products: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Turn k sources' (k, n, adjoints) products into their (k, n, m) readings.

        If sources switch, two more rows follow: the derivatives of the first by the times on and off.
        """

    def close(self) -> None: ...
