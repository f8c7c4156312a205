"""How a plume is spread across the wind.

A point lies `along` and `across` the wind from a source of width w, at the horizontal distance ρ. With r² = ρ² + w²,

    σy² = w² + (α R (r / R)^q)²

α is the angle that σy subtends at the distance R, and q lies between two limits: 1 where the eddies are larger than
the plume, and 1/2 where they are smaller. The flux through each circle about the source is shared among
the directions Δ by a von Mises distribution of concentration k = r² / σy²:

    D = exp(-E) / (2π r I0(k) exp(-k)),        E = ρ² (1 - cos Δ) / σy² = ρ (ρ - along) / σy²

D is in 1/m. For a narrow plume it is the usual Gaussian of deviation σy. As σθ grows it becomes 1 / (2π r), the same
in all directions, so calms need no rule of their own, and D has a continuous gradient upwind and at the source.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import i0e

from pdeopt.problems.atmosphere.splines import Axis

REFERENCE = 50.0  # R, in metres. At this distance the Prairie Grass plumes' σy / σθ hardly depends on stability.

# ln(2π I0(k) exp(-k)) by ln k. Looking it up is several times faster than the two Bessel functions it replaces.
_LOG_CONCENTRATIONS = Axis(-12.0, 0.01, 3201)
_LOG_NORMALISERS = np.log(2 * np.pi * i0e(np.exp(_LOG_CONCENTRATIONS.nodes)))


@dataclass(frozen=True)
class Spread:
    """The law of σy, with one entry for each point or one for all."""

    angle: np.ndarray  # α
    growth: np.ndarray  # q
    width: float

    def variance(self, log_distance: np.ndarray) -> np.ndarray:
        """Return σy² at ln r."""
        power = np.exp(2 * self.growth * (log_distance - np.log(REFERENCE)))
        return self.width**2 + (self.angle * REFERENCE) ** 2 * power

    def select(self, some: np.ndarray) -> "Spread":
        return Spread(self.angle[some], self.growth[some], self.width)


class Lateral:
    """D at some points, as `density`, and the derivatives of its logarithm."""

    def __init__(self, along: np.ndarray, across: np.ndarray, spread: Spread) -> None:
        self._along, self._across, self._spread = along, across, spread
        squared = along * along + across * across
        self._rho, self._r2 = np.sqrt(squared), squared + spread.width**2
        r = np.sqrt(self._r2)
        self.log_distance = np.log(r)
        self._variance = spread.variance(self.log_distance)
        self._exponent = (squared - self._rho * along) / self._variance
        spline = _LOG_CONCENTRATIONS.locate(np.log(self._r2 / self._variance))
        log_normaliser, self._normaliser_slope = spline.evaluate(_LOG_NORMALISERS)
        # Underflow is slow, and no reading can tell exp(-200) from zero.
        self.density = np.exp(-np.minimum(self._exponent, 200) - log_normaliser) / r

    @cached_property
    def by_spread(self) -> np.ndarray:
        """The derivative by ln α."""
        return 2 * (self._exponent + self._normaliser_slope) * (1 - self._spread.width**2 / self._variance)

    @property
    def by_growth(self) -> np.ndarray:
        """The derivative by q."""
        return self.by_spread * (self.log_distance - np.log(REFERENCE))

    @property
    def by_direction(self) -> np.ndarray:
        """The derivative by an anticlockwise turn of the wind."""
        return self._rho * self._across / self._variance

    def gradient(self, G: np.ndarray, G_slope: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the derivatives of G D along and across the wind, over D, given G and its derivative by ln r."""
        by_log_distance = self.by_spread * self._spread.growth - 1 - 2 * self._normaliser_slope
        radial = (G_slope + G * by_log_distance) / self._r2
        cosine, steepness = self._along / np.maximum(self._rho, 1e-100), G / self._variance
        return (
            radial * self._along + steepness * self._rho * (1 - cosine) ** 2,
            (radial - steepness * (2 - cosine)) * self._across,
        )
