"""What a map does to directions and lengths near the site.

The Jacobian J takes a step on the ground, in metres east and north, to the step in the map's coordinates. Its polar
decomposition is J = S R. R turns, or mirrors, east and north into the map's axes. S is symmetric, and stretches.
"""

from typing import NamedTuple

import numpy as np

from pdeopt.errors import InputError
from pdeopt.study.data_sections import SiteSection
from pdeopt.wording import format_point

STEP = 10.0  # metres: far above the rounding of a projection, and far below the scale on which it changes


class Distortion(NamedTuple):
    turn: np.ndarray  # R, (2, 2)
    stretch: np.ndarray  # S, (2, 2), in units of the map for each metre


def distortion(site: SiteSection, position: np.ndarray) -> Distortion:
    """Take central differences through the same transformation that places the sensors, at a position in the mesh."""
    from pyproj import Geod

    longitude, latitude = site.to_degrees(position[None])[0]
    *around, _ = Geod(ellps="WGS84").fwd([longitude] * 4, [latitude] * 4, [90, 270, 0, 180], [STEP] * 4)
    east, west, north, south = site.to_mesh(np.column_stack(around))
    if not np.isfinite([east, west, north, south]).all():
        place = format_point(position)
        raise InputError(f"site.crs = {site.crs!r} does not reach the mesh at {place}; give the mesh's own system")
    U, scales, Vt = np.linalg.svd(np.column_stack([east - west, north - south]) / (2 * STEP))
    return Distortion(U @ Vt, U * scales @ U.T)
