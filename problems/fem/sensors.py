"""Sensors as a sparse matrix: a point reads the field there, a beam reads its mean along a line."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
from dolfinx import fem

from pdeopt.errors import InputError
from pdeopt.meshes.cells import Cells, Locator, tabulate
from pdeopt.wording import format_point

MAX_PIECES = 4000  # of one beam
_GAUSS = 0.5 + np.array([-1, 1]) / np.sqrt(12)


def sensor_matrix(
    V: fem.FunctionSpace, cells: Cells, start: np.ndarray, end: np.ndarray, labels: Sequence[str]
) -> sp.csr_array:
    """Return a (sensors, local nodes) matrix for a Lagrange space. Sum its product with a field over the ranks.

    A sensor whose `start` and `end` differ is a beam. `labels` name the sensors in errors.
    """
    points, sensor, weight = sensor_samples(cells, start, end)
    found, matrix = point_matrix(V, cells, points)
    _require_inside(found, cells, points, sensor, weight, labels)
    return sp.csr_array((weight, (sensor, np.arange(len(points)))), shape=(len(start), len(points))) @ matrix


def locate_samples(
    cells: Cells, points: np.ndarray, sensor: np.ndarray, weight: np.ndarray, labels: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the sensor, the weight, the cell and the reference point of each of the samples that this rank finds."""
    point, cell, X, found = Locator(cells, cells.near(points)).find(points)
    _require_inside(found, cells, points, sensor, weight, labels)
    return sensor[point], weight[point], cell, X


def _require_inside(
    found: np.ndarray, cells: Cells, points: np.ndarray, sensor: np.ndarray, weight: np.ndarray, labels: Sequence[str]
) -> None:
    if not found.all():
        first = np.argmin(found)
        outside = len(np.unique(sensor[~found]))
        if first >= len(labels) and weight[first] > 0:  # the ends of all the beams come before this point
            raise InputError(
                f"{labels[sensor[first]]} has both ends in the mesh, but crosses a hole or a notch in it at "
                + format_point(points[first])
                + (f", and so do {outside - 1} more beams" if outside > 1 else "")
                + ". The field has no value there; correct the beam's ends, or leave its readings out"
            )
        low, high = (format_point(corner) for corner in cells.box)
        raise InputError(
            f"{labels[sensor[first]]} is outside the mesh at {format_point(points[first])}"
            + (f", and so are {outside - 1} more sensors" if outside > 1 else "")
            + f"; the mesh lies between {low} and {high}. Correct the position, or enlarge the mesh"
        )


def point_matrix(V: fem.FunctionSpace, cells: Cells, points: np.ndarray) -> tuple[np.ndarray, sp.csr_array]:
    """Return which points lie in the mesh, and the (points, local nodes) matrix that evaluates a field at them."""
    point, cell, X, found = Locator(cells, cells.near(points)).find(points)
    basis = tabulate(V.element.basix_element, X, 0)[0]
    rows = np.repeat(point, basis.shape[1])
    nodes = V.dofmap.index_map.size_local + V.dofmap.index_map.num_ghosts
    return found, sp.csr_array((basis.ravel(), (rows, V.dofmap.list[cell].ravel())), shape=(len(points), nodes))


def sensor_samples(cells: Cells, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return points, their sensors and weights. A beam has its ends, at weight zero, and two Gauss points a piece."""
    beams = np.flatnonzero((start != end).any(axis=1))
    weight = np.ones(len(start))
    weight[beams] = 0
    parts = [(start, np.arange(len(start)), weight), (end[beams], beams, weight[beams])]
    if len(beams):
        finest = np.min(cells.comm.allgather((cells.upper - cells.lower).min(axis=0, initial=np.inf)), axis=0)
        crossings = np.abs(end - start) / finest
        for i in beams:
            pieces = int(min(np.round(2 * crossings[i].sum(), 3) + 2, MAX_PIECES))
            along = (np.arange(pieces)[:, None] + _GAUSS).reshape(-1, 1) / pieces
            parts.append(
                (start[i] + along * (end[i] - start[i]), np.full(2 * pieces, i), np.full(2 * pieces, 0.5 / pieces))
            )
    points, sensor, weight = (np.concatenate(column) for column in zip(*parts, strict=True))
    return points, sensor, weight
