"""Sources: their loads, where they may be, and their strengths."""

import numpy as np

from pdeopt.problems.sources.on_cells import Integrated, Interpolated, Point
from pdeopt.problems.sources.on_grid import OnGrid
from pdeopt.problems.sources.shape import RADIUS, Shape
from pdeopt.problems.transport.equation import Transport

__all__ = ["Shape", "make_shape"]


def make_shape(transport: Transport, width: float, box: np.ndarray) -> Shape:
    """Return the cheapest shape that gets the mass right for centres in the (2, d) box."""
    geometry, is_box = transport.domain.cells, transport.domain.filled
    cells = geometry.touching(box[0] - RADIUS * width, box[1] + RADIUS * width)
    sizes = geometry.size[cells]
    smallest = min(geometry.comm.allgather(sizes.min(initial=np.inf)))
    largest = max(geometry.comm.allgather(sizes.max(initial=0)))
    if width < 1e-6 * smallest:
        return Point(transport, cells)
    even = largest < 1.001 * smallest  # on an even grid the errors of interpolation cancel
    resolved = width >= (2 if even else 4) * largest
    if is_box and (resolved or not geometry.simplex):
        return OnGrid(transport, width, box)
    return Interpolated(transport, width, cells) if resolved else Integrated(transport, width, cells, largest)
