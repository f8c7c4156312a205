"""What sensors read of a source of unit strength: the vertical solution times the spread across the wind.

    c = G(a r) (r / R)^(-δ) D / (b U)

c is in kg/m³ for each kg/s, G is that of vertical.py and D that of lateral.py. A factor a on the diffusivity only
stretches the distance, and a factor b on the speed only dilutes, so neither needs a solve. δ is 0 unless it is
fitted: it stands for deposition, and for errors in how fast the plume deepens.

Each function here takes n pairs of a source and a reading, and returns up to 12 rows for them: c, its derivatives by
the source's x, y and z, and those by the CONSTANTS.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pdeopt.problems.atmosphere.lateral import REFERENCE, Lateral, Spread
from pdeopt.problems.atmosphere.sensors import beam_nodes
from pdeopt.problems.atmosphere.vertical import Slice, graded
from pdeopt.problems.atmosphere.weather import Conditions

CONSTANTS = ("direction", "spread", "growth", "mixing", "speed", "stability", "roughness", "dilution")
VALUE, POSITION, ALL = 1, 4, 4 + len(CONSTANTS)  # How many rows may be asked for.

# The law of σy: round numbers from the widths of ten Prairie Grass plumes (Barad 1958) between 50 and 800 m.
ANGLE = 0.76  # α over the deviation of the wind's direction at the height that carries the young plume.
GROWTH = 0.87  # q in neutral and unstable air.
GROWTH_BY_STABILITY = 0.1  # q falls by this for each unit of η > 0, as far as 1/2.


@dataclass(frozen=True)
class Plume:
    """The plume of a source at one height, under any of the conditions."""

    vertical: Slice
    conditions: Conditions
    constants: Mapping[str, float]
    width: float
    height: float

    def at_points(self, offset: np.ndarray, height: np.ndarray, condition: np.ndarray, rows: int) -> np.ndarray:
        """Return the (rows, n) readings of points, which lie at the complex x + i y of `offset` from their sources."""
        heading = self._heading(condition)
        place = offset * heading.conj()
        lateral = Lateral(place.real.copy(), place.imag.copy(), self._spread(condition))
        return self._finish(self._terms(lateral, height, condition, rows) * lateral.density, heading, condition)

    def along_beams(
        self, offset: np.ndarray, span: np.ndarray, heights: np.ndarray, condition: np.ndarray, rows: int
    ) -> np.ndarray:
        """Return the (rows, n) readings of beams from `offset` to `offset + span`, between the (2, n) heights."""
        heading, spread = self._heading(condition), self._spread(condition)
        start, span = offset * heading.conj(), span * heading.conj()
        reached, fraction, weight = beam_nodes(start, span, spread)
        start, span, (height, far_height) = start[reached], span[reached], heights[:, reached]
        if (height != far_height).any():
            height = height + fraction * (far_height - height)
        lateral = Lateral(start.real + fraction * span.real, start.imag + fraction * span.imag, spread.select(reached))
        terms = self._terms(lateral, height, condition[reached], rows)
        means = np.zeros((rows, len(offset)))
        means[:, reached] = np.einsum("rqn,qn->rn", terms, weight * lateral.density)
        return self._finish(means, heading, condition)

    def _heading(self, condition: np.ndarray) -> np.ndarray:
        return self.conditions.heading[condition] * np.exp(1j * self.constants["direction"])

    def _spread(self, condition: np.ndarray) -> Spread:
        angle = self.conditions.sigma_theta[condition] * (ANGLE * self._slowness[0] * np.exp(self.constants["spread"]))
        growth = np.clip(GROWTH - GROWTH_BY_STABILITY * self.conditions.stability[condition], 0.5, GROWTH)
        return Spread(angle, growth + self.constants["growth"], self.width)

    @property
    def _slowness(self) -> tuple[float, float]:
        """The anemometer's wind over that which carries the young plume, and the derivative of its logarithm by z.

        σv hardly changes with height, so σθ = σv / u is larger where the wind is slower. The wind is
        taken from the neutral profile, half a metre above the source, or one height of the vegetation (10 z0).
        """
        z0 = self.conditions.roughness
        height = self.height + max(0.5, 10 * z0)
        wind = np.log1p(height / z0)
        return np.log1p(self.conditions.anemometer / z0) / wind, -1 / (wind * (height + z0))

    def _terms(self, lateral: Lateral, height: np.ndarray, condition: np.ndarray, rows: int) -> np.ndarray:
        """Return the rows of G D over D. Those for x and y are still by the point's place along and across the wind."""
        vertical = self.vertical.look_up(
            lateral.log_distance + self.constants["mixing"],
            graded(height),
            self.conditions.stability[condition],
            extra={VALUE: 0, POSITION: 1, ALL: 3}[rows],
        )
        dilution, log_ratio = self.constants["dilution"], lateral.log_distance - np.log(REFERENCE)
        G, slope, *others = vertical * np.exp(-dilution * log_ratio)
        terms = [G]
        if rows >= POSITION:
            terms += [*lateral.gradient(G, slope - dilution * G), others[0] + G * lateral.by_spread * self._slowness[1]]
        if rows == ALL:
            terms += [G * lateral.by_direction, G * lateral.by_spread, G * lateral.by_growth, slope, -G, *others[1:]]
            terms += [-G * log_ratio]
        return np.array(terms)

    def _finish(self, terms: np.ndarray, heading: np.ndarray, condition: np.ndarray) -> np.ndarray:
        """Dilute the terms, and turn their gradient into that by the source's x and y."""
        result = terms * (np.exp(-self.constants["speed"]) / self.conditions.speed[condition])
        if len(result) >= POSITION:
            gradient = -(result[1] + 1j * result[2]) * heading
            result[1], result[2] = gradient.real, gradient.imag
        return result
