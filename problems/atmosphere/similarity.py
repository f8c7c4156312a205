"""The surface layer by Monin-Obukhov similarity.

With the roughness length z0, the Obukhov length L, the friction velocity u* and ζ = (z + z0) / L,

    u(z) = u*/κ [ln((z + z0) / z0) - ψm(ζ) + ψm(z0 / L)]        K(z) = κ u* (z + z0) / φh(ζ)

    stable, ζ >= 0      φh = 1 + 5ζ             ψm = -5ζ
    unstable, ζ < 0     φh = (1 - 16ζ)^(-1/2)   ψm = 2 ln((1 + x)/2) + ln((1 + x²)/2) - 2 atan x + π/2

where x = (1 - 16ζ)^(1/4). The flux-profile relations are Dyer's (1974), and their integral is Paulson's (1970).
Heights are shifted by z0, so that the wind vanishes on the ground.

Stability is measured by η = asinh(100 m / L). It is 0 in neutral air and positive in stable air, and a plume changes
about as much over each unit of it: Pasquill's classes are 1 to 2 units apart.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

KARMAN = 0.4
STABILITY_SCALE = 100.0  # m. Longer Obukhov lengths hardly change a plume within a few hundred metres.
MIXED_LAYER = 1000.0  # m, a typical depth of the boundary layer by day.

# 1/L = a + b log10(z0), in metres: Golder's (1972) chart, as Seinfeld and Pandis (2006, eq. 16.83) give it.
PASQUILL = {
    "A": (-0.096, 0.029),
    "B": (-0.037, 0.029),
    "C": (-0.002, 0.018),
    "D": (0.0, 0.0),
    "E": (0.004, -0.018),
    "F": (0.035, -0.036),
}


@dataclass(frozen=True)
class SurfaceLayer:
    """The profiles for a wind of 1 m/s at the anemometer. Both are proportional to that wind."""

    roughness: float
    stability: float | np.ndarray  # η
    anemometer: float  # Its height.

    @property
    def friction_velocity(self) -> np.ndarray:
        return KARMAN / self._log_law(self.anemometer)

    @property
    def sigma_theta(self) -> np.ndarray:
        """The standard deviation of the wind's direction, σv / u, in radians.

        σv³ = u*³ (1.9³ + 0.5 h / |L|) for a mixed layer of depth h. The second term, for unstable air alone, is that
        of Panofsky et al. (1977). The first is the neutral ratio of Panofsky and Dutton (1984) in place of their 12.
        """
        convection = 0.5 * MIXED_LAYER * np.maximum(-self._inverse_length, 0)
        return self.friction_velocity * np.cbrt(1.9**3 + convection)

    def wind(self, z: np.ndarray) -> np.ndarray:
        return self._log_law(z) / self._log_law(self.anemometer)

    def diffusivity(self, z: np.ndarray) -> np.ndarray:
        zeta = (z + self.roughness) * self._inverse_length
        phi = (1 + 5 * np.maximum(zeta, 0)) / np.sqrt(1 - 16 * np.minimum(zeta, 0))
        return KARMAN * self.friction_velocity * (z + self.roughness) / phi

    @property
    def _inverse_length(self) -> np.ndarray:
        return np.sinh(self.stability) / STABILITY_SCALE

    def _log_law(self, z: float | np.ndarray) -> np.ndarray:
        z0, inverse = self.roughness, self._inverse_length
        return np.log1p(z / z0) - _psi((z + z0) * inverse) + _psi(z0 * inverse)


def stability_of_length(obukhov_length: ArrayLike) -> np.ndarray:
    """Return η for Obukhov lengths, which are infinite in neutral air."""
    return np.arcsinh(STABILITY_SCALE / np.asarray(obukhov_length, float))


def stability_of_class(letters: np.ndarray, roughness: float) -> np.ndarray:
    """Return η for Pasquill's classes, and NaN for any other text."""
    stability = np.full(letters.shape, np.nan)
    decades = np.log10(min(roughness, 1.0))  # Over rougher ground the lines of classes C and E would cross neutral.
    for letter, (a, b) in PASQUILL.items():
        stability[letters == letter] = np.arcsinh(STABILITY_SCALE * (a + b * decades))
    return stability


def _psi(zeta: np.ndarray) -> np.ndarray:
    x = (1 - 16 * np.minimum(zeta, 0)) ** 0.25
    unstable = 2 * np.log((1 + x) / 2) + np.log((1 + x**2) / 2) - 2 * np.arctan(x) + np.pi / 2
    return unstable - 5 * np.maximum(zeta, 0)
