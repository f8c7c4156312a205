"""The sensors' adjoints, tabulated so that any weather can be looked up without a solve.

G = U g is the adjoint of column.py for a wind U at the anemometer, in 1/m. It does not depend on U. The table holds
G^(1/4), which varies gently both in a plume's leading edge and in its decay, and cannot give a negative G. Its axes:

    stability η, factor on the roughness, source's height       cubic splines, which the fit may move along
    sensor's height, each reading's own η                       the distinct values, or linear between close levels
    ln s                                                        a quadratic spline
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.interpolate import CubicSpline

from pdeopt.problems.atmosphere.column import Column
from pdeopt.problems.atmosphere.similarity import MIXED_LAYER, SurfaceLayer
from pdeopt.problems.atmosphere.splines import Axis, Levels

CELLS = 120  # Each is 8% taller than the one below it.
GROUND = 0.1  # m. Heights are graded as ln(z + GROUND), so that they are evenly spaced below this.
STABILITIES = np.linspace(-5, 5, 11)  # To |L| = 1.3 m, far past the range in which similarity has been measured.
ROUGHNESSES = np.linspace(-3, 3, 5)  # Logarithms of factors, which take mown grass to tall crops.
DISTANCES = Axis(np.log(0.02), 0.08, 200)  # ln s, from 2 cm to 160 km.
HEIGHT_STEP = 0.08  # Of graded heights: one cell for linear interpolation, and twice that for cubic.
STABILITY_STEP = 0.2  # Linear interpolation over this is good to a few parts in a thousand.


def graded(height: np.ndarray | float) -> np.ndarray:
    return np.log1p(np.asarray(height) / GROUND)


def ungraded(level: np.ndarray) -> np.ndarray:
    return GROUND * np.expm1(level)


class Basis:
    """The weights of a table's rows in the cubic spline through them. It is constant beyond its ends."""

    def __init__(self, nodes: np.ndarray) -> None:
        self._ends = nodes[0], nodes[-1]
        self._spline = CubicSpline(nodes, np.eye(len(nodes))) if len(nodes) > 1 else None

    def __call__(self, x: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights for the value and for the derivative, each with a last axis over the nodes."""
        if self._spline is None:
            return np.ones(1), np.zeros(1)
        inside = np.clip(x, *self._ends)
        return self._spline(inside), self._spline(inside, 1) * (np.abs(inside - x) < 1e-12)[..., None]


@dataclass(frozen=True)
class Slice:
    """G for one source's height and one set of constants."""

    tables: np.ndarray  # (4, stabilities × heights × distances): G^(1/4), then its derivatives.
    stabilities: Levels
    heights: Levels

    def look_up(self, log_distance: np.ndarray, height: np.ndarray, stability: np.ndarray, extra: int) -> np.ndarray:
        """Return G and its derivative by ln s, at graded sensor heights.

        They are followed by the first `extra` of its derivatives by the source's height, by η and by ln z0.
        """
        spline = DISTANCES.locate(log_distance)
        rows = np.zeros((2 + extra, *log_distance.shape))
        for (i, a), (j, b) in product(self.stabilities.blend(stability), self.heights.blend(height)):
            start, weight = (i * len(self.heights.values) + j) * DISTANCES.count, a * b
            value, slope = spline.evaluate(self.tables[0], start)
            rows[0] += weight * value
            rows[1] += weight * slope
            for row, table in zip(rows[2:], self.tables[1:], strict=False):
                if table.any():  # A height that is given has no derivative.
                    row += weight * spline.evaluate(table, start)[0]
        cube = rows[0] * rows[0] * rows[0]
        rows[0] *= cube
        rows[1:] *= 4 * cube
        return rows


class Adjoints:
    """All the solutions that a site needs, for graded sensor `heights` and a range of source heights in metres."""

    def __init__(self, roughness: float, anemometer: float, heights: Levels, sources: np.ndarray) -> None:
        levels = Levels.covering(graded(sources), 2 * HEIGHT_STEP, between=True).values
        self._heights = heights
        self._stability, self._roughness, self._source = Basis(STABILITIES), Basis(ROUGHNESSES), Basis(levels)
        column = Column(ungraded(np.linspace(0, graded(MIXED_LAYER), CELLS + 1)))
        shape = len(levels), len(ROUGHNESSES), len(STABILITIES), len(heights.values), DISTANCES.count
        self._roots = np.empty(shape)
        for (i, factor), (j, stability) in product(enumerate(np.exp(ROUGHNESSES)), enumerate(STABILITIES)):
            layer = SurfaceLayer(roughness * factor, stability, anemometer)
            modes = column.solve(layer.wind, layer.diffusivity)
            G = modes.adjoint(ungraded(heights.values), ungraded(levels), np.exp(DISTANCES.nodes))
            self._roots[:, i, j] = np.sqrt(np.sqrt(np.maximum(G, 0))).swapaxes(0, 1)

    def slice(self, source_height: float, stabilities: Levels, shift: float, log_roughness: float) -> Slice:
        """Return G for readings at these values of η, with `shift` added to each and a factor on the roughness."""
        at_height, by_height = np.tensordot(self._source(graded(source_height)), self._roots, 1)
        roughness, by_roughness = self._roughness(log_roughness)
        stability, by_stability = self._stability(stabilities.values + shift)
        terms = [
            (stability, roughness, at_height),
            (stability, roughness, by_height / (source_height + GROUND)),
            (by_stability, roughness, at_height),
            (stability, by_roughness, at_height),
        ]
        tables = [a @ (b @ roots.reshape(len(b), -1)).reshape(len(STABILITIES), -1) for a, b, roots in terms]
        return Slice(np.reshape(tables, (4, -1)), stabilities, self._heights)
