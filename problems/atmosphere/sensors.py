"""Points and beams, and the quadrature that averages a plume along a beam.

A beam passes a source of width w at the horizontal distance d. The place t along it, counted from the foot of the
perpendicular, is written as

    t = √(d² + w²) sinh v

so that nodes in v lie close together near the source, where the plume is narrow, and far apart away from it. The
Gauss-Legendre rule in v covers only the part of the beam that the plume reaches, however thin that is.
"""

from dataclasses import dataclass

import numpy as np

from pdeopt.errors import InputError
from pdeopt.problems.atmosphere.lateral import Spread

HIGHEST = 300.0  # m. Similarity describes the lowest tenth of the boundary layer, and is a rough guide up to here.
EDGE = 10.0  # The plume ends where it has fallen to exp(-EDGE) of its axis, which is at 4.5 σy.
NODES, WEIGHTS = np.polynomial.legendre.leggauss(16)  # These integrate a Gaussian between such edges to 1e-5.


@dataclass(frozen=True)
class Sensors:
    """The (n, 3) places of the sensors, in metres, with z above the ground.

    A beam reads the mean between its `start` and its `end`. A point has no `end`, or one equal to its `start`.
    """

    start: np.ndarray
    end: np.ndarray | None = None

    def __post_init__(self) -> None:
        for places in (self.start, self.far_end):
            if places.shape != (len(self.start), 3) or not len(places):
                raise InputError(f"the sensors' places have the shape {places.shape}; give x, y and z for each")
            valid = np.isfinite(places).all(axis=1) & (places[:, 2] >= 0) & (places[:, 2] <= HIGHEST)
            if not valid.all():
                raise InputError(
                    f"a sensor is at {places[~valid][0].tolist()}; give finite places, "
                    f"with heights above the ground from 0 to {HIGHEST:g} m"
                )

    @property
    def far_end(self) -> np.ndarray:
        return self.start if self.end is None else self.end

    @property
    def is_beam(self) -> np.ndarray:
        return (self.far_end != self.start).any(axis=1)

    @property
    def sloping(self) -> bool:
        return bool((self.far_end[:, 2] != self.start[:, 2]).any())


def beam_nodes(start: np.ndarray, span: np.ndarray, spread: Spread) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the numbers of the n beams that the plume reaches, and their (nodes, n) places and weights.

    `start`, from the source, and `span`, from start to end, are complex: along + i across the wind. A place is the
    fraction of the way from start to end.
    """
    span = np.where(np.abs(span) < 1e-6, 1e-6, span)  # An upright beam needs some direction.
    length = np.abs(span)
    wind = span.conj() / length  # From here on the real axis runs along the beam.
    first, side = (start * wind).real, (start * wind).imag
    distance = np.maximum(np.abs(side), 1e-9)

    # The plume subtends its widest angle where the beam is nearest to the source.
    nearest = np.hypot(np.clip(0, first, first + length), distance)
    variance = spread.variance(np.log(nearest**2 + spread.width**2) / 2)
    half_angle = np.arccos(np.maximum(1 - EDGE * variance / nearest**2, -1))
    axis = np.arctan2(wind.real, np.where(side < 0, -wind.imag, wind.imag))  # From the perpendicular to the beam.
    wraps = np.abs(axis) + half_angle > 1.5 * np.pi  # The plume's two edges reach the beam's two far ends.
    half_angle = np.where(wraps, 2 * np.pi, half_angle)
    angles = np.clip([axis - half_angle, axis + half_angle], -np.pi / 2, np.pi / 2)
    edges = np.clip(distance * np.tan(angles), first, first + length)

    reached = np.flatnonzero(edges[1] > edges[0])
    scale, length = np.hypot(distance[reached], spread.width), length[reached]
    low, high = np.arcsinh(edges[:, reached] / scale)
    growth = np.exp((high + low) / 2 + (high - low) / 2 * NODES[:, None])
    sinh, cosh = (growth - 1 / growth) / 2, (growth + 1 / growth) / 2
    return (
        reached,
        (scale * sinh - first[reached]) / length,
        cosh * WEIGHTS[:, None] * ((high - low) / 2 * scale / length),
    )
