"""Boxes: triangles or quadrilaterals in 2D, hexahedra in 3D, with sides named xmin, xmax, ymin and so on."""

from collections.abc import Sequence

import numpy as np
from dolfinx import mesh
from mpi4py import MPI

from pdeopt.meshes.domain import Domain, exterior_facets


def box_domain(comm: MPI.Comm, axes: Sequence[np.ndarray], quadrilaterals: bool = False) -> Domain:
    """The grid with these rising coordinates along each axis."""
    dim, counts = len(axes), [len(axis) - 1 for axis in axes]
    flat = "quadrilateral" if quadrilaterals else "triangle"
    create, kind = (mesh.create_rectangle, flat) if dim == 2 else (mesh.create_box, "hexahedron")
    # Mesh the grid's indices first: the sides are then found by whole numbers, wherever the box lies.
    corners = np.array([[0] * dim, counts], float)
    msh = create(comm, corners, counts, mesh.CellType[kind], ghost_mode=mesh.GhostMode.none)
    index = np.rint(msh.geometry.x).astype(int)
    facets = exterior_facets(msh)
    nodes = index[mesh.entities_to_geometry(msh, dim - 1, facets)]
    sides = {}
    for a, (name, axis) in enumerate(zip("xyz", axes, strict=False)):
        msh.geometry.x[:, a] = axis[index[:, a]]
        sides[f"{name}min"] = facets[(nodes[..., a] == 0).all(axis=1)]
        sides[f"{name}max"] = facets[(nodes[..., a] == counts[a]).all(axis=1)]
    return Domain(msh, "the box", {}, sides, filled=True)


def graded_axis(low: float, high: float, cells: int, ratio: float = 1.0, focus: float | None = None) -> np.ndarray:
    """Coordinates whose spacing grows in step with the distance from `focus`, to `ratio` times its smallest."""
    if ratio == 1 or cells == 1:
        return np.linspace(low, high, cells + 1)
    focus = low if focus is None else focus
    ratio **= cells / (cells - 1)  # from between the end cells' middles to between the ends
    length = max(high - focus, focus - low) / (ratio - 1)  # the spacing is proportional to length + distance
    even = np.linspace(-np.log1p((focus - low) / length), np.log1p((high - focus) / length), cells + 1)
    return np.r_[low, (focus + length * np.sign(even) * np.expm1(np.abs(even)))[1:-1], high]
