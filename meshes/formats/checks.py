"""Faults in a mesh that DOLFINx does not look for. It would crash on them, fail on one rank alone, or solve on them."""

from itertools import combinations

import numpy as np

from pdeopt.errors import InputError
from pdeopt.meshes.formats.arrays import Group
from pdeopt.meshes.formats.shapes import SHAPES, degree_of, keys
from pdeopt.wording import format_point

FLATNESS = 1e-9  # of a 2D mesh's size: the variation in z that rounding in a CAD kernel can leave
FARTHEST = 1e30  # The square of a cell's volume stays finite.


def require_nodes(nodes: np.ndarray, count: int) -> None:
    if nodes.size and (nodes.min() < 0 or nodes.max() >= count):
        raise InputError(f"its cells name nodes outside 0 to {count - 1}; save it again")


def is_flat(x: np.ndarray) -> bool:
    """Return whether the points lie in a plane of constant z."""
    return x.shape[1] == 2 or np.ptp(x[:, 2]) <= FLATNESS * max(np.ptp(column) for column in x.T)


def coordinates(x: np.ndarray, dim: int) -> np.ndarray:
    """Return the coordinates that cells of this dimension need."""
    if not (np.abs(x) < FARTHEST).all():
        raise InputError(f"the coordinates of a node are not finite, or are over {FARTHEST:g}; mesh it again")
    if x.shape[1] < dim:
        raise InputError(f"it has {dim}D cells, but its nodes have {x.shape[1]} coordinates; save it again")
    if dim == 2 and not is_flat(x):
        raise InputError("its surface does not lie in a plane of constant z; mesh the volume, or turn the surface")
    return np.ascontiguousarray(x[:, :dim])


def require_sound_cells(shape: str, x: np.ndarray, cells: np.ndarray, regions: list[Group]) -> None:
    """Raise `InputError` unless each cell has a size, is listed once, and fits to its neighbours."""
    corners = cells[:, : SHAPES[shape].corners]

    def refuse(faulty: np.ndarray, fault: str) -> None:
        if faulty.any():
            raise InputError(f"the cell at {format_point(x[corners[faulty.argmax(), 0]])} {fault}; mesh it again")

    size = _determinants(shape, x, corners)
    refuse(size == 0, f"has no {'area' if x.shape[1] == 2 else 'volume'}")
    for one, other in combinations(corners.T, 2):
        refuse(one == other, "has one node at two corners")

    if (twice := _repeated(keys(corners))).any():
        holders = [group.tag or group.name for group in regions if twice[group.members].any()]
        refuse(twice, "is listed twice" + (f", in the groups {' and '.join(holders)}" if len(holders) > 1 else ""))
    if cells.shape[1] > corners.shape[1]:
        refuse(_mismatched(shape, cells), "does not share its nodes of higher order with its neighbours")

    # Each side's key ends in a bit that tells on which of its two hands the cell lies.
    sides = keys(corners, SHAPES[shape].facets) << 1 | (_run_backwards(shape, corners) ^ (size < 0)[:, None])
    rising = np.sort(sides, axis=None)
    either_hand = rising >> 1
    if len(crowded := either_hand[2:][either_hand[2:] == either_hand[:-2]]):
        refuse((sides >> 1 == crowded[0]).any(axis=1), "shares a side with two others or more")
    # The corners alone do not tell which way a curved cell faces.
    if cells.shape[1] == corners.shape[1] and len(folded := rising[1:][rising[1:] == rising[:-1]]):
        refuse((sides == folded[0]).any(axis=1), "is folded over its neighbour")
    if np.diff(either_hand).all() and len(np.unique(x, axis=0)) < len(x):  # as for a discontinuous field
        raise InputError("each of its cells has nodes of its own; merge the nodes that coincide, and save it again")


def _run_backwards(shape: str, corners: np.ndarray) -> np.ndarray:
    """Return, for each side of each cell, a flag that flips if the side's corners are listed the other way round."""
    flags = []
    for facet in SHAPES[shape].facets:
        ring = corners.T[list(facet)]
        if len(facet) == 4:  # Turning a square's list can change its parity, so the list starts at the lowest corner.
            ring = np.take_along_axis(ring, (ring.argmin(axis=0) + np.array([[1], [3]])) % 4, axis=0)
        flags.append(np.logical_xor.reduce([one > other for one, other in combinations(ring, 2)]))
    return np.transpose(flags)


def _determinants(shape: str, x: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Return a multiple of the Jacobian's determinant in the middle of each cell, were its sides straight."""
    points = [x.T.take(column, axis=1) for column in corners.T]
    if len(points) == x.shape[1] + 1:
        axes = [point - points[0] for point in points[1:]]
    else:  # from each side to the opposite one
        sides = [sum(points[corner] - points[0] for corner in facet) for facet in SHAPES[shape].facets]
        opposite = [(0, 2), (1, 3)] if shape == "quadrilateral" else [(0, 1), (2, 3), (4, 5)]
        axes = [sides[one] - sides[other] for one, other in opposite]
    if len(axes) == 2:
        return axes[0][0] * axes[1][1] - axes[0][1] * axes[1][0]
    return (np.cross(axes[0], axes[1], axis=0) * axes[2]).sum(axis=0)


def _repeated(values: np.ndarray) -> np.ndarray:
    """Return which of the values occur more than once."""
    rising = np.sort(values)
    return np.isin(values, rising[1:][rising[1:] == rising[:-1]])


def _mismatched(shape: str, cells: np.ndarray) -> np.ndarray:
    """Return the cells with a node that is not in as many cells as the corner, edge or face on which it lies."""
    corners, _, facets, edges = SHAPES[shape]
    inner = degree_of(shape, cells.shape[1]) - 1
    on_face = {"tetrahedron": inner * (inner - 1) // 2, "hexahedron": inner**2}.get(shape, 0)
    # Gmsh and VTK order the edges and the faces differently, so a cell's counts are compared in their sum.
    expected = np.zeros(len(cells), int)
    points: list[tuple[int, ...]] = [(corner,) for corner in range(corners)]
    for parts, nodes in (points, 1), (edges, inner), (facets, on_face):
        if nodes:
            _, which, count = np.unique(keys(cells[:, :corners], parts), return_inverse=True, return_counts=True)
            expected += nodes * (count[which] - 1).reshape(len(cells), -1).sum(axis=1)
    return (np.bincount(cells.ravel())[cells] - 1).sum(axis=1) != expected
