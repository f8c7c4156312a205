"""The data of the transport equation, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pdeopt.formula import Formula

type ByRegion = Mapping[str, tuple[Formula, ...]]  # One formula, or one for each axis; "default" is everywhere else.


class PointTable(NamedTuple):
    """A field that is known at n scattered points."""

    path: Path
    points: np.ndarray  # (n, d)
    values: np.ndarray  # (n, components)


class BoundaryData(NamedTuple):
    kind: str  # "value", "flux", "transfer" or "open".
    formulas: Mapping[str, Formula]  # The value, the flux, or the transfer and the ambient level.


@dataclass(frozen=True)
class Physics:
    diffusivity: ByRegion
    velocity: ByRegion | PointTable | None
    decay: ByRegion | None
    boundary: Mapping[str, BoundaryData]
    turn: Formula | None  # Degrees by which the velocity is turned anticlockwise.
    sigma_theta: Formula | None  # The standard deviation of its direction within a steady reading, in degrees.

    @property
    def angles(self) -> dict[str, Formula]:
        return {key: angle for key, angle in [("turn", self.turn), ("sigma_theta", self.sigma_theta)] if angle}

    def formulas(self, boundary_keys: tuple[str, ...] = ("value", "flux", "transfer", "ambient")) -> list[Formula]:
        """Return the formulas of the coefficients, and those of these kinds of boundary data."""
        tables = [table for table in (self.diffusivity, self.velocity, self.decay) if isinstance(table, Mapping)]
        inside = [formula for table in tables for formulas in table.values() for formula in formulas]
        on_boundary = [data.formulas.get(key) for data in self.boundary.values() for key in boundary_keys]
        return inside + [formula for formula in (*self.angles.values(), *on_boundary) if formula]
